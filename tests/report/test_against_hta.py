"""Busy and idle times, against HolisticTraceAnalysis on other people's traces."""

import gzip

import msgspec
import pytest
from support import programs
from support.kineto import report

pytestmark = pytest.mark.heavy
US = 1000


class Event(msgspec.Struct):
    cat: str = ""
    args: dict = {}


def is_mistaken(event):
    """HolisticTraceAnalysis takes waits and operators for device work if they name a stream."""
    return event.cat in ("cuda_sync", "cpu_op") and "stream" in event.args


def without_mistaken_events(trace):
    document = msgspec.json.decode(gzip.decompress(trace.read_bytes()), type=dict[str, msgspec.Raw])
    events = msgspec.json.decode(document["traceEvents"], type=list[msgspec.Raw])
    kept = [e for e in events if not is_mistaken(msgspec.json.decode(e, type=Event))]
    return msgspec.json.encode(document | {"traceEvents": kept})


@pytest.mark.parametrize("name", programs.reference_traces())
def test_busy_and_idle_times_agree(name, tmp_path, monkeypatch):
    analysis = pytest.importorskip("hta.trace_analysis", reason="see `make test-viewers`")
    # It would leave out the last step, and work whose launch is not in the trace.
    monkeypatch.setattr(analysis.Trace, "_filter_irrelevant_gpu_kernels", lambda *_: None)
    trace = programs.reference(f"traces/{name}")
    (tmp_path / "trace.json").write_bytes(without_mistaken_events(trace))
    analyser = analysis.TraceAnalysis(trace_dir=str(tmp_path))
    theirs = analyser.get_temporal_breakdown(visualize=False).iloc[0]

    ((ours,),) = (process["devices"] for process in report(trace)["processes"])
    # It rounds both ends of every activity inwards to whole microseconds.
    rounding = 2 * ours["activities"] * US if ours["span_ns"] % US else 0
    assert 0 <= theirs["idle_time(us)"] * US - ours["idle_ns"] + 2 * US <= rounding + 2 * US
    assert ours["span_ns"] == pytest.approx(theirs["kernel_time(us)"] * US, abs=2 * US)
    assert ours["compute_ns"] == pytest.approx(theirs["compute_time(us)"] * US, abs=rounding)
    assert ours["busy_ns"] + ours["idle_ns"] == ours["span_ns"]
