"""Follows a class to its bases, its members and, if code may call it, its constructors."""

from __future__ import annotations

import enum
import functools
from collections.abc import Container
from types import FunctionType
from typing import Any

from plankey._rules import class_name

from . import _bytecode, _libraries
from ._values import Values, is_native_enum

CONSTRUCTORS = ("__new__", "__init__", "__post_init__")

# What Python notes in a class. It follows from the rest, or is a position, or comes and goes.
BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__module__", "__qualname__", "__doc__", "__firstlineno__"}
    | {"__static_attributes__", "__annotations__", "__abstractmethods__", "_abc_impl"}
    | {"__slotnames__", "__orig_bases__", "__parameters__", "__dataclass_params__"}
    | {"__protocol_attrs__", "__non_callable_proto_members__", "__type_params__"}
    | {"__init_subclass__", "__set_name__", "__subclasshook__", "__plankey__", "__del__"}
    | {"__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__"}
)


class _Class:
    def __init__(self, cls: type, label: str, hooked: bool) -> None:
        self.cls = cls
        self.label = label
        self.hooked = hooked
        self.is_built = False
        """Whether its constructors are followed."""

        self.members: dict[str, str] = {}


class Classes(Values):
    def __init__(self, libraries: Container[str]) -> None:
        super().__init__(libraries)
        self._classes: dict[tuple[int, bool], _Class] = {}
        self._defined: list[tuple[str, Any]] = []
        self._unbounded_attributes = set(_libraries.UNBOUNDED_ATTRIBUTES)

    def is_partial(self, cls: type) -> bool:
        """Whether only those members of the class count that some code names."""
        return False

    def route_to(self, cls: type, name: str) -> tuple[str, bool]:
        """The name that leads to a partial class's member, and whether a computed one may."""
        return name, True

    def is_called_from_outside(self, cls: type, name: str) -> bool:
        """Whether code that the walk does not read may call this method of a class not partial.

        If not, its bytecode counts, but what it reaches counts only once some code names it.
        """
        return True

    def kind(self, cls: type, place: str, *, is_built: bool = False, is_value: bool = False) -> str:
        if (known := self.stand_in(cls)) is not None:
            return known
        name = _libraries.name_of(cls, self.libraries)
        if name is not None:
            return self._library_class(cls, name, place, is_value)
        found = self._classes.get((id(cls), False)) or self._classes.get((id(cls), self.hooked))
        if found is None:
            found = _Class(cls, self.label(cls.__qualname__), self.hooked)
            self._classes[id(cls), self.hooked] = found
            self._defined.append((found.label, cls))
            self._later(lambda: self._follow_class(found))
        if is_built:
            self._build(found)
        return "@" + found.label

    def _library_class(self, cls: type, name: str, place: str, is_value: bool) -> str:
        # Code that holds one of PyTorch's classes without calling it is testing for it.
        is_inert = is_value and name.startswith("torch.")
        is_inert |= issubclass(cls, (BaseException, enum.Enum)) or is_native_enum(cls)
        self.library(name, place, is_pure=is_inert or None)
        if self.recall(cls) is None:
            self.remember(cls, name)
            self._unbounded_attributes |= _libraries.unbounded_methods(cls)
            for base in cls.__mro__:
                if (
                    not base.__flags__ & _libraries.IMMUTABLE
                    and base.__module__ not in self.libraries
                ):
                    self._add_patches(base)
        return name

    def _add_patches(self, cls: type) -> None:
        """Adds the methods that other code has put into a library's class."""
        for name, member in vars(cls).items():
            inner = member.fget if type(member) is property else member
            for layer in _libraries.layers(inner) if callable(inner) else ():
                if type(layer) is FunctionType:
                    module = _libraries.home(layer)
                    is_own = _libraries.is_library(module) or module.startswith("namedtuple_")
                else:
                    is_own = not type(layer).__module__.startswith("unittest")
                place = f"{class_name(cls)}.{name}"
                if not is_own and name not in BOOKKEEPING and place not in self.entries:
                    self.add(place, member)

    def _follow_class(self, found: _Class) -> None:
        cls, label = found.cls, found.label
        if is_native_enum(cls):
            found.members = {name: str(int(item)) for name, item in cls.__members__.items()}  # type: ignore[attr-defined]
            return
        if _libraries.native_base(cls) is cls:
            self.refuse(label, f"the native class {class_name(cls)}")
            return
        is_partial = self.is_partial(cls)
        bases = [
            self.kind(base, label, is_value=is_partial) for base in (type(cls), *cls.__bases__)
        ]
        found.members["(bases)"] = ",".join(bases)
        if not is_partial:
            self.mention(self._overrides(cls), label)
        members = dict(vars(cls))
        if issubclass(cls, enum.Enum):
            members = {k: v for k, v in members.items() if _is_enum_code(cls, k, v)}
            values = [(name, _enum_data(item)) for name, item in cls.__members__.items()]
            found.members["(members)"] = self.text(values, label)
        if "__dataclass_fields__" in members:
            fields = members.pop("__dataclass_fields__").values()
            kept = [
                (field.name, field.init, field.compare, dict(field.metadata)) for field in fields
            ]
            found.members["(fields)"] = self.text(kept, label)
            factories = [field.default_factory for field in fields]
            add_factories = functools.partial(self.add, f"the factories of {label}", factories)
            self.offer("default_factory", add_factories, computed=False)
        public = [name for name in members if not name.startswith("_")]
        if len(public) > 1 and not is_partial:
            self.add_order(label, public)
        for name, member in members.items():
            if name in CONSTRUCTORS:
                code = getattr(_method(member), "__code__", None)
                if code is not None and not is_partial:
                    found.members.setdefault(name, _bytecode.scan(code).digest)
            elif name not in BOOKKEEPING:
                self._add_member(found, name, member, is_partial)

    def _overrides(self, cls: type) -> set[str]:
        """The names of the members that replace those of a library's base, which may call them."""
        own: set[str] = set()
        inherited: set[str] = set()
        for base in cls.__mro__[:-1]:
            is_library = _libraries.name_of(base, self.libraries) is not None
            (inherited if is_library else own).update(vars(base))
        return {name for name in own & inherited if not name.startswith("__")}

    def _add_member(self, found: _Class, name: str, member: Any, is_partial: bool) -> None:
        def follow() -> None:
            place = f"{found.label}.{name}"
            if type(member) in (FunctionType, property, staticmethod, classmethod):
                found.members[name] = self.text(member, place)
            else:
                self.add(place, member)

        route, computed = self.route_to(found.cls, name) if is_partial else (name, True)
        if is_partial and (name == "__call__" or not name.startswith("__")):
            self.offer(route, follow, computed=computed)
        elif (
            type(method := _method(member)) is FunctionType
            and not name.startswith("__")
            and not self.is_called_from_outside(found.cls, name)
        ):
            found.members[name] = _bytecode.scan(method.__code__).digest
            self.offer(name, follow)
        else:
            follow()
        if type(member) is classmethod:
            # It may call its class, or a subclass.
            self.offer(route, lambda: self._build_family(found.cls), computed=computed)

    def _build_family(self, cls: type) -> None:
        for other in list(self._classes.values()):
            if cls in other.cls.__mro__:
                self._build(other)

    def _build(self, found: _Class) -> None:
        """Follows the constructors. For an existing object, its attributes show what they did."""
        if found.is_built:
            return
        found.is_built = True

        def follow() -> None:
            for name in CONSTRUCTORS:
                if name in vars(found.cls) and not issubclass(found.cls, enum.Enum):
                    found.members[name] = self.text(vars(found.cls)[name], f"{found.label}.{name}")
            for base in found.cls.__bases__:
                self.kind(base, found.label, is_built=True)

        if _libraries.native_base(found.cls) is not found.cls:
            self._tasks.append((found.hooked, follow))


def _method(member: Any) -> Any:
    return member.__func__ if type(member) in (staticmethod, classmethod) else member


def _is_enum_code(cls: type[enum.Enum], name: str, member: object) -> bool:
    """Whether the class's own body put this there, beside its members."""
    is_internal = name.startswith("_") and name.endswith("_")
    if is_internal and type(inner := _method(member)) is FunctionType:
        return not _libraries.is_own_function(inner)
    return not is_internal and name not in cls.__members__


def _enum_data(member: enum.Enum) -> dict[str, object]:
    notes = ("_name_", "__objclass__", "_sort_order_", "_inverted_")
    return {name: item for name, item in vars(member).items() if name not in notes}
