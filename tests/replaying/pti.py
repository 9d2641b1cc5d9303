"""Plays a trace as PTI would report it: no shapes, and only the calls that submit work or wait."""

from standins import pti
from standins.pti import DEVICE, HOST

from replaying import Player, recording

NO_CLASS, SUBMITTING, WAITING = range(3)
MOST_DEVICES = 16
ROUTES = {"HtoD": (HOST, DEVICE), "DtoH": (DEVICE, HOST), "HtoH": (HOST, HOST)}


def view_and_route(activity):
    if activity.kind != recording.MEMCPY:
        return (pti.KERNEL if activity.kind == recording.KERNEL else pti.FILL), 0
    ends = next((ends for word, ends in ROUTES.items() if word in activity.name), (DEVICE, DEVICE))
    return (pti.PEER_COPY if "PtoP" in activity.name else pti.COPY), pti.route(*ends)


def prepare(played):
    with_work = {activity.correlation for activity in played.activities}
    submitting = {call.name for call in played.calls if call.correlation in with_work}
    for call in played.calls:
        waits = "Synchronize" in call.name
        call.code = SUBMITTING if call.name in submitting else WAITING if waits else NO_CLASS
    for activity in played.activities:
        view, route = view_and_route(activity)
        activity.code = view << 8 | route
    devices = max((activity.device for activity in played.activities), default=0) + 1
    return Player(pti.runtime(), pti.environment(devices=min(devices, MOST_DEVICES)))
