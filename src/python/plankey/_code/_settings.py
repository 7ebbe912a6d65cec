"""Finds the globals of installed libraries that a call into them may read, as gin's bindings are.

A library's release stands for its code, so its bytecode is not read. This follows only the names
that its functions mention, which is quick, and errs on the side of finding too much.
"""

from __future__ import annotations

import collections
import functools
import logging
import sys
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from plankey._rules import names_in

from . import _libraries

_MAX_FUNCTIONS = 2000
_ENTRY_POINTS = ("__new__", "__init__", "__post_init__", "__call__", "__enter__", "__getattr__")
_ENTRY_POINTS += ("__getattribute__", "__getitem__", "__iter__")  # type: ignore[assignment]

# It keeps all its options in one place, and has hundreds of tables that never change.
_PANDAS_OPTIONS = "pandas._config.config", "_global_config"

# These show a run, and decide nothing in it.
_DISPLAYS = ("plankey", "rich", "loguru", "structlog", "absl.logging")


def is_searched(module: str) -> bool:
    return module in _libraries.ALL and not (
        _libraries.is_core(module) or f"{module}.".startswith(tuple(f"{x}." for x in _DISPLAYS))
    )


def _is_note(module: str, name: str, item: object) -> bool:
    is_memo = hasattr(type(item), "keys") and name.lower().endswith(("cache", "memo"))
    # Gin registers all of a job's code, and its bindings refer to what they use of that.
    return (
        is_memo
        or name.startswith(("__", "_abc_"))
        or (module.startswith("gin.") and "REGISTRY" in name)
    )


def _functions(member: Any) -> Iterator[FunctionType]:
    for name in ("fget", "func"):
        is_holder = isinstance(member, property | functools.cached_property | functools.partial)
        member = getattr(member, name, member) if is_holder else member
    is_code = callable(member) or isinstance(member, classmethod)
    return (
        item
        for item in (_libraries.layers(member) if is_code else ())
        if type(item) is FunctionType
    )


class Survey:
    """Starts at a library's functions, and at the members of its classes that have these names."""

    def __init__(
        self, starts: Iterable[Any], names: Collection[str], *, for_calls: bool = False
    ) -> None:
        self._for_calls = for_calls
        self.settings: dict[str, dict[str, None]] = {}
        """For each module that was reached, the paths to the data in it that may be read."""

        self.calls: dict[str, FunctionType] = {}
        """What is called of the libraries that all code uses, and a function that does."""

        self.variables: set[str] = set()
        """Text that may name a variable of the environment that is read."""

        self._function: FunctionType | None = None  # The one that is being read.
        self._seen: set[int] = set()
        self._queue: collections.deque[tuple[FunctionType, type | None]] = collections.deque()
        self._members: dict[type, set[str]] = {}
        for start in starts:
            self._visit(start, sorted(names))
        for _ in range(_MAX_FUNCTIONS):
            if not self._queue:
                break
            self._read(*self._queue.popleft())

    def _read(self, function: FunctionType, cls: type | None) -> None:
        self._function = function
        names, module = names_in(function.__code__), _libraries.module_of(function)
        if module.startswith("pandas.") and not self._for_calls:
            self.settings.setdefault(_PANDAS_OPTIONS[0], {})[_PANDAS_OPTIONS[1]] = None
            return
        self._look_in(module, function.__globals__, names, set())
        if "open" in names and "open" not in function.__globals__:
            self.calls.setdefault("builtins.open", function)
        if "environ" in names or "getenv" in names:
            self.variables.update(item for item in function.__code__.co_consts if type(item) is str)
        if cls is not None:
            self._visit_class(cls, names)
        for name in names:  # What it imports when it runs.
            for full in (name, f"{function.__globals__.get('__package__')}.{name}"):
                if full in sys.modules and name not in function.__globals__ and is_searched(full):
                    self._look_in(full, vars(sys.modules[full]), names, set())

    def _look_in(
        self, module: str, space: dict[str, Any], names: Collection[str], seen: set[str]
    ) -> None:
        is_own = is_searched(module)
        settings = self.settings.setdefault(module, {}) if is_own else {}
        seen.add(module)
        for name in filter(space.__contains__, names):
            item = _libraries.seen_through(space[name])
            if isinstance(item, ModuleType):
                if (inner := vars(item).get("__name__", module)) not in seen:
                    self._look_in(inner, vars(item), names, seen)
            elif self._visit(item, names) and not _is_note(module, name, item):
                settings[name] = None

    def _visit(self, item: Any, names: Collection[str], cls: type | None = None) -> bool:
        """Queues the code in `item`, and returns whether it is data."""
        if isinstance(item, type):
            if self._function and _libraries.compiled_base(item) is item:
                self.calls.setdefault(f"{item.__module__}.{item.__name__}", self._function)
            self._visit_class(item, names)
            return False
        functions = list(_functions(item))
        for function in functions:
            if id(function) not in self._seen and is_searched(_libraries.module_of(function)):
                self._seen.add(id(function))
                self._queue.append((function, cls))
        is_routine = callable(item) and _libraries.compiled_base(type(item)) is type(item)
        if is_routine and self._function:
            name = _libraries.name_of(item) or f"{getattr(item, '__module__', '')}."
            self.calls.setdefault(name, self._function)
        if functions or is_routine or hasattr(type(item), "__get__"):
            return False
        self._visit_class(type(item), names)
        is_hint = type(item).__module__ in ("typing", "typing_extensions")
        return not (is_hint or isinstance(item, logging.Logger | logging.LoggerAdapter))

    def _visit_class(self, cls: type, names: Collection[str]) -> None:
        if cls not in self._members:
            bases = [base for base in cls.__mro__ if is_searched(str(base.__module__))]
            self._members[cls] = {name for base in bases for name in vars(base)}
        left = self._members[cls]
        for name in [name for name in (*_ENTRY_POINTS, *names) if name in left] if left else ():
            left.discard(name)
            for base in cls.__mro__:
                if name in vars(base) and is_searched(module := str(base.__module__)):
                    settings = self.settings.setdefault(module, {})
                    member = vars(base)[name]
                    if self._visit(member, (), cls) and not _is_note(module, name, member):
                        settings[f"{base.__qualname__}.{name}"] = None


def may_open_a_file(cls: type) -> bool:
    """Whether an installed library's class is native, or has a constructor that opens a file."""
    if not is_searched(cls.__module__):
        return False
    names = [names_in(f.__code__) for f in _functions(getattr(cls, "__init__", None))]
    is_native = _libraries.compiled_base(cls) is cls and not hasattr(cls, "__members__")
    return is_native or any("open" in found for found in names) or cls.__name__.endswith("File")


def value_at(module: str, path: str) -> object:
    found: Any = sys.modules.get(module)
    for step in path.split("."):
        found = vars(found).get(step) if isinstance(found, type | ModuleType) else None
    return found


def patches(module: str) -> dict[str, Any]:
    """The user's functions that stand among those of a library's module or of its classes."""
    own = vars(sys.modules[module]) if module in sys.modules else {}
    spaces = {"": own.copy()}
    for name, item in spaces[""].items():
        if isinstance(item, type) and item.__module__ == module:
            spaces[f"{name}."] = vars(item).copy()
    return {
        prefix + name: item
        for prefix, space in spaces.items()
        for name, item in space.items()
        if type(item) is FunctionType and item.__globals__ is not own and _is_patch(item)
    }


def _is_patch(function: FunctionType) -> bool:
    module = _libraries.module_of(function)
    return module in sys.modules and module not in _libraries.ALL
