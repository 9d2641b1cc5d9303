"""`otel-gpu report` against HolisticTraceAnalysis, and `otel-gpu convert` at two sizes.

Each figure is one whole process: its CPU time and peak resident memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.kineto import ADD, BASE, GEMM
from support.programs import BIN, environment
from support.receiver import HttpReceiver

MEGABYTE = 10**6
LAYERS = 200
LAYER_US = 150
HTA = """import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
"""
# In Kineto's layout, and in the proportions of a training trace with input shapes: for each
# kernel, four operators, two API calls and the flows.
EVENT = """  {{
    "ph": "X", "cat": "{}", "name": "{}", "pid": {}, "tid": {},
    "ts": {}.125, "dur": {}.250,
    "args": {{
      {}
    }}
  }},
"""
FLOW = """  {{
    "ph": "{}", "id": {}, "pid": 0, "tid": 7, "ts": {}.125,
    "cat": "ac2g", "name": "ac2g", "bp": "e"
  }},
"""
INPUTS = '"Input type": ["float", "float"], "Input Dims": [[64, 1024], [1024, 256]]'
SHAPE = (
    '"queued": 0, "device": 0, "context": 1, "stream": 7, "registers per thread": 96, '
    '"shared memory": 0, "blocks per SM": 1.185185, "warps per SM": 4.740741, '
    '"grid": [64, 2, 1], "block": [128, 1, 1], "est. achieved occupancy %": 7'
)


def operators(layer):
    start = 4 * 10**12 + layer * LAYER_US
    if not layer % LAYERS:
        name = f"ProfilerStep#{layer // LAYERS}"
        yield EVENT.format("user_annotation", name, 9, 9, start, LAYERS * LAYER_US - 1, "")
    ids = f'"External id": {layer + 1}, "Ev Idx": {layer}, {INPUTS}'
    for name, offset, length in [("linear", 1, 90), ("t", 2, 9), ("view", 3, 4), ("mm", 20, 60)]:
        yield EVENT.format("cpu_op", f"aten::{name}", 9, 9, start + offset, length, ids)


def calls_and_kernels(layer):
    start, launch = 4 * 10**12 + layer * LAYER_US, 2 * layer + 2
    ids = f'"External id": {layer + 1}, "cbid": 211, "correlation": '
    yield EVENT.format("cuda_runtime", "cudaEventQuery", 9, 9, start + 25, 1, f"{ids}{launch - 1}")
    yield FLOW.format("f", launch - 1, start + 25)
    name = ADD if layer % 3 else GEMM
    yield EVENT.format("kernel", name, 0, 7, start + 900, 110, f"{SHAPE}, {ids}{launch}")
    yield FLOW.format("f", launch, start + 900)
    yield EVENT.format("cuda_runtime", "cudaLaunchKernel", 9, 9, start + 40, 8, f"{ids}{launch}")
    yield FLOW.format("s", launch, start + 40)


def write_trace(folder, megabytes):
    """Returns the file and its number of kernels."""
    layer_size = len("".join([*operators(100_001), *calls_and_kernels(100_001)]))
    layers = megabytes * MEGABYTE // layer_size
    path = Path(folder, "trace.json")
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "distributedInfo": {"rank": 0}, "traceEvents": [\n')
        for part in (operators, calls_and_kernels):
            file.writelines(text for layer in range(layers) for text in part(layer))
        file.write(f'{{"ph": "i", "name": "End", "ts": 1}}], "baseTimeNanoseconds": {BASE}}}')
    return path, layers


def measure(command, *settings):
    """CPU seconds and peak megabytes."""
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(command, env=environment(*settings), stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        output.seek(0)
        assert status == 0, output.read().decode()
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MEGABYTE


def against_hta(folder, megabytes):
    write_trace(folder, megabytes)
    ours = min(measure([BIN / "otel-gpu", "report", folder]) for _ in range(2))
    theirs = min(measure([sys.executable, "-c", HTA, folder]) for _ in range(2))
    print(f"report, {megabytes} MB: {ours[0]:.2f} s and {ours[1]:.0f} MB")
    print(f"HolisticTraceAnalysis: {theirs[0]:.2f} s and {theirs[1]:.0f} MB")
    print(f"  {theirs[0] / ours[0]:.1f} times as fast (target 5 or more)")
    print(f"  {ours[1] / theirs[1]:.2f} of the memory (target 0.25 or less)")


def convert(folder, megabytes):
    path, kernels = write_trace(folder, megabytes)
    arrived = []

    def count_and_discard(body):
        arrived.append(body.count(b"gpu.kernel.name"))
        receiver.bodies.clear()

    with HttpReceiver(count_and_discard) as receiver:
        settings = receiver.environment() | {"OTEL_GPU_DETAIL": "all"}
        seconds, peak = measure([BIN / "otel-gpu", "convert", path], settings)
    assert sum(arrived) == kernels, f"{sum(arrived)} of {kernels} kernels arrived"
    print(f"convert, {megabytes} MB, {kernels} kernels: {seconds:.1f} s and {peak:.0f} MB")
    return seconds / megabytes, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report-megabytes", type=int, default=100)
    parser.add_argument("--convert-megabytes", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        against_hta(folder, options.report_megabytes)
        small, _ = convert(folder, options.convert_megabytes // 8)
        large, peak = convert(folder, options.convert_megabytes)
    print(f"  {large / small:.2f} times the time per byte at 8 times the size (1 is linear)")
    print(f"  {peak / 500:.2f} of the 500 MB allowed")


if __name__ == "__main__":
    main()
