"""`otel-gpu run`: becomes the command, with every Python that it starts traced."""

import argparse
import os
import signal
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Not pathlib: each import here delays the program.
_STARTUP = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_startup")  # noqa: PTH118, PTH120


def add_parser(subparsers: "Any") -> None:
    parser = subparsers.add_parser(
        "run",
        help="trace a Python program, unchanged",
        description="Runs a command with the GPU work of its Python processes traced. With no"
        " OTLP endpoint or exporter set, the trace goes to a file in the current folder.",
        epilog="example: otel-gpu run --chrome trace.json python train.py",
    )
    parser.add_argument("--chrome", metavar="FILE", help="write a Chrome trace; .gz compresses")
    parser.add_argument("--detail", choices=("all", "auto", "summary"), help="which spans to keep")
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER)
    parser.set_defaults(run=run, parser=parser)


def _auto_instrumentation() -> str | None:
    """Older releases take their folder off PYTHONPATH once loaded, but it was meant for COMMAND."""
    loaded = getattr(sys.modules.get("sitecustomize"), "__file__", None) or ""
    folder = loaded.rpartition(os.sep)[0]
    is_gone = folder not in os.getenv("PYTHONPATH", "").split(os.pathsep)
    return folder if is_gone and folder.endswith("auto_instrumentation") else None


def run(options: argparse.Namespace) -> int:
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        options.parser.error("give a command to run, such as: python train.py")
    environment = dict(os.environ, _OTEL_GPU_RUN_STARTED=repr(time.time()))
    folders = _STARTUP, _auto_instrumentation(), os.getenv("PYTHONPATH")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if options.chrome:
        environment["OTEL_GPU_CHROME_FILE"] = os.path.abspath(options.chrome)  # noqa: PTH100
    if options.detail:
        environment["OTEL_GPU_DETAIL"] = options.detail
    # Python ignores these for itself, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as fault:
        hint = f" Try: otel-gpu run python {command[0]}" if command[0].endswith(".py") else ""
        print(f"otel-gpu: cannot run {command[0]}: {fault.strerror}.{hint}", file=sys.stderr)
        return 127 if isinstance(fault, FileNotFoundError) else 126
