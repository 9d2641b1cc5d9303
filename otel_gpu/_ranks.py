"""This process's place in a distributed job, as its framework or its launcher gives it."""

import os
from typing import Any, NamedTuple

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)

# Kineto's distributedInfo, once torch.distributed has a process group.
from_framework: dict[str, Any] = {}


class Rank(NamedTuple):
    rank: int
    world_size: int


def own() -> Rank | None:
    if from_framework:
        return Rank(from_framework["rank"], from_framework["world_size"])
    for names in _LAUNCHERS:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal():
            return Rank(int(rank), int(size) if size.isdecimal() else int(rank) + 1)
    return None
