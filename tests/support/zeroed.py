"""Replays an AMD trace in which chosen kernels have lost their correlation ids."""

import json
from collections import Counter

from support import programs
from support.receiver import HttpReceiver


def replay(tracer, events, zeroed, folder, *options):
    """Counts the `zeroed` among `events` by how they were linked: "right", "wrong" or "none"."""
    chosen = {id(kernel) for kernel in zeroed}
    played = [
        {**event, "args": {**event["args"], "correlation": 0}} if id(event) in chosen else event
        for event in events
    ]
    file = folder / "zeroed.json"
    file.write_text(json.dumps({"traceEvents": played}))
    with HttpReceiver() as receiver:
        command = programs.ROOT / "tests/replay", tracer, file, *options
        programs.run(command, receiver.environment(), {"OTEL_GPU_DETAIL": "all"})

    # A queue's kernels are told apart by their order. HIP's own become copies and fills.
    kernels = [e for e in events if e["cat"] == "kernel" and "__amd_rocclr" not in e["name"]]
    kernels.sort(key=lambda kernel: (kernel["args"]["stream"], kernel["ts"]))
    spans = sorted(receiver.spans("kernel"), key=lambda span: (span["gpu.queue.id"], span.start))
    verdicts = Counter()
    for kernel, span in zip(kernels, spans, strict=True):
        if id(kernel) not in chosen:
            continue
        if span["gpu.correlation.match"] == "none":
            assert span.parent.activity != "launch"
            verdicts["none"] += 1
        else:
            assert span["gpu.correlation.match"] == "inferred"
            ids = {span["gpu.correlation.id"], span.parent["gpu.correlation.id"]}
            verdicts["right" if ids == {kernel["args"]["correlation"]} else "wrong"] += 1
    return verdicts
