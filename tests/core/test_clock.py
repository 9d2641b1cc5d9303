import os

import pytest
from standins import build
from support import programs

REQUESTS = 60
PROGRAM = f"""
    import ctypes, sys, time, otel_gpu
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from support import scripted

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    provider.add_span_processor(otel_gpu.GpuSpanProcessor())
    source = scripted.Source()
    source.host.set_clock(source.host, CLOCK)
    for number in range({REQUESTS}):
        if number == {REQUESTS // 2}:
            ctypes.CDLL(None).step_wall_clock(ctypes.c_long(STEP))
        if number % 10 == 5:
            provider.force_flush()
        with provider.get_tracer("test").start_as_current_span(name := f"request{{number}}"):
            time.sleep(0.002)
            now = time.time_ns() if CLOCK else time.monotonic_ns()
            kernel = source.activity(number + 1, now, now + 5, name)
            source.add([source.call(number + 1, now)], [kernel])
            time.sleep(0.002)
    provider.force_flush()
    print(otel_gpu.stats()["flaws"]["clock_step"])
"""


@pytest.mark.parametrize("step", [3600, -3600])
@pytest.mark.parametrize("source_clock", ["monotonic", "wall"])
def test_a_step_of_the_wall_clock_puts_nothing_under_the_wrong_span(receiver, step, source_clock):
    shim = build.library("libstepped_clock.so", ["stepped_clock.cpp"])
    preload = f"{os.environ.get('LD_PRELOAD', '')} {shim}"  # a sanitizer must come first
    program = PROGRAM.replace("STEP", str(step)).replace("CLOCK", str(int(source_clock == "wall")))
    settings = {"LD_PRELOAD": preload, "OTEL_GPU_SOURCES": "simulated"}
    unattributed = int(programs.python(program, settings, receiver.environment()).stdout)

    kernels = receiver.spans("kernel")
    assert [kernel.duration for kernel in kernels] == [5] * REQUESTS
    placed = [kernel for kernel in kernels if kernel.ancestors[-1] != "gpu.window"]
    assert [kernel.ancestors[-1] for kernel in placed] == [kernel.name for kernel in placed]
    assert REQUESTS - len(placed) == unattributed <= (10 if source_clock == "wall" else 0)
    for kernel in placed:
        # Until the core next looks, it cannot know on which side of the step a moment fell.
        if not 30 <= int(kernel.name.removeprefix("request")) < 35:
            request = kernel.parent.parent
            assert 0 < kernel.start - request.start < request.duration
