"""This process's place in a distributed job, as its launcher gives it."""

import os
from typing import NamedTuple

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


class Rank(NamedTuple):
    rank: int
    world_size: int


def own() -> Rank | None:
    for names in _LAUNCHERS:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal():
            return Rank(int(rank), int(size) if size.isdecimal() else int(rank) + 1)
    return None
