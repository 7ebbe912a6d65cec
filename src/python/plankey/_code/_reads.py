"""Of a config, or of an object whose methods are called, only what code can read counts."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from . import _libraries, _usage
from ._classes import CONSTRUCTORS, Classes
from ._configs import MISSING, WHOLE, step_into
from ._instructions import nested
from ._logs import READ_BACK
from ._usage import CALLED, LOGGED, WRITTEN, Item, Path

_LISTS_ATTRIBUTES = frozenset({"__dict__", "vars", "dir", "fields", "asdict", "__getattribute__"})
_PLAIN = ("builtins", "collections", "types")


class _Attribute(NamedTuple):
    name: str
    value: object
    place: str
    under_hook: bool
    paths: set[Path]  # Those that have been added.


class Reads(Classes):
    def __init__(self, libraries: _libraries.Libraries, watched: bool) -> None:
        super().__init__(libraries, watched)
        self._readers: dict[str, list[FunctionType]] = {}  # The code that names each attribute.
        self._attributes: list[_Attribute] = []
        self._variables: dict[tuple[object, ...], tuple[str, tuple[object, object]]] = {}

    def add_paths(self, holder: object, name: str, thing: Any, paths: Iterable[Path]) -> str:
        """Adds what lies at the end of each path from a variable, and gives text for that."""
        return " ".join(
            [self._add_path(holder, name, thing, path) for path in sorted(paths, key=repr)]
        )

    def _add_path(self, holder: object, name: str, thing: Any, path: Path) -> str:
        root = thing
        while path and path[0] not in (CALLED, WRITTEN, LOGGED) and thing is not MISSING:
            step: Any = path[0]
            if (inner := step_into(thing, step)) is WHOLE:
                break
            if (known := self.stand_in(thing)) is not None:
                return known
            name += f"[{step.key!r}]" if isinstance(step, Item) else f".{step}"
            thing, path = inner, path[1:]
        if path == (LOGGED,) and self.watched:
            self.when_named(READ_BACK, functools.partial(self.add, name, thing), computed=False)
            return "logged"
        is_plain = thing is MISSING or type(thing).__module__ in _PLAIN
        if path == (WRITTEN,) and self.ignores_writes and is_plain:
            return "written"
        first = path[0] if path else None
        is_called = type(first) is str and first not in (WRITTEN, LOGGED) and first[:2] != "__"
        key = id(holder), id(root), name, self.under_hook, is_called
        if key not in self._variables:
            self._variables[key] = self.label(name), ((holder, root), thing)
            self.entry(self._variables[key][0], thing, is_called=is_called)
        return "@" + self._variables[key][0]

    def add_when_read(self, thing: Any, attributes: dict[str, Any], place: str) -> dict[str, Any]:
        cls: Any = type(thing)
        inherited = _read_by_libraries(cls, self.libraries)
        if inherited is None:
            return attributes
        whole = {}
        for name, item in attributes.items():
            if name in inherited or (callable(item) and self.is_called_from_outside(cls, name)):
                whole[name] = item
            else:
                self._attributes.append(_Attribute(name, item, place, self.under_hook, set()))
        return whole

    def _add_what_is_read(self, *, and_the_rest: bool) -> None:
        for held in list(self._attributes):
            name, paths = held.name, set[Path]()
            if self.computes_names or name in self.used_whole:
                paths.add(())
            else:
                for reader in self._readers.get(name, ()):
                    found = _usage.paths_of_attribute(reader.__code__, name)
                    paths |= _usage.through_calls(reader, found)
            if and_the_rest and not (paths or held.paths):
                paths.add(())
            if paths - held.paths:
                add = functools.partial(
                    self.add_paths, held, f"{held.place}.{name}", held.value, paths - held.paths
                )
                self._tasks.append((held.under_hook, add))  # type: ignore[arg-type]
                held.paths.update(paths)


def _read_by_libraries(cls: type, libraries: _libraries.Libraries) -> set[str] | None:
    """The attributes that a library's bases name. None if any attribute may be read unseen."""
    names: set[str] = set()
    for base in cls.__mro__[:-1]:
        is_librarys = _libraries.name_of(base, libraries) is not None
        for name, member in vars(base).items():
            if name in CONSTRUCTORS or name.endswith(("_subclass__", "class_getitem__")):
                continue
            inner = getattr(member, "fget", None) if isinstance(member, property) else member
            inner = inner.func if isinstance(inner, functools.cached_property) else inner
            layers = [*_libraries.layers(inner)] if callable(inner) else []
            if layers and type(layers[-1]) is FunctionType and type(member) is not staticmethod:
                code = layers[-1].__code__
                if is_librarys:
                    names |= _names(code)
                elif not code.co_argcount or _usage.hands_on(code, code.co_varnames[0]):
                    return None
    return None if names & _LISTS_ATTRIBUTES else names


@functools.lru_cache(maxsize=8192)
def _names(code: CodeType) -> frozenset[str]:
    texts = [item for item in code.co_consts if type(item) is str]
    return frozenset([*code.co_names, *texts]).union(*map(_names, nested(code)))
