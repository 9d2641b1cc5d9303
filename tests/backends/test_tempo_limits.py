"""Tempo is not run here. Our output at its worst is held to Tempo 3.0's documented defaults."""

from support import cupti
from support.programs import traced

BYTES_PER_TRACE = 5_000_000
BYTES_PER_ATTRIBUTE = 2048
BYTES_PER_GRPC_REQUEST = 4 << 20
FAILING_REQUEST = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from support import cupti
with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
    for number in range(4000):
        cupti.launch(f"void kernel{number % 20}<{'Größe, ' * 1000}int>(float*)", duration_ns=1000)
    cupti.synchronize()
    span.set_status(trace.StatusCode.ERROR)
"""


def test_a_failed_request_with_huge_kernel_names_fits(receiver):
    traced(FAILING_REQUEST, cupti.environment(), receiver.environment())
    spans = receiver.spans()
    assert sum(summary["gpu.summary.omitted"] for summary in receiver.spans("summary")) > 0
    # Two processes may add to one trace.
    assert BYTES_PER_TRACE / 5 < sum(map(len, receiver.bodies)) < BYTES_PER_TRACE / 2
    assert max(map(len, receiver.bodies)) < BYTES_PER_GRPC_REQUEST
    values = [value for span in spans for value in span.attributes.values()]
    longest = max(len(value.encode()) for value in values if isinstance(value, str))
    assert BYTES_PER_ATTRIBUTE - 4 < longest <= BYTES_PER_ATTRIBUTE
    # One malformed id fails a whole request.
    assert {(len(span.trace_id), len(span.span_id)) for span in spans} == {(16, 8)}
    assert all(any(span.trace_id) and any(span.span_id) for span in spans)
