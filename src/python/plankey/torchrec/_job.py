"""One call's use of the user's planner, in which each slow step runs at most once."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn
from torchrec.distributed.planner import enumerators, planners, types
from torchrec.distributed.types import ShardingPlan

import plankey
from plankey._code import without_install_wrapper
from plankey._rules import class_name

from . import _audit
from ._describe import STATE, state_of
from ._keys import Keys, Request

_STOCK_PLAN = "torchrec.distributed.planner.planners.EmbeddingShardingPlanner.plan"


def _keeps_a_true_copy(enumerator: Any) -> bool:
    is_stock = type(enumerator) is enumerators.EmbeddingEnumerator
    is_stock = is_stock and "enumerate" not in vars(enumerator)
    return is_stock and hasattr(enumerator, "last_stored_search_space")


class Job:
    """plan: under `install`, TorchRec's own method, which runs in place of `planner.plan`."""

    def __init__(
        self,
        planner: Any,
        module: nn.Module,
        sharders: list[Any],
        salt: str | None,
        *,
        plan: Callable[[nn.Module, list[Any]], ShardingPlan] | None = None,
    ) -> None:
        self.planner = planner
        self._module = module
        self._sharders = sharders
        self._salt = salt
        self._plan = plan
        self._failure: Exception | None = None
        self.seconds = 0.0  # spent in TorchRec
        self.unstorable = ""
        """Why the last plan is not the one that its context stands for."""

    @functools.cached_property
    def keys(self) -> Keys:
        return Keys(self.planner, self._module, self._sharders, self._salt)

    def trusting_keys(self) -> Keys:
        """Keys that take on trust what cannot be identified. Never look a plan up by them."""
        return Keys(self.planner, self._module, self._sharders, "unidentified")

    @functools.cached_property
    def has_own_plan(self) -> bool:
        """Whether `plan` is the user's. It may change the inputs, so no step runs before it."""
        stock = without_install_wrapper(planners.EmbeddingShardingPlanner.plan)
        method = getattr(self.planner.plan, "__func__", None)
        is_replaced = self._plan is None and without_install_wrapper(method) is not stock
        return is_replaced or _STOCK_PLAN in self.keys.loaded.patches

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - start

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        """If a step fails, `plan` raises its error as the planner would, with no second try."""
        try:
            with self._timed():
                yield
        except Exception as error:
            self._failure = error
            raise

    @functools.cached_property
    def reserved(self) -> Any:
        planner = self.planner
        with self._step():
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
        with self._step():
            found = self.planner._enumerator.enumerate(module=self._module, sharders=self._sharders)
        return list(found)

    def check(self) -> None:
        """Raises for what cannot be cached, whatever the hooks and the salt."""
        if not isinstance(self.planner, planners.EmbeddingShardingPlanner):
            name = class_name(type(self.planner))
            raise plankey.InvalidError(f"{name} is not an EmbeddingShardingPlanner")
        _audit.require_supported()
        for device in () if self.has_own_plan else self.reserved.devices:
            for tier, size in vars(device.storage).items():
                if size < 0:
                    raise plankey.InvalidError(
                        f"the reservation leaves rank {device.rank} with {size} bytes of {tier}, "
                        "so no plan can be checked; reserve less"
                    )

    def request(self) -> Request:
        return self.keys.request(None if self.has_own_plan else self.reserved)

    def context(self, *, version: str = _audit.VERSION) -> plankey.Context:
        if self.has_own_plan:
            return self.request().context
        options, enumerator = self.search_space, self.planner._enumerator
        if self.keys.loaded.release and _keeps_a_true_copy(enumerator):
            # Reading an object's `__dict__` slows later access to it, so read the spare copy.
            options = enumerator.last_stored_search_space or options
        return self.keys.context(self.reserved, options, version)

    def plan(self) -> ShardingPlan:
        """Runs the planner as if it were new, but repeats no step that has run."""
        planner = self.planner
        run = self._plan or planner.plan
        if not isinstance(planner, planners.EmbeddingShardingPlanner):
            with self._timed():
                return run(self._module, self._sharders)
        if self._failure is not None:
            raise self._failure
        self._reset_proposers()
        done = vars(self)
        with contextlib.ExitStack() as stack:
            if "reserved" in done:
                reservation = planner._storage_reservation
                stack.enter_context(self._answering(reservation, "reserve", self.reserved))
            if "search_space" in done:
                enumerator = planner._enumerator
                stack.enter_context(self._answering(enumerator, "enumerate", self.search_space))
            else:
                self._forget_search_space()
            # The planner does not say whether it timed out, so this reads the clock that it reads.
            start = time.time()
            earlier = getattr(planner, "_best_plan", None)
            with self._timed():
                plan = run(self._module, self._sharders)
        if getattr(planner, "_best_plan", None) is earlier:
            # The options that an earlier call chose must not pass for those of this one.
            planner._best_plan = None
        if 0 < (getattr(planner, "_timeout_seconds", None) or 0) < time.time() - start:
            self.unstorable = "timeout_seconds cut the search short"
        return plan

    @contextlib.contextmanager
    def _answering(self, owner: Any, method: str, answer: Any) -> Iterator[None]:
        """Has the next call of `owner.method` return `answer`, if it asks the same question."""
        own = vars(owner).get(method)
        planner = self.planner
        asked = planner._topology, planner._batch_size, planner._constraints
        known = set(map(id, (*asked, self._module, self._sharders)))

        def restore() -> None:
            vars(owner).pop(method, None)
            if own is not None:
                vars(owner)[method] = own

        def once(*args: Any, **kwargs: Any) -> Any:
            restore()
            if known.issuperset(map(id, (*args, *kwargs.values()))):
                return answer
            self.unstorable = f"the planner called {method} with inputs of its own"
            return getattr(owner, method)(*args, **kwargs)

        vars(owner)[method] = once
        try:
            yield
        finally:
            restore()

    def _forget_search_space(self) -> None:
        """The enumerator memoises by the module's identity, and misses changes to the module."""
        enumerator = self.planner._enumerator
        if getattr(enumerator, "_last_stored_module", None) is not None:
            enumerator._last_stored_module = None

    def _reset_proposers(self) -> None:
        """Leftovers of an earlier call change some proposers' plans, and make others hang."""
        for proposer in self.planner._proposers:
            for cls in STATE:
                if issubclass(cls, types.Proposer) and isinstance(proposer, cls):
                    fresh, names = vars(cls()), state_of(type(proposer))
                    vars(proposer).update({name: fresh[name] for name in names if name in fresh})
