"""plankey.cached."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from plankey._cache import _wait_seconds
from plankey._call import Bypass, CacheLike, Call, settled
from plankey._code import ARGUMENT, identify_call
from plankey._codec import Unstorable
from plankey._codec._results import ResultCodec, ResultView
from plankey._codec._strings import nested, strings_in
from plankey._core import Context, Error, InvalidError, decode_plan, encode, key, mask
from plankey._plans import stored_form
from plankey._reports import Outcome
from plankey._rules import module_name
from plankey._watch import Watch, unwatched

P = ParamSpec("P")
R = TypeVar("R")

_FORMAT = "cached/1"


@dataclasses.dataclass(frozen=True)
class _Options:
    cache: CacheLike
    ignore: frozenset[str]
    salt: str | None  # its key, since a context is stored where others may read it
    label: str | None
    wait: float | None


@overload
def cached(function: Callable[P, R], /) -> Cached[P, R]: ...
@overload
def cached(
    cache: CacheLike = None,
    *,
    ignore: Iterable[str] = (),
    salt: object = None,
    label: str | None = None,
    wait: float | None = None,
) -> Callable[[Callable[P, R]], Cached[P, R]]: ...
def cached(
    function: Any = None,
    /,
    *,
    cache: CacheLike = None,
    ignore: Iterable[str] = (),
    salt: object = None,
    label: str | None = None,
    wait: float | None = None,
) -> Any:
    """Caches a function or method by its arguments, the code that it reaches, and what it reads.

    One process computes while the others wait. A call that cannot be identified or stored is
    computed, and the reason is logged once. The function's `last` is this thread's last Outcome.

    Args:
        cache: a Cache, a path or a URL; by default PLANKEY_CACHE, else ~/.cache/plankey.
        ignore: the names of arguments that do not count.
        salt: any value. It joins the key, and stands for what cannot be seen, such as a socket.
        label: a note for people, kept with a new result; by default the job's id.
        wait: the seconds to wait for another process that is computing; 30 minutes by default.
    """
    if cache is None and not (callable(function) or isinstance(function, classmethod)):
        function, cache = None, function
    if not isinstance(label, str | None):
        raise InvalidError(f"label: expected text, not {type(label).__name__}")
    _wait_seconds(wait)
    names = frozenset([ignore] if isinstance(ignore, str) else ignore)
    options = _Options(
        settled(cache), names, None if salt is None else key(salt).hex(), label, wait
    )

    def decorate(function: Any) -> Any:
        if isinstance(function, classmethod | staticmethod):
            return type(function)(decorate(function.__func__))
        return Cached(function, options)

    return decorate if function is None else decorate(function)


class Cached(Generic[P, R]):
    """A function under `plankey.cached`. `__wrapped__` is the function without the cache."""

    __qualname__: str

    def __init__(self, function: Callable[..., R], options: _Options) -> None:
        if not callable(function):
            raise InvalidError(f"cached: expected a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.__qualname__ = getattr(function, "__qualname__", type(function).__qualname__)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidError(
                f"{self.__qualname__}: an async function cannot be cached; "
                "cache a plain function, and call that with asyncio.to_thread"
            )
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # Some native functions have none.
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        self._function, self._options = function, options
        self._require_ignored_names()
        # Binding arguments is a tenth of a small hit, and most calls give just these in order.
        names = self._signature.parameters
        is_plain = all(one.kind is one.POSITIONAL_OR_KEYWORD for one in names.values())
        is_plain &= not (options.ignore or hasattr(function, "__wrapped__"))
        self._positional = [*names] if is_plain else []
        self._thread = threading.local()
        self._said: set[str] = set()
        # What a caller's identity has in place of this object.
        self.__plankey_stands_for__ = (
            function if options.salt is None else functools.partial(function, options.salt)
        )

    def _require_ignored_names(self) -> None:
        parameters = self._signature.parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        if not takes_any and (absent := self._options.ignore - parameters.keys()):
            raise InvalidError(f"ignore: {self.__qualname__} has no argument {min(absent)!r}")

    @property
    def last(self) -> Outcome | None:
        """What this thread's last call did. Its `plan` is the result."""
        return getattr(self._thread, "last", None)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"plankey.cached({self._function!r})"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        self._thread.last, options = None, self._options
        one = _CachedCall(self._function, args, kwargs, *self._arguments(args, kwargs), options)
        name = f"{module_name(self.__module__)}.{self.__qualname__}"
        with Call(options.cache, label=options.label, wait=options.wait, planner=name) as call:
            outcome = one.run(call, name)
            is_said = not outcome.shared and outcome.reason in self._said
            call.report(outcome, subject=self.__qualname__, quiet=is_said)
            if not outcome.data:
                self._said.add(outcome.reason)
        self._thread.last = outcome
        result: R = outcome.plan
        return result

    def _arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those that count and those that are ignored, by name, however they were passed."""
        if not kwargs and self._positional and len(args) == len(self._positional):
            return dict(zip(self._positional, args, strict=True)), {}
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError:  # The call will say so, unless a wrapper supplies what is missing.
            return {"*args": args, "**kwargs": kwargs}, {}
        ignore, found = self._options.ignore, dict[str, Any]()
        if hasattr(self._function, "__wrapped__"):
            # A wrapper, as gin's, may supply the others, and may treat keywords in its own way.
            found["*"] = len(args)
        else:
            bound.apply_defaults()
        for name, item in bound.arguments.items():
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                item = {word: one for word, one in item.items() if word not in ignore}
            if name not in ignore:
                found[name] = item
        given = kwargs | bound.arguments
        return found, {name: given[name] for name in ignore & given.keys()}


def _why(error: Exception) -> str:
    """An error of the user's code may quote a credential."""
    text = str(error) if isinstance(error, Error | Bypass | Unstorable) else repr(error)
    return mask(text.encode(errors="backslashreplace").decode())


