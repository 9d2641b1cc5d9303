"""A web service under opentelemetry-instrument, through the Collector, into Jaeger."""

import secrets
import sys
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import cupti, services
from support.backends import eventually
from support.web_app import KERNELS

pytestmark = pytest.mark.heavy
ENDPOINTS = ("def", "async", "stream", "async-stream")


def of_kind(spans, activity):
    return [span for span in spans if span["tags"].get("gpu.activity") == activity]


def found(jaeger, **search):
    query = urllib.parse.urlencode({"service": "inference", "limit": 1000, **search})
    return {trace["traceID"] for trace in jaeger.query(f"traces?{query}")}


@pytest.mark.parametrize("loop, protocol", [("asyncio", "http/protobuf"), ("uvloop", "grpc")])
def test_each_trace_holds_its_own_gpu_work(agent, jaeger, loop, protocol):
    site = services.Site()
    uvicorn = [sys.executable, "-m", "uvicorn", "support.web_app:app", "--no-access-log"]
    uvicorn += ["--loop", loop, "--host", site.host, "--port", site.port]
    requests = {secrets.token_hex(16): ENDPOINTS[number % 4] for number in range(80)}

    def call(trace_id):
        reply = site.get(f"/{requests[trace_id]}/for_{trace_id}", trace_id)
        return [int(correlation_id) for correlation_id in reply.split()]

    with services.started(
        [*services.opentelemetry_instrument(), *uvicorn],
        services.layer("current"),
        cupti.environment(),
        agent.environment(protocol),
        {"OTEL_SERVICE_NAME": "inference", "OTEL_LOGS_EXPORTER": "none"},
        {"OTEL_BSP_SCHEDULE_DELAY": 200, "OTEL_RESOURCE_ATTRIBUTES": "ip=127.0.0.1"},
    ) as server:
        site.wait_for(server)
        with ThreadPoolExecutor(16) as clients:
            launched = dict(zip(requests, clients.map(call, requests), strict=True))

        def whole(trace_id):
            spans = jaeger.spans(trace_id)
            has_request = any(span["tags"].get("span.kind") == "server" for span in spans)
            has_total = any(s["tags"].get("gpu.summary.scope") == "total" for s in spans)
            return has_request and has_total and len(of_kind(spans, "kernel")) >= KERNELS

        eventually(lambda: all(map(whole, requests)))

    interleaved = [ids for ids in launched.values() if ids[-1] - ids[0] >= KERNELS]
    assert interleaved, "the requests never overlapped"
    assert jaeger.query("services") == ["inference"]
    some = next(iter(requests))
    assert found(jaeger, operation=f"for_{some}_0") == {some}
    assert found(jaeger, tags='{"gpu.summary.scope": "total"}') == set(requests)
    assert found(jaeger, tags='{"gpu.activity": "kernel"}', minDuration="5us") == set(requests)
    assert not found(jaeger, tags='{"gpu.activity": "kernel"}', minDuration="1ms")
    for trace_id, endpoint in requests.items():
        spans = jaeger.spans(trace_id)
        kernels = sorted(of_kind(spans, "kernel"), key=lambda span: span["operationName"])
        assert [k["operationName"] for k in kernels] == [
            f"for_{trace_id}_{number}" for number in range(KERNELS)
        ]
        assert len(of_kind(spans, "launch")) == KERNELS
        assert [k["parent"]["tags"]["gpu.correlation.id"] for k in kernels] == launched[trace_id]
        assert {k["parent"]["parent"]["operationName"] for k in kernels} == {
            f"GET /{endpoint}/{{name}}"
        }
        assert not [span["warnings"] for span in kernels if span["warnings"]]
