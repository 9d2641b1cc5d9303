"""Other people's traces, held against a checker that shares no code with us."""

import sys

import pytest
from support import programs
from support.kineto import comparable, having

pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("name", programs.reference_traces())]


def test_every_activity_arrives_once_under_its_launch(name):
    checker, trace = (
        programs.reference("tools/check_links.py"),
        programs.reference(f"traces/{name}"),
    )
    done = programs.run([sys.executable, checker, trace, "--", "otel-gpu", "convert", trace])
    assert "exit 0, faults: none" in done.stdout
    assert "warning" not in done.stderr


def test_the_tree_is_whole_and_comes_back_from_our_own_file(convert, tmp_path, name):
    trace, own = programs.reference(f"traces/{name}"), tmp_path / "own.json"
    spans = convert(trace, "--chrome", own, OTEL_GPU_BYTES_PER_TRACE="500kB")
    assert all(span.parent or not span.parent_span_id for span in spans)
    summaries = having(spans, "summary")
    with_spans = sum(s["gpu.summary.activities"] - s["gpu.summary.omitted"] for s in summaries)
    assert with_spans == len(having(spans, "kernel", "memcpy", "memset")) > 0
    assert comparable(convert(own)) == comparable(spans)
