"""Our Chrome files, in Perfetto and HolisticTraceAnalysis."""

import gzip
import json
import signal

import pytest
from support import perfetto, programs

pytestmark = pytest.mark.heavy
DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")


@pytest.fixture(scope="module")
def viewer():
    with perfetto.started() as started:
        yield started


def replay(name, path, *flags):
    command = [
        programs.ROOT / "tests/replay",
        "cupti",
        programs.reference(f"traces/{name}"),
        *flags,
    ]
    programs.run(command, {"OTEL_GPU_CHROME_FILE": path})
    return path


def slices(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return [event for event in json.load(file)["traceEvents"] if event["ph"] == "X"]


def assert_all_shown(viewer, path):
    events = slices(path)
    linked = [e for e in events if e["args"].get("gpu.correlation.match") == "exact"]
    assert linked
    assert viewer.load(path).import_errors() == {}
    assert viewer.count("slice") == len(events)
    assert viewer.count("flow") == len(linked)
    astray = """flow join slice launch on launch.id = slice_out
        join slice work on work.id = slice_in
        where extract_arg(launch.arg_set_id, 'args.span_id')
            is not extract_arg(work.arg_set_id, 'args.parent_span_id')"""
    assert viewer.count(astray) == 0


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("nvidia-a100-cuda-graphs-orphans.json.gz", ()),
        ("nvidia-a100-event-sync-multistream.json.gz", ("--span",)),
        ("nvidia-old-format-resnet50.json.gz", ()),
    ],
)
def test_perfetto_draws_an_arrow_from_each_launch_to_its_work(viewer, tmp_path, name, flags):
    assert_all_shown(viewer, replay(name, tmp_path / "trace.json.gz", *flags))


def test_perfetto_keeps_merged_ranks_apart(viewer, tmp_path):
    ranks = [programs.reference(f"traces/nvidia-v100-dlrm-rank{rank}.json.gz") for rank in (0, 1)]
    programs.run(["otel-gpu", "convert", *ranks, "--chrome", tmp_path / "merged.json.gz"])
    assert_all_shown(viewer, tmp_path / "merged.json.gz")
    assert viewer.count("process where name glob 'rank [01]: *'") == 4


def test_perfetto_keeps_the_overlapping_spans_of_concurrent_requests(viewer, tmp_path):
    source = """
        import asyncio, random
        from opentelemetry.sdk.trace import TracerProvider
        from otel_gpu import testing

        span = TracerProvider().get_tracer("test").start_as_current_span
        pauses = random.Random(1)

        async def part(depth):
            with span(f"part\\n\\"{depth}"):
                await asyncio.sleep(pauses.random() / 50)
                testing.launch("gemm", stream=depth)
                await asyncio.gather(*(part(depth - 1) for _ in range(depth)))

        async def main():
            await asyncio.gather(*(part(3) for _ in range(20)))

        asyncio.run(main())
    """
    path = tmp_path / "trace.json"
    programs.traced(source, {"OTEL_GPU_CHROME_FILE": path})
    assert_all_shown(viewer, path)
    assert viewer.count("slice where name like 'part%'") == 20 * 16


def test_perfetto_opens_the_file_of_a_killed_process(viewer, tmp_path):
    source = """
        import os, otel_gpu
        while otel_gpu.stats()["spans"]["sent"] < 1000:
            otel_gpu.testing.launch("gemm")
        os.kill(os.getpid(), 9)
    """
    path = tmp_path / "trace.json"
    done = programs.traced(source, {"OTEL_GPU_CHROME_FILE": path}, check=False)
    assert done.returncode == -signal.SIGKILL
    assert viewer.load(path).count("slice") >= 1000


def test_holistic_trace_analysis_gives_its_breakdowns(tmp_path):
    analysis = pytest.importorskip("hta.trace_analysis", reason="see `make test-viewers`")
    path = replay("nvidia-v100-dlrm-rank0.json.gz", tmp_path / "trace.json")
    work = [event for event in slices(path) if event["cat"] in DEVICE_CATEGORIES]
    analyser = analysis.TraceAnalysis(trace_dir=str(tmp_path))

    temporal = analyser.get_temporal_breakdown(visualize=False).iloc[0]
    extent = max(e["ts"] + e["dur"] for e in work) - min(e["ts"] for e in work)
    assert temporal["kernel_time(us)"] == pytest.approx(extent, abs=2)
    assert 0 < temporal["compute_time(us)"] < extent

    kinds, kernels = analyser.get_gpu_kernel_breakdown(visualize=False)
    assert {"COMPUTATION", "COMMUNICATION", "MEMORY"} <= set(kinds["kernel_type"])
    # It rounds each end inwards to a whole microsecond.
    total = sum(event["dur"] for event in work)
    assert kernels["sum (us)"].sum() == pytest.approx(total, abs=2 * len(work))
