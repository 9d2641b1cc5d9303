"""Backward on autograd's own thread: once alone, then called from two threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from support import application, cupti, pytorch

standin = pytorch.operators()
bystander = ThreadPoolExecutor(1)
bystander.submit(int).result()


def backward_under(name, work):
    with application.span(name), torch.profiler.record_function(f"{name} range"):
        pytorch.on_device_thread(torch.ones(2, requires_grad=True), work)


def alone():
    assert isinstance(threading.current_thread(), threading._DummyThread)
    standin.launch("alone")
    bystander.submit(cupti.launch, "bystander").result()
    with application.span("hook"):
        standin.launch("own_span")


backward_under("caller", alone)
pytorch.on_device_thread(torch.ones(2, requires_grad=True), lambda: standin.launch("no_caller"))

# Each node waits until both calls are under way. The second caller's own thread runs its first.
both_called = threading.Event()
first_running = threading.Event()


def first():
    first_running.set()
    assert both_called.wait(30)
    standin.launch("first")


class BackOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        return torch.ones(())

    @staticmethod
    def backward(context, gradient):
        both_called.set()
        return standin.device_tensor()


def call_second():
    assert first_running.wait(60)
    weight = torch.ones(2, requires_grad=True)
    with application.span("second"):
        on_device = pytorch.through_device(weight, lambda: standin.launch("second"))
        BackOnCpu.apply(on_device).backward()


thread = threading.Thread(target=call_second)
thread.start()
backward_under("first", first)
thread.join()

# The view makes the autograd node whose number the operator before it was also shown.
with application.span("links"):
    weight, constant = torch.ones(4, requires_grad=True), torch.ones(4)
    standin.launch_on_allocation(True)
    constant.cos()
    weight[:2].sin().sum().backward()
    standin.launch_on_allocation(False)
