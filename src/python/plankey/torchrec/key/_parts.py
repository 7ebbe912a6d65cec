"""Finds what TorchRec's search reads of a planner, which is all of the planner that is keyed."""

from __future__ import annotations

import inspect
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from torchrec.distributed.planner.planners import EmbeddingShardingPlanner

from ._audit import is_shipped_plan
from ._describe import PLANNER_STATE

# They run around the search, or only record it.
_NOT_READ = PLANNER_STATE | {"plan", "collective_plan", "_callbacks", "_debug"}


def methods_of(function: FunctionType) -> dict[str, FunctionType]:
    """TorchRec's bare `plan`, and the methods of its planner that this may call."""
    found, pending = {"plan": function}, [function]
    while pending:
        for name in pending.pop().__code__.co_names:
            method: Any = getattr(EmbeddingShardingPlanner, name, None)
            if name not in found and name not in _NOT_READ and isinstance(method, FunctionType):
                found[name] = inspect.unwrap(method)
                pending.append(found[name])
    return found


def _read_by(code: CodeType) -> set[str]:
    """The planner's attributes that a method may read."""
    if is_shipped_plan(code):  # It also names the `rank` of a shard, which a subclass may have too.
        own = {"plan_loader", *dir(EmbeddingShardingPlanner)}
        return {name for name in code.co_names if name.startswith("_") or name in own}
    inner = [_read_by(item) for item in code.co_consts if isinstance(item, CodeType)]
    return {item for item in code.co_consts if isinstance(item, str)}.union(code.co_names, *inner)


def parts_of(planner: Any, function: FunctionType) -> SimpleNamespace:
    """The components and settings, as attributes of the names that they have in the planner.

    Of a subclass it takes only what `function` can read, so that a timer or a counter that the
    subclass adds does not count. That includes the methods that it overrides.
    """
    names = dict.fromkeys(vars(planner))
    added = [cls for cls in type(planner).__mro__ if cls not in EmbeddingShardingPlanner.__mro__]
    if added:
        read = {name for one in methods_of(function).values() for name in _read_by(one.__code__)}
        names |= {name: None for cls in added for name in vars(cls)}
        names = {name: None for name in names if name in read and not name.startswith("__")}
    return SimpleNamespace(**{n: getattr(planner, n) for n in names if n not in _NOT_READ})
