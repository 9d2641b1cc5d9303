"""Rehearses the GPU suite on the stand-in. That shows the suite runs, and nothing of hardware."""

import json
import sys

import pytest
from support import cupti, programs

pytestmark = pytest.mark.heavy

BRIEF = {"GPU_BUSY_SECONDS": 0.1, "GPU_SOAK_KERNELS": 50_000, "GPU_WRAP_SECONDS": 0}


def run_suite(*settings):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    return programs.run([*command, "tests/gpu/test_driver.py"], *settings, cwd=programs.ROOT).stdout


def test_the_part_that_needs_no_framework_passes(tmp_path):
    assert "10 passed, 1 skipped" in run_suite(
        cupti.environment(), BRIEF, {"GPU_RESULTS": tmp_path}
    )
    assert json.loads((tmp_path / "findings.json").read_text())["cupti_version"] == 130001


def test_it_skips_with_a_reason_where_there_is_no_gpu():
    assert "needs an NVIDIA GPU" in run_suite(cupti.environment(init_result=100))
