"""One call through a cache, as every adapter makes it: open, look up or bypass, and report."""

from __future__ import annotations

import contextlib
import gc
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

from plankey._cache import Cache, _plan_of
from plankey._codec import Unstorable
from plankey._core import Context, Error, Key, MissError, cache_report, mask
from plankey._reports import Outcome
from plankey._watch import unwatched

CacheLike: TypeAlias = Cache | str | os.PathLike[str] | None

_package_logger = logging.getLogger("plankey")
_DEFAULT_FORMAT = logging.Formatter, logging.BASIC_FORMAT
_LONGEST_LABEL = 200  # characters of a label that comes from the environment


class Bypass(Exception):
    """Says why a call goes without the cache."""


class Reportable(Protocol):
    """What each adapter's outcome has. Its key is None for a bypass."""

    @property
    def hit(self) -> bool: ...
    @property
    def key(self) -> Key | None: ...
    @property
    def reason(self) -> str: ...


class Call:
    """Opens the cache for a `with` block, and closes it unless the caller passed it open.

    A cache that cannot be opened, as when PLANKEY_SECRET_FILE is unreadable, raises only under
    `strict`. Otherwise nothing is read or stored: `cache` and `plan` raise Bypass.

    `planner` is the name that PLANKEY_LOG has for a bypass; by default the logger's last part.
    A call that has begun, and that an error of plankey's ends, is logged there as failed.
    """

    def __init__(
        self,
        cache: CacheLike,
        logger: str = "plankey",
        *,
        strict: bool = False,
        label: str | None = None,
        wait: float | None = None,
        planner: str | None = None,
    ) -> None:
        self.is_pinned = False
        self.contexts: list[Context] = []
        """Those that it has been given so far, whose secrets no line may show."""

        self._planner = planner or logger.rpartition(".")[2]
        self._begun = ""  # the outcome to log if it fails now
        self._built: Context | None = None
        self._found: Outcome | None = None  # what the engine said
        self._enumerated = False
        self._start = time.perf_counter()
        self._logger, self._strict, self._wait = logger, strict, wait
        self._is_borrowed = isinstance(cache, Cache)
        self._cache: Cache | None = None
        self._store_failed = False
        try:
            with unwatched():  # This call may be part of another's planning.
                self._label = job_id() if label is None else label
                self._cache = cache if isinstance(cache, Cache) else Cache(cache)
        except Error as error:
            if strict:
                raise
            self._why_closed = f"cannot open the cache: {error}"

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error) and (name := "pin" if self.is_pinned else self._begun):
            key = self._built and self._built.key()
            self._record(name, key, self._masked(str(error)), failed=True)
        if self._cache and not self._is_borrowed:
            self._cache.close()

    @property
    def cache(self) -> Cache:
        if self._cache is None:
            raise Bypass(self._why_closed)
        return self._cache

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def plan(self, context: Any, make_plan: Callable[[], Any], **options: Any) -> Outcome:
        """`Cache.plan` with no line, and no conditions but the caller's own `conditions`.

        The other options are `request`, `accept`, `decode`, `pin` and `wait`. If `make_plan` raises
        Unstorable, the outcome says why, and has no plan and no data.
        """
        if (label := options.pop("label", None)) is not None:
            self._label = label
        self._begun = "miss"
        self.is_pinned |= options.get("pin") is not None
        request, read = options.pop("request", None), options.pop("decode", _plan_of)
        if request is not None:
            self.contexts.append(request := Context(request))
        would_serve = False  # In the mode check, a stored plan is read before `make_plan` runs.

        def build() -> Context:
            self._enumerated = request is not None
            built = Context(context() if callable(context) else context)
            built.key()
            self._built = built
            self.contexts += [built] * (built not in self.contexts)
            return built

        def decode(data: bytes) -> Any:
            nonlocal would_serve
            plan, would_serve = read(data), True
            return plan

        options = {"strict": self._strict, "wait": self._wait, "decode": decode, **options}
        try:
            outcome = self.cache._plan(
                build, make_plan, request=request, label=self._label, **options
            )
        except Unstorable as error:
            if self._built is None:
                raise
            lead = "a plan is stored, and the fresh one cannot be" if would_serve else "not stored"
            key, reason = self._built.key(), self._masked(f"{lead}: {error}")
            verdict: Any = "differs" if would_serve else None
            outcome = Outcome(None, False, key, reason, False, 0.0, None, b"", verdict=verdict)
        self._found = outcome
        self._store_failed |= outcome.error is not None
        return outcome

    def _masked(self, text: str) -> str:
        text = _as_text(text)
        for context in self.contexts:
            text = context._mask(text)
        return text

    def _record(
        self, name: str, key: Key | None, reason: str, saved: float = 0, *, failed: bool = False
    ) -> None:
        """Counts a bypass, and writes the line in PLANKEY_LOG."""
        self._begun, self.is_pinned = "", False
        has_label = isinstance(self._label, str) and os.environ.get("PLANKEY_LOG")
        failure = cache_report(
            self._cache and self._cache._open,
            name,
            self.contexts[-1] if self.contexts else self._planner,
            self._masked(self._label) if self._label and has_label else None,
            _as_text(reason),
            key,
            self.seconds,
            saved,
            self._enumerated,
            name == "miss" and not failed and self._found is not None and self._found.shared,
            failed,
        )
        if failure:
            log(failure, name=self._logger)

    def refuse_if_required(self, why_bypassed: str) -> None:
        """To be called before planning without the cache."""
        mode = self._cache.mode if self._cache else os.environ.get("PLANKEY_MODE", "")
        if mode.lower() == "require":
            self._begun = "bypass"
            raise MissError(
                f"the cache cannot be used, and the mode require does not plan: {why_bypassed}"
            )

    def report(
        self,
        outcome: Reportable,
        *,
        subject: str = "",
        served_pin: str | None = None,
        wrote_pin: str | None = None,
        warning: str = "",
        level: int | None = None,
        quiet: bool = False,
    ) -> None:
        """Records the call, and unless `quiet` logs its one line, between `subject` and `warning`.

        Unless `level` says otherwise it is a warning after a bypass, a failure of the store, a pin
        that has a reason, a plan that could not be stored, one that differs, or a `warning`.
        """
        took, reason, found = f"in {self.seconds:.3f} s", outcome.reason, self._found
        saved = found.seconds_saved if found else 0
        if served_pin:
            name, line = "pin", f"served the pin {served_pin} {took}"
        elif outcome.key is None:
            name, line = "bypass", f"bypass, planned {took}"
        elif outcome.hit:
            name, line = "hit", f"hit {outcome.key.hex()} {took}"
            line += ", after enumerating" * self._enumerated
            line += f", saved {saved:.1f} s" * hasattr(outcome, "seconds_saved")
        elif found and found.verdict:
            name = found.verdict
            line = f"{name} {outcome.key.hex()}, planned {took}"
            level = logging.WARNING if name == "differs" else None
        else:
            name, line = "miss", f"miss {outcome.key.hex()}, planned {took}"
            if found and not found.shared and self.cache.mode not in ("read-only", "off"):
                level = level or logging.WARNING
        self._record(name, outcome.key, reason, saved if name == "hit" else 0)
        if quiet and name not in ("agrees", "differs"):
            return
        line = ": ".join(filter(None, [subject, line, reason]))
        line = "; ".join(filter(None, [line, wrote_pin and f"wrote the pin {wrote_pin}", warning]))
        is_amiss = bool(outcome.reason) if served_pin else outcome.key is None
        if self._store_failed or warning or (is_amiss and level is None):
            level = logging.WARNING
        log(line, level or logging.INFO, self._logger)


