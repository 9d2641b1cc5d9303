import pytest
from support.backends import Collector, Jaeger


@pytest.fixture
def jaeger(tmp_path):
    with Jaeger(tmp_path) as started:
        yield started


@pytest.fixture
def agent(tmp_path, jaeger):
    with Collector("agent.yaml", tmp_path, jaeger.grpc_address) as started:
        yield started
