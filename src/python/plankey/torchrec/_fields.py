"""Stores the fields of TorchRec's objects as data, and loads them.

An entry's type names are looked up among classes that the process already holds. Nothing is
imported, and no constructor that an entry chooses is run.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy
from torchrec.distributed import types

import plankey
from plankey._rules import class_name

from ._describe import Describer, attributes

_CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Unstorable(Exception):
    """Says why a plan could not be rebuilt exactly from its entry."""


def _is_data(cls: Any) -> bool:
    return isinstance(cls, type) and (
        issubclass(cls, enum.Enum)
        or dataclasses.is_dataclass(cls)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


@functools.cache
def _torchrecs_classes() -> dict[str, Any]:
    return {class_name(cls): cls for cls in vars(types).values() if _is_data(cls)}


def _live_classes(source: Any) -> dict[str, Any]:
    found, seen = {}, set()
    pending = [getattr(source, f.name, None) for f in dataclasses.fields(types.ParameterSharding)]
    while pending:
        thing = pending.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if _is_data(type(thing)):
            found[class_name(type(thing))] = type(thing)
        if isinstance(thing, (list, tuple, set, frozenset)):
            pending += thing
        elif isinstance(thing, dict):
            pending += [*thing, *thing.values()]
        elif dataclasses.is_dataclass(thing):
            pending += attributes(thing).values()
    return found


def data_classes(source: Any) -> dict[str, Any]:
    """The classes that a table's stored fields may name, given its constraint or option."""
    return _live_classes(source) | _torchrecs_classes()


def find_live(source: Any, what: str) -> Any:
    """What data cannot hold, from a table's constraint or option: its "stats", or a class."""
    if what == "stats":
        return getattr(getattr(source, "cache_params", None), "stats", None)
    return _live_classes(source).get(what)


class Fields:
    """Converts the fields of one table, for which `live` answers as `find_live` does."""

    def __init__(self, live: Callable[[str], Any]) -> None:
        self._live = live

    def dump(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._dump(item) for name, item in fields.items()}

    def load(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: item and self._load(item) for name, item in fields.items()}

    def _dump(self, thing: Any) -> Any:
        cls = type(thing)
        if thing is None or cls in (bool, float, str) or (cls is int and abs(thing) < 2**63):
            return thing
        if isinstance(thing, (numpy.bool_, numpy.integer, numpy.floating, numpy.str_)):
            return self._dump(thing.item())
        if cls is list:
            return [self._dump(item) for item in thing]
        if cls in _CONTAINERS.values():
            items = self._dump(list(thing))
            return {cls.__name__: items if cls is tuple else sorted(items, key=plankey.encode)}
        if cls is dict:
            return {"dict": [self._dump(list(pair)) for pair in thing.items()]}
        if isinstance(thing, types.CacheStatistics) or thing is self._live("stats"):
            describe = Describer(by_name_only=True).value
            if thing is not self._live("stats") and describe(thing) != describe(
                self._live("stats")
            ):
                raise Unstorable("its cache statistics are not those that the planner was given")
            return {"live": "stats"}
        name = class_name(cls)
        if not _is_data(cls) or self._class(name) is not cls:
            raise Unstorable(f"it holds a {name}, which is not plain data")
        if isinstance(thing, enum.Enum):
            return {"type": name, "value": self._dump(thing.value)}
        fields = thing._asdict() if issubclass(cls, tuple) else attributes(thing)
        return {"type": name, "fields": self.dump(fields)}

    def _load(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self._load(item) for item in stored]
        if type(stored) is not dict:
            return stored
        if "type" not in stored:
            [(kind, items)] = stored.items()
            if kind != "live":
                return (dict if kind == "dict" else _CONTAINERS[kind])(self._load(items))
            if self._live("stats") is None:
                raise Unstorable("it needs cache statistics that the planner was not given")
            return self._live("stats")
        cls = self._class(stored["type"])
        if cls is None:
            raise Unstorable(f"it names {stored['type']!r}, which the planner's inputs do not use")
        if issubclass(cls, enum.Enum):
            return cls(self._load(stored["value"]))
        fields = self.load(stored["fields"])
        if issubclass(cls, tuple):
            return tuple.__new__(cls, [fields[name] for name in cls._fields])
        thing = object.__new__(cls)
        for name, item in fields.items():
            object.__setattr__(thing, name, item)  # The class may be frozen.
        return thing

    def _class(self, name: str) -> Any:
        found = _torchrecs_classes().get(name) or self._live(name)
        return found if _is_data(found) else None