def _as_text(text: str) -> str:
    """Without what C's strings cannot hold."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def log(line: str, level: int = logging.WARNING, name: str = "plankey") -> None:
    """Logs a line, and shows it on standard error unless the program has chosen where it goes."""
    logger = logging.getLogger(name)
    if not logger.isEnabledFor(level) and _is_configured(logger, level):
        return
    if not (line := mask(line)).isprintable():
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    if _is_configured(logger, level):
        if logger.hasHandlers() or level < logging.WARNING:
            logger.log(level, "%s", line)
            return
    elif logger.isEnabledFor(level) and _tell_root(logger, level, line):
        return
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):  # It may be closed.
            sys.stderr.write(f"plankey: {line}\n")
            sys.stderr.flush()


def _is_configured(logger: logging.Logger, level: int) -> bool:
    return logger.manager.disable >= level or any(
        one.level or one.handlers or one.filters or one.disabled or not one.propagate
        for one in (logger, _package_logger)
    )


def _tell_root(logger: logging.Logger, level: int, line: str) -> bool:
    """Gives the line to the root's handlers, and says whether one showed it on standard error.

    A handler there whose format nobody chose is left out. Any library that calls `logging.warning`
    installs one, as importing TorchRec does.
    """
    record = logger.makeRecord(logger.name, level, __file__, 0, "%s", (line,), None)
    is_shown = False
    for handler in logging.root.handlers:
        is_stderr = getattr(handler, "stream", handler) in (sys.stderr, sys.__stderr__)
        form = handler.formatter
        is_default = form is None or (type(form), form._fmt) == _DEFAULT_FORMAT
        if level >= handler.level and not (is_stderr and is_default):
            handler.handle(record)
            is_shown |= is_stderr
    return is_shown


def settled(cache: CacheLike) -> CacheLike:
    """An argument that names a cache, to keep for later calls. Raises for a bad URL.

    A path becomes absolute, since the program may change its directory, as Hydra does for each run.
    """
    if not cache or isinstance(cache, Cache):
        return cache
    try:
        opened = Cache(cache)  # This contacts nothing.
    except Error:  # With every option given, only a fault of the URL raises again.
        opened = Cache(cache, mode="read-only", secret=bytes(16), max_size=math.inf, timeout=1)
    with opened:
        return opened.location if opened.location.startswith("/") else cache


def job_id() -> str | None:
    """What the launcher calls this job. torchrun says "none" where it was given no id."""
    names = ["TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"]
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        names += ["JOB_NAME", "POD_NAME", "HOSTNAME"]
    for name in names:
        found = os.environ.get(name, "")
        if found not in ("", "none"):
            return found.encode(errors="replace").decode()[:_LONGEST_LABEL]
    return None


@contextlib.contextmanager
def collector_paused() -> Iterator[Callable[[], None]]:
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
