import json

import pytest
from support import programs, pytorch

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def traced(run):
    return run("profiler")


def test_the_profilers_result_is_unharmed(traced):
    command = [programs.BIN / "python", pytorch.PROGRAMS / "profiler.py"]
    alone = json.loads(programs.run(command, pytorch.environment()).stdout)
    assert traced.output == alone
    assert all(records and "standin::launch" in names for records, names in alone)


def test_tracing_stops_for_the_profiler_and_the_users_pause_outlasts_it(traced):
    assert list(traced.kernels) == ["before", "between", "later", "resumed"]
    assert "otel_gpu" not in traced.stderr


def test_times_are_right_although_the_profiler_changed_cuptis_clock(traced):
    kernel = traced.kernels["later"]
    [request] = [span for span in traced.all if span.name == "later" and not span.activity]
    assert kernel.ancestors[1:] == ["standin::launch", "later"]
    assert request.start < kernel.start < request.start + request.duration


def test_the_gap_is_recorded(traced):
    gap = next(span for span in traced.spans("range") if span.name == "torch.profiler")
    assert gap.ancestors == ["across"]
    assert traced.kernels["before"].start < gap.start
    assert gap.start + gap.duration < traced.kernels["between"].start
    reasons = {
        summary.parent.name: summary.attributes.get("gpu.summary.partial_reason")
        for summary in traced.spans("summary")
    }
    assert (reasons["across"], reasons["later"]) == ("paused", None)
