"""The planner, which caches `create_local_plan` and passes every other step on."""

import contextlib
import dataclasses
import io
import logging
import os
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem

import plankey
from plankey.dcp import _entry
from plankey.dcp._effects import Watch, with_old_names
from plankey.dcp._entry import Entry, Uncacheable
from plankey.dcp._key import plan_key
from plankey.dcp._metadata import Source, collector_paused, source_of

_log = logging.getLogger("plankey.dcp")

# A read costs many times what unpickling one chunk does, so a hit saves little once a rank reads a
# good part of all chunks. Such a plan is stored only while it is small.
_SMALL_PLAN_READS = 4096
_CHUNKS_PER_READ = 4


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What this rank's last load did."""

    hit: bool
    key: plankey.Key | None
    """None if the cache was bypassed."""

    reason: str
    """Why the cache was bypassed, or why the plan was not stored; otherwise empty."""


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
        self._planner = DefaultLoadPlanner() if planner is None else planner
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
            return self._bypass("the reader is not a CachedReader around a reader of .metadata")
        if source.unpickled is not None:
            return self._bypass("setting up has read the metadata already", logging.INFO)
        if getattr(self._planner, "metadata", self._metadata) is not self._metadata:
            return self._bypass("the planner uses other metadata than the checkpoint's")
        with collector_paused(), contextlib.ExitStack() as opened:
            try:
                key = plan_key(self._planner, self._given, source)
            except Exception as error:  # if the state dict is at fault, torch says so next
                reason = str(error)
            else:
                return self._plan_by_key(key, source, opened)
            return self._bypass(reason)

    def _report(self, outcome: Outcome, level: int = logging.INFO) -> None:
        self.last = outcome
        what = (
            "bypass" if outcome.key is None else f"{'hit' if outcome.hit else 'miss'} {outcome.key}"
        )
        _log.log(level, "load plan: %s%s", what, outcome.reason and f": {outcome.reason}")

    def _bypass(self, reason: str, level: int = logging.WARNING) -> LoadPlan:
        self._report(Outcome(False, None, reason), level)
        return self._planner.create_local_plan()

    def _plan_by_key(
        self, key: plankey.Key, source: Source, opened: contextlib.ExitStack
    ) -> LoadPlan:
        try:
            cache = self._cache
            if not isinstance(cache, plankey.Cache):
                cache = opened.enter_context(plankey.Cache(cache))
            data = cache.get(key)
            entry = None if data is None else _entry.decode(data)
        except (plankey.StoreError, Uncacheable) as error:
            self._report(Outcome(False, key, str(error)), logging.WARNING)
            return self._planner.create_local_plan()
        if entry is None:
            return self._plan_and_store(key, source, cache)
        if entry.old_names:
            vars(self._planner).update(with_old_names(self._planner))
        source.places = entry.places
        self._report(Outcome(True, key, ""))
        return entry.plan

    def _plan_and_store(self, key: plankey.Key, source: Source, cache: plankey.Cache) -> LoadPlan:
        watch = Watch(self._planner)
        start = time.perf_counter()
        plan = self._planner.create_local_plan()
        places = source.metadata().storage_data
        seconds = time.perf_counter() - start
        reason, level = "", logging.INFO
        try:
            if not isinstance(places, Mapping):
                raise Uncacheable("the checkpoint does not say where each chunk lies")
            if len(plan.items) > max(_SMALL_PLAN_READS, len(places) // _CHUNKS_PER_READ):
                reason = (
                    f"a plan that reads {len(plan.items)} of {len(places)} chunks would not pay"
                )
            else:
                data = _entry.encode(Entry(plan, places, watch.fell_back()))
                cache.put(key, data, label=f"load plan of rank {source.rank}", seconds=seconds)
        except (plankey.Error, Uncacheable) as error:
            reason, level = str(error), logging.WARNING
        self._report(Outcome(False, key, reason), level)
        return plan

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
