"""A child forked while a thread of ours imports a module would hang on that module's lock."""

import pytest
from support import services
from support.programs import traced
from support.receiver import GrpcReceiver, HttpReceiver

SIMULATED = {"OTEL_GPU_SOURCES": "simulated"}
FORK_DURING_IMPORT = """
    import importlib, os, signal, sys, threading, time
    from otel_gpu.testing import launch
    importing, module = threading.Event(), os.environ["MODULE"]

    def stall(event, details):
        file = getattr(details[0], "co_filename", "") if event == "exec" else ""
        if module in file and not importing.is_set():
            importing.set()
            time.sleep(0.5)

    sys.addaudithook(stall)
    launch("parent")
    importing.wait()
    if not os.fork():
        signal.alarm(30)
        importlib.import_module(module)
        launch("child")
    else:
        os.wait()
"""
NAME_UNGUARDED_IMPORTS = """
    import sys, threading
    import otel_gpu
    from otel_gpu._export import importing

    class Spy:
        def find_spec(self, name, *_):
            ours = threading.current_thread().name.startswith("otel-gpu")
            if ours and not importing._lock._is_owned():
                print(name)

    sys.meta_path.insert(0, Spy())
    otel_gpu.testing.launch("gemm")
"""


@pytest.mark.parametrize("module", ["urllib3", "netrc"])
def test_a_fork_waits_for_the_import(receiver, module):
    traced(FORK_DURING_IMPORT, SIMULATED, receiver.environment(), {"MODULE": module})
    assert sorted(span.name for span in receiver.spans("kernel")) == ["child", "parent"]


@pytest.mark.parametrize("sdk", services.SDKS)
@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_our_threads_import_nothing_unguarded(kind, sdk):
    with kind() as receiver:
        done = traced(
            NAME_UNGUARDED_IMPORTS, SIMULATED, receiver.environment(), services.layer(sdk)
        )
    assert len(receiver.spans("kernel")) == 1
    assert done.stdout.split() == []
