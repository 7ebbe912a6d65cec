"""Writes the data that code can reach as text, in which functions and classes are names."""

from __future__ import annotations

import abc
import collections
import contextlib
import contextvars
import copyreg
import enum
import functools
import itertools
import logging
import operator
import os
import sys
import threading
import types
import weakref
from typing import Any, NamedTuple

from plankey import _core
from plankey._forms._hooks import has_hook
from plankey._rules import class_name, slots_of

from . import _configs, _libraries, _outside, _settings, _state
from ._bytecode import digest
from ._configs import MISSING, WHOLE
from ._worklist import Worklist

_MAX_DEPTH = 64

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_NUMBERS = frozenset({bool, int, float})
_SEQUENCES = (list, tuple, collections.deque)
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, types.MappingProxyType)
CACHED_FUNCTION = type(functools.cache(len))
_CACHED_FUNCTION_NOTES = {*functools.WRAPPER_ASSIGNMENTS, "__wrapped__", "cache_parameters"}
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)

# Python's own wrappers, with the attributes that say what they do.
_WRAPPERS: dict[type, tuple[str, ...]] = {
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


_KEEP_ATTRIBUTES = {"builtins.object", "torch.nn.modules.module.Module"}
_LAYER_TABLES = frozenset(
    """_parameters _buffers _modules _non_persistent_buffers_set _backward_pre_hooks _backward_hooks
    _forward_hooks _forward_hooks_with_kwargs _forward_hooks_always_called _forward_pre_hooks
    _forward_pre_hooks_with_kwargs _state_dict_hooks _state_dict_pre_hooks
    _load_state_dict_pre_hooks _load_state_dict_post_hooks""".split()  # noqa: SIM905
)
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__")

# What libraries note in an object as it is used, or that holds an address.
_NOTES = ("_has_sorted_indices", "_has_canonical_format", "_cache", "cls_ref", "_hash")


class _Layout(NamedTuple):
    """How the instances of a class hold their state."""

    native: type
    slots: dict[str, Any]
    has_hook: bool
    is_librarys: bool
    is_pickled: bool  # Whether a library's own way to pickle them says what they hold.
    has_contents: bool  # Whether `_configs` may know them better.
    is_plain: bool  # Whether their attributes are all there is.


class _Thread(threading.local):
    in_hook: tuple[int, ...] = ()  # The ids of the objects whose hooks are running.


_thread = _Thread()


class Values(Worklist, abc.ABC):
    max_values = 2_000_000

    def __init__(self, libraries: _libraries.Libraries, watched: bool) -> None:
        super().__init__()
        self.libraries = libraries
        self.watched = watched
        self.reached: dict[int, Any] = {}
        self.texts: set[str] = set()
        self._loggers: set[str] = set()
        self._packages: set[str] = set()
        self._layouts: dict[type, _Layout] = {}
        self._others: dict[type, _Layout] = {}
        self._called: dict[tuple[int, bool], tuple[str, object]] = {}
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
    def only_named_members(self, cls: type) -> bool: ...

    @abc.abstractmethod
    def add_cached_results(self, cached: Any, place: str) -> None:
        """Adds the results that a function under `functools.cache` has already given."""

    @abc.abstractmethod
    def add_when_read(self, thing: Any, attributes: dict[str, Any], place: str) -> dict[str, Any]:
        """Has attributes count only as far as code reads them. Returns those that count whole."""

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
        if is_pure is None and _libraries.module_in(name) in self.libraries.also:
            return name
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
            if cls in self._layouts:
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
            self.under_hook |= has_hook(type(owner)) and id(owner) not in _thread.in_hook
            function = self.text(thing.__func__, place)
            return f"method({function},{self.text(owner, place, is_called=is_called)})"
        if cls is CACHED_FUNCTION and _libraries.name_of(thing, self.libraries) is None:
            self._hold(thing)
            qualname = getattr(thing, "__qualname__", place)
            self.add_cached_results(thing, qualname)
            for attribute in sorted(vars(thing).keys() - _CACHED_FUNCTION_NOTES):
                self.add(f"{qualname}.{attribute}", vars(thing)[attribute])
        if cls in _WRAPPERS:
            if cls is functools.partial:
                self._hold(thing)
            pieces = [self.text(getattr(thing, name), place) for name in _WRAPPERS[cls]]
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
        items = list(cls.items(thing) if cls in _MAPPINGS else cls.__iter__(thing))
        self._count += len(items)
        if cls in _SEQUENCES and _NUMBERS.issuperset(map(type, items)):
            with contextlib.suppress(ValueError):  # An integer may be too long to print.
                return f"{cls.__name__}{items!r}"
        if cls in _MAPPINGS:
            texts = [
                f"{self.text(key, place)}:{self.text(item, _item_place(place, key, index))}"
                for index, (key, item) in enumerate(items)
            ]
        elif cls in _SEQUENCES:
            texts = [self.text(item, f"{place}[{index}]") for index, item in enumerate(items)]
        else:
            texts = sorted(self.text(item, place) for item in sorted(items, key=rough_order))
        return f"{cls.__name__}({','.join(texts)})"

    def _layout(self, cls: type) -> _Layout:
        native, is_hooked = _libraries.native_base(cls), has_hook(cls)
        is_librarys = _libraries.name_of(cls, self.libraries) is not None
        owners = {next((b for b in cls.__mro__ if n in vars(b)), object) for n in _PICKLING}
        is_usual = {class_name(owner) for owner in owners} <= _KEEP_ATTRIBUTES
        is_pickled = (native is not object or not is_usual) and all(
            _libraries.name_of(owner, self.libraries) for owner in owners
        )
        is_layer = any(class_name(base) == "torch.nn.modules.module.Module" for base in cls.__mro__)
        bases = [str(base.__module__) for base in cls.__mro__[:-1]]
        has_library = not is_layer and any(module in self.libraries for module in bases)
        is_plain = native is object and not (is_hooked or is_pickled or has_library)
        facts = is_hooked, is_librarys, is_pickled, _configs.may_have_contents(cls), is_plain
        layout = _Layout(native, slots_of(cls), *facts)
        (self._layouts if is_plain else self._others)[cls] = layout
        return layout

    def _object(self, thing: Any, cls: type, place: str, is_entry: bool, is_called: bool) -> str:
        layout = self._layouts.get(cls) or self._others.get(cls) or self._layout(cls)
        found = dict(_libraries.own_attributes(thing))
        found.pop("__orig_class__", None)
        for name, member in layout.slots.items():
            with contextlib.suppress(AttributeError):
                found[name] = member.__get__(thing)
        is_narrow = is_called and layout.native is object and not layout.is_librarys
        if is_narrow:
            # Other code may yet be handed all of it, so it does not count as met.
            if (id(thing), self.under_hook) in self._called:
                return self._called[id(thing), self.under_hook][0]
            self._called[id(thing), self.under_hook] = "@" + self.label(f"&{place}"), thing
        elif layout.native is object or cls.__hash__ is None or layout.has_hook:
            self._hold(thing)
        pieces: list[str] = []
        if not layout.is_plain and (text := self._unusual(thing, layout, found, pieces, place)):
            return text
        found = self.state(thing, found)
        if (is_entry or is_narrow) and len(found) > 1:
            self.add_order(place, found)
        if "_forward_hooks" in found:  # A layer has a dozen tables, most of them empty.
            found = {k: v for k, v in found.items() if k not in _LAYER_TABLES or v}
        for name, item in (self.add_when_read(thing, found, place) if is_narrow else found).items():
            if is_entry:
                self.entry(self.label(f"{place}.{name}"), item)
            elif type(item) is float or type(item) is bool:
                pieces.append(f"{name}={item!r}")
            else:
                pieces.append(f"{name}={self.text(item, f'{place}.{name}')}")
        return f"{self.class_text(cls, place)}({','.join(pieces)})"

    def _unusual(
        self, thing: Any, layout: _Layout, found: dict[str, Any], pieces: list[str], place: str
    ) -> str:
        """Amends the attributes of an object that holds more, or else gives all of its text."""
        cls = type(thing)
        if layout.has_hook and id(thing) not in _thread.in_hook:
            self.under_hook = True
            try:
                self.entries[self.label(f"{place}.__plankey__()")] = _run_hook(thing)
            except _core.Error:
                raise
            except Exception as error:
                raise self.too_much(place, f"an object whose hook raised {error!r}") from error
        # What such an object holds of its own library is its machinery. A namespace holds anything.
        self._in_library = layout.is_librarys and "Namespace" not in cls.__name__
        if is_native_enum(cls):
            return f"{self.class_text(cls, place)}({int(thing)})"
        if class_name(cls).startswith("plankey._watch._clock."):
            return repr(thing)
        if cls.__name__ in ("Random", "RandomState", "Generator") and _is_shared_generator(thing):
            return "shared" if self.watched else self.refuse(place, f"the shared {cls.__name__}")
        if self.watched and class_name(cls) == "concurrent.futures.thread.ThreadPoolExecutor":
            return "threads"  # The watcher follows the work that it is handed.
        if handle := _handle_among(cls.__mro__):
            pieces.append(self.refuse(place, f"a {handle}"))
            return pieces[0] if layout.is_librarys or handle.startswith("unittest") else ""
        if layout.has_contents and (contents := _configs.contents(thing)) is not WHOLE:
            return f"{self.class_text(cls, place)}({self.text(contents, place)})"
        if cls.__module__.startswith("pathlib"):  # Its attributes are caches.
            found.clear()
            found["path"] = str(thing)
        elif (native := self._native(thing, layout.native, place)) is not None:
            pieces.append(native)
        elif layout.is_pickled and (recipe := _recipe(thing)) is not None:
            self._hold(thing)
            given, state, items = recipe
            if layout.is_librarys:
                found.clear()
            if type(state) is dict and all(type(name) is str for name in state):
                found.update(state)
                state = None
            pieces.append(self.text((given, state, items), place))
        elif layout.native is not object:
            pieces.append(self._by_form(thing, place))
        for name in _NOTES if layout.is_librarys else ():
            found.pop(name, None)
        return ""

    def _native(self, thing: Any, native: Any, place: str) -> str | None:
        """What the part of an object that is written in C holds, where pickling would not say."""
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
        if native in (operator.attrgetter, operator.methodcaller):
            self.computes_names = self.computes_names or place
        return repr(thing) if native is itertools.count else None

    def _by_form(self, thing: Any, place: str) -> str:
        """The last resort: the key of a value that `plankey.key` accepts, or else a refusal."""
        if id(thing) not in _thread.in_hook:
            with contextlib.suppress(_core.InvalidError):
                return _core.key(thing).hex()
        if callable(thing) and isinstance(name := getattr(thing, "__name__", None), str):
            return self.refuse(place, f"the native function {name}")
        return self.refuse(place, f"a {class_name(type(thing))}")


def _recipe(thing: Any) -> tuple[object, object, list[list[object]]] | None:
    """The arguments, state and items that pickle would rebuild it from. None if it would fail."""
    try:
        reduce = copyreg.dispatch_table.get(type(thing))
        recipe: Any = reduce(thing) if reduce else thing.__reduce_ex__(4)
        if isinstance(recipe, str):  # A function is pickled by a name that says nothing of it.
            return None if callable(thing) else (recipe, None, [])
        given = [item for item in recipe[1] if item is not type(thing)]
        return given, (*recipe, None)[2], [list(items or ()) for items in recipe[3:5]]
    except Exception:  # Each library has its own way to say no.
        return None


@functools.lru_cache(maxsize=1024)
def _handle_among(bases: tuple[type, ...]) -> str | None:
    for base in bases:
        module = str(base.__module__)
        if module.partition(".")[0] in _outside.HANDLES and _libraries.is_core(module):
            return class_name(base)
    return None


def _is_shared_generator(thing: object) -> bool:
    homes = [("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("torch", "default_generator")]
    return any(_settings.value_at(*home) is thing for home in homes)


def _is_display(cls: type) -> bool:
    """Whether it is a library's progress bar, console or logger."""
    package = str(cls.__module__).partition(".")[0]
    return package in ("tqdm", "rich", "loguru", "structlog") and cls.__module__ in _libraries.ALL


def _run_hook(thing: object) -> str:
    """A hook may return `plankey.code(self)`, which then reads the object as if it had none."""
    outer = _thread.in_hook
    _thread.in_hook = (*outer, id(thing))
    try:
        return _core.key(thing).hex()[:32]
    finally:
        _thread.in_hook = outer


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
