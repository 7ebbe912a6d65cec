"""Stores a program's objects as data and rebuilds them, with no pickle.

Nothing that an entry names is imported, and no constructor that it chooses is run. docs/spec.md has
the stored form.
"""

from __future__ import annotations

import argparse
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

from plankey._codec._kinds import KINDS, Unstorable, kind_of
from plankey._core import decode, encode
from plankey._rules import attribute_reader, class_name, find_loaded, is_native_enum, native_base
from plankey._watch import plain

__all__ = ["Codec", "Unstorable", "is_data_class", "loaded_class"]

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_MAX_DEPTH = 128
_MAX_PARTS = 10_000_000  # Shared parts are stored once for each use, which can be without end.

# A value nests 32 deep at most, and an object takes up to three levels. So every eighth is bytes.
_PACKED_EVERY = 8


def _is_enum(cls: type) -> bool:
    return issubclass(cls, enum.Enum) or is_native_enum(cls)


def _is_named_tuple(cls: type) -> bool:
    return native_base(cls) is tuple and hasattr(cls, "_fields")


@functools.lru_cache(maxsize=1024)
def _is_data(cls: type) -> bool:
    if hasattr(cls, "__del__"):  # An entry could then choose what is closed or removed.
        return False
    declares_fields = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")
    is_record = native_base(cls) is object and (declares_fields or cls is argparse.Namespace)
    return is_record or _is_enum(cls) or _is_named_tuple(cls)


def is_data_class(cls: Any) -> bool:
    """Whether an entry may name it: an enum, a named tuple, or a class that declares fields."""
    return isinstance(cls, type) and not isinstance(cls, types.GenericAlias) and _is_data(cls)


def loaded_class(name: str) -> Any:
    """What the name leads to in the modules that are loaded, or None."""
    module = name
    while module := module.rpartition(".")[0]:
        if isinstance(found := find_loaded(module, name[len(module) + 1 :]), type):
            return found
    return None


