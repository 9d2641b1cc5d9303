import json
import textwrap

import pytest
from support import programs
from support.interpreter import Interpreter

from conformance.backends import BACKENDS

PRELUDE = """
import json, os, sys, threading, time
import otel_gpu
from support.application import flush, span
import {module} as gpu
"""


def pytest_generate_tests(metafunc):
    """Runs each test on every backend, or on those that have what its `needs` mark names."""
    mark = metafunc.definition.get_closest_marker("needs")
    needed = set(mark.args if mark else ())
    able = [b for b in BACKENDS if needed <= b.abilities | set(b.directions)]
    metafunc.parametrize("backend", able, ids=lambda backend: backend.name)


def program(backend, source):
    return PRELUDE.format(module=backend.module) + textwrap.dedent(source)


def settings(backend):
    return backend.environment() | {"OTEL_GPU_SOURCES": backend.source, "OTEL_GPU_DETAIL": "all"}


@pytest.fixture(scope="package")
def interpreters():
    started = {}
    yield started
    for interpreter in started.values():
        interpreter.close()


@pytest.fixture
def interpreter(interpreters, backend):
    if backend in interpreters and not interpreters[backend].alive:
        interpreters.pop(backend).close()
    if backend not in interpreters:
        interpreters[backend] = Interpreter(settings(backend))
    return interpreters[backend]


@pytest.fixture
def trace(backend, interpreter):
    """Runs code in the backend's long-lived traced process, and returns the JSON that it prints."""
    return lambda source: json.loads(interpreter.run(program(backend, source)) or "null")


@pytest.fixture
def spans(interpreter):
    """What `trace` gave: all, or those with one of the named values of gpu.activity."""
    return interpreter.receiver.spans


@pytest.fixture
def trace_afresh(backend, receiver):
    """As `trace`, in a new process that exports to `receiver`."""

    def run(source, **more):
        done = programs.traced(
            program(backend, source),
            settings(backend),
            receiver.environment(),
            {"PYTHONWARNINGS": "ignore::DeprecationWarning", **more},
        )
        assert programs.complaints(done) == []
        return json.loads(done.stdout or "null")

    return run
