"""Writes the data that code can reach as text, in which functions and classes are names."""

from __future__ import annotations

import abc
import collections
import copyreg
import enum
import functools
import logging
import os
import sys
import types
from collections.abc import Container, Mapping
from typing import Any

from plankey import _core
from plankey._rules import _slots, class_name

from . import _libraries
from ._bytecode import digest

_MAX_VALUES = 2_000_000
_MAX_DEPTH = 64

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_SEQUENCES = (list, tuple, collections.deque)
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, types.MappingProxyType)
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)

# Python's own wrappers, with the attributes that say what they do.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func", "attrname"),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(len)): ("__wrapped__",),
    types.MemberDescriptorType: ("__name__",),
    types.GenericAlias: ("__origin__", "__args__"),
    types.UnionType: ("__args__",),
    slice: ("start", "stop", "step"),
}


class _Missing:
    """Stands for a variable that has no value."""


MISSING = _Missing()


class Values(abc.ABC):
    def __init__(self, libraries: Container[str]) -> None:
        self.libraries = libraries
        self.entries: dict[str, str] = {}
        self.refusals: dict[tuple[str, str], bool] = {}
        self.hooked = False
        """Whether the walk is inside an object whose hook vouches for it."""

        self._labels: dict[str, int] = {}
        self._seen: dict[tuple[int, bool], tuple[str, object]] = {}
        self._layouts: dict[type, tuple[type, dict[str, Any], bool]] = {}
        self._count = 0
        self._depth = 0

    @abc.abstractmethod
    def function(self, function: types.FunctionType, place: str) -> str: ...

    @abc.abstractmethod
    def kind(self, cls: type, place: str, *, is_built: bool = False, is_value: bool = False) -> str:
        """The text for a class. `is_built` says that code may call it."""

    @abc.abstractmethod
    def is_partial(self, cls: type) -> bool: ...

    @abc.abstractmethod
    def too_much(self, place: str, what: str) -> Exception: ...

    def stand_in(self, thing: Any) -> str | None:
        """Text for something that the caller identifies in another way."""
        return None

    def is_tag(self, cls: type) -> bool:
        """Whether code that holds the class, and does not call it there, only tests for it."""
        return False

    def state(self, thing: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """Those of an object's attributes that count."""
        return attributes

    def label(self, name: str) -> str:
        """A name that no other entry has."""
        count = self._labels[name] = self._labels.get(name, 0) + 1
        return name if count == 1 else self.label(f"{name}#{count}")

    def remember(self, thing: object, label: str) -> None:
        self._seen[id(thing), self.hooked] = label, thing  # Holding it keeps its id in use.

    def _hold(self, thing: object, place: str) -> None:
        """Data that is met again is written as a reference, so sharing counts and cycles end."""
        self.remember(thing, self.label("&" + place))

    def recall(self, thing: object) -> str | None:
        found = self._seen.get((id(thing), False)) or self._seen.get((id(thing), self.hooked))
        return found and found[0]

    def refuse(self, place: str, what: str) -> str:
        self.refusals[place, what] = self.refusals.get((place, what), True) and self.hooked
        return f"?{what}"

    def library(self, name: str, place: str, *, is_pure: bool | None = None) -> str:
        """The text for a library's function or class."""
        package = name.partition(".")[0]
        if f"({package})" not in self.entries and (release := _libraries.release(package)):
            self.entries[f"({package})"] = release
            if package == "torch":
                self.library("torch.get_default_dtype", place)
        if name in _libraries.READERS:
            self.entries[f"{name}()"] = str(_libraries.READERS[name]())
        elif not (self._is_pure(name) if is_pure is None else is_pure):
            self.refuse(place, f"what {name.removeprefix('builtins.')} gives")
        return name

    def _is_pure(self, name: str) -> bool:
        module = name
        while module := module.rpartition(".")[0]:
            if module in sys.modules:
                break
        return module in self.libraries or _libraries.is_pure(name)

    def entry(self, label: str, thing: Any) -> None:
        """Text and long values go in as digests, so that no secret reaches a shared cache."""
        text = self.text(thing, label, is_entry=self._depth < 2)
        is_shown = len(text) <= 64 and "'" not in text and '"' not in text
        self.entries[label] = text if is_shown else digest(text)

    @staticmethod
    def is_bound(thing: Any) -> bool:
        """Whether it is a native method that holds an object."""
        owner = thing.__self__ if issubclass(type(thing), _BOUND) else None
        is_state = owner is not None and not issubclass(type(owner), types.ModuleType)
        return is_state and type(owner).__name__ != "PyCapsule"

    def text(self, thing: Any, place: str, *, is_entry: bool = False) -> str:
        """is_entry: an object's attributes get entries of their own, so that a diff names them."""
        cls = type(thing)
        if cls in ATOMS:
            return hex(thing) if cls is int and thing.bit_length() > 1024 else repr(thing)
        thing = _libraries.unrouted(thing)
        if issubclass(cls, type):
            if self.is_tag(thing):
                return class_name(thing)
            return self.kind(thing, place, is_built=not self.is_partial(thing), is_value=True)
        if (known := self.stand_in(thing)) is not None:
            return known
        if (label := self.recall(thing)) is not None:
            return "@" + label
        if type(thing) is types.FunctionType:
            return self.function(thing, place)
        self._count += 1
        if self._count > _MAX_VALUES:
            raise self.too_much(place, f"more than {_MAX_VALUES:,} values")
        if self._depth >= _MAX_DEPTH:
            raise self.too_much(place, f"data that is nested over {_MAX_DEPTH} deep")
        hooked = self.hooked
        self._depth += 1
        try:
            return self._compound(thing, type(thing), place, is_entry)
        finally:
            self._depth -= 1
            self.hooked = hooked

    def _compound(self, thing: Any, cls: type, place: str, is_entry: bool) -> str:
        if cls is tuple or cls is frozenset:
            text = self._contents(thing, cls, place)
            if len(text) > 200:  # Or tuples that share their parts would grow without bound.
                self._hold(thing, place)
            return text
        if cls is list or cls is dict or cls is set:
            self._hold(thing, place)
            return self._contents(thing, cls, place)
        if cls is abc.abstractclassmethod:
            cls = classmethod
        if cls is types.MethodType:
            self.hooked |= _has_hook(type(thing.__self__))
        if cls in _WRAPPERS:
            if cls is functools.partial:
                self._hold(thing, place)
            parts = [self.text(getattr(thing, name), place) for name in _WRAPPERS[cls]]
            if cls is functools.partial:
                parts.append(self.text(vars(thing), place))
            return f"{cls.__name__}({','.join(parts)})"
        if thing is MISSING:
            return "missing"
        if issubclass(cls, enum.Enum):
            return f"{self.kind(cls, place)}.{thing._name_ or thing._value_}"
        if issubclass(cls, logging.Logger) or any(thing is log for log in _streams()):
            return "log"
        if issubclass(cls, types.ModuleType):
            return self.refuse(place, f"what is read of the module {thing.__name__}")
        if thing is os.environ:
            return self.refuse(place, "which variables of the environment it reads")
        if self.is_bound(thing):
            return f"{self.text(thing.__self__, place)}.{thing.__name__}"
        if callable(thing) and (name := _libraries.name_of(thing, self.libraries)):
            return self.library(name, place)
        if cls.__module__ in ("typing", "typing_extensions"):
            held = [getattr(thing, name, None) for name in ("__origin__", "__args__", "__name__")]
            return f"typing{self.text(tuple(held), place)}"
        return self._object(thing, cls, place, is_entry)

    def _contents(self, thing: Any, cls: Any, place: str) -> str:
        """The items of a built-in container, whatever methods a subclass overrides."""
        items = list(cls.items(thing) if cls in _MAPPINGS else cls.__iter__(thing))
        self._count += len(items)
        if cls in _MAPPINGS:
            texts = [
                f"{self.text(key, place)}:{self.text(item, _item_place(place, key, index))}"
                for index, (key, item) in enumerate(items)
            ]
        elif cls in _SEQUENCES:
            texts = [
                repr(item) if type(item) is float else self.text(item, f"{place}[{index}]")
                for index, item in enumerate(items)
            ]
        else:
            texts = sorted(self.text(item, place) for item in sorted(items, key=_rough_order))
        return f"{cls.__name__}({','.join(texts)})"

    def _object(self, thing: Any, cls: type, place: str, is_entry: bool) -> str:
        if cls not in self._layouts:
            self._layouts[cls] = _libraries.native_base(cls), _slots(cls), _has_hook(cls)
        native, slots, has_hook = self._layouts[cls]
        if is_native_enum(cls):
            return f"{self.kind(cls, place)}({int(thing)})"
        if native is object or cls.__hash__ is None or has_hook:
            self._hold(thing, place)
        parts = []
        if has_hook:
            self.hooked = True
            self.entries[self.label(f"{place}.__plankey__()")] = _core.key(thing).hex()[:32]
        package = str(cls.__module__).partition(".")[0]
        if package == "omegaconf" and hasattr(cls, "__len__"):
            # Its items may be computed from the environment, so this reads them as code would.
            items = dict(thing) if isinstance(thing, Mapping) else list(thing)
            return f"{self.kind(cls, place)}({self.text(items, place)})"
        if native is not object:
            parts.append(self._native(thing, native, place))
            if parts[0].startswith("?"):
                return parts[0]
        name = _libraries.name_of(cls, self.libraries)
        if name is not None and not self._is_pure(name):
            return self.refuse(place, f"a {name}")
        found = dict(_libraries.own_attributes(thing))
        found.pop("__orig_class__", None)
        for name, member in slots.items():
            try:
                found[name] = member.__get__(thing)
            except AttributeError:
                continue
        if package == "pathlib":  # The rest is filled in as it is used.
            found = {"path": str(thing)}
        for name, item in self.state(thing, found).items():
            if is_entry:
                self.entry(self.label(f"{place}.{name}"), item)
            else:
                parts.append(f"{name}={self.text(item, f'{place}.{name}')}")
        return f"{self.kind(cls, place)}({','.join(parts)})"

    def _native(self, thing: Any, native: Any, place: str) -> str:
        """What the part of an object that is written in C holds."""
        name = class_name(native)
        if native in ATOMS:
            return repr(native.__repr__(thing))
        if native in (*_MAPPINGS, *_SEQUENCES, set, frozenset):
            more = getattr(thing, "default_factory" if native in _MAPPINGS else "maxlen", None)
            return self._contents(thing, native, place) + self.text(more, place)
        if native in _WRAPPERS:
            return ",".join(self.text(getattr(thing, name), place) for name in _WRAPPERS[native])
        if native is types.SimpleNamespace or name in ("_thread.lock", "_thread.RLock"):
            return name
        if issubclass(native, tuple):
            return self._contents(thing, tuple, place)
        if name.startswith("torch._C.") and hasattr(native, "is_meta"):
            facts = f"{thing.dtype} {list(thing.shape)} {thing.device.type} {thing.requires_grad}"
            return facts if thing.is_meta else f"{facts} {self._by_form(thing.detach(), place)}"
        if name == "numpy.ndarray" and not thing.dtype.hasobject:
            data = _core.key(native.tobytes(thing)).hex()
            return f"{thing.dtype!r} {thing.shape} {data}"
        if _libraries.name_of(native) and _libraries.is_pure(name):
            try:
                reduce = copyreg.dispatch_table.get(native)
                recipe = reduce(thing) if reduce else thing.__reduce_ex__(2)
            except TypeError:
                return self.refuse(place, f"a {name.removeprefix('builtins.')}")
            if not isinstance(recipe, str):
                self._hold(thing, place)
                recipe = (recipe[1:3], [list(items or ()) for items in recipe[3:5]])
            return self.text(recipe, place)
        return self._by_form(thing, place)

    def _by_form(self, thing: Any, place: str) -> str:
        try:
            return _core.key(thing).hex()
        except _core.InvalidError:
            if callable(thing) and isinstance(name := getattr(thing, "__name__", None), str):
                return self.refuse(place, f"the native function {name}")
            return self.refuse(place, f"a {class_name(type(thing))}")


def _has_hook(cls: type) -> bool:
    """The nearest base that names the hook decides, and may set it to None."""
    hooks = (vars(base)["__plankey__"] for base in cls.__mro__ if "__plankey__" in vars(base))
    return next(hooks, None) is not None


def is_native_enum(cls: type) -> bool:
    return type(cls).__name__ == "pybind11_type" and "__entries" in vars(cls)


def _streams() -> tuple[object, ...]:
    return sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__


def _item_place(place: str, key: object, index: int) -> str:
    return f"{place}[{key!r}]" if type(key) is str and len(key) <= 40 else f"{place}[{index}]"


def _rough_order(item: Any) -> str:
    """Orders a set's items, so that the hash seed does not decide which is met first."""
    if type(item) in (tuple, frozenset):
        return repr(sorted(map(_rough_order, item)))
    if type(item) in ATOMS:
        return repr(item)
    if issubclass(type(item), (type, types.FunctionType)):
        return class_name(item)
    held = _libraries.own_attributes(item).values()
    return class_name(type(item)) + repr([part for part in held if type(part) in ATOMS])
