"""The result of a cached function, in which it matters which object a part is.

A planner that deals out its caller's parameters must not give back copies of them. So a part of an
argument is stored as the way to it, and a part that appears twice is stored once.
"""

from __future__ import annotations

import abc
import collections
import functools
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic

from plankey._code import Identity
from plankey._codec import _ATOMS, _MAX_DEPTH, Codec, Unstorable, loaded_class
from plankey._forms import Record
from plankey._origin import is_users_module
from plankey._rules import attributes, class_name, native_base

_TWICE = "#"  # begins the name of a part that appears twice
_SPECIAL = {"__new__", "__del__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}
_IN_SET = "?"  # a step that another process could not take, since a set has no order


class ResultCodec(Codec):
    """For one call, whose `identity` has the classes and the objects that it reaches."""

    keeps_order = True

    def __init__(self, arguments: Mapping[str, Any], identity: Identity) -> None:
        def find(name: str) -> Any:  # A class that a function defines is known only in this way.
            reached = [cls for cls in identity.classes if class_name(cls) == name]
            return reached[0] if len(reached) == 1 else loaded_class(name)

        super().__init__(find)
        self._arguments, self._identity = arguments, identity
        self._met: dict[int, Any] = {}
        self._open: set[int] = set()
        self._twice: dict[int, int] = {}  # by id, its place in the table

    def may_build(self, cls: Any) -> bool:
        """Also a class of the user's that the call reaches, if attributes are all that it holds."""
        return super().may_build(cls) or (
            cls in self._identity.classes
            and all(
                is_users_module(base.__module__) and _SPECIAL.isdisjoint(vars(base))
                for base in set(cls.__mro__) - {object, abc.ABC, Generic}
            )
            and native_base(cls) is object
        )

    @functools.cached_property
    def _given(self) -> dict[str, Any]:
        """Each object in the arguments, by its path. The parts of one are under its first path."""
        found, met = {}, set()
        queue = collections.deque(self._arguments.items())
        while queue:
            path, thing = queue.popleft()
            found[path] = thing
            if id(thing) not in met and path.count(".") < _MAX_DEPTH:
                met.add(id(thing))
                parts = _parts_of(thing)
                queue += [(f"{path}.{step}", one) for step, one in parts if type(one) not in _ATOMS]
        return found

    def note_arguments(self) -> None:
        """To be called before the function runs."""
        self._paths = collections.defaultdict(list)
        for path, thing in self._given.items():
            self._paths[id(thing)].append(path)

    def dump_result(self, result: Any) -> list[Any]:
        """The result, and then the table of the parts that appear twice."""
        stored = [self.dump(result)]
        if not self._twice:
            return stored
        table, self._met = [self._met[number] for number in self._twice], {}
        return [self.dump(result), *(Codec._dump(self, thing, 0) for thing in table)]

    def load_result(self, stored: Any) -> Any:
        if type(stored) is not list or not stored:
            raise Unstorable("it holds no result")
        self._table, self._rebuilt = stored[1:], dict[str, Any]()
        return self.load(stored[0])

    def _dump(self, thing: Any, depth: int) -> Any:
        number = id(thing)
        if _is_value(thing):
            return super()._dump(thing, depth)
        if number in self._paths:
            if paths := [path for path in self._paths[number] if _IN_SET not in path]:
                return {"live": " ".join(paths)}
            raise Unstorable("it holds an object from a set in its arguments; pass a list")
        cls: Any = type(thing)
        if number in self._identity.met and cls.__eq__ is object.__eq__ and self.may_build(cls):
            raise Unstorable(f"it holds a global {class_name(cls)}, which equals no copy")
        if number in self._open:
            raise Unstorable("it contains itself")
        if number in self._met or number in self._twice:
            return {"live": f"{_TWICE}{self._twice.setdefault(number, len(self._twice))}"}
        self._met[number] = thing
        self._open.add(number)
        stored = super()._dump(thing, depth)
        self._open.remove(number)
        return stored

    def live(self, name: str) -> Any:
        if name.startswith(_TWICE):
            if name not in self._rebuilt:
                self._rebuilt[name] = self._load(self._table[int(name[1:])])
            return self._rebuilt[name]
        first, *others = (self._given[path] for path in name.split())
        if any(other is not first for other in others):
            raise Unstorable("it was made for arguments that shared a part, and these do not")
        return first


class ResultView(ResultCodec):
    """Loads a result as a value with the user's names, for messages."""

    def _reader(self, name: str) -> Callable[[Any], Any]:
        return lambda stored: Record(
            name,
            self.load_fields(stored["fields"])
            if "fields" in stored
            else self._load(stored["value"]),
        )

    def live(self, name: str) -> Any:
        return super().live(name) if name.startswith(_TWICE) else Record("argument", name)


def _is_value(thing: Any) -> bool:
    """Whether a copy will do, since it is hashed by its content. A tensor is not."""
    cls: Any = type(thing)
    return cls.__hash__ not in (None, object.__hash__) and not hasattr(cls, "__torch_function__")


def _parts_of(thing: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(thing, type | types.ModuleType):
        return ()
    held: list[tuple[object, Any]] = [
        (name if str(name).isidentifier() else f"-{place}", item)
        for place, (name, item) in enumerate(attributes(thing).items())
    ]
    if isinstance(thing, dict):
        held += enumerate(part for pair in thing.items() for part in pair)
    elif isinstance(thing, list | tuple | collections.deque):
        held += enumerate(thing)
    elif isinstance(thing, set | frozenset):
        held += ((f"{_IN_SET}{place}", item) for place, item in enumerate(thing))
    return held
