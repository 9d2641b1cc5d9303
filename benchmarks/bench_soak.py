"""Memory over 100 million kernels, a million names and 10,000 threads, each with a span.

The figure is the process's resident memory, above what it was once the first span had been sent.
"""

import ctypes
import socket
import threading
import time

import measuring
import psutil
from support import cupti

LIMIT_MIB = 64
PER_THREAD = 10_000


def soak(threads):
    from opentelemetry.sdk.trace import TracerProvider
    from support import scripted

    import otel_gpu

    provider = TracerProvider()
    provider.add_span_processor(otel_gpu.GpuSpanProcessor())
    span = provider.get_tracer("soak").start_as_current_span
    source, load = scripted.Source(), measuring.load_library()
    host = ctypes.c_void_p(int(source.ffi.cast("uintptr_t", source.host)))

    def serve(number, kernels=PER_THREAD):
        with span("request"):
            load.feed(host, ctypes.c_uint64(number * PER_THREAD), ctypes.c_uint64(kernels))

    serve(threads, 100)
    provider.force_flush(2000)
    process = psutil.Process()
    before, growth, started = process.memory_info().rss, [], time.monotonic()
    for number in range(threads):
        thread = threading.Thread(target=serve, args=[number])
        thread.start()
        thread.join()
        growth.append((process.memory_info().rss - before) / 2**20)
    provider.force_flush(2000)
    counts = otel_gpu.stats()
    quarter = threads // 4
    peaks = [max(growth[start : start + quarter]) for start in range(0, threads, quarter)]
    print(f"  {counts['records'] // 2:,} kernels in {time.monotonic() - started:.0f} s;", end="")
    dropped = sum(counts["dropped"].values())
    print(f" {dropped:,} records dropped, {counts['spans']['queue_full']:,} spans")
    print(f"  peak MiB by quarter: {', '.join(f'{peak:.0f}' for peak in peaks)}", end="")
    print(f" (limit {LIMIT_MIB}: {measuring.verdict(max(peaks) <= LIMIT_MIB)})")


if __name__ == "__main__":
    common = cupti.environment(), {"OTEL_GPU_SOURCES": "simulated", "OTEL_METRICS_EXPORTER": "none"}
    with measuring.sink() as sink, socket.socket() as unheard:
        print("default settings, with the source waiting for room:")
        waiting = {"_OTEL_GPU_WAIT_WHEN_FULL": 1}
        print(measuring.in_child(soak, 10_000, settings=[*common, sink.settings, waiting]), end="")

        print("every span asked for, faster than they can be taken, with the endpoint down:")
        unheard.bind(("127.0.0.1", 0))
        worst = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": 1,
            "OTEL_GPU_DETAIL": "all",
        }
        print(measuring.in_child(soak, 40_000, settings=[*common, sink.settings, worst]), end="")
