"""One call on the rank that decides. CachedPlanner and `install` both get their plans here."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import nn
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.distributed.types import ShardingPlan

import plankey
import plankey._reports  # Else the first hit would import it, which takes a third of its time.

from ._base import as_base
from ._job import Job
from ._lookup import Lookup, Outcome
from ._pin import Pinning
from ._pin_file import Place
from ._plan import Codec
from ._report import report
from ._restore import Served
from ._settings import Settings, job_id


class Decision(NamedTuple):
    plan: ShardingPlan
    outcome: Outcome | None
    data: bytes | None = None  # the plan's stored form, if it has one
    codec: Codec | None = None  # which has decoded `data`


class _Thread(threading.local):
    planners: tuple[Any, ...] = ()  # those whose call is being decided


_thread = _Thread()


def is_deciding(planner: Any) -> bool:
    """Whether this thread is in a call for the planner, and so wants it to really plan."""
    return any(planner is other for other in _thread.planners)


def is_nested() -> bool:
    """Whether this thread is in a call for any planner, as when a proposer plans a smaller job."""
    return bool(_thread.planners)


@contextlib.contextmanager
def _deciding(planner: Any) -> Iterator[None]:
    outer = _thread.planners
    _thread.planners = (*outer, planner)
    try:
        yield
    finally:
        _thread.planners = outer


@contextlib.contextmanager
def _collector_paused() -> Iterator[Callable[[], None]]:
    """Gives a function that ends the pause early.

    A hit makes thousands of objects and next to no garbage. After PyTorch's imports that is enough
    to set off a full collection, which takes ten times as long as the hit.
    """
    paused = gc.isenabled()

    def resume() -> None:
        nonlocal paused
        if paused:
            paused = False
            gc.enable()

    try:
        gc.disable()
        yield resume
    finally:
        resume()


def or_default(sharders: Any) -> list[Any]:
    return list(get_default_sharders() if sharders is None else sharders)


def decide(
    settings: Settings,
    planner: Any,
    module: nn.Module,
    sharders: list[Any],
    *,
    collective: bool,
    base_plan: Callable[..., ShardingPlan] | None = None,
    pin: Place | None = None,
) -> Decision:
    """`collective` says that the other ranks will get this plan, and do not look for their own.

    `base_plan` is the function to cache in place of `planner.plan`, which is already running.
    `pin` is this call's, since each call under `install` has a file of its own.
    """
    with contextlib.ExitStack() as stack:
        resume_collector = stack.enter_context(_collector_paused())
        stack.enter_context(_deciding(planner))
        cache = stack.enter_context(settings.opened_cache())
        call = _Call(settings, cache, planner, module, sharders, base_plan)
        if pin is None:
            decision = call.look_up(resume_collector)
        else:
            decision = call.use_pin(pin, resume_collector)
        assert decision.outcome is not None
        in_group = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        report(
            decision.outcome,
            call.seconds,
            store_failed=call.store_failed,
            must_agree=in_group and not collective,
            is_pinned=call.is_pinned,
        )
        return decision


class _Call:
    def __init__(
        self,
        settings: Settings,
        cache: plankey.Cache,
        planner: Any,
        module: nn.Module,
        sharders: list[Any],
        base_plan: Callable[..., ShardingPlan] | None,
    ) -> None:
        self._start = time.perf_counter()
        self._settings = settings
        self._cache = cache
        self._inputs = planner, module, sharders
        keyed, run = (planner, None) if base_plan is None else as_base(planner, base_plan)
        self._job = Job(keyed, module, sharders, settings.salt, plan=run)
        self._context: plankey.Context | None = None  # if `look_up` has enumerated
        self.store_failed = False
        self.is_pinned = False  # whether a pin gave the plan

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def look_up(self, before_slow_work: Callable[[], None]) -> Decision:
        settings, job, planner = self._settings, self._job, self._inputs[0]
        lookup = Lookup(
            job,
            self._cache,
            strict=settings.strict,
            verify=settings.verify,
            wait_seconds=settings.wait,
            label=job_id() if settings.label is None else settings.label,
            before_slow_work=before_slow_work,
        )
        plan, outcome = lookup.run()
        self.store_failed, self._context = lookup.store_failed, lookup.enumerated_context
        if lookup.data is None:
            return Decision(plan, outcome)
        search_space = vars(job).get("search_space")
        served = Served(*self._inputs, plan, lookup.codec.builder, lookup.data, search_space)
        if outcome.hit:
            _ = job.reserved  # The statistics read what the reservation found.
            served.restore(plan, self.seconds)
        elif plan != lookup.own_plan:  # Another process stored its plan first.
            planner._best_plan = served.options
        return Decision(plan, outcome, lookup.data, lookup.codec)

    def use_pin(self, place: Place, before_slow_work: Callable[[], None]) -> Decision:
        planner, module, sharders = self._inputs
        pinning = Pinning(place, self._cache, self._job, module, sharders)
        checked = pinning.find()
        if checked is None:
            plan, outcome, data, codec = self.look_up(before_slow_work)
            assert outcome is not None
            chosen = list(planner._best_plan or ()) if plan.plan else []
            checked = pinning.keep(plan, chosen, data, outcome.key, self._context)
            if checked is None:  # Whoever reads the file now gets this plan.
                outcome = dataclasses.replace(outcome, shared=True, pin=pinning.name)
                return Decision(plan, outcome, data, codec)
        self.is_pinned = True
        plan = checked.codec.decode(checked.data)
        served = Served(*self._inputs, plan, checked.codec.builder, checked.data, None)
        served.options = checked.options
        served.restore(plan, self.seconds)
        outcome = Outcome(True, checked.pin.key, checked.drift, True, pin=checked.pin.name)
        return Decision(plan, outcome, checked.data, checked.codec)
