"""Real AMD traces, played through the stand-ins and held against an independent checker."""

import gzip
import json
import sys

import pytest
from support import programs
from support.zeroed import replay

pytestmark = pytest.mark.heavy

RCCL = "amd-mi300-rccl-resnet-orphans.json.gz"
DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")


def events_of(name):
    with gzip.open(programs.reference(f"traces/{name}")) as file:
        events = json.load(file)["traceEvents"]
    return [event for event in events if event.get("cat") in (*DEVICE, "cuda_runtime")]


def launched(events):
    """The kernels whose launch is in the trace, by start."""
    calls = {event["args"]["correlation"] for event in events if event["cat"] not in DEVICE}
    kernels = [e for e in events if e["cat"] == "kernel" and e["args"]["correlation"] in calls]
    return sorted(kernels, key=lambda kernel: kernel["ts"])


def rccl_kernels(events):
    return [e for e in events if e["cat"] == "kernel" and e["name"].startswith("nccl")]


@pytest.mark.parametrize("name", programs.reference_traces("amd-*"))
def test_every_activity_is_under_its_launch(tracer, name):
    trace = programs.reference(f"traces/{name}")
    checker = sys.executable, programs.reference("tools/check_links.py"), trace
    done = programs.run([*checker, "--", programs.ROOT / "tests/replay", tracer, trace])
    assert done.stdout.endswith("faults: none\n")


def test_all_rccl_kernels_of_a_job_traced_from_its_start_are_recovered(tracer, tmp_path):
    events = events_of(RCCL)
    calls = {event["args"]["correlation"] for event in events if event["cat"] not in DEVICE}
    events = [event for event in events if event["args"]["correlation"] in calls]
    assert replay(tracer, events, rccl_kernels(events), tmp_path) == {"right": 12}


def test_rccl_kernels_behind_unseen_ones_stay_unlinked(tracer, tmp_path):
    events = events_of(RCCL)
    assert replay(tracer, events, rccl_kernels(events), tmp_path) == {"none": 17}


@pytest.mark.parametrize("name", programs.reference_traces("amd-*"))
def test_kernels_between_neighbours_are_recovered(tracer, name, tmp_path):
    events = events_of(name)
    kernels = [kernel for kernel in launched(events) if "__amd_rocclr" not in kernel["name"]]
    zeroed = []
    for queue in {kernel["args"]["stream"] for kernel in kernels}:
        zeroed += [kernel for kernel in kernels if kernel["args"]["stream"] == queue][1:-1:3]
    assert replay(tracer, events, zeroed, tmp_path) == {"right": len(zeroed)}
