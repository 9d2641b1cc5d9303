"""Seeded random jobs, in which no kernel with id 0 may ever be linked to another's launch."""

import itertools
import random
from collections import defaultdict

import pytest
from support.zeroed import replay

pytestmark = pytest.mark.heavy

COLLECTIVE = "ncclDevKernel_Generic"


class Job:
    """Kineto events, in microseconds. `queues` gives each stream's hardware queue."""

    def __init__(self, seed, queues, early_clock=0):
        self.random = random.Random(seed)
        self.queues, self.early_clock = queues, early_clock
        self.events, self.zeroed = [], []
        self.now, self.free, self.done = 1000, defaultdict(int), defaultdict(int)
        self.ids = itertools.count(1)

    def call(self, name, duration, stream, **args):
        args |= {"correlation": next(self.ids), "stream": hex(stream)}
        event = {"ph": "X", "cat": "cuda_runtime", "name": name, "tid": 1, "args": args}
        self.events.append(event | {"ts": self.now, "dur": duration})
        self.now += duration + self.random.choice([1, 1, 1, 20, 300])
        return self.events[-1]

    def run(self, call, stream, name, zeroed):
        queue = self.queues[stream]
        start = max(call["ts"] + 3, self.free[queue]) + self.random.choice([1, 1, 1, 50, 400])
        duration = self.random.choice([30, 40, 200])
        self.free[queue] = self.done[stream] = start + duration
        args = {"correlation": call["args"]["correlation"], "stream": queue, "device": 0}
        event = {"ph": "X", "cat": "kernel", "name": name, "args": args}
        self.events.append(event | {"ts": start - self.early_clock, "dur": duration})
        if zeroed:
            self.zeroed.append(self.events[-1])

    def launch(self, stream, name, zeroed):
        self.run(self.call("hipExtLaunchKernel", 4, stream, kernel=name), stream, name, zeroed)

    def launch_graph(self, stream, names, zeroed_share):
        call = self.call("hipGraphLaunch", 4, stream)
        for name in names:
            self.run(call, stream, name, self.random.random() < zeroed_share)

    def synchronize(self, stream=None):
        end = self.done[stream] if stream else max(self.done.values(), default=0)
        name = "hipStreamSynchronize" if stream else "hipDeviceSynchronize"
        self.call(name, max(end - self.now, 0) + 2, stream or 1)

    def begin_recording(self):
        """Forgets every call so far, and the work that is done."""
        self.events = [e for e in self.events if e["cat"] == "kernel" and e["ts"] > self.now]
        self.zeroed = [kernel for kernel in self.zeroed if kernel["ts"] > self.now]


@pytest.mark.parametrize("seed", range(2))
def test_from_the_start_every_collective_is_recovered(seed, tmp_path):
    job = Job(seed, {1: 0, 2: 1, 3: 4})
    for _ in range(3000):
        stream = job.random.choice([1, 1, 2, 3])
        job.launch(stream, COLLECTIVE if stream == 3 else job.random.choice("ab"), stream == 3)
        if job.random.random() < 0.005:
            job.synchronize(job.random.choice([None, 1, 3]))
    assert replay("roctracer", job.events, job.zeroed, tmp_path) == {"right": len(job.zeroed)}


@pytest.mark.parametrize("streams", [(1, 1), (1, 2)], ids=["one stream", "two streams"])
def test_one_kernel_for_two_launches_stays_unlinked(streams, tmp_path):
    job = Job(0, {1: 0, 2: 1})
    calls = [job.call("hipExtLaunchKernel", 4, stream, kernel=COLLECTIVE) for stream in streams]
    job.run(calls[1], streams[1], COLLECTIVE, zeroed=True)
    assert replay("roctracer", job.events, job.zeroed, tmp_path) == {"none": 1}


def test_a_long_stretch_that_cannot_be_counted_ends_at_a_synchronisation(tmp_path):
    job = Job(0, {1: 0, 3: 4})
    for stream in (1, 3) * 20:
        job.launch(stream, COLLECTIVE if stream == 3 else "a", stream == 3)
        job.now = 1000
    job.begin_recording()
    for _ in range(1500):
        job.launch(3, COLLECTIVE, zeroed=True)
        job.now += 5000
    unlinked = len(job.zeroed)
    job.synchronize()
    for _ in range(100):
        job.launch(3, COLLECTIVE, zeroed=True)
    assert replay("roctracer", job.events, job.zeroed, tmp_path) == {"none": unlinked, "right": 100}


def tangled_job(seed):
    """Few names, streams that share queues, graphs, and for some seeds a late start or skew."""
    dice = random.Random(seed)
    queues = {stream: dice.randrange(4) for stream in range(1, 7)}
    job = Job(seed, queues, early_clock=10 * (seed % 3 == 2))
    # Some streams never show their queue by a kernel with an id.
    shares = {stream: dice.choice([0.1, 0.5, 1, 1]) for stream in queues} | {1: 0.1}
    if seed % 2:
        for stream in [*queues] * 30:
            job.launch(stream, "a", stream != 1)
            job.now = 1000
        job.begin_recording()
    for _ in range(3000):
        stream, roll = dice.choice([*queues]), dice.random()
        if roll < 0.02:
            job.synchronize(dice.choice([None, stream]))
        elif roll < 0.05:
            job.launch_graph(stream, dice.choices("abc", k=dice.randint(1, 4)), 0.3)
        else:
            job.launch(stream, dice.choice("aab"), dice.random() < shares[stream])
    return job


@pytest.mark.parametrize("seed", range(6))
def test_no_link_is_wrong(seed, tmp_path):
    job = tangled_job(seed)
    verdicts = replay("roctracer", job.events, job.zeroed, tmp_path)
    assert verdicts["wrong"] == 0
    assert verdicts["right"] > len(job.zeroed) / 10
    assert verdicts["none"] > 0
