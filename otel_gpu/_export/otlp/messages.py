"""The little that has to be read from OTLP's messages: how to halve one, and what was rejected."""

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)


def halves(request: bytes, spans: int) -> list[tuple[bytes, int]]:
    """Two trace requests that share the spans out, each with its count."""
    first, second = (ExportTraceServiceRequest.FromString(request) for _ in range(2))
    wanted = spans // 2
    for ours, theirs in zip(first.resource_spans, second.resource_spans, strict=True):
        for head, tail in zip(ours.scope_spans, theirs.scope_spans, strict=True):
            del head.spans[wanted:]
            del tail.spans[:wanted]
            wanted -= len(head.spans)
    return [
        (first.SerializeToString(), spans // 2),
        (second.SerializeToString(), spans - spans // 2),
    ]


def rejection(response: bytes) -> tuple[int, str]:
    """A partial success's count and message. Responses for metrics have the same layout."""
    try:
        partial = ExportTraceServiceResponse.FromString(response).partial_success
    except DecodeError:
        # Some proxies and vendors answer a success in JSON or plain text.
        return 0, ""
    return partial.rejected_spans, partial.error_message
