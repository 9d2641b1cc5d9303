"""Builds traces as torch.profiler writes them. Times are microseconds."""

import gzip
import json
from decimal import Decimal

import msgspec

from .programs import BIN, run
from .receiver import plain_attributes

BASE = 1_711_964_646_000_000_000
PID = 4100
GEMM = "ampere_sgemm_128x64_tn"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*, unsigned long, ncclWork*)"
ADD = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, "
    "at::detail::Array<char*, 3> >(int, at::native::CUDAFunctor_add<float>, "
    "at::detail::Array<char*, 3>)"
)
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Recording:
    def __init__(self, rank=None, world_size=None, base=BASE, **header):
        self.header = {
            "schemaVersion": 1,
            "deviceProperties": [{"id": 0, "name": "A100"}],
            **header,
        }
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank, "world_size": world_size}
        self.trailer = {"baseTimeNanoseconds": base} if base else {}
        self.events = []
        self.correlation = 100

    def event(self, cat, name, ts, dur, args=None, pid=PID, tid=PID):
        times = {"ts": Decimal(str(ts)), "dur": Decimal(str(dur))}
        event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **times}
        self.events.append(event | {"args": args or {}})
        return self.events[-1]

    def step(self, number, ts, dur):
        return self.event("user_annotation", f"ProfilerStep#{number}", ts, dur)

    def operator(self, name, ts, dur, args=None, tid=PID):
        return self.event("cpu_op", name, ts, dur, args, tid=tid)

    def call(self, name, ts, dur, args=None, tid=PID):
        self.correlation += 1
        args = {"correlation": self.correlation, **(args or {})}
        return self.event("cuda_runtime", name, ts, dur, args, tid=tid)

    def work(self, name, ts, dur, args=None, cat="kernel", stream=7, device=0):
        """Device work of the latest call."""
        known = {"correlation": self.correlation, "device": device, "stream": stream}
        return self.event(cat, name, ts, dur, known | (args or {}), pid=device, tid=stream)

    def launch(self, name, at, ts, dur, args=None, tid=PID, **where):
        """A call of 5 us at `at`, and its kernel."""
        self.call("cudaLaunchKernel", at, 5, tid=tid)
        return self.work(name, ts, dur, args, **where)

    def document(self):
        events = sorted(self.events, key=lambda event: event.get("cat") != "cpu_op")
        return {**self.header, "traceEvents": events, **self.trailer}

    def text(self):
        return encode(self.document())

    def write(self, path):
        path.write_bytes(gzip.compress(self.text(), 1) if path.suffix == ".gz" else self.text())
        return path


def encode(document):
    return msgspec.json.format(_encode(document), indent=1)


def collective(name="allreduce", group="0", size=2):
    return {
        "Collective name": name,
        "dtype": "Float",
        "In msg nelems": 1024,
        "Out msg nelems": 1024,
        "Group size": size,
        "Process Group Name": group,
        "Process Group Ranks": str(list(range(size))),
    }


def training(rank=0, ranks=1, steps=4, lateness=lambda rank, step: 0, clock_offset=0):
    """One rank of a job. Each step of 10 ms multiplies, adds, and all-reduces with the others."""
    recording = Recording(rank, ranks)
    for step in range(steps):
        start = clock_offset + 1000 + 10_000 * step
        late = lateness(rank, step)
        last = max(lateness(other, step) for other in range(ranks))
        recording.step(step, start, 10_000)
        inputs = {"Input Dims": [[64, 128], [128, 32]], "Input type": ["float", "float"]}
        recording.operator("aten::linear", start + 90, 60)
        recording.operator("aten::mm", start + 100, 40, inputs)
        shape = {"grid": [8, 2, 1], "block": [128, 1, 1], "registers per thread": 96}
        recording.launch(GEMM, start + 110, start + 120, 2000 + late, shape)
        recording.operator("aten::add", start + 200, 20)
        recording.launch(ADD, start + 205, start + 2122 + late, 100)
        described = collective(size=ranks)
        recording.operator("record_param_comms", start + 300, 50, described)
        arrival = start + 2225 + late
        recording.launch(ALL_REDUCE, start + 310, arrival, 500 + last - late, described, stream=20)
    return recording


def otel_gpu(*words, settings=(), **options):
    return run([BIN / "otel-gpu", *words], dict(settings), **options)


def report(*paths):
    return json.loads(otel_gpu("report", "--json", *paths).stdout)


def having(spans, *activities):
    return sorted((s for s in spans if s.activity in activities), key=lambda span: span.start)


def comparable(spans):
    """All that a span is, by its id."""

    def fields(span):
        links = [(link.trace_id, link.span_id) for link in span.links]
        events = [(e.name, e.time_unix_nano, plain_attributes(e.attributes)) for e in span.events]
        typed = {key: repr(value) for key, value in span.attributes.items()}
        times = span.start, span.duration
        status = span.status.code, span.status.message
        return (
            span.name,
            span.parent_span_id,
            span.kind,
            span.scope,
            times,
            status,
            typed,
            links,
            events,
        )

    found = {(span.trace_id, span.span_id): fields(span) for span in spans}
    assert len(found) == len(spans)
    return found
