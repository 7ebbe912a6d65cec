"""One call's use of the user's planner, in which each slow step runs at most once."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

from torch import nn
from torchrec.distributed.planner import planners, types
from torchrec.distributed.types import ShardingPlan

import plankey
from plankey._rules import class_name

from . import _code, _context, _request
from ._describe import STATE, Describer


@contextlib.contextmanager
def _answering(owner: Any, method: str, answer: Any) -> Iterator[None]:
    """Has the next call of `owner.method` return `answer`."""
    own = vars(owner).get(method)

    def restore() -> None:
        vars(owner).pop(method, None)
        if own is not None:
            vars(owner)[method] = own

    def once(*_args: Any, **_kwargs: Any) -> Any:
        restore()
        return answer

    vars(owner)[method] = once
    try:
        yield
    finally:
        restore()


class Job:
    def __init__(
        self, planner: Any, module: nn.Module, sharders: list[Any], salt: str | None
    ) -> None:
        self.planner = planner
        self._module = module
        self._sharders = sharders
        self._salt = salt
        self.seconds = 0.0  # spent in TorchRec
        self.cut_short = False

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - start

    @functools.cached_property
    def reserved(self) -> Any:
        planner = self.planner
        with self._timed():
            return planner._storage_reservation.reserve(
                topology=planner._topology,
                batch_size=planner._batch_size,
                module=self._module,
                sharders=self._sharders,
                constraints=planner._constraints,
            )

    @functools.cached_property
    def search_space(self) -> list[Any]:
        self._forget_search_space()
        with self._timed():
            found = self.planner._enumerator.enumerate(module=self._module, sharders=self._sharders)
        return list(found)

    def check(self) -> None:
        """Raises for what cannot be cached, whatever the hooks and the salt."""
        if not isinstance(self.planner, planners.EmbeddingShardingPlanner):
            name = class_name(type(self.planner))
            raise plankey.InvalidError(f"{name} is not an EmbeddingShardingPlanner")
        for device in self.reserved.devices:
            for tier, size in vars(device.storage).items():
                if size < 0:
                    raise plankey.InvalidError(
                        f"the reservation leaves rank {device.rank} with {size} bytes of {tier}, "
                        "so no plan can be checked; reserve less"
                    )

    def forget_plan(self) -> None:
        """The options that an earlier call chose must not pass for those of this one."""
        self.planner._best_plan = None

    def request(self) -> _request.Request:
        return _request.build(self.planner, self._module, self._sharders, self.reserved, self._salt)

    def context(self, *, stock: bool = False) -> plankey.Context:
        """`stock` says that the enumerator is TorchRec's own, and so keeps a true copy."""
        planner = self.planner
        describer = Describer(
            vouched=self._salt is not None, shown=not _context.reestimates(planner)
        )
        patches = _code.patches()
        # What cannot be identified should not cost an enumeration.
        _context.settings(describer, planner, self._salt, patches)

        def parts() -> dict[str, Any]:
            source = _context.small_parts(
                describer,
                planner._topology,
                planner._batch_size,
                planner._storage_reservation,
                self.reserved,
                planner._constraints,
            )
            source["planner"] |= _context.settings(describer, planner, self._salt, patches)
            return source

        options = self.search_space
        if stock:
            # The walk gives objects real dictionaries, which would slow the planner's use of them.
            options = planner._enumerator.last_stored_search_space
        return _context.build(describer, options, parts)

    def plan(self) -> ShardingPlan:
        """Runs the planner as if it were new."""
        planner = self.planner
        if not isinstance(planner, planners.EmbeddingShardingPlanner):
            with self._timed():
                return planner.plan(self._module, self._sharders)
        self._reset_proposers()
        done = vars(self)
        with contextlib.ExitStack() as stack:
            # A `plan` of the user's own may change the inputs before it enumerates.
            stock = type(planner).plan is planners.EmbeddingShardingPlanner.plan
            stock = stock and "plan" not in vars(planner)
            if stock and "reserved" in done:
                reservation = planner._storage_reservation
                stack.enter_context(_answering(reservation, "reserve", self.reserved))
            if stock and "search_space" in done:
                stack.enter_context(_answering(planner._enumerator, "enumerate", self.search_space))
            else:
                self._forget_search_space()
            # The planner does not say whether it timed out, so this reads the clock that it reads.
            start = time.time()
            with self._timed():
                plan = planner.plan(self._module, self._sharders)
        self.cut_short = 0 < (planner._timeout_seconds or 0) < time.time() - start
        return plan

    def _forget_search_space(self) -> None:
        """The enumerator memoises by the module's identity, and misses changes to the module."""
        enumerator = self.planner._enumerator
        if getattr(enumerator, "_last_stored_module", None) is not None:
            enumerator._last_stored_module = None

    def _reset_proposers(self) -> None:
        """Leftovers of an earlier call change some proposers' plans, and make others hang."""
        for proposer in self.planner._proposers:
            for cls, names in STATE.items():
                if issubclass(cls, types.Proposer) and isinstance(proposer, cls):
                    fresh = vars(cls())
                    vars(proposer).update({name: fresh[name] for name in names if name in fresh})
