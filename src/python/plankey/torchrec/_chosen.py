"""Keeps the options that a planner chose in the notes of its stored plan, and rebuilds them.

The plan's `option` holds the fields of its first option, and a table's `option` those in which the
table differs. A table's `perf` holds its shards' estimates, as runs of `[count, estimate]`. `order`
is there if the options were not in the order of the tables.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from torchrec.distributed.planner import types

import plankey

from ._fields import Fields, Unstorable

NOTES = "plankey.notes"  # the field of `params` that pins and diffs leave out
COUNTS = ("num_proposals", "num_plans")
TIERS = ("hbm", "ddr", "ssd")

# What reading a malformed entry raises.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)

# The fields of an option that the plan's own format holds, or that belong to the model.
_ELSEWHERE = frozenset({"name", "sharding_type", "compute_kernel", "shards", "_tensor", "_module"})

_FieldsOf = Callable[[str, str], Fields]


def place_of(table: dict[str, Any]) -> tuple[str, str]:
    """The path of a stored table's module, and the table's name in it."""
    path = table["params"]["module"]
    if not table["fqn"].startswith(path + "."):
        raise Unstorable(f"{table['fqn']!r} is not in the module {path!r}")
    return path, table["fqn"][len(path) + 1 :]


def storage_of(shard: Any) -> dict[str, int]:
    return {tier: math.ceil(getattr(shard.storage, tier, 0)) for tier in TIERS}


def add(stored: dict[str, Any], chosen: Sequence[Any], fields_of: _FieldsOf) -> None:
    """Adds the options to a stored plan, unless one of them is more than plain data."""
    with contextlib.suppress(Unstorable, plankey.InvalidError, *MALFORMED):
        positions = {table["fqn"]: index for index, table in enumerate(stored["tables"])}
        order = [positions[option.fqn] for option in chosen]
        tables = [stored["tables"][index] for index in order]
        dumped = [_dump(*pair, fields_of) for pair in zip(chosen, tables, strict=True)]
        common = dumped[0]["option"]
        for params in dumped:
            own = params["option"]
            if own.keys() != common.keys():
                return
            # By encoding, since 1 == 1.0 == True.
            params["option"] = {
                k: v for k, v in own.items() if plankey.encode(v) != plankey.encode(common[k])
            }
        for table, params in zip(tables, dumped, strict=True):
            table["params"][NOTES] = params
        stored["params"][NOTES]["option"] = common
        if order != sorted(order):
            stored["params"][NOTES]["order"] = order


def _dump(option: Any, table: dict[str, Any], fields_of: _FieldsOf) -> dict[str, Any]:
    fields = fields_of(option.path, option.name)
    runs = [
        [len(list(run)), fields.dump(vars(perf))]
        for perf, run in itertools.groupby(shard.perf for shard in option.shards)
    ]
    plain = type(option) is types.ShardingOption and all(
        vars(given) == vars(rebuilt) and vars(given.perf) == vars(rebuilt.perf)
        for given, rebuilt in zip(option.shards, _shards(table, runs), strict=True)
    )
    if not plain:
        raise Unstorable("its options are not plain ShardingOptions")
    rest = {name: item for name, item in vars(option).items() if name not in _ELSEWHERE}
    return {"option": fields.dump(rest), "perf": runs}


def _shards(table: dict[str, Any], runs: Sequence[Any]) -> list[Any]:
    if sum(max(count, 0) for count, _ in runs) != len(table["shards"]):
        raise Unstorable(f"the estimates of {table['fqn']!r} are not those of its shards")
    perfs = (perf for count, perf in runs for _ in range(count))
    tiers = [field.name for field in dataclasses.fields(types.Storage)]
    return [
        types.Shard(
            size=shard["size"],
            offset=shard["offset"],
            storage=types.Storage(*[shard["storage"].get(tier, 0) for tier in tiers]),
            perf=perf and types.Perf(**perf),
            rank=shard["rank"],
        )
        for shard, perf in zip(table["shards"], perfs, strict=True)
    ]


def rebuild(
    stored: dict[str, Any], fields_of: _FieldsOf, locate: Callable[[str, str], tuple[Any, Any]]
) -> list[Any] | None:
    """None if the plan lacks its options. `locate` gives a table's module and its tensor."""
    with contextlib.suppress(Unstorable, *MALFORMED):
        params, tables = stored["params"][NOTES], stored["tables"]
        options = []
        for index in params.get("order") or range(len(tables)):
            table = tables[index]
            path, name = place_of(table)
            module, tensor = locate(path, name)
            option = object.__new__(types.ShardingOption)
            vars(option).update(
                fields_of(path, name).load(params["option"] | table["params"][NOTES]["option"]),
                name=name,
                _tensor=tensor,
                _module=(path, module),
                sharding_type=table["sharding_type"],
                compute_kernel=table["compute_kernel"],
                shards=_shards(table, table["params"][NOTES]["perf"]),
            )
            options.append(option)
        return options
    return None


def pick(
    stored: dict[str, Any], fields_of: _FieldsOf, search_space: Sequence[Any], enumerator: Any
) -> list[Any]:
    """The slow way, for a plan that lacks its options: finds each one in the search space."""
    offered = {option.fqn: option for option in search_space}
    exact = {(o.fqn, o.sharding_type, o.compute_kernel): o for o in search_space}
    options, changed = [], []
    for table in stored["tables"]:
        choice = table["fqn"], table["sharding_type"], table["compute_kernel"]
        original = exact.get(choice) or offered[table["fqn"]]
        option = copy.deepcopy(original)
        _, option.sharding_type, option.compute_kernel = choice
        fields = fields_of(*place_of(table)).load(table["params"]["fields"])
        vars(option).update({name: fields[name] for name in fields.keys() & vars(option).keys()})
        boxes = [(shard["size"], shard["offset"]) for shard in table["shards"]]
        if (
            choice in exact
            and option.cache_load_factor == original.cache_load_factor
            and boxes == [(shard.size, shard.offset) for shard in original.shards]
        ):
            for shard, placed in zip(option.shards, table["shards"], strict=True):
                shard.rank = placed["rank"]
        else:
            option.shards = _shards(table, [[len(boxes), None]])
            changed.append(option)
        options.append(option)
    if changed:
        enumerator.populate_estimates(changed)
    return options
