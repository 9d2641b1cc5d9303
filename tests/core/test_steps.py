import random

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import sampling
from support import programs

import otel_gpu
from otel_gpu import Member, testing

UNSAMPLED = trace.SpanContext(1, 1, True)


def test_a_step_links_to_all_its_members_and_their_shares_add_up(start):
    tracing = start()
    weights = random.Random(0)
    requests = [tracing.tracer.start_span(f"request {n}") for n in range(300)]
    for number in range(20):
        members = [Member(r, weights.randint(1, 99), last=number == 19) for r in requests]
        with otel_gpu.step("decode", number=number, members=members):
            testing.launch("gemm", duration_ns=10**9 if number == 7 else 10_007)
        testing.launch("apart", stream=1)
    for request in requests:
        request.end()

    steps = {step["gpu.step.number"]: step for step in tracing.finish("step")}
    ids = [request.get_span_context().span_id.to_bytes(8, "big") for request in requests]
    assert all([link.span_id for link in step.links] == ids for step in steps.values())
    shares = tracing.summaries("share").values()
    assert len(shares) == 300
    assert sum(share["gpu.summary.busy_ns"] for share in shares) == 10**9 + 19 * 10_007
    for share in shares:
        assert (share["gpu.summary.estimated"], share["gpu.summary.partial"]) == (True, False)
        assert (share["gpu.summary.steps"], len(share.links)) == (20, 5)


def test_a_share_follows_the_weight_and_links_to_the_slowest_step_first(start):
    tracing = start()
    with tracing.span("short") as short, tracing.span("long"):
        everyone = [
            Member(short.get_span_context()),
            Member(trace.set_span_in_context(trace.get_current_span()), 2),
            Member(UNSAMPLED),
        ]
        for number, duration in enumerate([4000, 40 * 10**9, 4000]):
            with otel_gpu.step("decode", number=number, members=everyone):
                testing.launch("gemm", duration_ns=duration, stream=number)
    shares = tracing.summaries("share")
    quarter = 10**10 + 2000
    busy = {name: share["gpu.summary.busy_ns"] for name, share in shares.items()}
    assert busy == {"short": quarter, "long": 2 * quarter}
    (slowest,) = (step for step in tracing.finish("step") if step["gpu.step.number"] == 1)
    assert shares["short"].links[0].span_id == slowest.span_id
    assert not slowest.parent_span_id


def test_a_step_is_sampled_if_any_member_is(start):
    tracing = start(sampler=sampling.ALWAYS_OFF)
    sampled = trace.SpanContext(2, 2, True, trace.TraceFlags(1))
    for name, members in {"some": [UNSAMPLED, sampled], "none": [UNSAMPLED], "alone": []}.items():
        with otel_gpu.step(name, members=map(Member, members)):
            testing.launch(name)
    assert [kernel.ancestors[1:] for kernel in tracing.finish("kernel")] == [["some"]]


def test_a_step_without_members_nests_among_the_applications_spans(start):
    tracing = start()
    with pytest.raises(KeyError), tracing.span("outer"), otel_gpu.step("step"):
        with tracing.span("inner"):
            testing.launch("gemm")
        raise KeyError
    (kernel,) = tracing.finish("kernel")
    assert kernel.ancestors[1:] == ["inner", "step", "outer"]
    assert tracing.finish("step")[0].status.code == 2
    assert set(tracing.summaries("total")) == {"outer"}


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf")])
def test_a_weight_that_makes_no_sense_is_refused(weight):
    with pytest.raises(ValueError, match="weight"):
        Member(UNSAMPLED, weight)


def test_the_batching_example_gives_each_request_a_share(receiver):
    example = programs.ROOT / "examples/batching/server.py"
    programs.run([programs.BIN / "python", example], receiver.environment())
    shares = [s for s in receiver.spans("summary") if s["gpu.summary.scope"] == "share"]
    assert [share.parent.name for share in shares] == ["generate"] * 12
    assert not any(share["gpu.summary.partial"] for share in shares)
