"""Gets the options of one search through the cache, or from the search itself.

It also finds the plans that release 1.0 stored under another version's name.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torchrec.distributed.types import ShardingPlan

import plankey
from plankey._call import Bypass, Call
from plankey._codec import Unstorable

from . import key, plan
from ._halves import Search
from ._watched import Watched

# How many of the things that were taken on trust a reason names.
_NAMED = 5

# For code that reads the devices' memory, sizes this close to those planned for count as equal.
_SAME_MEMORY = 16 << 20


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a call of a CachedPlanner did."""

    hit: bool
    """Whether the plan came from the cache or a pin, and the search did not run."""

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

    verdict: str | None = None
    """In the mode check, "agrees" or "differs" if the cache would have served a plan."""


class Choice(NamedTuple):
    """The options for a call to go on with. It has either `options` or `converted`."""

    outcome: Outcome
    options: list[Any] | None = None
    converted: ShardingPlan | None = None
    stored: plan.Stored | None = None  # if the plan is the stored one
    searched: bool = False  # whether this call's own search chose them


class _WrongRequest(Exception):
    """The enumerator made options of other tables than the request lists."""


class _Absent(Exception):
    """A context has no plan."""


def _no_plan() -> dict[str, Any]:
    raise _Absent


def _why(error: Exception) -> str:
    if isinstance(error, key.Unidentified):
        return error.cause
    return str(error) if isinstance(error, (plankey.Error, Unstorable)) else repr(error)


