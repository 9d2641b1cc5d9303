"""Keeps a fork from landing in the middle of an import that one of our threads is making.

The child would inherit that module's lock with no thread to release it, and hang on importing it.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

# The forking thread may itself be importing something that ours waits for.
_LONGEST_WAIT = 10
_lock = threading.RLock()


@contextlib.contextmanager
def before_any_fork() -> Iterator[None]:
    with _lock:
        yield


def _hold() -> None:
    _lock.acquire(timeout=_LONGEST_WAIT)


def _let_go() -> None:
    with contextlib.suppress(RuntimeError):
        _lock.release()


def _renew() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(before=_hold, after_in_parent=_let_go, after_in_child=_renew)
