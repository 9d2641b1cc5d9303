"""Whether this machine has a GPU, and how the suite starts programs on it."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from standins.build import ROOT

PROGRAM_LIMIT_S = 150


@functools.cache
def missing_gpu():
    """The reason to skip, or None. Asked in a child, so that this process never starts CUDA."""
    source = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    if subprocess.run([sys.executable, "-c", source], capture_output=True).returncode:
        return "needs an NVIDIA GPU and its driver"
    return None


def run(module, *arguments, receiver=None, **settings):
    """Runs gpu.MODULE, under `otel-gpu run` if there is a receiver, and returns what it printed."""
    command = [sys.executable, "-m", f"gpu.{module}", *arguments]
    return run_command(
        ["otel-gpu", "run", "--", *command] if receiver else command, receiver, settings
    )


def run_command(command, receiver=None, settings=()):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
    for name, last in (("PYTHONPATH", ROOT / "tests"), ("PATH", Path(sys.executable).parent)):
        environment[name] = os.pathsep.join(filter(None, [environment.get(name), str(last)]))
    environment |= receiver.environment() if receiver else {}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [str(word) for word in command],
            env=environment | dict(settings),
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROGRAM_LIMIT_S,
        )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}{done.stderr[-6000:]}"
    print(done.stderr[-3000:], file=sys.stderr)
    return done.stdout
