"""Opens the plans that release 1.0 stored. They lack their options, as do those from `put`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from ._fields import Fields
from ._options import place_of, shards_of


def pick(
    stored: dict[str, Any], fields: Fields, search_space: Sequence[Any], enumerator: Any
) -> list[Any]:
    """Finds each table's option in the search space."""
    offered = {option.fqn: option for option in search_space}
    exact = {(o.fqn, o.sharding_type, o.compute_kernel): o for o in search_space}
    options, changed = [], []
    shared: dict[int, Any] = {}  # One copy of what several options hold, as the planner makes.
    for table in stored["tables"]:
        choice = table["fqn"], table["sharding_type"], table["compute_kernel"]
        original = exact.get(choice) or offered[table["fqn"]]
        option = copy.deepcopy(original, shared)
        _, option.sharding_type, option.compute_kernel = choice
        given = table["params"]["fields"]
        own = fields.of(*place_of(table)).dump_some({k: getattr(option, k, None) for k in given})
        others = {k: v for k, v in given.items() if k in vars(option) and own.get(k, own) != v}
        vars(option).update(fields.load_fields(others))
        boxes = [(shard["size"], shard["offset"]) for shard in table["shards"]]
        if (
            choice in exact
            and option.cache_load_factor == original.cache_load_factor
            and boxes == [(shard.size, shard.offset) for shard in original.shards]
        ):
            for shard, placed in zip(option.shards, table["shards"], strict=True):
                shard.rank = placed["rank"]
        else:
            option.shards = shards_of(table, [[len(boxes), None]])
            changed.append(option)
        options.append(option)
    if changed:
        enumerator.populate_estimates(changed)
    return options
