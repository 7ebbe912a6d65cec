"""Runs TorchRec's own `plan` in two halves: the search, and all that is around it.

    reservation | enumerate, propose, partition, rate | callbacks, conversion, statistics, checks

TorchRec has both in one method. So the method gets a view of the planner in which some components
have stand-ins. `around` runs it with stand-ins for the search, which hand over options that were
chosen elsewhere. `Search.run` runs it again from within, and stops it at the first callback. The
planner itself keeps its components throughout, so the user's code never meets a stand-in.
"""

from __future__ import annotations

import copy
import inspect
import sys
import time
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

from torch import nn
from torchrec.distributed.planner import planners, types
from torchrec.distributed.types import ShardingPlan

from .key import AUDIT, STATE, is_shipped_plan, state_of

_TORCHRECS = vars(planners)
_state = object.__getattribute__

# The attributes of the planner that the replay of one proposal would overwrite.
_LEFT_BY_SEARCH = ("_num_proposals", "_num_plans", "_search_space")


class Finished(BaseException):
    """Leaves `around` with this plan. As no Exception, it passes the program's own handlers."""

    def __init__(self, plan: ShardingPlan) -> None:
        self.plan = plan


class _Found(BaseException):
    def __init__(self, options: list[Any]) -> None:
        self.options = options


class _View:
    """The planner, except that TorchRec's own methods see `stand_ins` among its attributes."""

    __slots__ = ("__weakref__", "planner", "stand_ins")

    def __init__(self, planner: Any, stand_ins: dict[str, Any]) -> None:
        object.__setattr__(self, "planner", planner)
        object.__setattr__(self, "stand_ins", stand_ins)

    def __getattribute__(self, name: str) -> Any:
        planner, stand_ins = _state(self, "planner"), _state(self, "stand_ins")
        if sys._getframe(1).f_globals is not _TORCHRECS:
            return getattr(planner, name)
        found = stand_ins[name] if name in stand_ins else getattr(planner, name)
        if type(found) is MethodType and found.__self__ is planner:
            # A fork may have split `plan` into several methods.
            is_torchrecs = getattr(inspect.unwrap(found.__func__), "__globals__", 0) is _TORCHRECS
            return MethodType(found.__func__, self) if is_torchrecs else found
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_state(self, "planner"), name, value)

    # A patch of `plan` gets the view as its `self`, and may look the planner up by it.
    def __eq__(self, other: object) -> bool:
        return self is other or bool(_state(self, "planner") == other)

    def __hash__(self) -> int:
        return hash(_state(self, "planner"))


class _Once:
    """Stands for a component until its `method` is called, and has `answer` take that call."""

    def __init__(
        self, planner: Any, stand_ins: dict[str, Any], name: str, method: str, answer: Any
    ) -> None:
        def call(*arguments: Any, **keywords: Any) -> Any:
            del stand_ins[name]
            return answer(*arguments, **keywords)

        self._component: Callable[[], Any] = lambda: getattr(planner, name)
        setattr(self, method, call)
        stand_ins[name] = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._component(), name)


class _Replay:
    """A proposer, partitioner and cost model that offer one proposal and accept it."""

    def __init__(self, proposal: list[Any]) -> None:
        self._proposals = [proposal]

    def load(self, *_: Any, **__: Any) -> None:
        pass

    feedback = load

    def propose(self) -> list[Any] | None:
        return self._proposals.pop() if self._proposals else None

    def partition(self, proposal: list[Any], *_: Any, **__: Any) -> list[Any]:
        return proposal

    def rate(self, *_: Any, **__: Any) -> float:
        return 0.0


class Search:
    """The search of one call. It enumerates at most once.

    reserved: the topology that the reservation leaves.
    function: TorchRec's `plan`, with no decorator or patch around it.
    """

    def __init__(
        self, planner: Any, module: nn.Module, sharders: Any, reserved: Any, function: FunctionType
    ) -> None:
        self.planner = planner
        self.module = module
        self.sharders = sharders
        self.reserved = reserved
        self.function = function
        self.loaded = AUDIT.loaded(function.__code__)
        self.space: list[Any] | None = None
        """The search space, if `enumerate` has run."""

        self.enumerate_under: Callable[[Callable[[], Any]], Any] = lambda call: call()
        """It makes the call of the enumerator, and so can watch it."""

        self.timed_out = False
        self._failure: Exception | None = None

    def enumerate(self) -> list[Any]:
        """If the enumerator fails, each call raises that error with no second try."""
        if self._failure is not None:
            raise self._failure
        if self.space is None:
            enumerator = self.planner._enumerator
            # It memoises by the module's identity, and so misses changes to the module.
            if getattr(enumerator, "_last_stored_module", None) is not None:
                enumerator._last_stored_module = None
            try:
                self.space = self.enumerate_under(
                    lambda: enumerator.enumerate(module=self.module, sharders=self.sharders)
                )
            except Exception as error:
                self._failure = error
                raise
        return self.space

    def run(self, space: list[Any] | None = None, **stand_ins: Any) -> list[Any]:
        """The options that the planner chooses, as its first callback would get them.

        space: the options to choose from, by default all.
        stand_ins: `reserved` for other devices than the reservation leaves, and any of the
            planner's attributes.
        """
        planner, offered = self.planner, self.enumerate() if space is None else space
        if not offered:
            return []
        reserved = stand_ins.pop("reserved", self.reserved)
        _forget_proposals(planner)

        def stop(options: list[Any]) -> None:
            raise _Found(options)

        stand_ins["_callbacks"] = [stop]
        _Once(planner, stand_ins, "_storage_reservation", "reserve", lambda *_, **__: reserved)
        _Once(planner, stand_ins, "_enumerator", "enumerate", lambda *_, **__: offered)
        # The planner does not say whether it timed out, so this reads the clock that it reads.
        start = time.time()
        try:
            plan = self.function(_View(planner, stand_ins), self.module, self.sharders)
        except _Found as found:
            limit = getattr(planner, "_timeout_seconds", None) or 0
            self.timed_out = 0 < limit < time.time() - start
            return found.options
        raise Finished(plan)  # A fork that returns without its callbacks has done all the rest.


