"""Kernels with correlation id 0 find their launches, or stay unlinked (ROCm/roctracer#100)."""

import pytest
from support import hip

# Each collective is told by its duration. `hold` keeps a stream busy while launches pile up.
HELPERS = """
ids = []
def collective(stream=4, **fields):
    ids.append(hip.collective(stream, 100_000 + 1000 * len(ids), **fields))
def hold(stream=4, ms=20):
    busy = hip.work(hip.MEMCPY, stream, ms * 10**6)
    hip.call("hipGetDevice", busy, busy)  # untraced, so it does not show the stream's queue
"""


@pytest.fixture
def verdicts(trace, receiver):
    """For each collective that ran, in order of launch: "right", "wrong" or "none"."""

    def run(source, tracer="roctracer", **options):
        source = f"{HELPERS}{source}\nhip.synchronize()\nprint(ids)"
        ids = trace(source, hip.environment(tracer), **options)
        found = []
        for kernel in sorted(receiver.spans("kernel"), key=lambda kernel: kernel.duration):
            if kernel["gpu.correlation.match"] == "none":
                found.append("none")
            elif kernel["gpu.correlation.match"] == "inferred":
                own = ids[round((kernel.duration - 100_000) / 1000)]
                found.append("right" if kernel.parent["gpu.correlation.id"] == own else "wrong")
        return " ".join(found)

    return run


def test_a_recovered_kernel_is_like_any_other_and_in_its_spans_one_summary(tracer, trace, receiver):
    source = """
        from support.application import span
        with span("request"):
            hip.launch("gemm", 1, 1000)
            print(hip.collective(4, 50_000, grid=(56, 1, 1), queue=2))
            hip.synchronize()
        time.sleep(1.5)
    """
    correlation = trace(source, hip.environment(tracer))
    (kernel,) = [span for span in receiver.spans("kernel") if span.name != "gemm"]
    assert kernel.ancestors == ["hipExtLaunchKernel", "request"]
    assert [link.span_id for link in kernel.links] == [kernel.parent_span_id]
    assert (kernel["gpu.correlation.match"], kernel["gpu.correlation.id"]) == (
        "inferred",
        correlation,
    )
    assert (kernel["gpu.kernel.grid"], kernel["gpu.stream.id"]) == ([56, 1, 1], 4)
    summaries = [
        (s["gpu.summary.scope"], s["gpu.summary.activities"]) for s in receiver.spans("summary")
    ]
    assert sorted(summaries) == [("self", 2), ("total", 2)]


def test_two_streams_that_could_be_either_are_left_until_time_tells_them_apart(verdicts):
    source = """
hold(4, 1000); hold(5, 1000)
collective(4); collective(5)
hip.synchronize("hipEventSynchronize")
collective(4)
time.sleep(0.01)
collective(5)
time.sleep(0.01)
hold(4); hold(5)
collective(5); collective(4); collective(5)
"""
    assert verdicts(source) == "none none right right right right right"


def test_devices_are_not_confused(verdicts):
    source = "hold(4); collective(4); collective(5, device=1, queue=4); collective(4)"
    assert verdicts("hip.launch('first', 4)\n" + source) == "right right right"


def test_a_missing_kernel_spoils_only_its_own_run(verdicts):
    source = """
hold(); collective(runs=False); collective(); collective()
hip.synchronize("hipStreamSynchronize", 4)
hold(); collective(); collective()
"""
    assert verdicts(source) == "none none right right"


def test_a_failed_launch_takes_no_kernel(tracer, verdicts):
    source = "hip.launch('first', 4); hold(); collective(result=9); collective(); collective()"
    assert verdicts(source, tracer) == "right right"


def test_a_captured_launch_takes_no_kernel(verdicts):
    source = """
hip.launch("first", 4)
hip.call("hipStreamBeginCapture", hip.Work(stream=2))
collective(runs=False)
hip.call("hipStreamEndCapture", hip.Work(stream=2))
hold(); collective(); collective()
"""
    assert verdicts(source) == "right right"


@pytest.mark.parametrize("fence", ["hip.synchronize()", "hip.launch('gemm', 4)"])
def test_after_a_pause_counting_waits_for_a_synchronisation_or_a_neighbour(verdicts, fence):
    source = f"""
hip.synchronize(); otel_gpu.pause(); otel_gpu.resume()
collective()
{fence}
hold(); collective(); collective()
"""
    assert verdicts(source) == "none right right"


def test_records_dropped_by_the_vendor_stop_the_counting(verdicts):
    source = """
hold(); collective(runs=False); collective()
hip.library("rocprofiler").standin_drop_records(1)
collective()
hip.synchronize("hipEventSynchronize")
collective()
"""
    assert verdicts(source, "rocprofiler") == "none none none"


def test_a_kernel_of_hips_own_is_not_taken_for_part_of_a_graph(trace, kernels):
    source = """
        hip.launch_graph(["node"], 2)
        hip.launch("__amd_rocclr_streamOpsWrite", 2, api="hipStreamWriteValue32")
        hip.launch("gemm", 2)
        hip.synchronize()
    """
    trace(source, hip.environment("roctracer"))
    assert kernels()["__amd_rocclr_streamOpsWrite"].parent.name == "hipStreamWriteValue32"
