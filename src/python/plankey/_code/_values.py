"""Writes the data that code can reach as text, in which functions and classes are names."""

from __future__ import annotations

import abc
import collections
import contextlib
import enum
import functools
import logging
import os
import sys
import threading
import types
from typing import Any

from plankey._forms._hooks import has_hook
from plankey._rules import class_name

from . import _libraries, _logs, _outside, _settings, _state
from ._bytecode import digest
from ._configs import MISSING
from ._worklist import Worklist

_MAX_DEPTH = 64

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_NUMBERS = frozenset({bool, int, float})
SEQUENCES = (list, tuple, collections.deque)
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, types.MappingProxyType)
CACHED_FUNCTION = type(functools.cache(len))
_CACHED_FUNCTION_NOTES = {*functools.WRAPPER_ASSIGNMENTS, "__wrapped__", "cache_parameters"}
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)

# Python's own wrappers, with the attributes that say what they do.
WRAPPERS: dict[type, tuple[str, ...]] = {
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


class _Thread(threading.local):
    in_hook: tuple[int, ...] = ()  # The ids of the objects whose hooks are running.


thread = _Thread()


class Values(Worklist, abc.ABC):
    max_values = 2_000_000

    def __init__(self, libraries: _libraries.Libraries, watched: bool) -> None:
        super().__init__()
        self.libraries = libraries
        self.watched = watched
        self.reached: dict[int, Any] = {}
        self.texts: set[str] = set()
        self.strings: list[tuple[str, Any]] = []
        self._loggers: set[str] = set()
        self._packages: set[str] = set()
        self._plain: set[type] = set()  # The classes whose instances have only their attributes.
        self._in_library = False  # Whether the state of a library's object is being written.
        self._count = 0
        self._depth = 0
        self._entry = "", 0  # The label of the entry that is being written, and its objects so far.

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
    def _object(
        self, thing: Any, cls: type, place: str, is_entry: bool, is_called: bool
    ) -> str: ...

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

    def add(self, place: str, thing: Any, *, is_called: bool = False) -> None:
        """Gives `thing` an entry of its own, named after `place`.

        is_called: it is only called or has its methods called, and is not handed to other code.
        """
        self.entry(self.label(place), thing, is_called=is_called)

    def _hold(self, thing: object) -> None:
        """Labels data, so that it is written as a reference when it is met again.

        That makes sharing count, and ends cycles.
        """
        label, count = self._entry
        self._entry = label, count + 1
        self._seen[id(thing), self.under_hook] = f"&{label}#{count}", thing

    def library_object(
        self, name: str, place: str, thing: Any, *, is_pure: bool | None = None
    ) -> str:
        """As `library`, and notes an installed library's function or class as reached."""
        module = _libraries.module_in(name)
        if module not in self.libraries.also and _settings.is_searched(module):
            self.reached[id(thing)] = thing
            if is_pure is None:
                # What its Python leads to is judged at the end. Native code needs a watcher.
                is_pure = self.watched or type(thing) is not types.BuiltinFunctionType
        return self.library(name, place, is_pure=is_pure)

    def library(self, name: str, place: str, *, is_pure: bool | None = None) -> str:
        """The text for a library's function or class."""
        package = name.partition(".")[0]
        if package not in self._packages:
            self._packages.add(package)
            if package not in self.libraries.read and (release := _libraries.release(name)[1]):
                self.entries[f"({package})"] = release
            if package in _state.IMPLICIT:
                state = _state.IMPLICIT[package](sys.modules[package])
                self.entries[f"(the state of {package})"] = digest(repr(state))
        if name.startswith(("contextlib.redirect_", "logging.StreamHandler")):
            self.treat_as_named([_logs.READ_BACK], place)
        if is_pure is None and _libraries.module_in(name) in self.libraries.also:
            return name
        if self.watched and (setting := _state.switch(name)) is not None:
            self.entry(f"{name}()", setting)
        if name in _state.READERS and not self.watched:
            self.entries[f"{name}()"] = str(_state.READERS[name]())
        elif is_pure is None and self.watched:
            is_pure = not _outside.UNWATCHABLE.match(name)
        elif is_pure is None:
            is_pure = _outside.is_pure(name)
        if is_pure is False:
            self.refuse(place, f"what {name.removeprefix('builtins.')} gives")
        return name

    def entry(self, label: str, thing: Any, *, is_called: bool = False) -> None:
        """Text and long values go in as digests, so that no secret reaches a shared cache."""
        outer, self._entry = self._entry, (label, 0)
        text = self.text(thing, label, is_entry=self._depth < 2, is_called=is_called)
        self._entry = outer
        is_readable = len(text) <= 64 and "'" not in text and '"' not in text
        self.entries[label] = text if is_readable else digest(text)

    @staticmethod
    def is_bound(thing: Any) -> bool:
        """Whether it is a native method that holds an object."""
        owner = thing.__self__ if issubclass(type(thing), _BOUND) else None
        is_state = owner is not None and not issubclass(type(owner), types.ModuleType)
        return is_state and not type(owner).__name__.startswith(("PyCapsule", "pybind11_detail"))

    def text(
        self, thing: Any, place: str, *, is_entry: bool = False, is_called: bool = False
    ) -> str:
        """The text for any value, which is found at `place`.

        is_entry: an object's attributes get entries of their own, so that a diff names them.
        """
        cls = type(thing)
        if cls in ATOMS:
            if cls is str and ("." in thing or "/" in thing):
                self.texts.add(thing)
            if cls is str or cls is bytes:
                self.strings.append((place, thing))
            return hex(thing) if cls is int and thing.bit_length() > 1024 else repr(thing)
        if callable(thing):
            cls = type(thing := _libraries.seen_through(thing))
            if issubclass(cls, type):
                if self.is_only_tested_for(thing):
                    return class_name(thing)
                may_construct = not self.only_named_members(thing)
                return self.class_text(thing, place, may_construct=may_construct, is_value=True)
        if (known := self.stand_in(thing)) is not None:
            return known
        if (label := self.recall(thing)) is not None:
            return "@" + label
        if cls is types.FunctionType:
            return self.function(thing, place)
        self._count += 1
        if self._count > self.max_values:
            raise self.too_much(place, f"more than {self.max_values:,} values")
        if self._depth >= _MAX_DEPTH:
            raise self.too_much(place, f"data that is nested over {_MAX_DEPTH} deep")
        outer = self.under_hook, self._in_library
        self._depth += 1
        try:
            if cls in self._plain:
                return self._object(thing, cls, place, is_entry, is_called)
            return self._compound(thing, cls, place, is_entry, is_called)
        finally:
            self._depth -= 1
            self.under_hook, self._in_library = outer

    def _compound(self, thing: Any, cls: type, place: str, is_entry: bool, is_called: bool) -> str:
        if cls is tuple or cls is frozenset:
            text = self._contents(thing, cls, place)
            if len(text) > 200:  # Nested tuples that share items would make exponential text.
                self._hold(thing)
            return text
        if thing is sys.modules:
            return self.refuse(place, "what it takes from sys.modules")
        if cls is list or cls is dict or cls is set:
            self._hold(thing)
            return self._contents(thing, cls, place)
        if cls is abc.abstractclassmethod:
            cls = classmethod
        if cls is types.MethodType:
            owner = thing.__self__
            self.under_hook |= has_hook(type(owner)) and id(owner) not in thread.in_hook
            function = self.text(thing.__func__, place)
            return f"method({function},{self.text(owner, place, is_called=is_called)})"
        if cls is CACHED_FUNCTION and _libraries.name_of(thing, self.libraries) is None:
            self._hold(thing)
            qualname = getattr(thing, "__qualname__", place)
            self.add_cached_results(thing, qualname)
            for attribute in sorted(vars(thing).keys() - _CACHED_FUNCTION_NOTES):
                self.add(f"{qualname}.{attribute}", vars(thing)[attribute])
        if cls in WRAPPERS:
            if cls is functools.partial:
                self._hold(thing)
            pieces = [self.text(getattr(thing, name), place) for name in WRAPPERS[cls]]
            if cls is functools.partial:
                pieces.append(self.text(vars(thing), place))
            return f"{cls.__name__}({','.join(pieces)})"
        if thing is MISSING:
            return "missing"
        if issubclass(cls, enum.Enum):
            return f"{self.class_text(cls, place)}.{thing._name_ or thing._value_}"
        if issubclass(cls, logging.Logger):
            self._loggers.add(thing.name)
            return "log"
        if any(thing is log for log in _streams()):
            return "log"
        if _is_display(cls):  # A bar yields what it was given.
            return f"log {self.text(_libraries.own_attributes(thing).get('iterable'), place)}"
        if issubclass(cls, types.ModuleType):
            return self._module(thing, place)
        if thing is os.environ and not self.watched:
            return self.refuse(place, "which variables of the environment it reads")
        if thing is os.environ:
            return "os.environ"
        if self.is_bound(thing):
            self.note_held_method(thing, place)
            return f"{self.text(thing.__self__, place)}.{thing.__name__}"
        if callable(thing) and (name := _libraries.name_of(thing, self.libraries)):
            self.note_held_method(thing, place)
            return self.held_function(name, place, thing)
        if cls.__module__ in ("typing", "typing_extensions"):
            held = [getattr(thing, name, None) for name in ("__origin__", "__args__", "__name__")]
            return f"typing{self.text(tuple(held), place)}"
        return self._object(thing, cls, place, is_entry, is_called)

    def held_function(self, name: str, place: str, thing: Any) -> str:
        """The text for a library's function that data holds, where no watcher can hook it."""
        if self._in_library and not (_outside.FILES.match(name) or _outside.HOOKED.match(name)):
            return self.library_object(name, place, thing, is_pure=True)
        is_hidden = self.watched and _outside.HOOKED.match(name) and not _outside.is_pure(name)
        if is_hidden and name in _state.READERS:
            self.entries[f"{name}()"] = str(_state.READERS[name]())
        elif is_hidden:
            return self.refuse(place, f"a reference to {name}, which is not called by its name")
        return self.library_object(name, place, thing)

    def _module(self, module: Any, place: str) -> str:
        """The text for a module of which code may read anything."""
        name = str(vars(module).get("__name__"))
        if name not in self.libraries:
            self.remember(module, self.label(f"the module {name}"))
            return self.namespace(vars(module), place)
        if (
            self.watched
            and _libraries.is_core(name)
            and name not in ("sys", "builtins", "datetime")
        ):
            return self.library(name + ".*", place)
        return self.refuse(place, f"what is read of the module {name}")

    def namespace(self, space: dict[str, Any], place: str) -> str:
        """The text for all the globals of a module of the user's."""
        return self.text({k: item for k, item in space.items() if not k.startswith("__")}, place)

    def _contents(self, thing: Any, cls: Any, place: str) -> str:
        """The items of a built-in container, whatever methods a subclass overrides."""
        items = list(cls.items(thing) if cls in MAPPINGS else cls.__iter__(thing))
        self._count += len(items)
        if cls in SEQUENCES and _NUMBERS.issuperset(map(type, items)):
            with contextlib.suppress(ValueError):  # An integer may be too long to print.
                return f"{cls.__name__}{items!r}"
        if cls in MAPPINGS:
            texts = [
                f"{self.text(key, '' if type(key) is str else place)}:"
                + self.text(item, _item_place(place, key, index))
                for index, (key, item) in enumerate(items)
            ]
        elif cls in SEQUENCES:
            texts = [self.text(item, f"{place}[{index}]") for index, item in enumerate(items)]
        else:
            texts = sorted(self.text(item, place) for item in sorted(items, key=rough_order))
        return f"{cls.__name__}({','.join(texts)})"


def _is_display(cls: type) -> bool:
    """Whether it is a library's progress bar, console or logger."""
    package = str(cls.__module__).partition(".")[0]
    return package in ("tqdm", "rich", "loguru", "structlog") and cls.__module__ in _libraries.ALL


def is_constant(thing: Any) -> bool:
    """Whether it is a number, a string, an enum, a library's class or a tuple of those."""
    if isinstance(thing, tuple):
        return all(map(is_constant, thing))
    if isinstance(thing, type):
        return _libraries.name_of(thing) is not None
    return type(thing) in ATOMS or isinstance(thing, enum.Enum)


def _streams() -> tuple[object, ...]:
    return sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__


def _item_place(place: str, key: object, index: int) -> str:
    return f"{place}[{key!r}]" if type(key) is str and len(key) <= 40 else f"{place}[{index}]"


def rough_order(item: Any) -> str:
    """Orders a set's items, so that the hash seed does not decide which is met first."""
    if type(item) in (tuple, frozenset):
        return repr(sorted(map(rough_order, item)))
    if type(item) in ATOMS:
        return repr(item)
    if issubclass(type(item), (type, types.FunctionType)):
        return class_name(item)
    held = _libraries.own_attributes(item).values()
    return class_name(type(item)) + repr([piece for piece in held if type(piece) in ATOMS])
