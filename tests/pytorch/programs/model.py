"""Forward and backward through a small model, eager and compiled, in which operators launch.

Given a path, it runs under torch.profiler and writes that record there.
"""

import contextlib
import sys

import torch
from support import application, pytorch

standin = pytorch.operators()
torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv1d(2, 4, 3, padding=1),
    torch.nn.LayerNorm(6),
    torch.nn.Linear(6, 5),
    torch.nn.LeakyReLU(0.25),
)
batch = torch.randn(3, 2, 6)
weight = torch.randn(4, 4, requires_grad=True)


# Inductor calls a library for these products, and so needs no C++ compiler.
@torch.compile
def compiled(x):
    return x @ weight @ weight.t()


square, gradient = torch.randn(7, 4), torch.ones(7, 4)
compiled(square).backward(gradient)

profiled = len(sys.argv) > 1
profiler = torch.profiler.profile(record_shapes=True) if profiled else contextlib.nullcontext()
with profiler:
    standin.launch_on_allocation(True)
    with application.span("eager"):
        with torch.profiler.record_function("forward"):
            loss = model(batch).softmax(-1).sum(dim=(0, 2), keepdim=True).mean()
        loss.backward()
    with application.span("compiled"):
        compiled(square).backward(gradient)
    standin.launch_on_allocation(False)
if profiled:
    profiler.export_chrome_trace(sys.argv[1])
