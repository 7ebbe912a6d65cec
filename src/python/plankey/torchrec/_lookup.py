"""One call: gives `Cache.plan` a job's request, context and plan, or bypasses the cache."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from torchrec.distributed.types import ShardingPlan

import plankey

from . import _audit, _context
from ._fields import Unstorable
from ._job import Job
from ._keys import Request, Unidentified
from ._plan import Codec

# How many of the things that were taken on trust a reason names.
_NAMED = 5


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a call of a CachedPlanner did."""

    hit: bool
    """Whether the plan came from the cache or a pin, and the planner did not run."""

    key: plankey.Key | None
    """The context key; None if the cache was bypassed."""

    reason: str
    """Why it missed or was bypassed, and whatever else was amiss; empty for a plain hit."""

    shared: bool
    """Whether the plan is the stored one, which every process with these inputs gets."""

    seconds_saved: float = 0.0
    """How long the work that a hit skipped took when it was done."""

    pin: str | None = None
    """The path or the key of the pin that the call served or wrote."""


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, (plankey.Error, Unstorable)) else repr(error)


def refuse_if_required(cache: plankey.Cache, why_bypassed: str) -> None:
    if cache.mode == "require":
        raise plankey.MissError(
            f"the cache cannot be used, and the mode require does not plan: {why_bypassed}"
        )


class _Bypass(Exception):
    """No key can be made."""


class _WrongRequest(Exception):
    """The enumerator made options of other tables than the request lists."""


class _Absent(Exception):
    """A context has no plan."""


def _no_plan() -> dict[str, Any]:
    raise _Absent


@contextlib.contextmanager
def _or_bypass() -> Iterator[None]:
    """Turns any failure to make a key into a bypass, so that the planner still runs."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, plankey.Error)
        raise _Bypass(str(error) if known else f"making a key raised {error!r}") from None


class Lookup:
    def __init__(
        self,
        job: Job,
        cache: plankey.Cache,
        *,
        strict: bool,
        verify: bool,
        wait_seconds: float,
        label: str | None = None,
        before_slow_work: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_slow_work = before_slow_work
        self._job = job
        self._cache = cache
        self._verify = verify
        self._options: dict[str, Any] = {"strict": strict, "wait": wait_seconds, "label": label}
        self._request: Request | None = None
        self._no_request = ""
        self._context: plankey.Context | None = None
        self.own_plan: ShardingPlan | None = None
        self.store_failed = False
        self.data: bytes | None = None  # the stored form of the plan, if that is what `run` gave

    @property
    def enumerated_context(self) -> plankey.Context | None:
        """The context with the search space, if `run` has made one. That was before planning."""
        return None if "search_space" not in vars(self._job) else self._context

    def run(self) -> tuple[ShardingPlan, Outcome]:
        try:
            plan, outcome = self._through_cache()
        except _Bypass as bypass:
            reason = str(bypass)
        else:
            reason = "; ".join(filter(None, [outcome.reason, self._no_request, self._trusted()]))
            return plan, dataclasses.replace(outcome, reason=reason)
        refuse_if_required(self._cache, reason)
        self._before_slow_work()
        # If the fault is in the planner's inputs, it raises its own error here.
        return self._job.plan(), Outcome(hit=False, key=None, reason=reason, shared=False)

    def _through_cache(self) -> tuple[ShardingPlan, Outcome]:
        with _or_bypass():
            self._job.check()
            self.codec = Codec(self._job.planner)
            if self._job.has_own_plan:
                self._context = self._job.context()
        try:
            self._request = None if self._job.has_own_plan else self._job.request()
        except Exception as error:
            self._without_request(error.cause if isinstance(error, Unidentified) else _why(error))
        try:
            outcome = self._ask()
        except Unstorable as error:
            assert self._context is not None
            return self.own_plan, Outcome(False, self._context.key(), f"not stored: {error}", False)

        if self._verify and self._context is None:
            self._before_slow_work()
            actual = self._job.context().key()
            if outcome.key not in (actual, *[old.key() for old in self._earlier_contexts()]):
                raise plankey.Error(
                    f"the request leads to the plan of the context {outcome.key.hex()}, "
                    f"but enumerating gives the context {actual.hex()}"
                )
        self.store_failed = outcome.error is not None
        reason = "" if outcome.hit and not self.store_failed else outcome.reason
        self.data = outcome.data if outcome.shared else None
        plan = outcome.plan if outcome.shared else self.own_plan
        return plan, Outcome(
            outcome.hit, outcome.key, reason, outcome.shared, outcome.seconds_saved
        )

    def _trusted(self) -> str:
        trusted = [str(unknown) for unknown in self._job.keys.trusted]
        more = f", and {len(trusted) - _NAMED} more" if len(trusted) > _NAMED else ""
        return f"taken on trust: {', '.join(trusted[:_NAMED])}{more}" if trusted else ""

    def _earlier_contexts(self) -> list[plankey.Context]:
        """The first release of plankey kept a wheel's suffix, such as `+cpu`, in the version."""
        if _audit.FULL_VERSION == _audit.VERSION or not self._job.keys.loaded.release:
            return []
        return [self._job.context(version=_audit.FULL_VERSION)]

    def _adopt(self, context: plankey.Context, earlier: plankey.Context) -> plankey.Context:
        """Copies any plan of `earlier` to `context`. Returns the one to look under."""
        options: dict[str, Any] = {"decode": self.codec.decode, "wait": 0}
        try:
            plan = self._cache.plan(earlier, _no_plan, **options).data
        except (_Absent, plankey.Error):
            return context
        with contextlib.suppress(plankey.Error):
            if self._cache.plan(context, lambda: plan, **options).shared:
                return context
        return earlier  # The cache cannot be written.

    def _without_request(self, why: str) -> None:
        self._request = None
        self._no_request = f"no request key, so a hit must enumerate ({why})"

    def _ask(self) -> plankey.Outcome:
        request = self._request and self._request.context
        try:
            return self._cache.plan(
                self._build, self._plan, request=request, decode=self.codec.decode, **self._options
            )
        except _WrongRequest:
            self._without_request("the enumerator made options of other tables")
        return self._ask()

    def _build(self) -> plankey.Context:
        self._before_slow_work()
        if self._context is None:
            with _or_bypass():
                self._context = self._job.context()
                self._context.key()
            self.codec.use_options(_context.first_options(self._job.search_space).values())
            for earlier in self._earlier_contexts():
                self._context = self._adopt(self._context, earlier)
        if self._request and not self._request.predicts(self._job.search_space):
            raise _WrongRequest
        return self._context

    def _plan(self) -> dict[str, Any]:
        self.own_plan = self._job.plan()
        if self._job.unstorable:
            raise Unstorable(self._job.unstorable)
        assert self._context is not None
        try:
            plan = self.codec.encode(self.own_plan, self._job.planner._best_plan or ())
            self._context.check(plan)
        except Exception as error:
            raise Unstorable(_why(error)) from None
        return plan
