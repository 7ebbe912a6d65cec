"""One call on the rank that decides. CachedPlanner and `install` both get their plans here."""

from __future__ import annotations

import contextlib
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
) -> Decision:
    """`collective` says that the other ranks will get this plan, and do not look for their own.

    `base_plan` is the function to cache in place of `planner.plan`, which is already running.
    """
    start = time.perf_counter()
    with contextlib.ExitStack() as stack:
        resume_collector = stack.enter_context(_collector_paused())
        stack.enter_context(_deciding(planner))
        cache = settings.cache
        if not isinstance(cache, plankey.Cache):
            cache = stack.enter_context(plankey.Cache(cache))  # Closing writes its statistics.
        keyed, run = (planner, None) if base_plan is None else as_base(planner, base_plan)
        job = Job(keyed, module, sharders, settings.salt, plan=run)
        lookup = Lookup(
            job,
            cache,
            strict=settings.strict,
            verify=settings.verify,
            wait_seconds=settings.wait,
            label=job_id() if settings.label is None else settings.label,
            before_slow_work=resume_collector,
        )
        plan, outcome = lookup.run()
        decision = Decision(plan, outcome)
        if lookup.data is not None:
            decision = Decision(plan, outcome, lookup.data, lookup.codec)
            search_space = vars(job).get("search_space")
            served = Served(
                planner, module, sharders, plan, lookup.codec, lookup.data, search_space
            )
            if outcome.hit:
                _ = job.reserved  # The statistics read what the reservation found.
                served.restore(plan, time.perf_counter() - start)
            elif plan != lookup.own_plan:  # Another process stored its plan first.
                planner._best_plan = served.options
        in_group = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        report(
            outcome,
            time.perf_counter() - start,
            store_failed=lookup.store_failed,
            must_agree=in_group and not collective,
        )
        return decision
