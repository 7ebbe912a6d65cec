"""The planner, which caches `create_local_plan` and passes every other step on."""

import contextlib
import dataclasses
import io
import logging
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.checkpoint import state_dict_loader
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem

import plankey
from plankey.dcp import _entry
from plankey.dcp._effects import Watch, with_old_names
from plankey.dcp._entry import Entry, Uncacheable
from plankey.dcp._key import Inputs
from plankey.dcp._metadata import Source, collector_paused, source_of

_log = logging.getLogger("plankey.dcp")

# A read costs many times what unpickling one chunk does, so a hit saves little once a rank reads a
# good part of all chunks. Such a plan is stored only while it is small.
_SMALL_PLAN_READS = 4096
_CHUNKS_PER_READ = 4


class _NotStored(Exception):
    """Carries a fresh plan past the cache."""

    def __init__(self, reason: str, level: int = logging.WARNING) -> None:
        super().__init__(reason)
        self.level = level


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What this rank's last load did."""

    hit: bool
    key: plankey.Key | None
    """None if the cache was bypassed."""

    reason: str
    """Why the cache was bypassed, why the plan was not stored, or what was taken on trust."""


def _storable(plan: LoadPlan, source: Source, watch: Watch) -> bytes:
    """A fresh plan as the cache takes it. Raises _NotStored for one that should not go there."""
    places = source.metadata().storage_data
    if not isinstance(places, Mapping):
        raise _NotStored("the checkpoint does not say where each chunk lies")
    if len(plan.items) > max(_SMALL_PLAN_READS, len(places) // _CHUNKS_PER_READ):
        reason = f"a plan that reads {len(plan.items)} of {len(places)} chunks would not pay"
        raise _NotStored(reason, logging.INFO)
    try:
        return plankey.encode(_entry.encode(Entry(plan, places, watch.fell_back())))
    except Exception as error:  # a user's plan may hold anything, and the load must go on
        raise _NotStored(str(error)) from None


class CachedLoadPlanner(LoadPlanner):
    """Wraps a planner, by default torch's, and takes this rank's plan from a cache if it is there.

    Use it with a CachedReader. Attributes that it lacks are the wrapped planner's.
    """

    last: Outcome | None = None

    def __init__(
        self,
        planner: LoadPlanner | None = None,
        *,
        cache: plankey.Cache | str | os.PathLike[str] | None = None,
    ) -> None:
        if planner is None:  # the one that torch's load would make, if that has been replaced
            planner = vars(state_dict_loader)["DefaultLoadPlanner"]()
        self._planner: LoadPlanner = planner
        self._cache = cache
        self._given: dict[str, Any] = {}
        self._metadata: Metadata | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_planner"), name)

    def set_up_planner(
        self,
        state_dict: dict[str, Any],
        metadata: Metadata | None = None,
        is_coordinator: bool = False,
    ) -> None:
        self.last, self._given, self._metadata = None, state_dict, metadata
        self._planner.set_up_planner(state_dict, metadata, is_coordinator)

    def create_local_plan(self) -> LoadPlan:
        source = source_of(self._metadata)
        if source is None:
            return self._bypass("the reader is not a CachedReader around torch's own read_metadata")
        if source.unpickled is not None:
            return self._bypass("setting up has read the metadata already", logging.INFO)
        if getattr(self._planner, "metadata", self._metadata) is not self._metadata:
            return self._bypass("the planner uses other metadata than the checkpoint's")
        with collector_paused():
            try:
                inputs = Inputs(self._planner, self._given, source)
            except Exception as error:  # if the state dict is at fault, torch says so next
                reason = str(error)
            else:
                with self._opened_cache() as cache:
                    return self._through_cache(inputs, cache)
            return self._bypass(reason)

    def _report(self, outcome: Outcome, level: int = logging.INFO, why: str = "") -> None:
        self.last = outcome
        why = why or outcome.reason
        what = (
            "bypass" if outcome.key is None else f"{'hit' if outcome.hit else 'miss'} {outcome.key}"
        )
        _log.log(level, "load plan: %s%s", what, why and f": {why}")

    def _bypass(self, reason: str, level: int = logging.WARNING) -> LoadPlan:
        with self._opened_cache() as cache:
            if cache.mode == "require":
                raise plankey.MissError(
                    f"the cache cannot be used, and the mode require does not plan: {reason}"
                )
        self._report(Outcome(False, None, reason), level)
        return self._planner.create_local_plan()

    def _opened_cache(self) -> contextlib.AbstractContextManager[plankey.Cache]:
        """Closes only a cache that it opened."""
        if isinstance(self._cache, plankey.Cache):
            return contextlib.nullcontext(self._cache)
        return plankey.Cache(self._cache)

    def _through_cache(self, inputs: Inputs, cache: plankey.Cache) -> LoadPlan:
        context, source = inputs.context, inputs.source
        own: list[LoadPlan] = []
        accepted: list[Entry] = []

        def make_plan() -> bytes:
            watch = Watch(inputs)
            own.append(watch.run())
            return _storable(own[0], source, watch)

        def accept(stored: dict[str, Any]) -> bool | str:
            try:
                accepted.append(_entry.decode(stored))
            except Uncacheable as error:
                return str(error)
            return True

        # Other ranks are waiting in a collective, so this one waits for nobody.
        label = f"load plan of rank {source.rank}"
        try:
            outcome = cache.plan(context, make_plan, accept=accept, label=label, wait=0)
        except _NotStored as refusal:
            self._report(Outcome(False, context.key(), str(refusal)), refusal.level)
            return own[0]
        if not outcome.hit:
            reason = inputs.trust() if outcome.shared else outcome.reason
            level = logging.WARNING if outcome.error else logging.INFO
            self._report(Outcome(False, outcome.key, reason), level, outcome.reason)
            return own[0]
        entry = accepted[-1]
        if entry.old_names:
            vars(self._planner).update(with_old_names(self._planner))
        source.places = entry.places
        self._report(Outcome(True, outcome.key, inputs.trust()))
        return entry.plan

    def create_global_plan(self, global_plan: list[LoadPlan]) -> list[LoadPlan]:
        return self._planner.create_global_plan(global_plan)

    def finish_plan(self, central_plan: LoadPlan) -> LoadPlan:
        return self._planner.finish_plan(central_plan)

    def load_bytes(self, read_item: ReadItem, value: io.BytesIO) -> None:
        self._planner.load_bytes(read_item, value)

    def resolve_bytes(self, read_item: ReadItem) -> io.BytesIO:
        return self._planner.resolve_bytes(read_item)

    def resolve_tensor(self, read_item: ReadItem) -> torch.Tensor:
        return self._planner.resolve_tensor(read_item)

    def commit_tensor(self, read_item: ReadItem, tensor: torch.Tensor) -> None:
        self._planner.commit_tensor(read_item, tensor)
