"""Installed as a user would, away from the checkout."""

import json
import subprocess
import sys

import pytest
from support import programs

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]


def test_the_demo_runs_from_a_git_url_and_from_the_wheel_built_from_it(tmp_path):
    """pip installs from a URL by building this very wheel, so one build serves for both."""
    pip = [sys.executable, "-m", "pip"]
    url = f"git+file://{programs.ROOT}"
    subprocess.run([*pip, "wheel", "-q", "--no-deps", "-w", tmp_path, url], check=True)
    (wheel,) = tmp_path.glob("otel_gpu-*-py3-none-*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    subprocess.run([*pip, "--python", python, "install", "-q", wheel], check=True)

    done = programs.run([python.with_name("otel-gpu"), "demo"], {"PYTHONPATH": ""}, cwd=tmp_path)
    assert "otel-gpu-demo.json" in done.stderr
    events = json.loads((tmp_path / "otel-gpu-demo.json").read_text())["traceEvents"]
    assert any(event.get("cat") == "kernel" for event in events)

    # Started in a checkout, Python finds the source first, and that must find the library.
    source = "import otel_gpu; otel_gpu.GpuSpanProcessor(); otel_gpu.testing.launch('k')\n"
    source += "print(otel_gpu.stats()['records'])"
    settings = {"OTEL_TRACES_EXPORTER": "none"}
    assert programs.run([python, "-c", source], settings, cwd=programs.ROOT).stdout == "2\n"
