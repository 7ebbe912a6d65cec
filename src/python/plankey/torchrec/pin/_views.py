"""What a pin keeps of the code that follows the search, so that a job ends with the pinned plan.

A pin's tables are the options as the last callback left them. Where other steps differ from that,
a table's `params` has the parts that differ:

    searched    the table that the first callback got
    converted   the ParameterSharding that TorchRec's `plan` returned
    returned    the one that a subclass's own `plan` made of that
"""

from __future__ import annotations

import contextlib
from typing import Any

from torchrec.distributed import types

import plankey
from plankey._pin import Pin

from ..plan import FIELDS, MALFORMED, PLACED, Fields, place_of

SEARCHED, CONVERTED, RETURNED = "searched", "converted", "returned"

HIDES_EDITS = "hides_edits"  # in the plan's params

View = dict[str, Any]


def keyed_with(pin: Pin) -> set[str]:
    """Which of "callbacks" and "class" release 1.1 counted among the inputs of this pin. It kept
    what they made of the plan as the tables."""
    settings = pin.planned_for["planner"].get("settings", {})
    is_subclass = not str(settings.get("class", "torchrec.")).startswith("torchrec.")
    return {*["callbacks"] * bool(settings.get("callbacks")), *["class"] * is_subclass}


def hides_edits(pin: Pin) -> bool:
    """Whether its tables may have edits that it has no record of, and that must not be repeated."""
    return bool(keyed_with(pin)) or HIDES_EDITS in pin.plan.get("params", {})


def differences(view: View, other: View) -> View:
    """The parts of `view` that `other` lacks. By encoding, since 1 == 1.0 == True."""
    return {
        name: item
        for name, item in view.items()
        if name not in other or plankey.encode(item) != plankey.encode(other[name])
    }


def of_table(table: dict[str, Any]) -> View:
    """All that a table decides. Its storage is only an estimate."""
    shards = [{k: shard[k] for k in ("rank", "size", "offset")} for shard in table["shards"]]
    kinds = {name: table[name] for name in ("sharding_type", "compute_kernel")}
    return {**kinds, "shards": shards, **table["params"]["fields"]}


def as_searched(table: dict[str, Any]) -> dict[str, Any]:
    view = of_table(table) | table["params"].get(SEARCHED, {})
    storage = {"hbm": 0, "ddr": 0, "ssd": 0}
    shards = [{**shard, "storage": storage} for shard in view.pop("shards")]
    kinds = {name: view.pop(name) for name in ("sharding_type", "compute_kernel")}
    return {**table, **kinds, "shards": shards, "params": {**table["params"], "fields": view}}


def expected(table: dict[str, Any], *stages: str) -> View:
    """The view of the ParameterSharding that a table ends as, after these stages."""
    view = of_table(table)
    shards = view.pop("shards")
    is_replicated = table["sharding_type"] == types.ShardingType.DATA_PARALLEL.value
    view["ranks"] = [shard["rank"] for shard in shards]
    boxes = [[shard["rank"], shard["offset"], shard["size"]] for shard in shards]
    view["sharding_spec"] = None if is_replicated else boxes
    for stage in stages:
        view |= table["params"].get(stage, {})
    return view


def sharding_of(plan: Any, table: dict[str, Any]) -> Any:
    """None if the plan lacks the table."""
    path, name = place_of(table)
    with contextlib.suppress(*MALFORMED):
        return plan.plan[path][name]
    return None


def of_plan(plan: Any, table: dict[str, Any], fields: Fields) -> View:
    """A table of a ShardingPlan, but for what cannot be stored. An absent one has only nulls."""
    sharding = sharding_of(plan, table)
    found: dict[str, Any] = {name: getattr(sharding, name, None) for name in (*PLACED, *FIELDS)}
    with contextlib.suppress(*MALFORMED):
        found["sharding_spec"] = [
            [shard.placement.rank(), list(shard.shard_offsets), list(shard.shard_sizes)]
            for shard in found["sharding_spec"].shards
        ]
    return fields.of(*place_of(table)).dump_some(found)
