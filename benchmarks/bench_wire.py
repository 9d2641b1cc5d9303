"""Bytes on the wire for each kind of span, which size a fleet. From a real trace of an LLM."""

import collections
import gzip
import statistics
import sys

from support.programs import REFERENCE, ROOT, run
from support.receiver import HttpReceiver

TRACE = REFERENCE / "traces/nvidia-b200-llm-eager.json.gz"


def main():
    if not TRACE.exists():
        print(f"bench_wire: skipped, as it needs {TRACE}")
        return
    with HttpReceiver() as receiver:
        replay = [sys.executable, ROOT / "tests/replay", "cupti", TRACE, "--span"]
        run(replay, receiver.environment(), {"OTEL_GPU_DETAIL": "all"})
    sizes = collections.defaultdict(list)
    for span in receiver.spans():
        sizes[span.activity or "application"].append(span.ByteSize())
    for kind, each in sorted(sizes.items()):
        print(f"{kind:12} {len(each):7,} spans of {statistics.mean(each):5.0f} bytes")
    plain = sum(map(len, receiver.bodies))
    packed = sum(len(gzip.compress(body)) for body in receiver.bodies)
    print(f"{plain / len(receiver.spans()):.0f} bytes a span; gzip gives 1/{plain / packed:.1f}")
    [metrics] = receiver.other_bodies["/v1/metrics"][-1:]
    print(f"{len(metrics):,} bytes in a request of metrics")


if __name__ == "__main__":
    main()
