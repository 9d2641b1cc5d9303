"""Installs the kit beside this Python's packages, then runs the tests and the overhead benchmark.

python -m gpu.run RESULTS [PYTEST_ARGUMENT...]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from standins.build import ROOT

from gpu import kit
from gpu.machine import missing_gpu

SITE = ROOT / "build/gpu-site"


def install():
    if not kit.is_current():
        print("The kit is missing or older than the sources. Packing one needs a package index.")
        kit.pack()
    shutil.rmtree(SITE, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--target", SITE, *kit.KIT.glob("*.whl")], check=True)


def main(results, *pytest_arguments):
    if reason := missing_gpu():
        print(f"Skipped: {reason}")
        return 0
    install()
    results = Path(results).resolve()
    results.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "PATH": f"{SITE / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{SITE}{os.pathsep}{ROOT / 'tests'}",
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "GPU_RESULTS": str(results),
    }

    def python(*arguments):
        # Not in the checkout, whose otel_gpu/ has no library and would hide the installed one.
        return subprocess.run([sys.executable, *arguments], env=environment, cwd=SITE).returncode

    report = f"--junitxml={results / 'tests.xml'}"
    options = ["-p", "pytest_timeout", "-v", "--tb=short", "--durations=8", report]
    failed = python("-m", "pytest", ROOT / "tests/gpu", *options, *pytest_arguments)
    if pytest_arguments:
        return failed
    return python("-m", "gpu.overhead", results / "overhead.json") or failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
