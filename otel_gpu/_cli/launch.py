"""Becomes a command, with every Python that it starts traced. Each import here delays it."""

import os
import signal
import sys
import time

_STARTUP = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_startup")  # noqa: PTH118, PTH120


def launch(command: list[str]) -> int:
    """Returns only if the command cannot be run, with the status that a shell would give."""
    environment = dict(os.environ, _OTEL_GPU_RUN_STARTED=repr(time.time()))
    folders = _STARTUP, _auto_instrumentation(), os.getenv("PYTHONPATH")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    # Python ignores these for itself, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as fault:
        hint = f" Try: otel-gpu run python {command[0]}" if command[0].endswith(".py") else ""
        print(f"otel-gpu: cannot run {command[0]}: {fault.strerror}.{hint}", file=sys.stderr)
        return 127 if isinstance(fault, FileNotFoundError) else 126


def _auto_instrumentation() -> str | None:
    """Older releases take their folder off PYTHONPATH once loaded, but it was meant for COMMAND."""
    loaded = getattr(sys.modules.get("sitecustomize"), "__file__", None) or ""
    folder = loaded.rpartition(os.sep)[0]
    is_gone = folder not in os.getenv("PYTHONPATH", "").split(os.pathsep)
    return folder if is_gone and folder.endswith("auto_instrumentation") else None
