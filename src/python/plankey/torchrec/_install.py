"""Routes the calls of EmbeddingShardingPlanner through the cache.

Only TorchRec's own two methods are replaced, so a subclass's methods run as they always did. They
are replaced while `install` is in force, and for the time of a CachedPlanner's call.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed as dist
from torch import nn
from torchrec.distributed.planner.planners import EmbeddingShardingPlanner
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.distributed.types import ShardingPlan

import plankey

from . import _collective
from ._call import Decision, PlannerCall, is_searching
from ._lookup import Outcome
from ._settings import Place, Settings, for_call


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
        _release(self)

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()


class _Thread(threading.local):
    own: Installation | None = None  # that of the CachedPlanner whose call this is
    is_collective = False  # whether the other ranks will get the plan that is being made
    is_nested = False  # whether TorchRec's `plan` is running, as when a callback plans
    outer: _Outer | None = None


class _Outer:
    """A call of `planner.plan` that plankey makes itself, and so sees the result of."""

    def __init__(self, planner: Any) -> None:
        self.planner = planner
        self.open: PlannerCall | None = None  # a pinned call within it, which waits for that result
        self.decisions: list[Decision] = []


_lock = threading.Lock()
_active: list[Installation] = []  # the last one's options apply
_holders: set[object] = set()  # those who need the wrappers
_wrappers: dict[str, Any] = {}
_thread = _Thread()


def install(
    cache: plankey.Cache | str | os.PathLike[str] | None = None, **options: Any
) -> Installation:
    """Caches the searches of every EmbeddingShardingPlanner, wherever it is built.

    The options are those of CachedPlanner. If it is called again, the later options apply until
    that call is undone. A CachedPlanner keeps its own. Only a pin is never dropped: it also holds
    for a later `install` and for a CachedPlanner that have none.
    """
    installation = Installation(Settings.of(cache, options))
    _hold(installation)
    with _lock:
        _active.append(installation)
    return installation


def _hold(holder: object) -> None:
    with _lock:
        for name, wrap in (("plan", _wrap_plan), ("collective_plan", _wrap_collective_plan)):
            if name not in _wrappers:
                original = vars(EmbeddingShardingPlanner)[name]
                _wrappers[name] = functools.wraps(original)(wrap(original))
                _wrappers[name].__plankey_stands_for__ = original
                setattr(EmbeddingShardingPlanner, name, _wrappers[name])
        _holders.add(holder)


def _release(holder: object) -> None:
    with _lock:
        _holders.discard(holder)
        while _wrappers and not _holders:
            name, wrapper = _wrappers.popitem()
            # If other code has wrapped our wrapper, it must stay. It then only passes calls on.
            if vars(EmbeddingShardingPlanner).get(name) is wrapper:
                setattr(EmbeddingShardingPlanner, name, wrapper.__wrapped__)


@contextlib.contextmanager
def _setting(**state: Any) -> Iterator[None]:
    before = {name: getattr(_thread, name) for name in state}
    vars(_thread).update(state)
    try:
        yield
    finally:
        vars(_thread).update(before)


@contextlib.contextmanager
def in_this_thread(settings: Settings) -> Iterator[Installation]:
    """`install`, for this thread and this block."""
    own = Installation(settings)
    _hold(own)
    try:
        with _setting(own=own):
            yield own
    finally:
        _release(own)


def torchrecs_plan() -> Any:
    """The method that the class would have without plankey."""
    method = vars(EmbeddingShardingPlanner)["plan"]
    return _wrappers["plan"].__wrapped__ if method is _wrappers.get("plan") else method


def or_default(sharders: Any) -> Any:
    return get_default_sharders() if sharders is None else sharders


def _in_force() -> list[Installation]:
    return [*_active, _thread.own] if _thread.own else _active[:]


def _next_pin() -> tuple[Place | None, bool]:
    """Counts a call, and gives its pin and whether that adapts. A nested call has none."""
    for installation in reversed(_in_force()):
        settings = installation._settings
        if settings.pin is not None and (installation is _thread.own or not _thread.is_nested):
            return for_call(settings.pin, next(installation._calls)), settings.adapt
    return None, False


def _record(outcome: Outcome | None) -> None:
    for installation in [_thread.own] if _thread.own else _active[:]:
        installation.last = outcome


def _close(call: PlannerCall, returned: ShardingPlan | None = None) -> Decision:
    with call.call:
        decision = call.close(returned)
    _record(decision.outcome)
    if _thread.outer:
        _thread.outer.decisions.append(decision)
    return decision


def _wrap_plan(original: Callable[..., ShardingPlan]) -> Callable[..., ShardingPlan]:
    def plan(self: Any, module: nn.Module, sharders: Any) -> ShardingPlan:
        in_force, outer = _in_force(), _thread.outer
        if not in_force or _wrappers.get("plan") is not plan or is_searching():
            return original(self, module, sharders)
        if outer and outer.open:  # The subclass plans again, and so returns more than one plan.
            call, outer.open = outer.open, None
            _close(call)
        _record(None)
        pin, adapt = _next_pin()
        call = PlannerCall(
            in_force[-1]._settings, pin, adapt=adapt, collective=_thread.is_collective
        )
        try:
            with _setting(own=None, is_collective=False, is_nested=True, outer=None):
                made = call.run(original, self, module, or_default(sharders))
        except BaseException:
            with call.call:
                raise
        if pin and outer and outer.planner is self and not (outer.decisions or _is_plain(self)):
            outer.open = call
            return made
        return _close(call).plan

    return plan


def _is_plain(planner: Any) -> bool:
    """Whether `planner.plan` is the wrapper, with none of the user's code around it."""
    return getattr(planner.plan, "__func__", None) is _wrappers.get("plan")


def decide(planner: Any, module: nn.Module, sharders: Any, *, collective: bool) -> Decision:
    """Calls `planner.plan`. The outcome is None if that never got to TorchRec's own."""
    outer = _Outer(planner)
    with _setting(outer=outer, is_collective=collective):
        made = planner.plan(module, or_default(sharders))
        if outer.open:
            made = _close(outer.open, made).plan
    if not outer.decisions:
        return Decision(made, None)
    last = outer.decisions[-1]
    return last if _is_plain(planner) else Decision(made, last.outcome)


def _wrap_collective_plan(original: Callable[..., ShardingPlan]) -> Callable[..., ShardingPlan]:
    def collective_plan(
        self: Any, module: nn.Module, sharders: Any = None, pg: Any = None
    ) -> ShardingPlan:
        is_current = _in_force() and _wrappers.get("collective_plan") is collective_plan
        if not is_current or (pg is None and not dist.is_initialized()):
            return original(self, module, sharders, pg)
        _record(None)
        group: Any = dist.group.WORLD if pg is None else pg
        if group.rank() != 0:
            # Every rank numbers its calls, since any may lead a later group and need that pin.
            _next_pin()
        decision = _collective.on_first_rank(
            group, lambda: decide(self, module, sharders, collective=True)
        )
        _record(decision.outcome)
        return decision.plan

    return collective_plan
