"""The plain data that a search changes on its own components, which a hit puts back.

A change is `[path, kind, data]`. The path leads from the planner, through attributes and items, to
an object that was there before. That object is changed in place, since the job may hold it too.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import random
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy
import torch
from torch import nn
from torchrec.distributed.planner import types as planning

from plankey._code import ATOMS
from plankey._codec import Codec, Unstorable
from plankey._origin import is_users_module
from plankey._rules import class_name
from plankey._watch import plain

from ..key import AUDIT, COMPONENTS, state_of
from ._texts import Texts, UnknownText, revealed

_MAX_OBJECTS = 100_000
_MAX_DEPTH = 8
_REFERENCE = "reference"

# They run around the search, or are inputs that it must leave alone.
_NOT_OWN = ("_callbacks", "_storage_reservation", "_topology", "_constraints")

# What a search is handed, and keeps only while it runs. Iterators and displays are scratch too.
_SCRATCH = (planning.ShardingOption, planning.Shard, planning.Topology, planning.DeviceHardware)
_DISPLAYS = ("tqdm", "rich", "logging")


class _Kind(NamedTuple):
    """How to read and set all that one object holds directly."""

    get: Callable[[Any], Any]
    put: Callable[[Any, Any], object]


def _refill(fill: str) -> Callable[[Any, Any], object]:
    return lambda thing, items: (thing.clear(), getattr(thing, fill)(items))


def _set_items(thing: Any, items: dict[Any, Any]) -> None:
    """A Counter's `update` would add. A dict's keeps each key's hash, which an option changes."""
    base: Any = collections.OrderedDict if type(thing) is collections.OrderedDict else dict
    thing.clear()
    base.update(thing, items)


_TABLE = _Kind(dict, _set_items)
_OBJECT = _Kind(lambda thing: dict(vars(thing)), lambda thing, held: _set_items(vars(thing), held))
_CONTAINERS: dict[type, _Kind] = {
    **dict.fromkeys(
        (dict, collections.OrderedDict, collections.defaultdict, collections.Counter), _TABLE
    ),
    **dict.fromkeys((list, collections.deque), _Kind(list, _refill("extend"))),
    set: _Kind(set, _refill("update")),
}
_NUMBERS: dict[type, _Kind] = {
    numpy.ndarray: _Kind(numpy.copy, numpy.copyto),
    random.Random: _Kind(random.Random.getstate, random.Random.setstate),
    torch.Generator: _Kind(torch.Generator.get_state, torch.Generator.set_state),
    numpy.random.RandomState: _Kind(
        numpy.random.RandomState.get_state, numpy.random.RandomState.set_state
    ),
    numpy.random.Generator: _Kind(
        operator.attrgetter("bit_generator.state"),
        lambda thing, state: setattr(thing.bit_generator, "state", state),
    ),
}
_GENERATORS: dict[str, Any] = {class_name(c): c for c in _NUMBERS if c is not numpy.ndarray}


def _kind(thing: Any) -> _Kind | None:
    cls = type(thing)
    if cls is numpy.ndarray and (thing.dtype.hasobject or not thing.flags.writeable):
        return None
    if known := _CONTAINERS.get(cls) or _NUMBERS.get(cls):
        return known
    is_own = is_users_module(str(cls.__module__)) or not COMPONENTS.isdisjoint(cls.__mro__)
    is_data = not isinstance(thing, (type, nn.Module, torch.Tensor, dict, list, *_SCRATCH))
    has_attributes = (is_own and is_data and cls.__dictoffset__) or cls is types.SimpleNamespace
    return _OBJECT if has_attributes else None


