import json
import sys

import pytest
from support import programs, pytorch
from support.receiver import HttpReceiver


@pytest.fixture(scope="session", autouse=True)
def needs_pytorch():
    if not pytorch.site():
        pytest.skip("needs PyTorch: run `make test-torch`")


class Run:
    """One of programs/, traced to a receiver and a Chrome file. Its output is JSON, if anything."""

    def __init__(self, folder, program, *arguments, settings=(), launcher=(), gpu=True):
        environment = pytorch.environment() if gpu else pytorch.plain_environment()
        self.folder = folder
        command = [
            programs.BIN / "otel-gpu",
            "run",
            "--chrome",
            folder / "chrome-{rank}.json",
            "--",
        ]
        command += [sys.executable, *launcher, pytorch.PROGRAMS / f"{program}.py", *arguments]
        with HttpReceiver() as receiver:
            done = programs.run(
                command, environment, receiver.environment(), dict(settings), cwd=folder
            )
        self.all = sorted(receiver.spans(), key=lambda span: span.start)
        self.stdout, self.stderr = done.stdout, done.stderr

    @property
    def output(self):
        return json.loads(self.stdout.splitlines()[-1])  # gloo may print before it

    @property
    def kernels(self):
        return {span.name: span for span in self.spans("kernel")}

    def spans(self, *activities):
        return [span for span in self.all if span.activity in activities]

    def chrome(self, rank=0):
        return json.loads((self.folder / f"chrome-{rank}.json").read_text())


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return lambda *arguments, **options: Run(tmp_path_factory.mktemp("run"), *arguments, **options)
