import gc
import os

import pytest
from support.kineto import Recording

from otel_gpu._cli import main


@pytest.fixture
def convert(receiver, tmp_path, monkeypatch):
    """Runs the command in this process, and gives the spans that it sent."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    threshold = gc.get_threshold()

    def run(*words, status=0, **settings):
        receiver.bodies.clear()
        words = [
            word.write(tmp_path / f"{index}.json") if isinstance(word, Recording) else word
            for index, word in enumerate(words)
        ]
        with monkeypatch.context() as patch:
            for name, value in (receiver.environment() | settings).items():
                patch.setenv(name, str(value))
            assert main(["convert", *map(str, words)]) == status
        return receiver.spans()

    yield run
    gc.set_threshold(*threshold)
