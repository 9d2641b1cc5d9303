"""Gives Kineto's operators and collectives the attributes that they have in a live run."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from .._traces import kineto

Value = bool | int | float | str | list[int] | list[float]
Attributes = dict[str, Value]

_LIST_LIMIT = 30
_TEXT_LIMIT = 2048
_NOT_COLLECTIVES = ("wait", "init")
_BACKEND_RANGE = re.compile(r"(?:nccl|gloo|xccl|ucc|mpi):(\w+)")
_COLLECTIVE_TEXTS = {
    "Collective name": "gpu.collective.name",
    "dtype": "gpu.collective.dtype",
    "Process Group Name": "gpu.collective.group.name",
    "Process Group Description": "gpu.collective.group.description",
}
_COLLECTIVE_NUMBERS = {
    "In msg nelems": "gpu.collective.in_elements",
    "Out msg nelems": "gpu.collective.out_elements",
    "Group size": "gpu.collective.group.size",
    "Global rank start": "gpu.collective.group.rank_start",
    "Global rank stride": "gpu.collective.group.rank_stride",
    "Rank": "gpu.collective.rank",
    "Src Rank": "gpu.collective.peer",
    "Dst Rank": "gpu.collective.peer",
    "Seq": "gpu.collective.sequence",
}
_COLLECTIVE_LISTS = {
    "In split size": "gpu.collective.in_splits",
    "Out split size": "gpu.collective.out_splits",
    "Process Group Ranks": "gpu.collective.group.ranks",
}
_INTEGER_KEYWORDS = ("num_warps", "num_stages", "stream")
_KEYWORDS = (
    "kernel_name",
    "kernel_file",
    "kernel_hash",
    "kernel_backend",
    "kernel_kwargs",
    "grid",
    *_INTEGER_KEYWORDS,
)
_BARE_POINT = re.compile(r"(?<=\d)\.(?!\d)")
_decode_literal = msgspec.json.Decoder(bool | int | float | list[bool | int | float]).decode


def may_be_collective(name: str) -> bool:
    return name == kineto.COLLECTIVE_OPERATOR or bool(_BACKEND_RANGE.match(name))


def collective(name: str, args: dict[str, Any]) -> Attributes:
    """Nothing if it is no collective. Before 2024 only the backend's range named one."""
    if "Collective name" not in args and (backend_range := _BACKEND_RANGE.match(name)):
        return {"gpu.collective.name": backend_range[1]}
    if not args.get("Collective name") or args["Collective name"] in _NOT_COLLECTIVES:
        return {}
    found: Attributes = {ours: str(args[k]) for k, ours in _COLLECTIVE_TEXTS.items() if k in args}
    for key, ours in _COLLECTIVE_NUMBERS.items():
        if (number := kineto.natural(args.get(key))) is not None:
            found[ours] = number
    for key, ours in _COLLECTIVE_LISTS.items():
        text = str(args.get(key, ""))
        # PyTorch shortens a long list with an ellipsis, and that stays text.
        _put(found, ours, text[:_TEXT_LIMIT] if "..." in text else _literal(text))
    return found


def inputs(args: dict[str, Any]) -> Attributes:
    found: Attributes = {}
    for key, value in (
        ("gpu.operator.shapes", args.get("Input Dims") or args.get("Input dims")),
        ("gpu.operator.types", args.get("Input type")),
    ):
        if value and len(text := msgspec.json.encode(value)) <= _TEXT_LIMIT:
            found[key] = text.decode()
    if isinstance(concrete := args.get("Concrete Inputs"), list):
        for position, value in enumerate(concrete[:_LIST_LIMIT]):
            if value != "":
                _put(found, f"gpu.operator.argument.{position}", _literal(str(value)))
    for key in _KEYWORDS:
        if key in args:
            number = kineto.natural(args[key]) if key in _INTEGER_KEYWORDS else None
            _put(
                found,
                f"gpu.operator.keyword.{key}",
                str(args[key])[:256] if number is None else number,
            )
    return found


def _put(attributes: Attributes, key: str, value: Value | None) -> None:
    if isinstance(value, list) and len(value) > _LIST_LIMIT:
        attributes[key], attributes[f"{key}.length"] = value[:_LIST_LIMIT], len(value)
    elif value is not None and value not in ("", []):
        attributes[key] = value


@lru_cache(4096)
def _literal(text: str) -> Value | None:
    """Scalars and lists as PyTorch prints them: `True`, `0.`, `[1, 1]`."""
    try:
        value: Value = _decode_literal(_BARE_POINT.sub(".0", text.lower()))
    except msgspec.DecodeError:
        return None
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, int) and not -(1 << 63) <= item < 1 << 63 for item in items):
        return None
    return value
