"""A traced program that does as its standard input says: see services.Launcher."""

import json
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_gpu
from support import cupti


def launch(name, count):
    for _ in range(count):
        cupti.launch(name, duration_ns=1000)
    cupti.synchronize()


def flush(seconds):
    return trace.get_tracer_provider().force_flush(int(seconds * 1000))


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(otel_gpu.GpuSpanProcessor())
    trace.set_tracer_provider(provider)
    commands = {"launch": launch, "flush": flush, "stats": otel_gpu.stats}
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(commands[name](*arguments)), flush=True)
    provider.shutdown()
    print(json.dumps(otel_gpu.stats()))
