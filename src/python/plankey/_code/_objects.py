"""Writes an object as its attributes, and whatever else its class or a library keeps in it."""

from __future__ import annotations

import abc
import concurrent.futures
import contextlib
import contextvars
import copyreg
import functools
import io
import itertools
import operator
import queue
import threading
import types
import weakref
from collections.abc import MappingView
from typing import Any, NamedTuple

from plankey import _core
from plankey._forms._hooks import has_hook
from plankey._rules import cached_properties, class_name, is_native_enum, slots_of

from . import _configs, _libraries, _outside, _settings
from ._configs import MISSING, WHOLE
from ._values import ATOMS, MAPPINGS, SEQUENCES, WRAPPERS, Values, thread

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
    lazy: frozenset[str]
    has_hook: bool
    is_librarys: bool
    is_pickled: bool  # Whether a library's own way to pickle them says what they hold.
    has_contents: bool  # Whether `_configs` may know them better.
    is_mutable: bool  # Whether it matters that two references are to one of them.
    is_plain: bool  # Whether their attributes are all there is.


class Objects(Values):
    ignores_writes = False
    """Whether what code only adds to is left out, as it is if effects do not matter."""

    def __init__(self, libraries: _libraries.Libraries, watched: bool) -> None:
        super().__init__(libraries, watched)
        self._layouts: dict[type, _Layout] = {}
        self._results: dict[int, list[Any]] = {}  # What each cache held before a run, by its id.
        self._called: dict[tuple[int, bool], tuple[str, object]] = {}

    @abc.abstractmethod
    def add_when_read(self, thing: Any, attributes: dict[str, Any], place: str) -> dict[str, Any]:
        """Has attributes count only as far as code reads them. Returns those that count whole."""

    def state(self, thing: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """Those of an object's attributes that count."""
        return attributes

    def _layout(self, cls: type) -> _Layout:
        native, is_hooked = _libraries.compiled_base(cls), has_hook(cls)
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
        is_mutable = native is object or cls.__hash__ is None or hasattr(native, "is_meta")
        has_contents = _configs.may_have_contents(cls)
        facts = is_hooked, is_librarys, is_pickled, has_contents, is_mutable, is_plain
        layout = self._layouts[cls] = _Layout(native, slots_of(cls), cached_properties(cls), *facts)
        if is_plain:
            self._plain.add(cls)
        return layout

    def _object(self, thing: Any, cls: type, place: str, is_entry: bool, is_called: bool) -> str:
        layout = self._layouts.get(cls) or self._layout(cls)
        found = dict(_libraries.own_attributes(thing))
        found.pop("__orig_class__", None)
        for name, member in layout.slots.items():
            with contextlib.suppress(AttributeError):
                found[name] = member.__get__(thing)
        found.pop("_attrs_cached_hash", None)
        is_narrow = is_called and layout.native is object and not layout.is_librarys
        if is_narrow:
            # Other code may yet be handed all of it, so it does not count as met.
            if (id(thing), self.under_hook) in self._called:
                return self._called[id(thing), self.under_hook][0]
            self._called[id(thing), self.under_hook] = "@" + self.label(f"&{place}"), thing
        elif layout.is_mutable or layout.has_hook:
            self._hold(thing)
        pieces: list[str] = []
        if not layout.is_plain and (text := self._unusual(thing, layout, found, pieces, place)):
            return text
        if layout.lazy:  # A cached property that a run fills is filled again when it is needed.
            filled = layout.lazy.difference(self._results.setdefault(id(thing), [*found]))
            found = {name: item for name, item in found.items() if name not in filled}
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
        if layout.has_hook and id(thing) not in thread.in_hook:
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
        if cls.__name__ in ("Random", "RandomState", "Generator") and _is_shared_generator(thing):
            return "shared" if self.watched else self.refuse(place, f"the shared {cls.__name__}")
        if self.watched and class_name(cls) == "concurrent.futures.thread.ThreadPoolExecutor":
            return "threads"  # The watcher follows the work that it is handed.
        if handle := _handle_among(cls.__mro__):
            pieces.append(self.refuse(place, f"a {handle}") + self._visible(thing, place))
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
            for name in [*found] if layout.is_librarys else ():
                # What pickling leaves out is a cache, or something that a program has put there.
                item = found.pop(name)
                if not (name.startswith("_") or (type(state) is dict and name in state)):
                    add = functools.partial(self.add, f"{place}.{name}", item)
                    self.when_named(name, add, computed=False)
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
        if native is str:
            self.strings.append((place, str.__str__(thing)))
        if native in ATOMS:
            return repr(native.__repr__(thing))
        if native in (*MAPPINGS, *SEQUENCES, set, frozenset):
            more = getattr(thing, "default_factory" if native in MAPPINGS else "maxlen", None)
            return self._contents(thing, native, place) + self.text(more, place)
        if issubclass(native, MappingView):
            return self.text(list(thing), place)
        if native in WRAPPERS:
            return ",".join(self.text(getattr(thing, name), place) for name in WRAPPERS[native])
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
            if thing.is_leaf and thing.grad is not None:
                facts += self.text(thing.grad, f"{place}.grad")
            return facts if thing.is_meta else f"{facts} {self._by_form(thing.detach(), place)}"
        if name == "numpy.ndarray" and not thing.dtype.hasobject:
            data = _core.key(native.tobytes(thing)).hex()
            return f"{thing.dtype!r} {thing.shape} {data}"
        if native in (operator.attrgetter, operator.methodcaller):
            self.computes_names = self.computes_names or place
        return repr(thing) if native is itertools.count else None

    def _by_form(self, thing: Any, place: str) -> str:
        """The last resort: the key of a value that `plankey.key` accepts, or else a refusal."""
        if id(thing) not in thread.in_hook:
            with contextlib.suppress(_core.InvalidError):
                return _core.key(thing).hex()
        if callable(thing) and isinstance(name := getattr(thing, "__name__", None), str):
            return self.refuse(place, f"the native function {name}")
        return self.refuse(place, f"a {class_name(type(thing))}") + self._visible(thing, place)

    def _visible(self, thing: Any, place: str) -> str:
        """What can be seen of an object that is refused. A salt stands only for the rest."""
        cls = type(thing)
        seen: object = None
        if not self.watched:
            return ""
        if issubclass(cls, threading.Event):
            seen = thing.is_set()
        elif issubclass(cls, concurrent.futures.Future):
            seen = thing._result
        elif cls is types.GeneratorType and (frame := thing.gi_frame):
            seen = frame.f_lasti, dict(frame.f_locals)
        elif self.ignores_writes:
            return ""
        elif issubclass(cls, queue.Queue):
            seen = thing.qsize()
        elif issubclass(cls, io.IOBase):
            with contextlib.suppress(OSError, ValueError):  # It is a pipe, or closed.
                seen = thing.writable() and thing.tell()
        return self.text(seen, place)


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


def _run_hook(thing: object) -> str:
    """A hook may return `plankey.code(self)`, which then reads the object as if it had none."""
    outer = thread.in_hook
    thread.in_hook = (*outer, id(thing))
    try:
        return _core.key(thing).hex()[:32]
    finally:
        thread.in_hook = outer