class Snapshot:
    """The objects that a planner's components hold under these names, as they are now."""

    def __init__(self, planner: Any, names: Collection[str]) -> None:
        self._planner, self._names = planner, names
        self._objects: dict[int, tuple[list[Any], Any, _Kind, Any]] = {}
        pending = collections.deque[tuple[list[Any], Any, _Kind]]([([], planner, _OBJECT)])
        while pending and len(self._objects) < _MAX_OBJECTS:
            path, thing, kind = pending.popleft()
            if id(thing) in self._objects:
                continue
            held = kind.get(thing)
            self._objects[id(thing)] = path, thing, kind, held
            steps: Iterable[Any] = self._steps(thing, held) if kind is _OBJECT else ()
            if kind is _TABLE or type(held) is list:
                steps = list(held if kind is _TABLE else range(len(held)))
            for step in steps if len(path) < _MAX_DEPTH else ():
                item = _owner(held[step])
                if type(item) not in ATOMS and (inner := _kind(item)):
                    pending.append(([*path, step], item, inner))

    def _steps(self, thing: Any, held: Iterable[str]) -> list[str]:
        """Another thread may change an attribute that the search never names."""
        skipped = {*state_of(type(thing)), *(_NOT_OWN if thing is self._planner else ())}
        is_component = not COMPONENTS.isdisjoint(type(thing).__mro__)
        named = [n for n in held if is_component or n in self._names or n in AUDIT.names]
        return [name for name in named if name not in skipped]

    def _changed(self) -> Iterator[tuple[list[Any], Any, _Kind, Any, Any]]:
        for path, thing, kind, old in self._objects.values():
            new = kind.get(thing)
            if kind is _OBJECT:
                names = self._steps(thing, old | new)
                if any(old.get(name, self) is not new.get(name, self) for name in names):
                    yield path, thing, kind, _only(old, names), _only(new, names)
            elif not _is_same(thing, old, new):
                yield path, thing, kind, old, new

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """For the block, these objects are as they were. So any other change shows."""
        undo = []
        try:
            for _, thing, kind, old, new in list(self._changed()):
                undo.append((kind, thing, now := kind.get(thing)))
                others = {k: v for k, v in now.items() if k not in new} if kind is _OBJECT else None
                kind.put(thing, old if others is None else _only(others | old, [*now, *old]))
            yield
        finally:
            for kind, thing, now in undo:
                kind.put(thing, now)

    def _exposed(self) -> Iterator[str]:
        """The attributes behind the user's public methods and properties that no search calls."""
        classes = {base for found in self._objects.values() for base in type(found[1]).__mro__}
        for cls in classes:
            for name, member in vars(cls).items() if is_users_module(str(cls.__module__)) else ():
                code = getattr(getattr(member, "fget", member), "__code__", None)
                if code and not (name[0] == "_" or name in self._names or name in AUDIT.names):
                    yield from code.co_names

    def changes(
        self, space: list[Any], sources: Iterable[str], outputs: Collection[str]
    ) -> list[Any]:
        """Raises Unstorable for a change that cannot be put back.

        sources: the conditions. outputs: the attributes that the search sets and never reads.
        """
        names = {text for o in space for text in (o.fqn, o.sharding_type, o.compute_kernel)}
        paths = {number: found[0] for number, found in self._objects.items()}
        outputs = {*outputs, *self._exposed()}
        writer = _Writer(Texts([*names, *self._names, *AUDIT.names], sources), paths, outputs)
        found = []
        for path, thing, kind, old, new in self._changed():
            if kind is _OBJECT:  # The job gets plain numbers for the times that the search kept.
                vars(thing).update({name: plain(item) for name, item in new.items()})
            if path and type(thing).__module__.startswith("torchrec."):
                continue  # TorchRec's own components fill in what they need.
            try:
                made = writer.change(thing, kind, old, new, path)
                found += [[Codec().dump(path), *one] for one in made]
            except Unstorable as error:
                raise Unstorable(
                    f"planning changes {_name(path)}, and a hit could not do the same: {error}; "
                    "keep it in a local variable, or set it before planning"
                ) from None
        return found


def _name(path: list[Any]) -> str:
    return "planner" + "".join(f".{step}" if type(step) is str else f"[{step}]" for step in path)


def _owner(item: Any) -> Any:
    return item.__self__ if type(item) is types.MethodType else item


def _only(held: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: held[name] for name in names if name in held}


def _is_same(thing: Any, old: Any, new: Any) -> bool:
    if type(thing) in _NUMBERS:
        return bool(Codec().dump(old) == Codec().dump(new))
    if type(old) is set:
        return bool(old == new)
    pairs = [(old, new), (old.values(), new.values())] if type(old) is dict else [(old, new)]
    return len(old) == len(new) and all(all(map(operator.is_, a, b)) for a, b in pairs)


class _Scratch(Exception):
    """The data holds something that only the search has a use for."""


def _is_scratch(thing: Any) -> bool:
    cls = type(thing)
    is_handed = isinstance(thing, (*_SCRATCH, Iterator)) or not COMPONENTS.isdisjoint(cls.__mro__)
    return is_handed or cls.__module__.partition(".")[0] in _DISPLAYS


def _holds_data(thing: Any, depth: int = _MAX_DEPTH) -> bool:
    """Whether there is more in it than scratch objects and the names that they are kept under."""
    if thing is None or _is_scratch(thing):
        return False
    held = thing if isinstance(thing, list | tuple | set | dict | collections.deque) else None
    held = getattr(thing, "__dict__", None) if held is None else held
    if held is None or not depth:
        return True
    items = held.values() if isinstance(held, dict) else held
    return any(_holds_data(item, depth - 1) for item in items)


