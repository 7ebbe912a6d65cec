"""The planner, which caches `create_local_plan` and passes every other step on."""

import dataclasses
import io
import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.checkpoint import state_dict_loader
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem

import plankey
from plankey._cache import _plan_of
from plankey._call import Bypass, CacheLike, Call, collector_paused
from plankey._codec import Unstorable
from plankey.dcp import _entry
from plankey.dcp._entry import StoredLoad, Uncacheable
from plankey.dcp._key import LoadInputs
from plankey.dcp._loaded import is_checked_release
from plankey.dcp._metadata import Source, source_of
from plankey.dcp._run import Run, with_old_names

# A read costs many times what unpickling one chunk does, so a hit saves little once a rank reads a
# good part of all chunks. Such a plan is stored only while it is small.
_SMALL_PLAN_READS = 4096
_CHUNKS_PER_READ = 4


class _NotWorthStoring(Unstorable):
    """It deserves no warning."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What this rank's last load did."""

    hit: bool
    key: plankey.Key | None
    """None if the cache was bypassed."""

    reason: str
    """Why the cache was bypassed, why the plan was not stored, or what was taken on trust."""

    verdict: str | None = None
    """In the mode `check`, "agrees" or "differs" if the cache would have served a plan."""


def _storable(plan: LoadPlan, source: Source, run: Run) -> bytes:
    """A fresh plan as the cache takes it. Raises Unstorable for one that should not go there."""
    places = source.metadata().storage_data
    if not isinstance(places, Mapping):
        raise Unstorable("the checkpoint does not say where each chunk lies")
    if len(plan.items) > max(_SMALL_PLAN_READS, len(places) // _CHUNKS_PER_READ):
        reason = f"a plan that reads {len(plan.items)} of {len(places)} chunks would not pay"
        raise _NotWorthStoring(reason)
    try:
        return plankey.encode(_entry.encode(StoredLoad(plan, places, run.fell_back())))
    except Exception as error:  # a user's plan may hold anything, and the load must go on
        raise Unstorable(str(error)) from None


def _stored_load(data: bytes) -> StoredLoad:
    try:
        return _entry.decode(_plan_of(data))
    except Uncacheable as error:
        raise plankey.InvalidError(str(error)) from None


class CachedLoadPlanner(LoadPlanner):
    """Wraps a planner, by default torch's, and takes this rank's plan from a cache if it is there.

    Use it with a CachedReader. Attributes that it lacks are the wrapped planner's.
    """

    last: Outcome | None = None

    def __init__(
        self,
        planner: LoadPlanner | None = None,
        *,
        cache: CacheLike = None,
    ) -> None:
        if planner is None:  # the one that torch's load would make, if that has been replaced
            planner = vars(state_dict_loader)["DefaultLoadPlanner"]()
        self._planner: LoadPlanner = planner
        self._cache = cache
        self._metadata: Metadata | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_planner"), name)

    def set_up_planner(
        self,
        state_dict: dict[str, Any],
        metadata: Metadata | None = None,
        is_coordinator: bool = False,
    ) -> None:
        self.last, self._metadata = None, metadata
        self._planner.set_up_planner(state_dict, metadata, is_coordinator)

    def create_local_plan(self) -> LoadPlan:
        # Other ranks are waiting in a collective, so this one waits for nobody.
        with Call(self._cache, "plankey.dcp", wait=0) as call:
            source = source_of(self._metadata)
            if source is not None and source.unpickled is not None:
                return self._bypass(call, "setting up has read the metadata already", logging.INFO)
            try:
                with collector_paused():
                    return self._through_cache(call, self._inputs(source))
            except Bypass as bypass:
                reason = str(bypass)
            return self._bypass(call, reason)

    def _inputs(self, source: Source | None) -> LoadInputs:
        if not is_checked_release():
            raise Bypass("plankey has not been checked against this release of torch")
        if source is None:
            raise Bypass("the reader is not a CachedReader around torch's own read_metadata")
        if getattr(self._planner, "metadata", self._metadata) is not self._metadata:
            raise Bypass("the planner uses other metadata than the checkpoint's")
        try:
            return LoadInputs(self._planner, source)
        except Exception as error:  # if the state dict is at fault, torch says so next
            raise Bypass(str(error)) from None

    def _report(self, call: Call, outcome: Outcome, level: int | None, why: str = "") -> None:
        self.last = outcome
        said = dataclasses.replace(outcome, reason=why or outcome.reason)
        call.report(said, subject="load plan", level=level)

    def _bypass(self, call: Call, reason: str, level: int | None = None) -> LoadPlan:
        call.refuse_if_required(reason)
        plan = self._planner.create_local_plan()
        self._report(call, Outcome(False, None, reason), level)
        return plan

    def _through_cache(self, call: Call, inputs: LoadInputs) -> LoadPlan:
        context, source, run = inputs.context, inputs.source, Run(inputs)
        own: list[LoadPlan] = []
        level: int | None = None

        def make_plan() -> bytes:
            nonlocal level
            own.append(run.plan())
            try:
                return _storable(own[0], source, run)
            except _NotWorthStoring:
                level = logging.INFO
                raise

        options = {"label": f"load plan of rank {source.rank}", "conditions": run.watch}
        outcome = call.plan(context, make_plan, decode=_stored_load, **options)
        if not outcome.hit:
            is_plain = outcome.shared and not outcome.verdict
            reason = inputs.trust(run.watch.trusted) if is_plain else outcome.reason
            planned = Outcome(False, outcome.key, reason, outcome.verdict)
            self._report(call, planned, level, outcome.reason)
            return own[0]
        entry: StoredLoad = outcome.plan
        if entry.old_names:
            vars(self._planner).update(with_old_names(self._planner))
        source.places = entry.places
        self._report(call, Outcome(True, outcome.key, inputs.trust()), None)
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
