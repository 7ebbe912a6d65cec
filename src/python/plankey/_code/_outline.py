"""Identifies the user's code alone, without the data that it is given."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import sys
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from plankey._core import key
from plankey._rules import class_name, module_name

from . import _bytecode, _libraries, _usage
from ._bytecode import cell_contents, digest
from ._classes import BOOKKEEPING
from ._values import ATOMS, is_constant

_MAX_ITEMS = 4096  # of each container that is searched for code
_MAX_DATA = 64  # of those, the ones that are looked into
_MAX_DEPTH = 3


class _Outline:
    def __init__(self, things: tuple[Any, ...]) -> None:
        self.entries: dict[str, list[str]] = collections.defaultdict(list)
        self._globals: dict[tuple[str, str], tuple[object, set[_usage.Path]]] = {}
        self._roots = set(map(id, things))
        self._stored: set[tuple[str, str]] = set()
        self._seen: dict[int, object] = {}
        self._is_library = functools.cache(_libraries.ALL.__contains__)
        self._queue = collections.deque((thing, 0) for thing in things)
        while self._queue:
            thing, depth = self._queue.popleft()
            if type(thing) not in ATOMS and id(thing) not in self._seen:
                self._seen[id(thing)] = thing
                self._visit(thing, depth)
        for (module, name), (item, paths) in self._globals.items():
            if (module, name) not in self._stored:
                self.entries[name] += _settings_in(item, paths)

    def _visit(self, thing: Any, depth: int) -> None:
        if type(thing) is not FunctionType or thing.__dict__:
            thing = _libraries.seen_through(thing)
        cls = type(thing)
        if cls is FunctionType:
            self._function(thing)
        elif issubclass(cls, type):
            self._class(thing)
        elif cls in (MethodType, staticmethod, classmethod, property, functools.cached_property):
            names = ("__func__", "__self__", "fget", "fset", "func")
            self._queue += [(getattr(thing, name, None), depth) for name in names]
        elif cls is functools.partial:
            self._queue += [(item, depth) for item in (thing.func, thing.args, thing.keywords)]
        elif not issubclass(cls, ModuleType):
            self._queue.append((cls, 0))
            attributes = _libraries.own_attributes(thing)
            held: Any = thing.values() if cls is dict else thing if cls in (list, tuple) else ()
            if not self._is_library(cls.__module__) or "_modules" in attributes:
                held = attributes.values()
            self._queue.append((attributes.get("__wrapped__"), depth))
            if depth < _MAX_DEPTH:
                items = list(itertools.islice(held, _MAX_ITEMS))
                found = [*items[:_MAX_DATA], *filter(callable, items[_MAX_DATA:])]
                self._queue += [(item, depth + 1) for item in found]

    def _function(self, function: FunctionType) -> None:
        code, space = function.__code__, function.__globals__
        cells: dict[str, Any] = {}
        defaults: list[Any] = []
        if function.__closure__:
            cells = dict(
                zip(code.co_freevars, map(cell_contents, function.__closure__), strict=True)
            )
            self._queue += [(item, 0) for item in cells.values()]
        if function.__defaults__ or function.__kwdefaults__:
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            self._queue += [(item, 0) for item in defaults]
        module = _libraries.module_of(function)
        if self._is_library(module) and _libraries.is_own_function(function):
            return
        scan, uses = _scanned(code)
        # A nested function's defaults are a way to close over data.
        is_nested = "<" in function.__qualname__ and not function.__name__.startswith("__")
        given = "" if is_nested or not defaults else _text(defaults)
        self.entries[function.__qualname__].append(scan.digest + given)
        if scan.stores:
            self._stored.update((module, name) for is_global, name in scan.stores if is_global)
        imported = {item.variable: _imported(item, space) for item in scan.imports}
        # At the top of a script, the planner's own variables are globals and not a closure.
        is_planner = id(function) in self._roots or function.__qualname__ == "<lambda>"
        is_script = is_planner and module_name(module) == "__main__"
        for (is_global, name, steps), places in uses.items():
            owner, item = module, imported.get(name) or (space if is_global else cells).get(name)
            if item is None:  # Most are built in.
                continue
            if type(item) is FunctionType:
                self._queue.append((item, 0))
                continue
            is_global |= name in imported
            is_variable = is_script and not name.isupper() and not isinstance(item, ModuleType)
            taken = 0
            for step in steps:
                if not isinstance(item, ModuleType):
                    break
                owner, name, item, is_global = item.__name__, step, vars(item).get(step), True
                taken += 1
            if owner == module or not self._is_library(owner):
                if is_global and not is_variable and name[:2] != "__" and _is_data(item):
                    paths = self._globals.setdefault((owner, name), (item, set()))[1]
                    paths |= _paths(places, taken)
                self._queue.append((item, 0))

    def _class(self, cls: type) -> None:
        if self._is_library(cls.__module__):
            return
        members = {name: item for name, item in vars(cls).items() if name not in BOOKKEEPING}
        texts = [_text(cls.__bases__)]
        for name, item in members.items():
            # Names between underscores are those of Python, enums and pydantic.
            if not name[:1] == name[-1:] == "_" or type(item) in ATOMS:
                texts += name, _text(item)
        self.entries[cls.__qualname__].append(" ".join(texts))
        self._queue += [(item, 1) for item in (*cls.__bases__, *members.values())]


@functools.lru_cache(maxsize=8192)
def _scanned(code: CodeType) -> tuple[_bytecode.Scan, dict[Any, list[_bytecode.Use]]]:
    """With its uses of variables, in groups of the same."""
    scan, uses = _bytecode.scan(code), collections.defaultdict(list)
    for use in scan.uses:
        uses[use.is_global, use.name, use.attributes].append(use)
    return scan, uses


def _paths(uses: list[_bytecode.Use], taken: int) -> set[_usage.Path]:
    """What these uses take of a global, to which their first `taken` attributes lead."""
    return {path[taken:] for use in uses for path in _usage.paths_of_variable(use.code, use.start)}


def _is_data(thing: object) -> bool:
    return is_constant(thing) or not (callable(thing) or isinstance(thing, ModuleType))


def _settings_in(thing: Any, paths: set[_usage.Path]) -> list[str]:
    """The text of each part of a global that code uses, so that a config's rank need not count.

    What is only logged is no setting. Nor is what the code changes, such as a counter or a memo.
    """
    used, changed = {}, []
    for path in paths:
        part, taken = thing, 0
        for step in path:
            name: Any = step.key if isinstance(step, _usage.Item) else step
            held = _libraries.own_attributes(part) if name is step else part
            if type(held) is not dict or name not in held:
                break
            part, taken = held[name], taken + 1
        if _usage.may_change({path[taken:]}):
            changed.append(path[:taken])
        elif _usage.LOGGED not in path[-1:]:
            used[path[:taken]] = part
    return sorted(
        f"{path} {_text(part)}"
        for path, part in used.items()
        if not any(path[: len(other)] == other[: len(path)] for other in changed)
    )


def _imported(item: _bytecode.Import, space: dict[str, Any]) -> object:
    name = item.module
    if item.level:
        package = str(space.get("__package__")).rsplit(".", item.level - 1)[0]
        name = f"{package}.{name}".rstrip(".")
    found: object = sys.modules.get(name if item.is_from else name.partition(".")[0])
    for step in item.attributes:
        found = vars(found).get(step) if isinstance(found, ModuleType) else None
    return found


def _text(thing: Any, depth: int = 0) -> str:
    """Data in full, and of anything else the name of its class."""
    cls = type(thing)
    if cls in ATOMS:
        return hex(thing) if cls is int else repr(thing)
    if cls is FunctionType:
        return str(thing.__name__)
    if isinstance(thing, type):
        return class_name(thing)
    if depth < 8 and isinstance(thing, list | tuple | set | frozenset | dict):
        items = thing.items() if isinstance(thing, dict) else thing
        pieces = [_text(item, depth + 1) for item in items]
        return f"{cls.__name__}{sorted(pieces) if isinstance(thing, set | frozenset) else pieces}"
    held = _libraries.own_attributes(thing)
    if "_value_" in held:  # An enum's.
        return _text((cls, held.get("_name_"), held["_value_"]), depth + 1)
    if depth < 8 and hasattr(cls, "__dataclass_fields__"):
        return class_name(cls) + _text(held, depth + 1)
    if not (hasattr(cls, "__get__") or callable(thing)):
        with contextlib.suppress(Exception):  # It has no form, or its hook raises.
            return key(thing).hex()
    # Objects may lead anywhere, so this goes only a few levels into them.
    is_users = depth < 5 and cls.__module__ not in _libraries.ALL
    return class_name(cls) + (_text(held, max(depth, 3) + 1) if is_users else "")


def code_only(*things: Any) -> dict[str, str]:
    """A digest for each of the user's functions, classes and globals that these reach.

    Classes count with their data. Data in closures and instances does not count, and is only
    searched, a little way, for more code. Nothing is refused. The digests differ between releases
    of Python.
    """
    return {name: digest("\n".join(texts)) for name, texts in _Outline(things).entries.items()}
