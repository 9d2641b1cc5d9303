import json
import os
from pathlib import Path

import pytest

from gpu.machine import missing_gpu


@pytest.fixture(scope="session", autouse=True)
def _needs_gpu():
    if reason := missing_gpu():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """The folder for what is worth keeping from a run."""
    return Path(os.environ.get("GPU_RESULTS") or tmp_path_factory.mktemp("results"))


@pytest.fixture
def note(results):
    """Keeps a fact about the hardware in findings.json, whether or not the test then passes."""

    def keep(**facts):
        file = results / "findings.json"
        earlier = json.loads(file.read_text()) if file.exists() else {}
        file.write_text(json.dumps(earlier | facts, indent=2) + "\n")

    return keep