class _Writer(Codec):
    def __init__(self, texts: Texts, paths: dict[int, list[Any]], outputs: Collection[str]) -> None:
        super().__init__()
        self._texts, self._paths, self._outputs = texts, paths, outputs

    def stand_in(self, thing: Any) -> Any:
        if _is_scratch(thing):
            raise _Scratch
        return NotImplemented

    def _checked(self, thing: Any) -> Any:
        return self._texts.hide(thing, self.dump(thing))

    def _path(self, path: list[Any]) -> Any:
        self._texts.require_known([step for step in path if not str(step).isidentifier()])
        return Codec().dump(path)

    def change(self, thing: Any, kind: _Kind, old: Any, new: Any, path: list[Any]) -> list[Any]:
        self._path(path)
        if type(thing) in _NUMBERS:
            return [["all", self.dump(new)]]
        if kind is _OBJECT:
            return self._attributes(old, new)
        with contextlib.suppress(_Scratch):
            if kind is _TABLE and list(new)[: len(old)] == list(old):
                fresh = {k: v for k, v in new.items() if old.get(k, self) is not v}
                return [["items", self._checked(fresh)]]
            if type(old) is list and len(old) <= len(new) and all(map(operator.is_, old, new)):
                return [["more", self._checked(new[len(old) :])]]
            return [["all", self._checked(new)]]
        self._skip_scratch(next(step for step in reversed(path) if type(step) is str), new)
        return []

    def _skip_scratch(self, name: str, thing: Any) -> None:
        """A rating that is kept beside its plan is a result, unless only the search can read it."""
        if (not name.startswith("_") or name in self._outputs) and _holds_data(thing):
            raise Unstorable(
                f"{name} holds results beside the search's own objects (give the results an "
                "attribute of their own, or make it private to the search)"
            )

    def _attributes(self, old: dict[str, Any], new: dict[str, Any]) -> list[Any]:
        stored, lazy = {}, None
        made = {}  # New generators, and new references to objects that were there before.
        for name, item in new.items():
            try:
                if old.get(name, self) is item:
                    continue
                if path := self._paths.get(id(item)):
                    made[name] = [_REFERENCE, self._path(path)]
                elif type(item) in _GENERATORS.values():
                    made[name] = [class_name(type(item)), self.dump(_NUMBERS[type(item)].get(item))]
                else:
                    stored[name] = self._checked(item)
            except _Scratch:
                self._skip_scratch(name, item)
            except Unstorable as error:
                # Something that is loaded on first use is loaded again when it is next needed.
                is_result = isinstance(error, UnknownText) or name not in old
                is_result &= not name.startswith("_")
                if is_result or name in self._outputs or old.get(name) is not None:
                    raise Unstorable(f"{name}: {error}") from None
                lazy = Unstorable(f"{name}: {error}")
        if lazy and any(type(new[name]) is bool for name in stored):  # It may say "loaded".
            raise lazy
        gone = [name for name in old if name not in new]
        return [["attributes", [stored, gone, made]]] if stored or gone or made else []


def _at(planner: Any, path: Any) -> tuple[Any, _Kind]:
    thing, kind = planner, _OBJECT
    for step in Codec().load(path):
        thing = _owner((vars(thing) if kind is _OBJECT else thing)[step])
        if (inner := _kind(thing)) is None:
            raise Unstorable("it changes something that is not a component's own data")
        kind = inner
    return thing, kind


def _made(planner: Any, name: str, stored: Any) -> Any:
    if name == _REFERENCE:
        return _at(planner, stored)[0]
    cls, state = _GENERATORS[name], Codec().load(stored)
    if cls is numpy.random.Generator:
        kinds = {kind.__name__: kind for kind in numpy.random.BitGenerator.__subclasses__()}
        made = cls(kinds[state["bit_generator"]](0))
    else:
        made = cls()
    _NUMBERS[cls].put(made, state)
    return made


def put_back(planner: Any, changes: Iterable[Any]) -> Callable[[], None]:
    """Gives a function that makes the changes. Raises Unstorable if they do not fit."""
    codec, steps = Codec(), list[Callable[[], object]]()
    for path, how, data in changes:
        thing, kind = _at(planner, path)
        if how == "attributes":
            held = {k: v for k, v in vars(thing).items() if k not in data[1]}
            new: Any = held | codec.load_fields(revealed(data[0]))
            new |= {name: _made(planner, *made) for name, made in data[2].items()}
        else:
            new = codec.load(revealed(data))
            new = dict(thing) | new if how == "items" else [*thing, *new] if how == "more" else new
        steps.append(functools.partial(kind.put, thing, new))

    def apply() -> None:
        for step in steps:
            step()

    return apply
