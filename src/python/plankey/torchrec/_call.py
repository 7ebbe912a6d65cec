"""One call of TorchRec's `plan`, on the rank that decides.

The reservation runs. Then the options come from a pin, from the cache or from the search. Then all
that follows the search runs on them, or is skipped where it is TorchRec's own and audited.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import nn
from torchrec.distributed.planner.planners import EmbeddingShardingPlanner
from torchrec.distributed.types import ShardingPlan

import plankey
from plankey._call import Call, collector_paused

from . import key, plan
from ._halves import Chosen, Finished, Search, around
from ._lookup import Choice, Lookup, Outcome
from ._settings import Place, Settings
from .pin import CONVERTED, RETURNED, Draft, Held, Pinning

LOGGER = "plankey.torchrec"


class Decision(NamedTuple):
    plan: ShardingPlan
    outcome: Outcome | None
    stored: tuple[bytes, str, int] | None = None
    """What `Stored.plan` makes an equal plan of on any rank, if there is such a thing."""


class _Thread(threading.local):
    is_searching = False


_thread = _Thread()


def is_searching() -> bool:
    """Whether this thread is in a search, as when a proposer plans a smaller job."""
    return _thread.is_searching


def bypassed(call: Call, pin: Place | None, reason: str) -> Outcome:
    """For a planner whose search cannot be reached. Raises where it must not plan."""
    if pin is not None:
        raise plankey.InvalidError(f"pin: {reason}")
    call.refuse_if_required(reason)
    return Outcome(False, None, reason, False)


class PlannerCall:
    """`run`, and then `close`.

    pin: this call's, since each call has a file of its own.
    collective: the other ranks will get this plan, and do not look for their own.
    """

    def __init__(self, settings: Settings, pin: Place | None, *, collective: bool) -> None:
        self._settings, self._place, self._collective = settings, pin, collective
        self.call = Call(
            settings.cache, LOGGER, strict=settings.strict, label=settings.label, wait=settings.wait
        )
        self._choice: Choice | None = None
        self._is_stock = False  # whether all that follows the search is TorchRec's audited code
        self._held: Held | None = None  # the pin that is served
        self._draft: Draft | None = None  # the pin that is to be written

    def run(
        self, method: Callable[..., ShardingPlan], planner: Any, module: nn.Module, sharders: Any
    ) -> ShardingPlan:
        """`method` is TorchRec's `plan`, or what a program has put in its place."""
        bare = _without_logging(method)
        with collector_paused() as resume_collector:
            choose = functools.partial(self._choose, bare is not None, resume_collector)
            self._plan = around(bare or method, planner, module, sharders, choose)
        if self._choice is None:
            reason = "the planner's plan() has been replaced, and did not run TorchRec's search"
            self._choice = Choice(bypassed(self.call, self._place, reason))
        self._follow(self._plan, CONVERTED)
        if self._held and type(planner).plan is EmbeddingShardingPlanner.plan:
            self._follow(self._plan, RETURNED)  # The pin may have been made by a subclass.
        return self._plan

    def _choose(
        self, is_bare: bool, resume_collector: Callable[[], None], search: Search
    ) -> Chosen:
        planner, settings = search.planner, self._settings
        self._search = search
        self._inputs = plan.Inputs(planner, search.module, search.sharders, search.enumerate)
        loaded = search.loaded
        is_audited = is_bare and loaded.release is not None and not loaded.is_patched_around
        self._is_stock = is_audited and plan.is_stock_around(planner)
        _thread.is_searching = True
        try:
            pinning = (
                None
                if self._place is None
                else Pinning(self._place, self.call, search, settings.salt)
            )
            self._held = pinning.find() if pinning else None
            if self._held is None:
                self._choice = Lookup(
                    self.call,
                    search,
                    self._inputs,
                    salt=settings.salt,
                    is_stock=self._is_stock,
                    convert=self._is_stock and pinning is None,
                    before_slow_work=resume_collector,
                ).run(verify=settings.verify)
                # Another job may have written the pin since.
                self._held = pinning.find() if pinning else None
                if pinning and self._held is None:
                    self._draft = Draft(pinning, self._choice, self._inputs.fields())
        finally:
            _thread.is_searching = False
        chosen = self._serve(self._held) if self._held else self._take(self._choice)
        resume_collector()
        return chosen

    def _take(self, choice: Any) -> Chosen:
        last = [self._draft.take_options] if self._draft else []
        if choice.searched:
            return Chosen(choice.options, lambda: None, last)
        self._inputs.keep()
        if choice.options is not None:
            return Chosen(choice.options, functools.partial(self._restore, choice.stored), last)
        options = plan.LazyList(functools.partial(choice.stored.options, self._inputs))
        raise Finished(self._shortcut(choice.stored, choice.converted, options))

    def _serve(self, held: Held) -> Chosen:
        stored = plan.Stored(plankey.encode(held.stored), held.fields)
        self._choice = Choice(Outcome(True, held.pin.key, "", True, pin=held.name), stored=stored)
        self._inputs.keep()
        if self._is_stock and held.is_plain:
            raise Finished(self._shortcut(stored, stored.plan(*self._layout), held.options))
        self._is_stock = False
        restore = functools.partial(self._restore, stored)
        return Chosen(held.for_callbacks(), restore, [held.hold_options])

    @property
    def _layout(self) -> tuple[str, int]:
        topology = self._search.planner._topology
        return topology.compute_device, int(topology.local_world_size)

    def _restore(self, stored: plan.Stored) -> None:
        plan.restore(self._search.planner, self._inputs, self._search.space, stored.notes)

    def _shortcut(self, stored: plan.Stored, made: ShardingPlan, options: list[Any]) -> Any:
        self._restore(stored)
        again = functools.partial(stored.plan, *self._layout)
        plan.shortcut(self._search.planner, self._inputs, made, again, options, self.call.seconds)
        return made

    def _follow(self, made: ShardingPlan, stage: str) -> None:
        if self._held and not self._is_stock:
            self._held.hold_plan(made, stage)
        elif self._draft:
            self._draft.take_plan(made, stage)

    def close(self, returned: ShardingPlan | None = None) -> Decision:
        """Writes the pin and the line. `returned` is what a subclass's `plan` made of the plan."""
        made = self._plan if returned is None else returned
        if returned is not None:
            self._is_stock = False
            self._follow(returned, RETURNED)
        if self._draft and (other := self._draft.write()):
            made = self._yield_to(other)
        assert self._choice is not None
        outcome, held, stored = self._choice.outcome, self._held, self._choice.stored
        if held:
            outcome = dataclasses.replace(outcome, reason="; ".join(held.notes))
        elif self._draft:  # Whoever reads the file now gets this plan.
            outcome = dataclasses.replace(outcome, shared=True, pin=str(self._place))
        in_group = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        may_diverge = in_group and not self._collective and not outcome.shared
        self.call.report(
            outcome,
            served_pin=outcome.pin if held else None,
            wrote_pin=None if held else outcome.pin,
            warning="other ranks may have another plan, so use collective_plan" * may_diverge,
        )
        is_whole = self._is_stock and stored and stored.is_self_contained
        return Decision(
            made, outcome, (stored.data, *self._layout) if stored and is_whole else None
        )

    def _yield_to(self, other: Held) -> ShardingPlan:
        """Another job has written the pin while this one was past its search."""
        self._held, self._draft = other, None
        try:
            if self._is_stock:
                self._serve(other)
        except Finished as finished:
            return finished.plan
        raise plankey.UnfitError(
            f"the pin {other.name}: another job wrote it, with another plan, after this job's "
            "callbacks had run; start again to use it"
        )


def _without_logging(method: Any) -> Any:
    """TorchRec's audited `plan` without its decorators, or None if `method` is anything else.

    They only hand the model and the plan, as text, to a logger that drops them.
    """
    layers = [method]
    bare = inspect.unwrap(method, stop=lambda layer: layers.append(layer))
    homes = [getattr(layer, "__globals__", {}).get("__name__", "") for layer in layers]
    is_torchrecs = all(home.startswith("torchrec.") for home in homes)
    return bare if is_torchrecs and key.is_shipped_plan(getattr(bare, "__code__", None)) else None
