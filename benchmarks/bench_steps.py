"""What default settings send for 1,000 steps of 425 kernels, at 40,000 kernels a second.

It runs in real time on the CUPTI stand-in. Five of the steps are three times slower.
"""

import collections
import ctypes
import time

import measuring
from support import cupti, receiver

STEPS, KERNELS, KERNEL_NS = 1000, 425, 25_000
SLOW = (130, 131, 500, 777, 999)
STEADY_FROM = 500  # by when the ordinary half of the bucket, which starts full, is spent


def run_steps():
    import otel_gpu

    processor = otel_gpu.GpuSpanProcessor()
    load = measuring.load_library()
    cupti.synchronize()
    started = time.monotonic()
    for number in range(STEPS):
        duration = KERNEL_NS * (3 if number in SLOW else 1)
        with otel_gpu.step("decode", number=number):
            load.launch_paced(ctypes.c_uint64(KERNELS), ctypes.c_uint64(duration))
    seconds = time.monotonic() - started
    processor.shutdown()
    print(seconds, sum(otel_gpu.stats()["dropped"].values()))


if __name__ == "__main__":
    with measuring.sink(keeps=True) as sink:
        printed = measuring.in_child(run_steps, settings=[sink.settings, cupti.environment()])
    seconds, dropped = map(float, printed.split())
    spans = receiver.decode(sink.bodies)
    step_of = {s.trace_id: s["gpu.step.number"] for s in spans if s.activity == "step"}
    kept = collections.Counter(step_of.get(s.trace_id) for s in spans if s.activity == "kernel")
    later = [s for s in spans if (n := step_of.get(s.trace_id, 0)) >= STEADY_FROM and n not in SLOW]
    steady = sum(span.message.ByteSize() for span in later) / (seconds * (1 - STEADY_FROM / STEPS))
    detail = sum(span.activity in ("kernel", "launch", "sync") for span in spans)
    rate = STEPS * KERNELS / seconds
    print(f"{rate:,.0f} kernels a second for {seconds:.1f} s, {dropped:.0f} dropped")
    print(f"  kernels sent of the five slow steps: {[kept[number] for number in SLOW]}")
    print(f"  {detail:,} detail spans, of a budget of {200 * (100 + seconds):,.0f}")
    print(f"  {sink.received / seconds / 1e3:,.0f} kB/s in all, with the bucket full at the start")
    print(f"  {steady / 1e3:,.0f} kB/s for the ordinary steps of the second half")
