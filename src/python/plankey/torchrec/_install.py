"""Routes every EmbeddingShardingPlanner in the process through the cache.

Only TorchRec's own two methods are replaced. So a subclass's `plan` always runs, and what is cached
is its call of `super().plan`.
"""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import nn
from torchrec.distributed.planner.planners import EmbeddingShardingPlanner
from torchrec.distributed.types import ShardingPlan

import plankey

from . import _call, _collective
from ._lookup import Outcome
from ._pin_file import Place, for_call
from ._settings import Settings


class Installation:
    """What `install` returns. As a context manager, it uninstalls at the end of the block."""

    last: Outcome | None
    """What the latest call did, as for `CachedPlanner.last`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._calls = itertools.count(1)
        self.last = None

    def uninstall(self) -> None:
        """Undoes this call of `install`. It does nothing the second time."""
        with _lock:
            _active[:] = [other for other in _active if other is not self]
            if _active:
                return
            for name, wrapper in list(_wrappers.items()):
                # If other code has wrapped our wrapper, it must stay. It then only passes calls on.
                if vars(EmbeddingShardingPlanner).get(name) is wrapper:
                    setattr(EmbeddingShardingPlanner, name, wrapper.__wrapped__)
            _wrappers.clear()

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()


class _Thread(threading.local):
    # During `collective_plan`, what the calls of `plan` within it have decided.
    decisions: list[_call.Decision] | None = None


_lock = threading.Lock()
_active: list[Installation] = []  # the last one's options apply
_wrappers: dict[str, Any] = {}
_thread = _Thread()


def install(
    cache: plankey.Cache | str | os.PathLike[str] | None = None, **options: Any
) -> Installation:
    """Caches the plans of every EmbeddingShardingPlanner, wherever it is built.

    The options are those of CachedPlanner. If it is called again, the later options apply until
    that call is undone. A CachedPlanner keeps its own. Only a pin is never dropped: it also holds
    for a later `install` and for a CachedPlanner that have none.
    """
    installation = Installation(Settings.of(cache, options))
    with _lock:
        if not _active:
            for name, wrap in (("plan", _wrap_plan), ("collective_plan", _wrap_collective_plan)):
                _wrappers[name] = wrap(vars(EmbeddingShardingPlanner)[name])
                setattr(EmbeddingShardingPlanner, name, _wrappers[name])
        _active.append(installation)
    return installation


def next_pin() -> Place | None:
    """Counts a call, and gives its pin under the latest `install` that has one.

    A call made during another call is not counted, since it is skipped once that one has a pin.
    """
    for installation in () if _call.is_nested() else reversed(_active):
        if installation._settings.pin is not None:
            return for_call(installation._settings.pin, next(installation._calls))
    return None


def _record(outcome: Outcome | None) -> None:
    for installation in _active:
        installation.last = outcome


def _wrap_plan(original: Callable[..., ShardingPlan]) -> Callable[..., ShardingPlan]:
    @functools.wraps(original)
    def plan(self: Any, module: nn.Module, sharders: Any) -> ShardingPlan:
        latest = _active[-1:]
        if not latest or _wrappers.get("plan") is not plan or _call.is_deciding(self):
            return original(self, module, sharders)
        _record(None)
        decisions = _thread.decisions
        decision = _call.decide(
            latest[0]._settings,
            self,
            module,
            _call.or_default(sharders),
            collective=decisions is not None,
            base_plan=functools.partial(original, self),
            pin=next_pin(),
        )
        if decisions is not None:
            decisions.append(decision)
        _record(decision.outcome)
        return decision.plan

    return plan


def _is_plain(planner: Any) -> bool:
    """Whether `planner.plan` is the wrapper, with none of the user's code around it."""
    return getattr(planner.plan, "__func__", None) is _wrappers.get("plan")


def _wrap_collective_plan(original: Callable[..., ShardingPlan]) -> Callable[..., ShardingPlan]:
    @functools.wraps(original)
    def collective_plan(
        self: Any, module: nn.Module, sharders: Any = None, pg: Any = None
    ) -> ShardingPlan:
        current = _wrappers.get("collective_plan") is collective_plan
        if not current or (pg is None and not dist.is_initialized()):
            return original(self, module, sharders, pg)
        _record(None)
        group: Any = dist.group.WORLD if pg is None else pg
        if group.rank() != 0:
            # Every rank numbers its calls, since any may lead a later group and need that pin.
            next_pin()
        decision = _collective.on_first_rank(
            group,
            lambda: _decide_for_all(self, module, _call.or_default(sharders)),
        )
        _record(decision.outcome)
        return decision.plan

    return collective_plan


def _decide_for_all(planner: Any, module: nn.Module, sharders: list[Any]) -> _call.Decision:
    decisions: list[_call.Decision] = []
    outer, _thread.decisions = _thread.decisions, decisions
    try:
        plan = planner.plan(module, sharders)
    finally:
        _thread.decisions = outer
    if decisions and _is_plain(planner):
        return decisions[-1]
    # The user's own `plan` may have changed what was stored.
    return _call.Decision(plan, decisions[-1].outcome if decisions else None)