class Codec:
    """`load(dump(thing))` equals `thing`, with the same types and order. Both raise Unstorable.

    `classes` gives the class for a name that an entry may use, or None. A subclass may override
    `stand_in` and `live` for what data cannot hold.
    """

    keeps_order = False
    """Whether to store the order of an object's attributes, where its class does not declare it."""

    def __init__(self, classes: Callable[[str], Any] = loaded_class) -> None:
        self._classes = classes
        self._writers: dict[type, Callable[[Any, int], Any]] = {}
        self._readers: dict[str, Callable[[Any], Any]] = {}
        self._parts = 0

    def stand_in(self, thing: Any) -> Any:
        """What to store for an object: a scalar, or `{"live": name}`. By default, NotImplemented.

        It is asked about all but scalars and lists.
        """
        return NotImplemented

    def live(self, name: str) -> Any:
        """The object that `stand_in` gave this name."""
        raise Unstorable(f"it needs the caller's {name!r}")

    def may_build(self, cls: Any) -> bool:
        """Whether an entry may name this class."""
        return is_data_class(cls)

    def dump(self, thing: Any) -> Any:
        self._parts = 0
        return self._dump(thing, 0)

    def load(self, stored: Any) -> Any:
        try:
            return self._load(stored)
        except Unstorable:
            raise
        except Exception as error:  # An entry may hold anything, and a class may have changed.
            raise Unstorable(f"it cannot be rebuilt: {error!r}") from None

    def dump_fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.dump(item) for name, item in fields.items()}

    def load_fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: item if type(item) in _ATOMS else self.load(item) for name, item in fields.items()
        }

    def _dump(self, thing: Any, depth: int) -> Any:
        cls = type(thing)
        if cls in _ATOMS:
            return plain(thing)
        if depth >= _MAX_DEPTH:
            raise Unstorable(f"it contains itself, or is nested more than {_MAX_DEPTH} deep")
        if cls is list:
            stored = self._items(thing, depth + 1)
        elif (stored := self.stand_in(thing)) is NotImplemented:
            if cls not in self._writers:
                self._writers[cls] = self._writer(cls)
            stored = self._writers[cls](thing, depth + 1)
        return {"packed": encode(stored)} if depth and not depth % _PACKED_EVERY else stored

    def _items(self, items: Any, depth: int) -> list[Any]:
        self._parts += len(items)
        if self._parts > _MAX_PARTS:
            raise Unstorable(f"it has more than {_MAX_PARTS:,} parts")
        return [self._dump(item, depth) for item in items]

    def _writer(self, cls: Any) -> Callable[[Any, int], Any]:
        if cls is dict:
            return lambda thing, depth: {"dict": [self._items(kv, depth) for kv in thing.items()]}
        if cls in (set, frozenset):
            return lambda thing, depth: {
                cls.__name__: sorted(self._items(thing, depth), key=encode)
            }
        if kind := kind_of(cls):
            parts = KINDS[kind].parts
            return lambda thing, depth: {kind: self._items(parts(thing), depth)}
        name = class_name(cls)
        if not self.may_build(cls):
            raise Unstorable(
                f"it holds a {name.removeprefix('builtins.')}, which is not plain data"
            )
        if self._classes(name) is not cls:
            raise Unstorable(f"it holds a {name}, a class that another process could not find")
        if _is_enum(cls):
            value = "_value_" if issubclass(cls, enum.Enum) else "value"
            return lambda thing, depth: {
                "type": name,
                "value": self._dump(getattr(thing, value), depth),
            }
        attributes, is_tuple = attribute_reader(cls), issubclass(cls, tuple)
        declared = _declared(cls)

        def write(thing: Any, depth: int) -> Any:
            fields = attributes(thing)
            if is_tuple:
                if fields or tuple.__len__(thing) != len(cls._fields):
                    raise Unstorable(f"a {name} holds more than its fields")
                fields = dict(zip(cls._fields, tuple.__iter__(thing), strict=True))
            items = self._items(fields.values(), depth)
            stored = {"type": name, "fields": dict(zip(fields, items, strict=True))}
            has_order = self.keeps_order and list(fields) != declared
            return stored | {"order": list(fields)} if has_order else stored

        return write

    def _load(self, stored: Any) -> Any:
        if type(stored) is list:
            return [item if type(item) in _ATOMS else self._load(item) for item in stored]
        if type(stored) in _ATOMS:
            return stored
        if "type" in stored:
            name = stored["type"]
            if name not in self._readers:
                self._readers[name] = self._reader(name)
            return self._readers[name](stored)
        [(kind, parts)] = stored.items()
        if kind == "live":
            return self.live(parts)
        if kind == "packed":
            return self._load(decode(parts))
        return KINDS[kind].build(self._load(parts))

    def _reader(self, name: str) -> Callable[[Any], Any]:
        cls = self._classes(name)
        if not self.may_build(cls):
            raise Unstorable(f"it names {name!r}, which is no class of data that this call knows")
        if _is_enum(cls):
            return lambda stored: _member(cls, self._load(stored["value"]))
        if issubclass(cls, tuple):
            return lambda stored: tuple.__new__(
                cls, [self._load(stored["fields"][field]) for field in cls._fields]
            )
        declared = _declared(cls)

        def read(stored: Any) -> Any:
            thing, fields = object.__new__(cls), stored["fields"]
            order = stored.get("order", declared)  # A stored map is sorted.
            in_order = {field: None for field in order if field in fields} | fields
            for field, item in in_order.items():
                value = item if type(item) in _ATOMS else self._load(item)
                object.__setattr__(thing, field, value)  # The class may be frozen.
            return thing

        return read


def _declared(cls: Any) -> list[str]:
    fields = getattr(cls, "__dataclass_fields__", None) or getattr(cls, "_fields", ())
    return [*fields] or [field.name for field in getattr(cls, "__attrs_attrs__", ())]


def _member(cls: Any, value: Any) -> Any:
    if issubclass(cls, enum.Enum):
        return cls(value)
    # pybind11 makes a new object on each call, which `is` would tell from the member.
    return next((one for one in cls.__members__.values() if one.value == value), cls(value))
