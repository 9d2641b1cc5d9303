"""The traced program of a replay. It knows nothing of otel_gpu."""

import ctypes
import os
import sys

FLUSH_TIMEOUT_MS = 3_600_000


def play(library, file, repeat, one_thread):
    player = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    player.standin_replay(os.fsencode(file), ctypes.c_uint64(repeat), one_thread)


def otlp_exporter():
    general = os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", general) == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    else:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    return OTLPSpanExporter()


def play_in_span(library, file, repeat):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_")):
        provider.add_span_processor(BatchSpanProcessor(otlp_exporter()))
    trace.set_tracer_provider(provider)
    with provider.get_tracer("replay").start_as_current_span("replay"):
        play(library, file, repeat, True)
        # The records are dated in the future, so they would fall after the span's end.
        provider.force_flush(FLUSH_TIMEOUT_MS)


def main(library, file, repeat, span):
    if span == "1":
        play_in_span(library, file, int(repeat))
    else:
        play(library, file, int(repeat), False)


if __name__ == "__main__":
    main(*sys.argv[1:])