class Chosen(NamedTuple):
    """What `around` goes on with."""

    options: list[Any]

    restore: Callable[[], None]
    """Gives the planner the state that the search leaves. It runs before the first callback."""

    callbacks: Sequence[Callable[[list[Any]], list[Any]]] = ()
    """They run after the planner's own."""


def around(
    method: Callable[..., ShardingPlan],
    planner: Any,
    module: nn.Module,
    sharders: Any,
    choose: Callable[[Search], Chosen],
) -> ShardingPlan:
    """Runs `method`, which is TorchRec's `plan` or a patch of it, with `choose` as its search.

    `choose` is not called if the method never gets to TorchRec's own code.
    """
    stand_ins: dict[str, Any] = {}
    reserved = []

    def reserve(*arguments: Any, **keywords: Any) -> Any:
        reserved.append(planner._storage_reservation.reserve(*arguments, **keywords))
        return reserved[0]

    def enumerate_(*arguments: Any, **keywords: Any) -> Any:
        function = _running_plan()
        if not reserved or function is None or len(arguments) + len(keywords) != 2:
            return planner._enumerator.enumerate(*arguments, **keywords)
        given = dict(zip(("module", "sharders"), arguments, strict=False), **keywords)
        chosen = choose(Search(planner, given["module"], given["sharders"], reserved[0], function))
        if not chosen.options:  # With nothing to shard, the method returns at once.
            chosen.restore()
            return []

        left = {name: vars(planner)[name] for name in _LEFT_BY_SEARCH if name in vars(planner)}

        def deliver(_: list[Any]) -> list[Any]:
            stand_ins.clear()
            vars(planner).update(left)
            chosen.restore()
            return chosen.options

        # The method copies and hashes the proposal, and `deliver` drops it. So one option will do,
        # unless this is a fork, which may do more with it.
        is_shipped = is_shipped_plan(function.__code__)
        proposal = copy.deepcopy(chosen.options[:1] if is_shipped else chosen.options)
        replay = _Replay(proposal)
        stand_ins.update(_proposers=[replay], _partitioner=replay, _perf_model=replay)
        stand_ins.update(plan_loader=None, _timeout_seconds=None)
        stand_ins["_callbacks"] = [deliver, *planner._callbacks, *chosen.callbacks]
        return proposal

    _Once(planner, stand_ins, "_storage_reservation", "reserve", reserve)
    _Once(planner, stand_ins, "_enumerator", "enumerate", enumerate_)
    try:
        return method(_View(planner, stand_ins), module, sharders)
    except Finished as finished:
        return finished.plan
    finally:
        stand_ins.clear()


def _running_plan() -> FunctionType | None:
    """TorchRec's `plan`, from the stack: a patch around it need not say what it wraps."""
    frame: Any = sys._getframe(1)
    while frame.f_code is not around.__code__:
        code = frame.f_code
        if frame.f_globals is _TORCHRECS and code.co_name == "plan":
            if not set(code.co_freevars) <= {"__class__"}:
                return None
            cells = tuple(CellType(planners.EmbeddingShardingPlanner) for _ in code.co_freevars)
            return FunctionType(code, _TORCHRECS, closure=cells)
        if (frame := frame.f_back) is None:  # A patch has called it in another thread.
            return None
    return None


def _forget_proposals(planner: Any) -> None:
    """Leftovers of an earlier call change some proposers' plans, and make others hang."""
    for proposer in planner._proposers:
        for cls in STATE:
            if issubclass(cls, types.Proposer) and isinstance(proposer, cls):
                fresh, names = vars(cls()), state_of(type(proposer))
                vars(proposer).update({name: fresh[name] for name in names if name in fresh})
