"""Runs code under CUPTI alone (bare.cpp), and reads the records that it saves."""

import contextlib
import ctypes
import os
import re
from pathlib import Path

from gpu import kit

MEMCPY, MEMSET, DRIVER, RUNTIME, KERNEL = 1, 2, 4, 5, 10


def library():
    return ctypes.CDLL(str(kit.bare_library()))


def loaded_cupti():
    return re.search(r"/\S*/libcupti[^/\s]*", Path("/proc/self/maps").read_text()).group()


def cupti_version():
    version = ctypes.c_uint32()
    ctypes.CDLL(loaded_cupti()).cuptiGetVersion(ctypes.byref(version))
    return version.value


@contextlib.contextmanager
def collecting(file=None):
    """CUDA must have been started, and CUPTI loaded."""
    bare = library()
    result = bare.bare_start(os.fsencode(loaded_cupti()), file and os.fsencode(file))
    assert result == 0, f"CUPTI error {result}"
    yield
    bare.bare_stop()


class Record:
    """One saved record, read at the offsets that all releases since 12.0 share."""

    def __init__(self, line):
        digits, _, self.name = line.partition(" ")
        self.raw = bytearray.fromhex(digits)
        self.kind = self.field(0)
        self.is_call = self.kind in (DRIVER, RUNTIME)
        self.start_offset = 8 if self.is_call else 16
        self.start = self.field(self.start_offset, 8)
        self.end = self.field(self.start_offset + 8, 8)
        self.correlation = self.field(32 if self.is_call else 92 if self.kind == KERNEL else 44)
        self.thread = self.field(28) if self.is_call else None

    def field(self, offset, size=4):
        return int.from_bytes(self.raw[offset : offset + size], "little")


def read(file):
    return [Record(line) for line in Path(file).read_text().splitlines()]
