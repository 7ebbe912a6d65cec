"""plankey.Cache."""

from __future__ import annotations

import atexit
import os
import sys
import weakref

from plankey import _core
from plankey._core import Context, InvalidError, Key

TYPE_CHECKING = False
if TYPE_CHECKING:
    import builtins
    from collections.abc import Callable
    from typing import Any, Literal

    from plankey._core import _Bytes, _Conditions, _KeyLike, _Source
    from plankey._reports import Entry, Eviction, Explanation, Outcome, Stats

_NO_LIMIT = 2**64 - 1
_EXPLAIN_SECONDS = 0.5  # that a miss may spend looking for the nearest stored context


def _amount(name: str, value: float) -> float:
    """The library reads 0 as its default, so each caller says what a user's 0 means."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise InvalidError(f"{name}: expected a number from 0 up, not {value!r}")
    return value


def _wait_seconds(wait: float | None) -> float:
    return 0 if wait is None else _amount("wait", wait) or -1


def _require_function(name: str, function: object, result: str) -> None:
    if not callable(function):
        raise InvalidError(f"{name}: expected a function that returns {result}")


def _plan_of(data: bytes) -> dict[str, Any]:
    """A stored plan, as the dict that its file holds."""
    plan = _core.decode_plan(data)
    plan.pop("format", None)
    return plan


def _refusal(verdict: object) -> str | None:
    """The reason, if this answer of `accept` refuses a plan."""
    if verdict and isinstance(verdict, str):
        return verdict
    # NumPy's and PyTorch's booleans have `item`. A list or an exception is true only by accident.
    if not (verdict is None or isinstance(verdict, int | str) or hasattr(verdict, "item")):
        kind = type(verdict).__name__
        raise InvalidError(f"accept: expected True, False or a reason as a str, not {kind}")
    return None if verdict else f"accept returned {verdict!r}"


def _byte_limit(value: float | None) -> int:
    return 0 if value is None else max(1, int(min(_amount("max_size", value), _NO_LIMIT)))


class Cache:
    """Plans by context and bytes by key, shared by threads, processes and hosts.

    `url` is a path or a URL; by default PLANKEY_CACHE, else ~/.cache/plankey. Opening neither
    creates nor contacts the store. An option left out comes from the environment. Where a method
    takes a `key`, that is a Key, or its 32 bytes, its 64 hex digits or its integer.

    Args:
        mode: "read-only" serves hits and writes nothing, and "off" always misses. "require"
            serves hits, and raises MissError or StoreError where it would have had to compute.
            "check" always computes, and says whether what is stored agrees.
        secret: signs entries, and serves only those signed with it. At least 16 bytes.
        max_size: the bytes that the cache keeps itself under; `math.inf` for no limit.
        timeout: the seconds that one operation on a remote store may take.
        locks: with False, racing processes all compute, and still agree.
    """

    __module__ = "plankey"
    _open: object = None

    def __init__(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        mode: Literal["read-write", "read-only", "off", "require", "check"] | None = None,
        secret: bytes | str | None = None,
        max_size: float | None = None,
        timeout: float | None = None,
        locks: bool = True,
    ) -> None:
        if not isinstance(mode, str | None):
            raise InvalidError(f"mode: expected a str, not {type(mode).__name__}")
        if timeout is not None and not _amount("timeout", timeout):
            raise InvalidError("timeout: expected more than 0 seconds")
        if secret is not None and not secret:
            raise InvalidError("secret: is empty")
        self._options = (mode, locks, _byte_limit(max_size), timeout or 0, secret)
        self._start(None if url is None else os.fsencode(url))

    def _start(self, url: bytes | None) -> None:
        mode, locks, max_size, timeout, secret = self._options
        signing = secret.encode() if isinstance(secret, str) else secret
        self._open = _core.cache_open(url, mode, locks, max_size, timeout, signing)
        self._location = _core.cache_location(self._open)
        # For a pickle: a directory by its whole path, and a URL with its credentials.
        if self._location.startswith("/"):
            url = os.fsencode(self._location)
        self._url = url or os.environb.get(b"PLANKEY_CACHE")
        place, forget = id(self), _open_caches.pop
        _open_caches[place] = weakref.ref(self, lambda _: forget(place, None))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._url, self._options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        url, self._options = state
        self._start(url)

    def __repr__(self) -> str:
        return f"Cache({self._location!r})"

    def __enter__(self) -> Cache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Refuses new calls. Those in progress finish, and the last one closes the store."""
        self._open = None

    @property
    def location(self) -> str:
        """Where the cache is, without credentials."""
        return self._location

    @property
    def mode(self) -> str:
        """The mode in force, whether it was given or came from the environment."""
        return _core.cache_mode(self._handle)

    @property
    def _handle(self) -> object:
        handle = self._open
        if handle is None:
            raise InvalidError("the cache is closed")
        return handle

    def get(self, key: _KeyLike) -> bytes | None:
        """The payload, or None if it is missing or damaged. A store failure raises StoreError."""
        return _core.cache_get(self._handle, key)

    def put(
        self, key: _KeyLike, data: _Bytes, *, label: str | None = None, seconds: float = 0
    ) -> bool:
        """Offers a payload, and says whether this call stored it. The first writer wins.

        `label` is a note for people, and `seconds` is the time that a hit will save.
        """
        return _core.cache_put(self._handle, key, data, label, _amount("seconds", seconds))

    def get_or_compute(
        self,
        key: _KeyLike,
        compute: Callable[[], _Bytes],
        *,
        label: str | None = None,
        wait: float | None = None,
    ) -> bytes:
        """The payload, which one process computes while the others wait.

        After `wait` seconds, 30 minutes by default, a waiter computes too. If `compute` raises,
        nothing is stored. If the store fails, the call logs a warning and returns what it computed.
        """
        _require_function("compute", compute, "bytes")
        seconds = _wait_seconds(wait)
        data, outcome, why = _core.cache_get_or_compute(self._handle, key, compute, label, seconds)
        if why is not None or outcome == "agrees":
            import logging

            from plankey._call import log

            lead = (
                f"{outcome} {Key(key).hex()}" if outcome in ("agrees", "differs") else "not cached"
            )
            log(f"{lead}: {why}" if why else lead, logging.WARNING if why else logging.INFO)
        return data

    def plan(
        self,
        context: Context | _Source | Callable[[], Context | _Source],
        make_plan: Callable[[], _Source],
        *,
        request: Context | _Source | None = None,
        accept: Callable[[Any], bool | str] | None = None,
        label: str | None = None,
        wait: float | None = None,
        strict: bool = False,
        decode: Callable[[bytes], Any] | None = None,
        pin: str | os.PathLike[str] | None = None,
    ) -> Outcome:
        """A stored plan that fits the context, or one that one process makes while others wait.

        A plan is passed over once the user's code that it came from, a file that it read, or the
        order of a dict in `inputs` has changed. Each call logs a line.

        Args:
            context: a Context, its dict, or a function that returns one.
            make_plan: returns a plan's dict. If it raises, nothing is stored. A plan that does not
                fit, or that `accept` refuses, is returned with `shared` false, and is not stored.
            request: a context that is quick to make and decides the real one. Then a function
                given as `context` runs only if the request misses.
            accept: judges each plan that fits, stored or fresh. It returns True to take it, and
                False or a reason to refuse it.
            label: a note for people, kept with a new plan.
            wait: the seconds to wait for another process that is planning; 30 minutes by default.
            strict: raise StoreError when the store fails, instead of planning without it.
            decode: turns a plan's msgpack into what `accept` and `Outcome.plan` get, by default its
                dict. It refuses a plan by raising InvalidError, and then `Outcome.plan` is None.
            pin: a file that keeps the plan. If it exists, its plan is served, or UnfitError is
                raised if that no longer fits or is not accepted. If not, the call writes it.
        """
        from plankey._own_planner import plan

        _require_function("make_plan", make_plan, "a plan")
        options: dict[str, Any] = {"request": request, "accept": accept, "decode": decode}
        options |= {"label": label, "wait": wait, "strict": strict, "pin": pin}
        return plan(self, context, make_plan, **options)

    def _plan(
        self,
        context: Context | _Source | Callable[[], Context | _Source],
        make_plan: Callable[[], _Source],
        *,
        request: Context | _Source | None = None,
        accept: Callable[[Any], bool | str] | None = None,
        label: str | None = None,
        wait: float | None = None,
        strict: bool = False,
        decode: Callable[[bytes], Any] = _plan_of,
        pin: str | os.PathLike[str] | None = None,
        conditions: _Conditions | None = None,
    ) -> Outcome:
        """The engine's call, with nothing added. Adapters reach it through `_call.Call`."""
        from plankey._pin import path_of
        from plankey._reports import Outcome

        if accept is not None:
            _require_function("accept", accept, "True or False")
        unseen: dict[bytes, Any] = {}  # the last plan, if `accept` cannot have changed it

        def build() -> Context:
            return Context(context() if callable(context) else context)

        def judge(data: bytes) -> str | None:
            unseen.clear()
            try:
                plan = decode(data)
            except InvalidError as error:
                return str(error)
            if accept is None:
                unseen[data] = plan
                return None
            return _refusal(accept(plan))

        data, outcome, key, seconds, failed, reason = _core.cache_plan(
            self._handle,
            None if request is None else Context(request),
            build,
            make_plan,
            judge,
            label,
            _wait_seconds(wait),
            _EXPLAIN_SECONDS,
            strict,
            conditions,
            None if pin is None else path_of(pin),
        )
        verdict = outcome if outcome in ("agrees", "differs") else None
        hit, shared = outcome in ("hit", "pin"), outcome != "uncached" and not verdict
        error = _core.StoreError(reason) if failed else None
        if failed:
            reason = f"the store failed: {reason}"
        try:
            plan = unseen[data] if data in unseen else decode(data)
        except InvalidError:
            plan = None
        saved = seconds if hit else 0.0
        return Outcome(
            plan, hit, key, reason, shared, saved, error, data, outcome == "pin", verdict
        )

    def remove(self, key: _KeyLike) -> bool:
        """Removes all that is stored under the key, and says whether there was anything."""
        return _core.cache_remove(self._handle, key)

    def list(self, prefix: str = "") -> builtins.list[Entry]:
        """The keys whose hex digits start with `prefix`, in order."""
        from plankey._reports import Entry

        found = _core.cache_list(self._handle, prefix)
        return [Entry(key, size, used or None) for key, size, used in found]

    def explain(self, context: Context | _Source | Key) -> Explanation:
        """Why a planner context misses. It writes nothing, and counts as neither hit nor miss.

        A context is a Context, the dict that its JSON file holds, or msgpack bytes. A Key, as in
        a logged line, stands for the context that was stored under it; MissError if there is none.
        """
        from plankey._reports import Explanation, make_diff

        subject = bytes(context) if isinstance(context, Key) else Context(context)
        finding, summary, nearest, diff = _core.cache_explain(self._handle, subject)
        return Explanation(finding, summary, nearest, None if diff is None else make_diff(*diff))

    def stats(self) -> Stats:
        """The size of the cache, and its hits and misses across all processes."""
        from plankey._reports import Stats

        entries, size, limit, counted, counters = _core.cache_stats(self._handle)
        max_size = None if limit == _NO_LIMIT else limit
        return (
            Stats(entries, size, max_size, *counters) if counted else Stats(entries, size, max_size)
        )

    def gc(self, *, max_size: float | None = None, max_age: float | None = None) -> Eviction:
        """Removes the least recently used keys until the limits hold.

        `max_size` is in bytes, by default the cache's own. `max_age` is in seconds since the last
        use; a key whose last use may lie within it stays. With 0 for either, nothing does.
        """
        from plankey._reports import Eviction

        seconds = 0 if max_age is None else _amount("max_age", max_age)
        size = _byte_limit(0 if max_age == 0 else max_size)
        return Eviction(*_core.cache_gc(self._handle, size, seconds))


# Not a WeakSet, which cannot be copied while other threads add to it.
_open_caches: dict[int, weakref.ref[Cache]] = {}


def _report_statistics() -> None:
    """The caches stay open, since other exit handlers and threads may still use them."""
    for reference in list(_open_caches.values()):
        if (handle := getattr(reference(), "_open", None)) is not None:
            _core.cache_flush(handle)


def _report_when_a_worker_ends() -> None:
    """A process that multiprocessing forks runs that module's exit handlers, and not atexit's."""
    if util := sys.modules.get("multiprocessing.util"):

        def register(*_: object) -> None:
            util.Finalize(None, _report_statistics, exitpriority=0)

        register()
        util.register_after_fork(Cache, register)  # a new worker drops the handlers it inherits


atexit.register(_report_statistics)
os.register_at_fork(after_in_child=_report_when_a_worker_ends)
_report_when_a_worker_ends()
