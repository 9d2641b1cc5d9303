"""The Collector is killed in the middle of a run, and started again."""

import pytest
from support import services
from support.backends import eventually

pytestmark = pytest.mark.heavy
KERNELS = 400


def stored(jaeger):
    """By id, since OTLP allows a retry to deliver a span twice."""
    traces = jaeger.query("traces?service=survivor&limit=1000&lookback=1h")
    return {span["spanID"]: span["operationName"] for trace in traces for span in trace["spans"]}


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_every_span_arrives(agent, jaeger, protocol):
    settings = {"OTEL_SERVICE_NAME": "survivor", "OTEL_EXPORTER_OTLP_TIMEOUT": 60}
    with services.Launcher(agent.environment(protocol), settings) as program:
        program.launch("before", KERNELS)
        assert program.flush(60)
        # With Jaeger stopped, these are acknowledged but still with the agent when it dies.
        with jaeger.frozen():
            program.launch("acknowledged", KERNELS)
            assert program.flush(60)
            agent.kill()
        program.launch("during", KERNELS)
        assert not program.flush(0.5)
        agent.start()
        program.launch("after", KERNELS)
        spans = program.finish()["spans"]

    assert spans == services.all_sent(spans["sent"])
    eventually(lambda: len(stored(jaeger)) == spans["sent"])
    names = list(stored(jaeger).values())
    assert {names.count(name) for name in ("before", "acknowledged", "during", "after")} == {
        KERNELS
    }


def test_spans_that_never_arrive_are_counted(agent, jaeger):
    settings = {"OTEL_SERVICE_NAME": "survivor", "OTEL_EXPORTER_OTLP_TIMEOUT": 3}
    with services.Launcher(agent.environment(), settings) as program:
        program.launch("before", KERNELS)
        assert program.flush(60)
        sent = program.stats()["spans"]["sent"]
        eventually(lambda: len(stored(jaeger)) >= sent)
        agent.kill()
        program.launch("lost", KERNELS)
        counts = program.finish()
    assert "lost" not in stored(jaeger).values()
    assert counts["spans"]["undelivered"] >= 2 * KERNELS
    assert counts["spans"]["sent"] + counts["spans"]["undelivered"] >= counts["exported"]