class _CachedCall:
    """One call of a cached function."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        arguments: dict[str, Any],
        ignored: dict[str, Any],
        options: _Options,
    ) -> None:
        self._compute = functools.partial(function, *args, **kwargs)
        self._function, self._arguments, self._salt = function, arguments, options.salt
        self._ignored, self._label = ignored, options.label
        self._loaded: list[bytes] = []
        self._result: Any = None

    def run(self, call: Call, name: str) -> Outcome:
        try:
            call.cache  # noqa: B018  (It raises if the cache could not be opened.)
            self._identity = identify_call(self._function, self._arguments)
            planner = {"name": name, "version": _FORMAT, "salt": self._salt}
            self._context = Context({"planner": planner, "inputs": self._identity.entries})
            call.contexts.append(self._context)
            if self._label:  # A hit logs it too.
                self._tell_secrets()
            self._refuse_unknown()
        except Exception as error:  # Identifying runs the user's hooks.
            reason = _why(error)
        else:
            return self._through_cache(call)
        call.refuse_if_required(reason)
        return Outcome(self._compute(), False, None, reason, False, 0.0, None, b"")

    def _tell_secrets(self) -> None:
        """The context has only digests of text, from which the engine could learn no secret."""
        with unwatched():
            self._context._withhold(nested([*self._identity.strings, *strings_in(self._ignored)]))

    def _refuse_unknown(self) -> None:
        for unknown in self._identity.unknown:
            # One salt cannot stand for what differs from call to call.
            if unknown.place.startswith(ARGUMENT):
                remedy = "ignore the argument, or give its class a __plankey__ method"
                raise Bypass(f"cannot identify {unknown}; {remedy}")
            if self._salt is None:
                raise Bypass(f"cannot identify {unknown}; pass it in, or give a salt for it")

    def _through_cache(self, call: Call) -> Outcome:
        self._watch = Watch(identity=self._identity)
        self._codec = ResultCodec(self._arguments, self._identity)
        outcome = call.plan(self._context, self._make, decode=self._load, conditions=self._watch)
        if outcome.shared:
            return outcome
        return dataclasses.replace(outcome, plan=self._result, reason=self._reason(outcome))

    def _reason(self, outcome: Outcome) -> str:
        """With the places that it names in stored results as the user knows them."""
        reason, fresh = outcome.reason, outcome.data
        if not fresh or outcome.verdict == "agrees":
            return reason
        plans = next((data for data in reversed(self._loaded) if data != fresh), fresh), fresh
        with unwatched(), contextlib.suppress(Error, Unstorable):  # Not every result has a form.
            view = ResultView(self._arguments, self._identity)
            values = (view.load_result(decode_plan(data)["value"]) for data in plans)
            views = (encode(stored_form({"value": value})) for value in values)
            remarks = self._context._remarks
            for said, plainer in zip(remarks(*plans), remarks(*views), strict=True):
                reason = reason.replace(said, plainer) if said and plainer else reason
        return reason

    def _make(self) -> bytes:
        with unwatched():
            self._codec.note_arguments()
        self._result = self._watch.run(self._compute)
        try:
            self._tell_secrets()
            return self._stored_form()
        except Exception as error:  # A result may hold anything, and the caller must get it.
            raise Unstorable(_why(error)) from None

    def _stored_form(self) -> bytes:
        if why := self._watch.refusal(effects=False, salted=self._salt is not None):
            raise Unstorable(why)
        after = identify_call(self._function, self._arguments, self._identity)
        for name in self._identity.changes(after):
            if name.startswith(ARGUMENT):
                raise Unstorable(f"the call changes its {name}; work on a copy")
        with unwatched():
            return encode({"producer": _FORMAT, "value": self._codec.dump_result(self._result)})

    def _load(self, data: bytes) -> Any:
        plan = decode_plan(data)
        if plan.get("producer") != _FORMAT:
            raise InvalidError("it is not the result of a cached function")
        try:
            with unwatched():
                result = self._codec.load_result(plan["value"])
        except Unstorable as error:
            raise InvalidError(str(error)) from None
        self._loaded.append(data)
        return result
