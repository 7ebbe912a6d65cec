"""Says what adapting a pin has done."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from plankey._pin import Pin

from ..plan import FIELDS
from . import _views
from ._adapt import columns
from ._messages import names, size
from ._options import shapes

_NAMED = 8  # tables, for each kind of change


def _split(table: dict[str, Any]) -> str:
    blocks = columns([(shard["offset"], shard["size"]) for shard in table["shards"]])
    split = f" in {len(blocks)} blocks of {blocks[0][-1]} columns" * (len(blocks) > 1)
    return f"{table['sharding_type']}{split}"


def _differs(a: dict[str, Any], b: dict[str, Any], parts: Iterable[str]) -> bool:
    """Whether the job gets any of these parts otherwise."""
    then, now = (_views.expected(table, _views.CONVERTED, _views.RETURNED) for table in (a, b))
    return any(then[name] != now[name] for name in parts if name in then and name in now)


def _cost(pin: Pin) -> str:
    return f"{max(pin.rank_times):.4g} ms" if pin.rank_times else "unknown"


def _each_change(tables: list[tuple[str, Any, Any]], text: Callable[[Any], str]) -> list[str]:
    return [f"{fqn} ({text(a)} -> {text(b)})" for fqn, a, b in tables if text(a) != text(b)]


def describe(old: Pin, new: Pin) -> tuple[str, str]:
    """What has changed, and a warning if the state of an optimizer may not load because of it."""
    then, now = ({table["fqn"]: table for table in pin.plan["tables"]} for pin in (old, new))
    before, after = (shapes(pin.plan["tables"], pin.planned_for["tables"]) for pin in (old, new))
    both = [(fqn, then[fqn], now[fqn]) for fqn in now if then.get(fqn, now[fqn]) != now[fqn]]
    alike = [(fqn, a, b) for fqn, a, b in both if _split(a) == _split(b)]
    kinds = {
        "added": [fqn for fqn in now if fqn not in then],
        "removed": [fqn for fqn in then if fqn not in now],
        "resized": [fqn for fqn, _, _ in both if before[fqn] != after[fqn]],
        "moved": [
            fqn
            for fqn, a, b in alike
            if a["sharding_type"] != "data_parallel" and _differs(a, b, ["ranks"])
        ],
        "changed the kernel of": _each_change(both, lambda table: table["compute_kernel"]),
        "changed the settings of": [
            fqn
            for fqn, a, b in alike
            if a["compute_kernel"] == b["compute_kernel"] and _differs(a, b, FIELDS)
        ],
        "resharded": _each_change(both, _split),
    }
    parts = [f"{verb} {names(fqns, _NAMED)}" for verb, fqns in kinds.items() if fqns]
    parts += [f"{size(old.bytes_to_move(new))} move between ranks"]
    parts += [f"the estimated cost goes from {_cost(old)} to {_cost(new)}"]
    warning = "the saved optimizer state of a resharded table may not load"
    return "; ".join(parts), warning * bool(kinds["resharded"])
