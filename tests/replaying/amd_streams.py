"""Gives each call of an AMD trace a stream. Traces record queues, and only some record streams.

It never pairs a launch with a kernel of id 0, which is the tracer's job: where a trace does not
show a launch's stream, the launch gets one of its own.
"""

import itertools
import math
from collections import defaultdict

from replaying.recording import KERNEL

MOST_STREAMS = 4096


def is_launch(call):
    return "Launch" in call.name and "Kernel" in call.name


def place_of(activity):
    return activity.device, activity.stream


class Streams:
    """`work` has the activities by correlation id, and `unnumbered` those with id 0."""

    def __init__(self, calls, work, unnumbered):
        self.work = work
        activities = [*unnumbered, *itertools.chain(*work.values())]
        places = sorted({place_of(activity) for activity in activities})
        queues = {queue for _, queue in places}
        self.spare = itertools.cycle(n for n in range(1, MOST_STREAMS) if n not in queues)
        devices = {device for device, _ in places}
        # Among several devices, a call that shows none is put on one that has no work.
        self.device = max(devices, default=0) + (len(devices) > 1)
        self.idle = next(self.spare)

        # A stream has its queue's number, unless another device has taken it.
        self.numbers = {}
        for device, queue in places:
            free = queue < MOST_STREAMS and queue not in self.numbers.values()
            self.numbers[device, queue] = queue if free or queue == 0 else next(self.spare)
        self.windows = _launch_windows(calls, activities)
        self.by_handle = {}
        # Calls with work come first, since they surely show their handle's queue.
        for call in sorted(
            calls, key=lambda call: (call.correlation not in work, not is_launch(call))
        ):
            if "stream" in call.args and call.args["stream"] not in self.by_handle:
                device, number = self._by_work(call)
                taken = (device, number) in self.by_handle.values() or number == self.idle
                self.by_handle[call.args["stream"]] = device, next(self.spare) if taken else number

    def of(self, call):
        """Its device and its stream's number."""
        return self.by_handle.get(call.args.get("stream")) or self._by_work(call)

    def _by_work(self, call):
        if own := self.work.get(call.correlation):
            return own[0].device, self.numbers[place_of(own[0])]
        if not is_launch(call):
            return self.device, self.idle
        windows = self.windows[call.args.get("kernel")]
        possible = [
            place
            for place, stretches in windows.items()
            if len(windows) == 1 or any(first <= call.start <= last for first, last in stretches)
        ]
        if len(possible) == 1:
            return possible[0][0], self.numbers[possible[0]]
        return possible[0][0] if possible else self.device, next(self.spare)


def _launch_windows(calls, activities):
    """When each kernel with id 0 can have been launched: by name (None for any), then by place."""
    launched = {call.correlation: call.start for call in calls}
    windows = defaultdict(lambda: defaultdict(list))
    previous, waiting = {}, defaultdict(list)
    for activity in sorted(activities, key=lambda activity: activity.start):
        place = place_of(activity)
        if activity.correlation in launched:
            previous[place] = launched[activity.correlation]
            for window in waiting.pop(place, []):
                window[1] = min(window[1], previous[place])
        elif activity.kind == KERNEL and not activity.correlation:
            window = [previous.get(place, -math.inf), activity.start]
            waiting[place].append(window)
            windows[activity.name][place].append(window)
            windows[None][place].append(window)
    return windows
