"""Says what adapting a pin has done."""

from __future__ import annotations

from typing import Any

from plankey._pin import Pin

from ._adapt import columns
from ._messages import names, size

_NAMED = 8  # tables, for each kind of change


def _split(table: dict[str, Any]) -> str:
    blocks = len(columns([(shard["offset"], shard["size"]) for shard in table["shards"]]))
    return table["sharding_type"] + f" in {blocks} blocks of columns" * (blocks > 1)  # type: ignore[no-any-return]


def _placement(table: dict[str, Any]) -> list[Any]:
    return [(shard["rank"], shard["offset"], shard["size"]) for shard in table["shards"]]


def _cost(pin: Pin) -> str:
    return f"{max(pin.rank_times):.4g} ms" if pin.rank_times else "unknown"


def describe(old: Pin, new: Pin) -> tuple[str, str]:
    """What has changed, and a warning if the state of an optimizer may not load because of it."""
    then, now = ({table["fqn"]: table for table in pin.plan["tables"]} for pin in (old, new))
    kinds: dict[str, list[str]] = {
        "added": [fqn for fqn in now if fqn not in then],
        "removed": [fqn for fqn in then if fqn not in now],
        "moved": [],
        "changed the kernel of": [],
        "resharded": [],
    }
    for fqn, a, b in ((fqn, then[fqn], now[fqn]) for fqn in now if fqn in then):
        if _split(a) != _split(b):
            kinds["resharded"].append(f"{fqn} ({_split(a)} -> {_split(b)})")
        elif a["compute_kernel"] != b["compute_kernel"]:
            kernels = f"{a['compute_kernel']} -> {b['compute_kernel']}"
            kinds["changed the kernel of"].append(f"{fqn} ({kernels})")
        elif _placement(a) != _placement(b):
            kinds["moved"].append(fqn)
    parts = [f"{verb} {names(fqns, _NAMED)}" for verb, fqns in kinds.items() if fqns]
    parts += [f"{size(old.bytes_to_move(new))} move between ranks"]
    parts += [f"the estimated cost goes from {_cost(old)} to {_cost(new)}"]
    warning = "the saved optimizer state of a resharded table may not load"
    return f"adapted it: {'; '.join(parts)}", warning * bool(kinds["resharded"])