@contextlib.contextmanager
def _or_bypass() -> Iterator[None]:
    """Turns any failure to make a key into a bypass, so that the search still runs."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, plankey.Error)
        raise Bypass(str(error) if known else f"making a key raised {error!r}") from None


def require_cacheable(search: Search) -> None:
    """Raises for what cannot be cached, whatever the hooks and the salt."""
    key.require_supported()
    for device in search.reserved.devices:
        for tier, size in vars(device.storage).items():
            if size < 0:
                raise plankey.InvalidError(
                    f"the reservation leaves rank {device.rank} with {size} bytes of {tier}, "
                    "so no plan can be checked; reserve less"
                )


def keys_of(search: Search, salt: str | None) -> key.Keys:
    given = search.planner, search.module, search.sharders, search.reserved, search.function
    return key.Keys(*given, search.loaded, salt)


def _memory(search: Search) -> list[list[int]]:
    """Each size, before and after the reservation, as runs of `[count, size]`."""
    devices = key.memory_of(search.planner._topology) + key.memory_of(search.reserved)
    sizes = (device[tier] for tier in plan.TIERS for device in devices)
    return [[len(list(run)), size] for size, run in itertools.groupby(sizes)]


def _farthest(then: list[list[int]], now: list[list[int]]) -> int:
    a, b = ((size for count, size in runs for _ in range(count)) for runs in (then, now))
    return max(abs(x - y) for x, y in zip(a, b, strict=True))


class Lookup:
    """is_stock: none of the user's code follows the search.

    convert: a stored plan is wanted as a ShardingPlan, if that can be had, and not as options.
    """

    def __init__(
        self,
        call: Call,
        search: Search,
        inputs: plan.Inputs,
        *,
        salt: str | None,
        is_stock: bool,
        convert: bool,
        before_slow_work: Callable[[], None],
    ) -> None:
        self._call, self._search, self._inputs, self._salt = call, search, inputs, salt
        self._is_stock, self._convert = is_stock, convert
        self._before_slow_work = before_slow_work
        self._fields = inputs.fields()
        self._request: key.Request | None = None
        self._no_request = ""
        self._context: plankey.Context | None = None
        self._found: list[Any] | None = None  # by this call's own search
        self._found_tables: list[Any] | None = None  # the same options, as they are stored

    def run(self, *, verify: bool) -> Choice:
        try:
            return self._through_cache(verify)
        except Bypass as bypass:
            reason = str(bypass)
        self._call.refuse_if_required(reason)
        self._before_slow_work()
        # If the fault is in the planner's inputs, it raises its own error here.
        return Choice(Outcome(False, None, reason, False), self._search.run(), searched=True)

    def _through_cache(self, verify: bool) -> Choice:
        with _or_bypass():
            require_cacheable(self._search)
            self._keys = keys_of(self._search, self._salt)
        try:
            self._request = self._keys.request()
        except Exception as error:
            self._without_request(_why(error))
        self._watched = Watched(self._search, self._keys)
        found = self._ask()
        if found.shared and verify and self._context is None:
            self._verify(found.key, found.plan[0])
        if found.shared and self._found is None:
            self._watched.put_back(found.plan[0].notes)
        reason = "" if found.hit and found.error is None else found.reason
        if found.hit and self._context is None and self._search.space is not None and not verify:
            reason = "it enumerated, to find objects that the options hold"
        outcome = Outcome(
            found.hit,
            found.key,
            self._noted(reason),
            found.shared,
            found.seconds_saved,
            verdict=found.verdict,
        )
        if not found.shared:
            return Choice(outcome, self._found, searched=True)
        stored, options, converted = found.plan
        # Another process may have stored its plan first.
        if not found.hit and plankey.decode(found.data)["tables"] == self._found_tables:
            return Choice(outcome, self._found, None, stored, searched=True)
        return Choice(outcome, options, converted, stored)

    def _verify(self, served: plankey.Key, stored: plan.Stored) -> None:
        self._before_slow_work()
        actual = self._keys.context(self._inputs.enumerate()).key()
        # Code that reads the memory may make other options of sizes that count as equal.
        is_exact = stored.notes.get("memory") in (None, _memory(self._search))
        if is_exact and served not in (actual, *[old.key() for old in self._earlier_contexts()]):
            raise plankey.Error(
                f"the request leads to the plan of the context {served.hex()}, "
                f"but enumerating gives the context {actual.hex()}"
            )

    def _noted(self, reason: str) -> str:
        trusted = [*map(str, self._keys.trusted), *self._watched.trusted]
        more = f", and {len(trusted) - _NAMED} more" if len(trusted) > _NAMED else ""
        on_trust = f"taken on trust: {', '.join(trusted[:_NAMED])}{more}" if trusted else ""
        why = self._no_request or self._watched.no_request
        no_request = why and f"no request key, so a hit must enumerate ({why})"
        return "; ".join(filter(None, [reason, no_request, on_trust]))

    def _without_request(self, why: str) -> None:
        self._request = None
        self._no_request = why

    def _ask(self) -> plankey.Outcome:
        options = {"request": self._request and self._request.context, "decode": self._decode}
        try:
            return self._call.plan(self._build, self._plan, conditions=self._watched, **options)
        except _WrongRequest:
            self._without_request("the enumerator made options of other tables")
        return self._ask()

    def _build(self) -> plankey.Context:
        self._before_slow_work()
        space = self._inputs.enumerate()
        if self._context is None:
            with _or_bypass():
                self._context = self._keys.context(space)
                self._context.key()
            for earlier in self._earlier_contexts():
                self._context = self._adopt(self._context, earlier)
        if self._request and not self._request.predicts(space):
            raise _WrongRequest
        return self._context

    def _plan(self) -> dict[str, Any]:
        search, memory = self._search, _memory(self._search)
        self._found = self._watched.search()
        if search.timed_out:
            raise Unstorable("timeout_seconds cut the search short")
        notes = {name: int(getattr(search.planner, "_" + name)) for name in plan.COUNTS}
        assert self._context is not None
        try:
            reads = {"memory": memory} if self._keys.reads_memory else {}
            stored = plan.encode(self._found, self._fields, notes | reads | self._watched.notes())
            if not self._is_stock:
                stored["params"][plan.BEFORE_CALLBACKS] = True
            self._context.check(stored)
        except Exception as error:
            raise Unstorable(_why(error)) from None
        self._found_tables = stored["tables"]
        return stored

    def _decode(self, data: bytes) -> tuple[plan.Stored, list[Any] | None, ShardingPlan | None]:
        """For `Cache.plan`, to which an InvalidError says why a plan cannot be used."""
        stored, topology = plan.Stored(data, self._fields), self._search.planner._topology
        options = converted = None
        try:
            if self._convert:
                converted = stored.plan(topology.compute_device, topology.local_world_size)
            if converted is None or "unconvertible" in stored.notes:
                options, converted = stored.options(self._inputs), None
            self._watched.check(stored.notes)
            if self._keys.reads_memory:
                self._require_same_memory(stored)
        except (Unstorable, *plan.MALFORMED) as error:
            raise plankey.InvalidError(_why(error)) from None
        return stored, options, converted

    def _require_same_memory(self, stored: plan.Stored) -> None:
        """The cache only checks that a plan fits. But the user's code may keep a margin, or tell
        models of GPU apart by their memory."""
        then = stored.notes.get("memory")
        if then is None or _farthest(then, _memory(self._search)) > _SAME_MEMORY:
            raise Unstorable(
                "the planner reads the devices' memory, which is more than 16 MiB from what the "
                "plan was made for"
            )

    def _earlier_contexts(self) -> list[plankey.Context]:
        """Release 1.0 stored plans under a version that kept a wheel's suffix, such as `+cpu`."""
        if key.FULL_VERSION == key.VERSION or not self._keys.loaded.release:
            return []
        return [self._keys.context(self._inputs.enumerate(), key.FULL_VERSION)]

    def _adopt(self, context: plankey.Context, earlier: plankey.Context) -> plankey.Context:
        """Copies any plan of `earlier` to `context`. Returns the one to look under."""
        options: dict[str, Any] = {"decode": self._decode, "wait": 0, "strict": False}
        try:
            data = self._call.plan(earlier, _no_plan, **options).data
        except (_Absent, plankey.Error):
            return context
        with contextlib.suppress(plankey.Error):
            if self._call.plan(context, lambda: data, **options).shared:
                return context
        return earlier  # The cache cannot be written.
