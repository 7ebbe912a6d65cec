"""One call of TorchRec's `plan`, on the rank that decides.

The reservation runs. Then the options come from a pin, from the cache or from the search. Then all
that follows the search runs on them, or is skipped where it is TorchRec's own and audited.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import logging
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
from .pin import CONVERTED, RETURNED, Held, Pinning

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
        call.is_pinned = True
        raise plankey.InvalidError(f"pin: {reason}")
    call.refuse_if_required(reason)
    return Outcome(False, None, reason, False)


class PlannerCall:
    """`run`, and then `close`.

    pin, adapt: this call's, since each call has a file of its own.
    collective: the other ranks will get this plan, and do not look for their own.
    """

    def __init__(
        self, settings: Settings, pin: Place | None, *, adapt: bool, collective: bool
    ) -> None:
        self._settings, self._place, self._adapt = settings, pin, adapt
        self._collective = collective
        self.call = Call(
            settings.cache, LOGGER, strict=settings.strict, label=settings.label, wait=settings.wait
        )
        self.call.is_pinned = pin is not None
        self._choice: Choice | None = None
        self._is_stock = False  # whether all that follows the search is TorchRec's audited code
        self._pinning: Pinning | None = None

    def run(
        self, method: Callable[..., ShardingPlan], planner: Any, module: nn.Module, sharders: Any
    ) -> ShardingPlan:
        """`method` is TorchRec's `plan`, or what a program has put in its place."""
        bare = _without_logging(method)
        with collector_paused() as self._resume_collector:
            choose = functools.partial(self._choose, is_bare=bare is not None)
            self._plan = around(bare or method, planner, module, sharders, choose)
        if self._choice is None:
            reason = "the planner's plan() has been replaced, and did not finish TorchRec's search"
            self._choice = Choice(bypassed(self.call, self._place, reason))
        if self._pinning and self._choice.converted is None:
            self._pinning.follow(self._plan, CONVERTED)
            if type(planner).plan is EmbeddingShardingPlanner.plan:  # A subclass may have made it.
                self._pinning.follow(self._plan, RETURNED, only_hold=True)
        return self._plan

    def _choose(self, search: Search, is_bare: bool) -> Chosen:
        planner, loaded = search.planner, search.loaded
        self._search = search
        self._inputs = plan.Inputs(planner, search.module, search.sharders, search.enumerate)
        is_audited = is_bare and loaded.release is not None and not loaded.is_patched_around
        self._is_stock = is_audited and plan.is_stock_around(planner)
        _thread.is_searching = True
        try:
            self._choice = choice = self._look_up() if self._place is None else self._use_pin()
        finally:
            _thread.is_searching = False
        if not choice.searched:
            self._inputs.keep()
        if choice.converted is not None:
            raise Finished(self._shortcut(choice))
        assert choice.options is not None
        self._resume_collector()
        restore = functools.partial(self._restore, choice)
        return Chosen(choice.options, restore, self._pinning.callbacks if self._pinning else ())

    def _look_up(self) -> Choice:
        return Lookup(
            self.call,
            self._search,
            self._inputs,
            salt=self._settings.salt,
            is_stock=self._is_stock,
            convert=self._is_stock and self._place is None,
            before_slow_work=self._resume_collector,
        ).run(verify=self._settings.verify)

    def _use_pin(self) -> Choice:
        assert self._place is not None
        self._pinning = pinning = Pinning(
            self._place, self.call, self._search, self._settings.salt, adapt=self._adapt
        )
        if (held := pinning.find()) is None:
            choice = None
            if pinning.refused:
                # A proposer may ask the enumerator for estimates.
                plan.restore(self._search.planner, self._inputs, None, {})
                choice = pinning.adapt()
            choice = choice or self._look_up()
            if (held := pinning.find()) is None:
                pinning.begin_draft(choice, self._inputs.fields())
                return choice
        self._is_stock &= held.is_plain
        return self._served(held, convert=self._is_stock)

    def _served(self, held: Held, *, convert: bool) -> Choice:
        stored = plan.Stored(plankey.encode(held.stored), held.fields)
        outcome = Outcome(True, held.pin.key, "", True, pin=held.name)
        if convert:
            return Choice(outcome, held.options, stored.plan(*self._layout), stored)
        return Choice(outcome, held.for_callbacks(), None, stored)

    @property
    def _layout(self) -> tuple[str, int]:
        topology = self._search.planner._topology
        return topology.compute_device, int(topology.local_world_size)

    def _restore(self, choice: Choice) -> None:
        if not choice.searched:
            notes = choice.stored.notes if choice.stored else {}
            plan.restore(self._search.planner, self._inputs, self._search.space, notes)

    def _shortcut(self, choice: Choice) -> ShardingPlan:
        stored, made, options = choice.stored, choice.converted, choice.options
        assert stored is not None
        if options is None:
            options = plan.LazyList(functools.partial(stored.options, self._inputs))
        self._restore(choice)
        again = functools.partial(stored.plan, *self._layout)
        plan.shortcut(self._search.planner, self._inputs, made, again, options, self.call.seconds)
        return made

    def close(self, returned: ShardingPlan | None = None) -> Decision:
        """Writes the pin and the line. `returned` is what a subclass's `plan` made of the plan."""
        made, pinning = self._plan if returned is None else returned, self._pinning
        if pinning and returned is not None:
            pinning.follow(returned, RETURNED)
        if pinning and not pinning.write():
            made = self._yield_to(pinning.held)
        assert self._choice is not None
        outcome, stored = self._choice.outcome, self._choice.stored
        if pinning:
            outcome = self._report_pin(pinning, outcome)
        else:
            in_group = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
            may_diverge = in_group and not self._collective and not outcome.shared
            warning = "other ranks may have another plan, so use collective_plan" * may_diverge
            self.call.report(outcome, warning=warning)
        if self._is_stock and returned is None and stored and stored.is_self_contained:
            return Decision(made, outcome, (stored.data, *self._layout))
        return Decision(made, outcome)

    def _report_pin(self, pinning: Pinning, outcome: Outcome) -> Outcome:
        """Whoever reads the file now gets this plan, so it is shared."""
        reason = "; ".join(filter(None, [*pinning.notes, outcome.reason]))
        name = outcome.pin or pinning.name
        outcome = dataclasses.replace(outcome, reason=reason, shared=True, pin=name)
        if pinning.held:
            self.call.report(outcome, served_pin=name)
        elif pinning.refused:
            self.call.report(outcome, served_pin=name, warning=pinning.warning, level=logging.INFO)
        else:
            self.call.report(outcome, wrote_pin=name)
        return outcome

    def _yield_to(self, other: Held | None) -> ShardingPlan:
        """Another job has written the pin while this one was past its search. Nothing runs twice,
        so this job can take that plan only as TorchRec would convert it."""
        assert other is not None
        if not other.is_plain or self._search.loaded.is_patched_around:
            raise plankey.UnfitError(
                f"the pin {other.name}: another job wrote it, with another plan, while this one's "
                "was being converted; start again to use it"
            )
        self._choice = self._served(other, convert=True)
        self._search.planner._best_plan = other.options
        return self._choice.converted


def _without_logging(method: Any) -> Any:
    """TorchRec's audited `plan` without its decorators, or None if `method` is anything else.

    They only hand the model and the plan, as text, to a logger that drops them.
    """
    layers = [method]
    bare = inspect.unwrap(method, stop=lambda layer: layers.append(layer))
    homes = [getattr(layer, "__globals__", {}).get("__name__", "") for layer in layers]
    is_torchrecs = all(home.startswith("torchrec.") for home in homes)
    return bare if is_torchrecs and key.is_shipped_plan(getattr(bare, "__code__", None)) else None
