"""The toy accelerator, as a program sees it. Each call that queues work returns that work's id."""

import ctypes

from otel_gpu_toy import library_path

_KERNEL, _UPLOAD, _DOWNLOAD = range(3)

_toy = ctypes.CDLL(str(library_path()))
_toy.toy_submit.argtypes = ctypes.c_int, ctypes.c_char_p, *[ctypes.c_uint64] * 3
_toy.toy_submit.restype = ctypes.c_uint64


def launch(name: str, stream: int = 0, duration_ns: int = 10_000) -> int:
    return int(_toy.toy_submit(_KERNEL, name.encode(), stream, duration_ns, 0))


def copy(size: int, direction: str, stream: int = 0, duration_ns: int = 10_000) -> int:
    operation = {"h2d": _UPLOAD, "d2h": _DOWNLOAD}[direction]
    return int(_toy.toy_submit(operation, b"", stream, duration_ns, size))


def synchronize() -> None:
    _toy.toy_synchronize()
