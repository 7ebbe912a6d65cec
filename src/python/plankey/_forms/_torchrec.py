"""The form of a ShardingPlan, for its key and its diffs. It decides keys, so it never changes.

Data-parallel tables have the form of any dataclass, as in the first release.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from torchrec.distributed import types

from plankey._core import InvalidError, encode
from plankey._forms import _hooks
from plankey._forms._record import Record
from plankey._rules import attributes, class_name


def _ranges(ranks: Sequence[int]) -> str:
    """ "0-7" or "2,5,6", so that a change of ranks is one line of a diff."""
    runs = itertools.groupby(enumerate(map(int, ranks)), lambda pair: pair[1] - pair[0])
    spans = ([rank for _, rank in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _spec(spec: Any) -> Any:
    if type(spec) is not types.EnumerableShardingSpec:
        return spec
    return "; ".join(
        f"{list(map(int, s.shard_sizes))} at {list(map(int, s.shard_offsets))} on {s.placement}"
        for s in spec.shards
    )


def _cache_params(params: Any) -> Any:
    """Statistics that have no form of their own count by their attributes."""
    stats = getattr(params, "stats", None)
    try:
        encode(stats)
    except InvalidError:
        record = Record(class_name(type(stats)), attributes(stats))
        return Record(class_name(type(params)), attributes(params) | {"stats": record})
    return params


def _table(sharding: Any) -> dict[str, Any]:
    fields = dict(vars(sharding), cache_params=_cache_params(sharding.cache_params))
    if sharding.sharding_spec is not None:
        fields["sharding_spec"] = _spec(sharding.sharding_spec)
        fields["ranks"] = sharding.ranks and _ranges(sharding.ranks)
    return fields


def _plan(plan: Any) -> dict[str, Any]:
    """Ranks set up sharded tables together, one after another, so their order counts."""
    order = [
        f"{path}.{name}"
        for path, tables in plan.plan.items()
        for name, sharding in (tables.items() if isinstance(tables, dict) else ())
        if getattr(sharding, "sharding_spec", None) is not None
    ]
    return dict(vars(plan), order=order) if order else dict(vars(plan))


for _cls, _form in ((types.ParameterSharding, _table), (types.ShardingPlan, _plan)):
    if not _hooks.is_registered(_cls):
        _hooks.add(_cls, _form)
