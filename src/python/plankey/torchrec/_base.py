"""Finds what TorchRec's own `plan` sees of a subclass's planner."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torchrec.distributed.planner.planners import EmbeddingShardingPlanner

from . import _audit

# They run around TorchRec's `plan`, and it calls none of them.
_OUTSIDE = frozenset({"__init__", "plan", "collective_plan"})
_INTERCEPTORS = frozenset({"__getattribute__", "__getattr__", "__setattr__"})


@functools.cache
def _own_names() -> frozenset[str]:
    """The attributes that TorchRec's constructors set, and the methods of its classes."""
    names: set[str] = set()
    for base in EmbeddingShardingPlanner.__mro__:
        if base.__module__.startswith("torchrec."):
            code = getattr(inspect.unwrap(base.__init__), "__code__", None)
            names.update(vars(base), code.co_names if code else ())
    return frozenset(name for name in names if not name.startswith(("__", "_abc_")))


def as_base(planner: Any, plan: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """The planner to make keys from, and the function that plans.

    `plan` is TorchRec's method, bound to `planner`. If a subclass replaces nothing that this method
    uses, a plain planner with the same components stands in. Then what the subclass adds, such as a
    timer or a counter, neither counts nor is refused.
    """
    added = [cls for cls in type(planner).__mro__ if cls not in EmbeddingShardingPlanner.__mro__]
    if not added or _audit.AUDIT.loaded().release is None:
        return planner, plan
    used = (_own_names() - _OUTSIDE) | _INTERCEPTORS
    if any(not used.isdisjoint(vars(cls)) for cls in added):
        return planner, plan
    plain = object.__new__(EmbeddingShardingPlanner)

    def update() -> None:
        vars(plain).update({name: item for name, item in vars(planner).items() if name in used})

    def run(*arguments: Any) -> Any:
        result = plan(*arguments)
        update()
        return result

    update()
    return plain, run
