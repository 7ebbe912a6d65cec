"""One call: the request key, then the context key, then the planner."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Iterator

from torchrec.distributed.types import ShardingPlan

import plankey
from plankey import _torchrec
from plankey._core import Result

from . import _context
from ._describe import Unidentified
from ._job import Job
from ._plan import Codec, Unstorable
from ._request import Request


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a call of a CachedPlanner did."""

    hit: bool
    """Whether the plan came from the cache, and the planner did not run."""

    key: plankey.Key | None
    """The context key; None if the cache was bypassed."""

    reason: str
    """Why it missed or was bypassed, and whatever else was amiss; empty for a plain hit."""

    shared: bool
    """Whether the plan is the stored one, which every process with these inputs gets."""

    seconds_saved: float = 0.0
    """How long the work that a hit skipped took when it was done."""


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, (plankey.Error, Unstorable)) else repr(error)


class _Bypass(Exception):
    pass


@contextlib.contextmanager
def _or_bypass() -> Iterator[None]:
    """Whatever keeps a key from being made, the planner still gets its turn."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, plankey.Error)
        raise _Bypass(str(error) if known else f"making a key raised {error!r}") from None


class Lookup:
    def __init__(
        self, job: Job, cache: plankey.Cache, *, strict: bool, verify: bool, wait_seconds: float
    ) -> None:
        self._job = job
        self._cache = cache
        self._strict = strict
        self._verify = verify
        self._deadline = time.monotonic() + wait_seconds
        self._notes: list[str] = []
        self._no_request = ""
        self._own_plan: ShardingPlan | None = None
        self._refused = False
        self.store_failed = False

    def run(self) -> tuple[ShardingPlan, Outcome]:
        try:
            plan, outcome = self._through_cache()
        except _Bypass as bypass:
            reason = str(bypass)
        else:
            reason = "; ".join(filter(None, [*self._notes, self._no_request]))
            return plan, dataclasses.replace(outcome, reason=reason)
        # If the fault is in the planner's inputs, it raises its own error here.
        return self._job.plan(), Outcome(hit=False, key=None, reason=reason, shared=False)

    def _through_cache(self) -> tuple[ShardingPlan, Outcome]:
        with _or_bypass():
            self._job.check()
            self._job.forget_plan()
            codec = Codec(self._job.planner)
        request = None
        try:
            request = self._job.request()
        except Exception as error:
            self._without_request(error.cause if isinstance(error, Unidentified) else _why(error))
        if request and (found := self._by_request(request, codec)):
            return found
        with _or_bypass():
            context = self._job.context(stock=request is not None)
            key = _torchrec.context_key(context)
        if request and not request.foretells(self._job.search_space):
            request = None
            self._without_request("the enumerator made options of a new kind")
        return self._by_context(context, key, request, codec)

    def _without_request(self, why: str) -> None:
        self._no_request = f"no request key, so a hit must enumerate ({why})"

    def _fail(self, error: plankey.StoreError) -> None:
        if self._strict:
            raise error
        if not self.store_failed:
            self._notes.append(f"the store failed: {error}")
        self.store_failed = True

    def _by_request(self, request: Request, codec: Codec) -> tuple[ShardingPlan, Outcome] | None:
        try:
            found = _torchrec.get_by_request(self._cache, request.key, request.limits, codec.accept)
        except plankey.StoreError as error:
            self._fail(error)
            return None
        if found is None:
            return None
        result, key = found
        if self._verify and (actual := _torchrec.context_key(self._job.context())) != key:
            raise plankey.Error(
                f"the request key {request.key.hex()} leads to the plan of the context "
                f"{key.hex()}, but enumerating gives the context {actual.hex()}"
            )
        outcome = Outcome(hit=True, key=key, reason="", shared=True, seconds_saved=result.seconds)
        return codec.decode(result.data), outcome

    def _by_context(
        self, context: _torchrec._Context, key: plankey.Key, request: Request | None, codec: Codec
    ) -> tuple[ShardingPlan, Outcome]:
        codec.options = _context.first_options(self._job.search_space)
        enumerating = self._job.seconds
        wait = self._deadline - time.monotonic()
        result = _torchrec.run(
            self._cache,
            context,
            codec.accept,
            wait if wait > 0 else -1.0,
            lambda: self._plan(context, codec),
        )
        if result.outcome == "uncached":
            self._note_uncached(result)
            assert self._own_plan is not None
            return self._own_plan, Outcome(hit=False, key=key, reason="", shared=False)

        if request is not None:
            seconds = enumerating + result.seconds
            try:
                _torchrec.put_by_request(self._cache, request.key, key, result.data, seconds)
            except plankey.StoreError as error:
                self._fail(error)
        hit = result.outcome == "hit"
        saved = result.seconds if hit else 0.0
        return codec.decode(result.data), Outcome(hit, key, "", shared=True, seconds_saved=saved)

    def _note_uncached(self, result: Result) -> None:
        if result.cause == "store":
            self._fail(plankey.StoreError(result.reason))
        elif not self._refused:
            self._notes.append(f"not stored: {result.reason}")

    def _plan(self, context: _torchrec._Context, codec: Codec) -> bytes | None:
        if not self.store_failed:
            self._explain(context, codec)
        self._own_plan = self._job.plan()
        try:
            if self._job.cut_short:
                raise Unstorable("timeout_seconds cut the search short")
            return codec.encode(self._own_plan, self._job.planner._best_plan or ())
        except Exception as error:
            self._refused = True
            self._notes.append(f"not stored: {_why(error)}")
            return None

    def _explain(self, context: _torchrec._Context, codec: Codec) -> None:
        # Enumerating takes about a tenth of the planner's time, so this allows a hundredth.
        seconds = min(max(self._job.seconds / 10, 0.25), 2.0)
        try:
            self._notes.append(_torchrec.explain(self._cache, context, codec.accept, seconds))
        except plankey.StoreError as error:
            self._fail(error)
        except plankey.Error as error:
            self._notes.append(f"the miss cannot be explained: {error}")
