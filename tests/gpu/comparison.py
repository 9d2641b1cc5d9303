"""Our spans and torch.profiler's events in one form, to be held against each other."""

import statistics
from collections import Counter, defaultdict
from typing import NamedTuple

from replaying import recording

WORKLOADS = ("eager", "backward", "compiled", "graph", "streams", "threads", "tasks", "cupy")
KINDS = ("kernel", "memcpy", "memset")
NAME_PREFIX = 1000


class Work(NamedTuple):
    what: tuple  # equal in any two runs
    stream: int
    duration: int
    launch: str | None


def divider_bytes(workload):
    """The size of the copy that marks a workload's start in torch.profiler's trace."""
    return 1_000_003 + WORKLOADS.index(workload)


def _what(kind, name, grid, block, size):
    return (
        (kind, name[:NAME_PREFIX], tuple(grid), tuple(block)) if kind == "kernel" else (kind, size)
    )


def from_kineto(trace):
    """Work by workload. What precedes the first divider is under None."""
    recorded = recording.read(trace)
    launches = {call.correlation: call.name for call in recorded.calls}
    dividers = {divider_bytes(name): name for name in WORKLOADS}
    found, workload = defaultdict(list), None
    for a in sorted(recorded.activities, key=lambda activity: activity.start):
        if a.bytes in dividers:
            workload = dividers[a.bytes]
            continue
        what = _what(KINDS[a.kind], a.name, a.grid, a.block, a.bytes)
        found[workload].append(Work(what, a.stream, a.end - a.start, launches.get(a.correlation)))
    return found


def from_spans(spans):
    fields = ("gpu.kernel.name", "gpu.kernel.grid", "gpu.kernel.block", "gpu.memory.bytes")
    return [
        Work(
            _what(span.activity, *map(span.attributes.get, fields)),
            span["gpu.stream.id"],
            span.duration,
            span.parent.name if span.parent and span.parent.activity == "launch" else None,
        )
        for span in spans
        if span.activity in KINDS
    ]


def inventory(work):
    return Counter(item.what for item in work)


def stream_loads(work):
    """How much work each stream had. Streams' numbers differ from run to run."""
    return sorted(Counter(item.stream for item in work).values())


def launches(work):
    """torch.profiler records only some of the driver's calls, so its count may be short."""
    return Counter(
        (item.what, item.launch.split("_v")[0].strip("_")) for item in work if item.launch
    )


def median_durations(work):
    durations = defaultdict(list)
    for item in work:
        durations[item.what].append(item.duration)
    return {what: statistics.median(values) for what, values in durations.items()}
