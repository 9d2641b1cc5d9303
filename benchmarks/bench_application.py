"""What the application's own threads pay: per span, while kernels are traced, and at start-up."""

import compileall
import ctypes
import statistics
import sys
import threading
import time

import measuring
from support import cupti, programs

ROUNDS = 15
BUSY_PAIRS = 100
BUSY_MARGIN = 10  # of 100 sorted values, the 40th and 61st hold the true median with 96% confidence


def time_spans():
    from opentelemetry import context
    from opentelemetry.sdk.trace import TracerProvider

    import otel_gpu

    bare, traced = TracerProvider(), TracerProvider()
    traced.add_span_processor(otel_gpu.GpuSpanProcessor())
    hooks = vars(context._RUNTIME_CONTEXT)

    def each(provider):
        span = provider.get_tracer("benchmark").start_as_current_span
        started = time.thread_time()
        for _ in range(250):
            with span("request"), span("work"):
                pass
        return (time.thread_time() - started) / 500

    def unhooked():
        ours = {name: hooks.pop(name) for name in ("attach", "detach")}
        try:
            return each(bare)
        finally:
            hooks.update(ours)

    pairs = [(unhooked(), each(traced)) for _ in range(300)]
    without = statistics.median(bare for bare, _ in pairs)
    added = statistics.median(with_ours / bare for bare, with_ours in pairs) - 1
    print(f"start_as_current_span: {without * 1e6:.1f} us bare, {added:.0%} more traced", end="")
    print(f" (target 20%: {measuring.verdict(added <= 0.2)})")


def time_busy_thread():
    import otel_gpu

    processor = otel_gpu.GpuSpanProcessor()
    load = measuring.load_library()

    def speed():
        arguments = ctypes.c_uint64(200_000), ctypes.c_uint64(5000)
        launcher = threading.Thread(target=load.launch_paced, args=arguments)
        launcher.start()
        started, loops = time.perf_counter(), 0
        while launcher.is_alive():
            loops += 1
            sum(range(2000))
        return loops / (time.perf_counter() - started)

    def ratio():
        otel_gpu.pause()
        processor.force_flush()  # or the last round's work would slow the paused one
        paused = speed()
        otel_gpu.resume()
        return speed() / paused

    ratios = sorted(ratio() for _ in range(BUSY_PAIRS))
    kept, middle = statistics.median(ratios), BUSY_PAIRS // 2
    low, high = ratios[middle - 1 - BUSY_MARGIN], ratios[middle + BUSY_MARGIN]
    verdict = "too noisy to tell" if low < 0.98 <= high else measuring.verdict(low >= 0.98)
    counts = otel_gpu.stats()
    print(f"a busy Python thread beside 200,000 kernels a second keeps {kept:.1%}", end="")
    print(f" (target 98%: {verdict})")
    print(f"  between {low:.1%} and {high:.1%}, with 96% confidence")
    print(f"  {counts['records']:,} records, {sum(counts['dropped'].values()):,} dropped")


def time_start_up():
    def seconds(*command):
        started = time.perf_counter()
        programs.run(command)
        return time.perf_counter() - started

    # As pip does for an installed package.
    compileall.compile_dir(programs.ROOT / "otel_gpu", quiet=1)
    program = sys.executable, "-c", "import opentelemetry.sdk.trace.export"
    pairs = [(seconds(*program), seconds("otel-gpu", "run", *program)) for _ in range(ROUNDS)]
    plain, traced = map(min, zip(*pairs, strict=True))
    added = traced - plain
    print(
        f"otel-gpu run adds {added * 1e3:.0f} ms to {plain * 1e3:.0f} ms of importing the SDK",
        end="",
    )
    print(f" (target 50 ms: {measuring.verdict(added < 0.05)})")


if __name__ == "__main__":
    with measuring.sink() as sink:
        for benchmark in (time_spans, time_busy_thread):
            print(
                measuring.in_child(benchmark, settings=[sink.settings, cupti.environment()]), end=""
            )
    time_start_up()
