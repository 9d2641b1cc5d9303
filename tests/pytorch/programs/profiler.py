"""torch.profiler, twice, with the stand-in for what Kineto does to CUPTI in a CUDA build."""

import json

import torch
from support import application, cupti, pytorch

import otel_gpu

standin = pytorch.operators()
results = []


def launch(name):
    standin.launch(name)
    cupti.synchronize()


def profile(name, meanwhile):
    with torch.profiler.profile() as profiler:
        cupti.control("rival_start")
        meanwhile()
        launch(name)
        records = cupti.control("rival_stop", 1)
    results.append([records, [event.name for event in profiler.events()]])


with application.span("across"):
    launch("before")
    profile("profiled", otel_gpu.resume)
    launch("between")
with application.span("later"):
    launch("later")
profile("profiled", otel_gpu.pause)
launch("paused")
otel_gpu.resume()
launch("resumed")
print(json.dumps(results))
