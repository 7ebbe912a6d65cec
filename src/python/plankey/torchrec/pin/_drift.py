"""What a pin is planned for, and how that has changed since."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import plankey
from plankey import _core
from plankey._pin import Pin

from .._halves import Search
from .._lookup import keys_of
from ..key import VERSION, memory_of
from ..plan import TIERS, storage_of
from . import _views
from ._messages import size

_NAMED = 8  # changes, in the one line that is logged

# These stand for a whole search space or a whole model, which a pin does not have.
_NOT_COMPARED = ("unconstrained_order", "option_order", "inputs")

# Another release changes dozens of these, which would crowd out the user's own changes.
_OF_THE_RELEASE = ("source", "constants")


def bare_context(search: Search, options: Sequence[Any]) -> plankey.Context:
    """Just enough to check a plan against. It needs no component to be identified."""
    topology = search.planner._topology
    counts = {"world_size": topology.world_size, "local_world_size": topology.local_world_size}
    counts["intra_group_size"] = getattr(topology, "intra_group_size", topology.local_world_size)
    source = {
        "planner": {"name": "torchrec", "version": VERSION},
        "topology": {
            **{name: int(count) for name, count in counts.items()},
            "compute_device": topology.compute_device,
            "devices": memory_of(topology),
        },
        "batch_size": int(search.planner._batch_size),
        "reservation": {"policy": "unknown", "available": memory_of(search.reserved)},
        "tables": [{"fqn": option.fqn, "shape": list(option.tensor.shape)} for option in options],
        "search_space": list(map(_option, options)),
    }
    return plankey.Context(source)


def _option(option: Any) -> dict[str, Any]:
    shards = [
        {"size": [*map(int, s.size)], "offset": [*map(int, s.offset)], "storage": storage_of(s)}
        for s in option.shards
    ]
    kinds = {"sharding_type": option.sharding_type, "compute_kernel": option.compute_kernel}
    return {"fqn": option.fqn, **kinds, "shards": shards}


def context(search: Search, salt: str | None, options: Sequence[Any]) -> plankey.Context:
    """The job's context with only these options. No plan is looked up by it, so what cannot be
    identified is left out."""
    for given in (salt, "unidentified"):
        with contextlib.suppress(Exception):
            found = keys_of(search, given).context(options)
            found.key()
            return found
    return bare_context(search, options)


def growth(plan: dict[str, Any], stored: dict[str, Any]) -> list[str]:
    """Names the table whose estimate has grown most, or else shrunk most, if any has changed."""
    changes = []
    for then, now in zip(plan["tables"], stored["tables"], strict=True):
        for tier in TIERS:
            a, b = (sum(s["storage"][tier] for s in table["shards"]) for table in (then, now))
            if a != b:
                changes.append((b > a, abs(b - a), now["fqn"], tier, a, b))
    if not changes:
        return []
    *_, fqn, tier, a, b = max(changes)
    others = len({change[2] for change in changes}) - 1
    more = f" (and that of {others} more table{'s' * (others > 1)})" if others else ""
    return [f"the estimate of {fqn} went from {size(a)} to {size(b)} of {tier}{more}"]


def _without(source: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    planner = {k: v for k, v in source["planner"].items() if k not in names}
    if isinstance(planner.get("settings"), dict):  # Release 1.1 counted these too.
        planner["settings"] = planner["settings"] | {"callbacks": [], "class": ""}
    if isinstance(code := planner.get("code"), dict):  # A pin has only some of the options.
        planner["code"] = {name: text for name, text in code.items() if name[:7] != "options"}
    return {**source, "planner": planner, "tables": []}


def describe(pin: Pin, stored: dict[str, Any], today: plankey.Context) -> list[str]:
    """Empty if nothing has drifted."""
    now = plankey.decode(_core.context_outline(today))
    is_upgrade = pin.planned_for["planner"]["version"] != now["planner"]["version"]
    left_out = _NOT_COMPARED + _OF_THE_RELEASE * is_upgrade
    left_out += ("code",) * bool(_views.keyed_with(pin))
    diff = plankey.diff_contexts(_without(pin.planned_for, left_out), _without(now, left_out))
    lines = [line for line in str(diff).splitlines() if not line.startswith(" ")][:_NAMED]
    if len(diff) > _NAMED:
        lines.append(f"{len(diff) - _NAMED} more inputs changed")
    lines += growth(pin.plan, stored)
    return [f"since it was planned, {'; '.join(lines)}"] if lines else []
