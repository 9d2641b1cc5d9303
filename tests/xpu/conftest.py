import textwrap

import pytest
from support import programs, pti

PRELUDE = """
import ctypes, json, os, sys, threading, time
import otel_gpu
from support import pti
from support.application import flush, span
"""


@pytest.fixture
def trace(receiver):
    """Traces a program on the stand-in. Keywords are those of `pti.environment`."""

    def run(source, *settings, **standin):
        source = PRELUDE + textwrap.dedent(source)
        environment = pti.environment(**standin), receiver.environment(), {"OTEL_GPU_DETAIL": "all"}
        return programs.traced(source, *environment, *settings)

    return run
