"""A Kineto trace as plain calls and activities, and the file that standins/recording.h loads."""

import gc
import gzip
import json
import struct
from dataclasses import dataclass, field
from decimal import Decimal

KERNEL, MEMCPY, MEMSET = range(3)
KINDS = {"kernel": KERNEL, "gpu_memcpy": MEMCPY, "gpu_memset": MEMSET}
KINDS |= {"memcpy": MEMCPY, "memset": MEMSET}
RUNTIME_CALLS = {"cuda_runtime", "xpu_runtime", "runtime"}
DRIVER_CALLS = {"cuda_driver", "xpu_driver"}

HEADER = struct.Struct("<3Q")
CALL = struct.Struct("<3Q4Ii4x")
ACTIVITY = struct.Struct("<7Q12I")


@dataclass
class Call:
    start: int  # nanoseconds from the start of the recording
    end: int
    correlation: int
    name: str
    thread: int  # 0, 1, 2... in order of appearance
    driver: bool
    args: dict = field(default_factory=dict)  # the event's own; not written to the file
    code: int = 0  # free for the vendor's module, such as for an operation id


@dataclass
class Activity:
    start: int
    end: int
    correlation: int
    name: str
    kind: int
    device: int = 0
    stream: int = 0
    bytes: int = 0
    graph_id: int = 0
    graph_node_id: int = 0
    grid: tuple = (0, 0, 0)
    block: tuple = (0, 0, 0)
    shared_memory: int = 0
    registers: int = 0
    args: dict = field(default_factory=dict)
    code: int = 0


@dataclass
class Recording:
    calls: list
    activities: list

    def write(self, path):
        """Both lists go out in order of their ends, which is how they are played."""
        calls = sorted(self.calls, key=lambda call: call.end)
        activities = sorted(self.activities, key=lambda activity: activity.end)
        names = list(dict.fromkeys(record.name for record in calls + activities))
        index = {name: number for number, name in enumerate(names)}
        work = {a.correlation: number for number, a in enumerate(activities) if a.correlation}
        parts = [HEADER.pack(len(calls), len(activities), len(names))]
        for c in calls:
            rest = index[c.name], c.thread, c.driver, c.code, work.get(c.correlation, -1)
            parts.append(CALL.pack(c.start, c.end, c.correlation, *rest))
        for a in activities:
            wide = a.start, a.end, a.correlation, a.stream, a.bytes, a.graph_id, a.graph_node_id
            shape = *a.grid, *a.block, a.shared_memory, a.registers
            parts.append(ACTIVITY.pack(*wide, index[a.name], a.kind, a.device, a.code, *shape))
        parts += [name.encode(errors="replace").replace(b"\0", b"") + b"\0" for name in names]
        path.write_bytes(b"".join(parts))


def read(path):
    gc.disable()  # or it would walk the millions of new objects again and again
    try:
        return _read(path)
    finally:
        gc.enable()


def _read(path):
    raw = path.read_bytes()
    text = (gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw).decode(errors="replace")
    # Microseconds since 1970 with three decimals have more digits than a float holds.
    trace = json.loads(text, parse_float=str, strict=False)
    calls, activities, threads = [], [], {}
    for event in trace["traceEvents"] if isinstance(trace, dict) else trace:
        category = str(event.get("cat")).lower()
        if event.get("ph") != "X":
            continue
        if category in KINDS:
            activities.append(_activity(event, KINDS[category]))
        elif category in RUNTIME_CALLS or category in DRIVER_CALLS:
            thread = threads.setdefault(event.get("tid"), len(threads))
            driver = category in DRIVER_CALLS
            calls.append(Call(*_common(event), thread, driver, event.get("args", {})))
    origin = min((min(record.start, record.end) for record in calls + activities), default=0)
    for record in calls + activities:
        record.start -= origin
        record.end -= origin
    return Recording(calls, activities)


def _common(event):
    start = int(Decimal(event["ts"]) * 1000)
    end = start + int(Decimal(event.get("dur", 0)) * 1000)
    return start, end, _number(event.get("args", {}).get("correlation"), 64), event.get("name", "")


def _activity(event, kind):
    args = event.get("args", {})
    return Activity(
        *_common(event),
        kind,
        device=_number(args.get("device", args.get("inDevice", event.get("pid"))), 32),
        stream=_number(args.get("stream", event.get("tid")), 64),
        bytes=_number(args.get("bytes"), 64),
        graph_id=_number(args.get("graph id"), 64),
        graph_node_id=_number(args.get("graph node id"), 64),
        grid=_triple(args.get("grid")),
        block=_triple(args.get("block")),
        shared_memory=_number(args.get("shared memory"), 32),
        registers=_number(args.get("registers per thread"), 32),
        args=args,
    )


def _number(value, bits):
    """Unsigned, and 0 for whatever is no integer."""
    return value % (1 << bits) if isinstance(value, int) else 0


def _triple(value):
    if isinstance(value, list) and len(value) == 3:
        return tuple(_number(item, 32) for item in value)
    return (0, 0, 0)
