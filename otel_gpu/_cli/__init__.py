"""The `otel-gpu` command. Subcommands import what they need only when they run."""

import argparse
from collections.abc import Sequence

from .. import __version__
from . import convert, demo, doctor, report, run

_SUBCOMMANDS = (run, demo, doctor, convert, report)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="otel-gpu",
        description="GPU kernels in OpenTelemetry traces, under the request that launched them.",
        epilog="example: otel-gpu run python train.py",
    )
    parser.add_argument("--version", action="version", version=f"otel-gpu {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for subcommand in _SUBCOMMANDS:
        subcommand.add_parser(subparsers)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except KeyboardInterrupt:
        return 130
