"""Prepares a recording for the stand-in CUPTI."""

import re

from standins import cupti as standin
from support import cupti

from replaying import Player
from replaying.recording import KERNEL, MEMSET

# Positions are CUPTI's numbers for them.
COPY_KINDS = ["", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"]
MEMORY_KINDS = ["", "Pageable", "Pinned", "Device", "Array", "Managed"]
MEMORY_KINDS += ["Device Static", "Managed Static"]
NEWER_CALL = 4000


def _number(kinds, name):
    return kinds.index(name) if name in kinds else 0


def _code(activity):
    """The record's kind, the copy's kind, and its source's and target's, a byte for each."""
    if activity.kind == KERNEL:
        return cupti.KERNEL
    # As in "Memcpy HtoD (Pinned -> Device)" and "Memset (Device)".
    parts = re.match(r"\w* ?(\w*) ?\(?(?:([\w ]+) -> )?([\w ]*)", activity.name)
    direction, source, target = parts.groups()
    copy = cupti.PEER_COPY if direction == "PtoP" else cupti.MEMCPY
    kind = cupti.MEMSET if activity.kind == MEMSET else copy
    memory = [_number(MEMORY_KINDS, name) for name in (source, target)]
    return int.from_bytes([kind, _number(COPY_KINDS, direction), *memory], "little")


def prepare(recording):
    for call in recording.calls:
        # The player goes by this only for a name that CUPTI lacks, such as Kineto's "INVALID".
        call.code = call.args.get("cbid") or NEWER_CALL
    for activity in recording.activities:
        activity.code = _code(activity)
    return Player(standin.driver(), cupti.environment())
