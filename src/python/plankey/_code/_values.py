"""Writes the data that code can reach as text, in which functions and classes are names."""

from __future__ import annotations

import abc
import collections
import contextlib
import contextvars
import copyreg
import enum
import functools
import logging
import operator
import os
import sys
import threading
import types
import weakref
from collections.abc import Container, Mapping
from typing import Any

from plankey import _core
from plankey._forms._hooks import is_registered, owner_of_hook
from plankey._rules import class_name, slots_of

from . import _libraries
from ._bytecode import digest
from ._worklist import Worklist

_MAX_VALUES = 2_000_000
_MAX_DEPTH = 64

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_SEQUENCES = (list, tuple, collections.deque)
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, types.MappingProxyType)
CACHED_FUNCTION = type(functools.cache(len))
_CACHED_FUNCTION_NOTES = {*functools.WRAPPER_ASSIGNMENTS, "__wrapped__", "cache_parameters"}
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)

# Python's own wrappers, with the attributes that say what they do.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func", "attrname"),
    functools.partial: ("func", "args", "keywords"),
    CACHED_FUNCTION: ("__wrapped__",),
    types.MemberDescriptorType: ("__name__",),
    types.GenericAlias: ("__origin__", "__args__"),
    types.UnionType: ("__args__",),
    slice: ("start", "stop", "step"),
}


class _Missing:
    """Stands for a variable that has no value."""


MISSING = _Missing()


class _Thread(threading.local):
    in_hook: tuple[int, ...] = ()  # The ids of the objects whose hooks are running.


_thread = _Thread()


