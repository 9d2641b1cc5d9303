"""Makes an AMD trace into what HIP was asked and what the device did, for either tracer."""

import math
import os
from collections import Counter, defaultdict
from dataclasses import replace

from standins import amd

from replaying import Player
from replaying.amd_streams import Streams, is_launch
from replaying.recording import KERNEL, MEMCPY, MEMSET, Activity

# An activity's code, as standins/amd/replay.cpp reads it: a copy kind, and these bits.
BY_KERNEL, IN_GRAPH, REQUEST = 8, 16, 32
COPY_KINDS = {"HtoH": 0, "HtoD": 1, "DtoH": 2, "DtoD": 3}
CPU_NODES = 2
TAKE_WORK_ITEMS = ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")


def prepare(recording, tracer):
    activities = recording.activities
    calls = recording.calls = [call for call in recording.calls if call.correlation]
    # roctracer gives the driver's node as the device, and the SDK an index.
    first = CPU_NODES if all(activity.device >= CPU_NODES for activity in activities) else 0
    for activity in activities:
        activity.device -= first
        activity.code = _copy_code(activity)

    work = defaultdict(list)
    for activity in activities:
        work[activity.correlation].append(activity)
    unnumbered = work.pop(0, [])
    idle = [call for call in calls if is_launch(call) and call.correlation not in work]
    numbered = {call.correlation for call in calls}
    began_late = not work.keys() <= numbered or _outnumber(unnumbered, idle)

    streams = Streams(calls, work, unnumbered)
    requests = []
    for number, call in enumerate(calls):
        call.code = number
        own = work.get(call.correlation, [])
        request = _request(call, own[0] if own else None)
        request.device, request.stream = streams.of(call)
        requests.append(request)
        for activity in own:
            activity.code |= IN_GRAPH * (call.name == "hipGraphLaunch")
    shapes = {call.correlation: (call, requests[call.code]) for call in calls if is_launch(call)}
    for activity in activities:
        _count_work_items(activity, *shapes.get(activity.correlation, (None, None)))
    devices = max((activity.device + 1 for activity in activities), default=1)
    activities += requests

    folder = amd.rocm(tracer)
    environment = amd.environment(folder) | {"STANDIN_DEVICES": min(devices + 1, 256)}
    environment |= dict.fromkeys(("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), "")
    if began_late:
        # The runtime is running, with work queued, by the time that tracing begins.
        preloaded = [os.environ.get("LD_PRELOAD"), folder / amd.HIP, folder / amd.FILES[tracer]]
        environment["LD_PRELOAD"] = ":".join(str(path) for path in preloaded if path)
        environment["STANDIN_STARTED"] = 1
    return Player(folder / amd.HIP, environment)


def _copy_code(activity):
    """HIP copies within a device by a kernel, and the SDK gives those alone a queue."""
    if activity.kind != MEMCPY:
        return 0
    kind = next((code for name, code in COPY_KINDS.items() if name in activity.name), 3)
    return kind | BY_KERNEL * (kind == COPY_KINDS["DtoD"])


def _outnumber(unnumbered, launches):
    """Whether at some moment more kernels with id 0 had started than there had been launches."""
    named = {call.args.get("kernel") for call in launches}
    kernels = [a for a in unnumbered if a.kind == KERNEL and (None in named or a.name in named)]
    events = [(call.start, -1, call.args.get("kernel")) for call in launches]
    events += [(kernel.start, 1, kernel.name) for kernel in kernels]
    surplus = Counter()
    for _, step, name in sorted(events, key=lambda event: event[:2]):
        surplus[None if None in named else name] += step
        if max(surplus.values()) > 0:
            return True
    return False


def _request(call, work):
    """The call's arguments, which travel in the file as one more activity."""
    args = call.args
    request = Activity(0, 0, 0, "", KERNEL, code=REQUEST, graph_node_id=call.code)
    if not work:
        work = replace(request, kind=MEMCPY if "Memcpy" in call.name else KERNEL)
    if not is_launch(call):
        size = str(args.get("bytes", args.get("size", "")))
        request.bytes = work.bytes or (int(size) if size.isdigit() else 0)
        request.kind = MEMSET if "Memset" in call.name else work.kind
        kind = str(args.get("kind"))
        request.code |= int(kind) if kind in ("0", "1", "2", "3") else work.code & 3
        return request
    request.name = args.get("kernel", work.name)
    own = any(work.grid)
    request.grid = work.grid if own else tuple(args.get("grid") or work.grid)
    request.block = work.block if own else tuple(args.get("block") or work.block)
    request.shared_memory = args.get("shared memory", work.shared_memory)
    return request


def _count_work_items(activity, call, request):
    """The device counts work-items. A trace has the grid as the launch call gave it."""
    if call:
        activity.grid, activity.block = request.grid, request.block
        activity.shared_memory = request.shared_memory
    elif not activity.correlation:
        activity.grid = activity.block = (0, 0, 0)  # in a unit that only its launch would tell
    if not call or call.name not in TAKE_WORK_ITEMS:
        pairs = zip(activity.grid, activity.block, strict=True)
        activity.grid = tuple(min(math.prod(pair), 2**32 - 1) for pair in pairs)
