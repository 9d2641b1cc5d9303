"""What tracing costs under Intel's real PTI, per kernel, over the imaginary driver.

That driver does no work, so these are the costs of PTI and otel_gpu alone.
"""

import json

from standins import level_zero
from support import programs
from support.receiver import HttpReceiver

PROGRAM = """
import json, resource, sys, time
import otel_gpu
from support.application import flush
from support.level_zero import SyclQueue

def measure(rounds):
    for _ in range(rounds):
        queue.launch("k" * 200, 100)
        queue.synchronize()
    flush()
    with open("/proc/self/statm") as pages:
        return time.process_time(), int(pages.read().split()[1]) * resource.getpagesize()

queue = SyclQueue()
if PAUSED:
    otel_gpu.pause()
before = measure(1500)  # until otel_gpu's own tables are full
after = measure(1500)
print(json.dumps([(late - early) / 150_000 for early, late in zip(before, after)]))
"""


def per_kernel(version, *, enabled=True, paused=False):
    with HttpReceiver() as receiver:
        settings = level_zero.environment(version), receiver.environment()
        switch = {"OTEL_GPU_ENABLED": str(enabled).lower(), "STANDIN_COMMAND_NS": 5}
        return json.loads(programs.traced(f"PAUSED = {paused}{PROGRAM}", *settings, switch).stdout)


def main():
    for version in (level_zero.OLDEST_PTI, level_zero.NEWEST_PTI):
        base_time, base_bytes = per_kernel(version, enabled=False)
        for state in ("traced", "paused"):
            seconds, kept = per_kernel(version, paused=state == "paused")
            print(
                f"PTI {version} {state}: {seconds / base_time:.1f} times the CPU time of an "
                f"untraced launch ({base_time * 1e6:.1f} us), {kept - base_bytes:.0f} bytes kept"
            )


if __name__ == "__main__":
    try:
        main()
    except level_zero.NotInstalled as missing:
        print(f"skipped: needs {missing}, which `make test-intel` installs")