class Values(Worklist, abc.ABC):
    def __init__(self, libraries: Container[str]) -> None:
        super().__init__()
        self.libraries = libraries
        self._layouts: dict[type, tuple[type, dict[str, Any], bool]] = {}
        self._count = 0
        self._depth = 0

    @abc.abstractmethod
    def function(self, function: types.FunctionType, place: str) -> str: ...

    @abc.abstractmethod
    def class_text(
        self, cls: type, place: str, *, may_construct: bool = False, is_value: bool = False
    ) -> str:
        """The text for a class.

        may_construct: code may call the class, so its constructors count too.
        is_value: code holds the class itself, and not just an instance.
        """

    @abc.abstractmethod
    def only_named_members(self, cls: type) -> bool: ...

    @abc.abstractmethod
    def add_cached_results(self, cached: Any, place: str) -> None:
        """Adds the results that a function under `functools.cache` has already given."""

    @abc.abstractmethod
    def reads_attribute(self, name: str, place: str) -> None:
        """Notes that the code at `place` reads an attribute of this name, of whatever object."""

    def note_held_method(self, method: Any, place: str) -> None:
        """Code can call a library's method that it holds, as in `clock=datetime.now`, without
        ever naming it. This treats it as named, so that one that reaches outside is refused."""
        if "." in str(getattr(method, "__qualname__", "")):
            self.reads_attribute(method.__name__, place)

    def stand_in(self, thing: Any) -> str | None:
        """Text to use in place of `thing`, which a subclass identifies in another way; or None."""
        return None

    def is_only_tested_for(self, cls: type) -> bool:
        """Whether code that holds the class, and does not call it there, only tests for it."""
        return False

    def state(self, thing: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """Those of an object's attributes that count."""
        return attributes

    def add(self, place: str, thing: Any) -> None:
        """Gives `thing` an entry of its own, named after `place`."""
        self.entry(self.label(place), thing)

    def _hold(self, thing: object, place: str) -> None:
        """Labels data, so that it is written as a reference when it is met again.

        That makes sharing count, and ends cycles.
        """
        self.remember(thing, self.label("&" + place))

    def library(self, name: str, place: str, *, is_pure: bool | None = None) -> str:
        """The text for a library's function or class."""
        package = name.partition(".")[0]
        if f"({package})" not in self.entries and (release := _libraries.release(package)):
            self.entries[f"({package})"] = release
        if (implicit := _libraries.IMPLICIT_READS.get(package, name)) != name:
            self.library(implicit, place)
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
        is_readable = len(text) <= 64 and "'" not in text and '"' not in text
        self.entries[label] = text if is_readable else digest(text)

    @staticmethod
    def is_bound(thing: Any) -> bool:
        """Whether it is a native method that holds an object."""
        owner = thing.__self__ if issubclass(type(thing), _BOUND) else None
        is_state = owner is not None and not issubclass(type(owner), types.ModuleType)
        return is_state and type(owner).__name__ != "PyCapsule"

    def text(self, thing: Any, place: str, *, is_entry: bool = False) -> str:
        """The text for any value, which is found at `place`.

        is_entry: an object's attributes get entries of their own, so that a diff names them.
        """
        cls = type(thing)
        if cls in ATOMS:
            return hex(thing) if cls is int and thing.bit_length() > 1024 else repr(thing)
        thing = _libraries.without_install_wrapper(thing)
        if issubclass(cls, type):
            if self.is_only_tested_for(thing):
                return class_name(thing)
            return self.class_text(
                thing, place, may_construct=not self.only_named_members(thing), is_value=True
            )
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
        under_hook = self.under_hook
        self._depth += 1
        try:
            return self._compound(thing, type(thing), place, is_entry)
        finally:
            self._depth -= 1
            self.under_hook = under_hook

    def _compound(self, thing: Any, cls: type, place: str, is_entry: bool) -> str:
        if cls is tuple or cls is frozenset:
            text = self._contents(thing, cls, place)
            if len(text) > 200:  # Nested tuples that share items would make exponential text.
                self._hold(thing, place)
            return text
        if cls is list or cls is dict or cls is set:
            self._hold(thing, place)
            return self._contents(thing, cls, place)
        if cls is abc.abstractclassmethod:
            cls = classmethod
        if cls is types.MethodType:
            owner = thing.__self__
            self.under_hook |= has_hook(type(owner)) and id(owner) not in _thread.in_hook
        if cls is CACHED_FUNCTION and _libraries.name_of(thing, self.libraries) is None:
            self._hold(thing, place)
            qualname = getattr(thing, "__qualname__", place)
            self.add_cached_results(thing, qualname)
            for attribute in sorted(vars(thing).keys() - _CACHED_FUNCTION_NOTES):
                self.add(f"{qualname}.{attribute}", vars(thing)[attribute])
        if cls in _WRAPPERS:
            if cls is functools.partial:
                self._hold(thing, place)
            pieces = [self.text(getattr(thing, name), place) for name in _WRAPPERS[cls]]
            if cls is functools.partial:
                pieces.append(self.text(vars(thing), place))
            return f"{cls.__name__}({','.join(pieces)})"
        if thing is MISSING:
            return "missing"
        if issubclass(cls, enum.Enum):
            return f"{self.class_text(cls, place)}.{thing._name_ or thing._value_}"
        if issubclass(cls, logging.Logger) or any(thing is log for log in _streams()):
            return "log"
        if issubclass(cls, types.ModuleType):
            return self.refuse(place, f"what is read of the module {thing.__name__}")
        if thing is os.environ:
            return self.refuse(place, "which variables of the environment it reads")
        if self.is_bound(thing):
            self.note_held_method(thing, place)
            return f"{self.text(thing.__self__, place)}.{thing.__name__}"
        if callable(thing) and (name := _libraries.name_of(thing, self.libraries)):
            self.note_held_method(thing, place)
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
            self._layouts[cls] = _libraries.native_base(cls), slots_of(cls), has_hook(cls)
        native, slots, is_hooked = self._layouts[cls]
        is_hooked = is_hooked and id(thing) not in _thread.in_hook
        if is_native_enum(cls):
            return f"{self.class_text(cls, place)}({int(thing)})"
        if native is object or cls.__hash__ is None or is_hooked:
            self._hold(thing, place)
        pieces = []
        if is_hooked:
            self.under_hook = True
            try:
                self.entries[self.label(f"{place}.__plankey__()")] = _run_hook(thing)
            except _core.Error:
                raise
            except Exception as error:
                raise self.too_much(place, f"an object whose hook raised {error!r}") from error
        package = str(cls.__module__).partition(".")[0]
        if package == "omegaconf" and hasattr(cls, "__len__"):
            keys = thing.keys() if isinstance(thing, Mapping) else range(len(thing))
            items = {key: _config_item(thing, key) for key in keys}
            return f"{self.class_text(cls, place)}({self.text(items, place)})"
        if native is not object:
            pieces.append(self._native(thing, native, place))
            if pieces[0].startswith("?"):
                return pieces[0]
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
        if package == "pathlib":  # Its attributes are caches, which fill as it is used.
            found = {"path": str(thing)}
        found = self.state(thing, found)
        if is_entry and len(found) > 1:
            self.add_order(place, found)
        for name, item in found.items():
            if is_entry:
                self.entry(self.label(f"{place}.{name}"), item)
            else:
                pieces.append(f"{name}={self.text(item, f'{place}.{name}')}")
        return f"{self.class_text(cls, place)}({','.join(pieces)})"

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
        if native is threading.local:
            return self.text(native.__getattribute__(thing, "__dict__"), place)
        if native is weakref.ref:
            return self.text(weakref.ref.__call__(thing), place)
        if native is contextvars.ContextVar:
            with contextlib.suppress(LookupError):
                return f"{self.text(thing.get(), place)} {thing.get(MISSING) is MISSING}"
            return "unset"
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
            if native in (operator.attrgetter, operator.methodcaller):
                self.computes_names = self.computes_names or place
            if not isinstance(recipe, str):
                self._hold(thing, place)
                return self.text((recipe[1:3], [list(items or ()) for items in recipe[3:5]]), place)
            if not callable(thing):  # A function is pickled by a name that says nothing of it.
                return recipe
        return self._by_form(thing, place)

    def _by_form(self, thing: Any, place: str) -> str:
        """The last resort: the key of a value that `plankey.key` accepts, or else a refusal."""
        if id(thing) not in _thread.in_hook:
            with contextlib.suppress(_core.InvalidError):
                return _core.key(thing).hex()
        if callable(thing) and isinstance(name := getattr(thing, "__name__", None), str):
            return self.refuse(place, f"the native function {name}")
        return self.refuse(place, f"a {class_name(type(thing))}")


def has_hook(cls: type) -> bool:
    """Whether it has a `__plankey__` method or is registered. A subclass may set that to None."""
    owner = owner_of_hook(cls)
    return owner is not None and (is_registered(owner) or vars(owner)["__plankey__"] is not None)


def _run_hook(thing: object) -> str:
    """A hook may return `plankey.code(self)`, which then reads the object as if it had none."""
    outer = _thread.in_hook
    _thread.in_hook = (*outer, id(thing))
    try:
        return _core.key(thing).hex()[:32]
    finally:
        _thread.in_hook = outer


def _config_item(config: Any, key: object) -> object:
    """OmegaConf may compute an item from the environment, so this reads it as code would."""
    try:
        return config[key]
    except sys.modules["omegaconf.errors"].OmegaConfBaseException as error:
        return MISSING, type(error).__name__  # `???`, or a reference to what is absent.


def plain_attribute(thing: Any, name: str) -> object:
    """What `thing.name` gives, if it is a stored value that no code or hook can alter.

    Otherwise MISSING.
    """
    cls = type(thing)
    if cls.__name__ == "DictConfig" and _libraries.name_of(cls) and not has_hook(cls):
        is_item = not hasattr(cls, name) and name in list(thing)
        return _config_item(thing, name) if is_item else MISSING
    if _libraries.native_base(cls) not in (object, types.SimpleNamespace):
        return MISSING
    for base in cls.__mro__:
        members = vars(base)
        is_descriptor = hasattr(type(members.get(name)), "__get__")
        if is_descriptor or type(members.get("__getattribute__")) is types.FunctionType:
            return MISSING
    library = _libraries.name_of(cls)
    if has_hook(cls) or library not in (None, "argparse.Namespace", "types.SimpleNamespace"):
        return MISSING
    return _libraries.own_attributes(thing).get(name, MISSING)


def is_constant(thing: Any) -> bool:
    """Whether it is a number, a string, an enum, a library's class or a tuple of those."""
    if isinstance(thing, tuple):
        return all(map(is_constant, thing))
    if isinstance(thing, type):
        return _libraries.name_of(thing) is not None
    return type(thing) in ATOMS or isinstance(thing, enum.Enum)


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
    return class_name(type(item)) + repr([piece for piece in held if type(piece) in ATOMS])
