"""Follows a class to its bases, its members and, if code may call it, its constructors."""

from __future__ import annotations

import enum
import functools
import io
from types import FunctionType
from typing import Any

from plankey._rules import class_name, is_native_enum

from . import _bytecode, _configs, _libraries, _logs, _outside
from ._objects import Objects

CONSTRUCTORS = ("__new__", "__init__", "__post_init__")

# Members of a class that do not count. Each follows from the other members, is a position in a
# file, has done its work once the class exists, or is a cache that Python fills on first use.
BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__module__", "__qualname__", "__doc__", "__firstlineno__"}
    | {"__static_attributes__", "__annotations__", "__abstractmethods__", "_abc_impl"}
    | {"__slotnames__", "__orig_bases__", "__parameters__", "__dataclass_params__"}
    | {"__protocol_attrs__", "__non_callable_proto_members__", "__type_params__"}
    | {"__init_subclass__", "__set_name__", "__subclasshook__", "__plankey__", "__del__"}
    | {"__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__"}
)

# Pydantic compiles these from a model's other members.
_COMPILED = ("core_schema", "validator", "serializer", "parent_namespace", "setattr_handlers")
BOOKKEEPING |= {"__signature__", *[f"__pydantic_{name}__" for name in _COMPILED]}

HANDED_ON = "a call into a library"
"""Counts as an attribute that code names, if it reaches a library that may call any method."""

# The methods that any library may call on an object that it is given, as `dict` calls `keys`.
_PROTOCOLS = frozenset({*dir(dict), *dir(list), *dir(io.StringIO), *dir(0.0), "forward", "default"})


class _Class:
    def __init__(self, cls: type, label: str, under_hook: bool) -> None:
        self.cls = cls
        self.label = label
        self.under_hook = under_hook
        self.may_construct = False
        """Whether its constructors are followed."""

        self.members: dict[str, str] = {}


class Classes(Objects):
    def __init__(self, libraries: _libraries.Libraries, watched: bool) -> None:
        super().__init__(libraries, watched)
        self._classes: dict[tuple[int, bool], _Class] = {}
        self._checked: set[type] = set()  # Libraries' classes that were searched for patches.
        self._defined: list[tuple[str, Any]] = []
        self._unbounded_attributes = {*_outside.FRAMES, *(() if watched else _outside.DRAWS)}

    def only_named_members(self, cls: type) -> bool:
        """Whether only those members of the class count that some code names."""
        return False

    def name_leading_to(self, cls: type, name: str) -> tuple[str, bool]:
        """For a class of which only named members count: how code gets at the member `name`.

        Returns the name that code must use, and whether a computed name may lead there too.
        """
        return name, True

    def is_called_from_outside(self, cls: type, name: str) -> bool:
        """Whether a library, whose code is not read, may call this method.

        If not, the method's bytecode counts, but what it reaches counts only once some code names
        it.
        """
        return not self.watched or name in _PROTOCOLS

    def class_text(
        self, cls: type, place: str, *, may_construct: bool = False, is_value: bool = False
    ) -> str:
        if not is_value and cls in self._checked and (known := self.recall(cls)):
            return known
        found = self._classes.get((id(cls), False)) or self._classes.get((id(cls), self.under_hook))
        if found is None:
            if (known := self.stand_in(cls)) is not None:
                return known
            if (name := _libraries.name_of(cls, self.libraries)) is not None:
                return self._library_class(cls, name, place, is_value)
            found = _Class(cls, self.label(cls.__qualname__), self.under_hook)
            self._classes[id(cls), self.under_hook] = found
            self._defined.append((found.label, cls))
            self._later(lambda: self._follow_class(found))
        if may_construct:
            self._follow_constructors(found)
        return "@" + found.label

    def _library_class(self, cls: type, name: str, place: str, is_value: bool) -> str:
        # An instance counts by its state. Code that holds a class of PyTorch's is testing for it.
        is_inert = not is_value or name.startswith("torch.")
        is_inert |= issubclass(cls, (BaseException, enum.Enum)) or is_native_enum(cls)
        is_known = cls.__module__ in self.libraries.also
        self.library_object(name, place, cls, is_pure=(is_inert and not is_known) or None)
        if self.recall(cls) is None:
            self.remember(cls, name)
            if not (self.watched or is_known):
                self._unbounded_attributes |= _outside.reaching_methods(cls)
            elif cls.__module__ == "datetime":
                self._unbounded_attributes |= _outside.DATES
            for base in cls.__mro__:
                is_fixed = base.__flags__ & _libraries.IMMUTABLE or base in self._checked
                if not is_fixed and base.__module__ not in self.libraries.also:
                    self._checked.add(base)
                    self._add_patches(base, cls)
        return name

    def _add_patches(self, base: type, cls: type) -> None:
        """Adds the methods that other code has put into `base`, a library's base of `cls`."""
        is_core, package = _libraries.is_core(base.__module__), base.__module__.partition(".")[0]
        for name, member in vars(base).items():
            inner = member.fget if type(member) is property else member
            if type(inner) is FunctionType and not hasattr(inner, "__wrapped__"):
                if str(inner.__globals__.get("__name__")).partition(".")[0] == package:
                    continue
            elif not callable(inner):
                continue
            for layer in _libraries.layers(inner):
                if type(layer) is FunctionType:
                    module = _libraries.module_of(layer)
                    is_own = _libraries.is_core(module) if is_core else module in self.libraries
                    is_own |= layer.__code__.co_filename.startswith(("<attrs", "<string")) and (
                        name.startswith("_") and module != "__main__"
                    )
                else:
                    is_own = not type(layer).__module__.startswith("unittest")
                if is_own or name in BOOKKEEPING:
                    continue
                add = functools.partial(self._add_once, f"{class_name(base)}.{name}", member)
                if _libraries.is_extension(cls, name, layer):
                    self.when_named(name, add)
                else:
                    add()

    def _add_once(self, place: str, member: Any) -> None:
        if place not in self.entries:
            self.add(place, member)

    def _follow_class(self, found: _Class) -> None:
        cls, label = found.cls, found.label
        if is_native_enum(cls):
            found.members = {name: str(int(item)) for name, item in cls.__members__.items()}  # type: ignore[attr-defined]
            return
        if _configs.is_message(cls):
            found.members["(fields)"] = self.text(cls.DESCRIPTOR, label)  # type: ignore[attr-defined]
            return
        if _libraries.compiled_base(cls) is cls:
            self.refuse(label, f"the native class {class_name(cls)}")
            return
        only_named_members = self.only_named_members(cls)
        bases = [
            self.class_text(base, label, is_value=only_named_members)
            for base in (type(cls), *cls.__bases__)
        ]
        found.members["(bases)"] = ",".join(bases)
        if not only_named_members:
            self.treat_as_named(self._overrides(cls), label)
        members = dict(vars(cls))
        if any(type(_method(members.get(name))) is FunctionType for name in _logs.LEVELS):
            self.treat_as_named([_logs.READ_BACK], label)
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
            self.when_named("default_factory", add_factories, computed=False)
        public = [name for name in members if not name.startswith("_")]
        if len(public) > 1 and not only_named_members:
            self.add_order(label, public)
        for name, member in members.items():
            if name in CONSTRUCTORS:
                code = getattr(_method(member), "__code__", None)
                if code is not None and not only_named_members:
                    found.members.setdefault(name, _bytecode.scan(code).digest)
            elif name not in BOOKKEEPING:
                self._add_member(found, name, member, only_named_members)

    def _overrides(self, cls: type) -> set[str]:
        """The names of the members that replace those of a library's base, which may call them."""
        own: set[str] = set()
        inherited: set[str] = set()
        for base in cls.__mro__[:-1]:
            is_library = _libraries.name_of(base, self.libraries) is not None
            (inherited if is_library else own).update(vars(base))
        return {name for name in own & inherited if not name.startswith("__")}

    def _add_member(self, found: _Class, name: str, member: Any, only_named_members: bool) -> None:
        @functools.cache
        def follow() -> None:
            place = f"{found.label}.{name}"
            if type(member) in (FunctionType, property, staticmethod, classmethod):
                found.members[name] = self.text(member, place)
            else:
                self.add(place, member)

        leading_name, computed = (
            self.name_leading_to(found.cls, name) if only_named_members else (name, True)
        )
        if only_named_members and (name == "__call__" or not name.startswith("__")):
            self.when_named(leading_name, follow, computed=computed)
        elif (
            type(method := _method(member)) is FunctionType
            and not name.startswith("__")
            and not self.is_called_from_outside(found.cls, name)
        ):
            found.members[name] = _bytecode.scan(method.__code__).digest
            self.when_named(name, follow)
            self.when_named(HANDED_ON, follow)
        else:
            follow()
        if type(member) is classmethod:
            # A class method may construct its class, or a subclass.
            self.when_named(
                leading_name, lambda: self._follow_family_constructors(found.cls), computed=computed
            )

    def _follow_family_constructors(self, cls: type) -> None:
        for other in list(self._classes.values()):
            if cls in other.cls.__mro__:
                self._follow_constructors(other)

    def _follow_constructors(self, found: _Class) -> None:
        """Follows the constructors. For an existing object, its attributes show what they did."""
        if found.may_construct:
            return
        found.may_construct = True

        def follow() -> None:
            for name in CONSTRUCTORS:
                if name in vars(found.cls) and not issubclass(found.cls, enum.Enum):
                    found.members[name] = self.text(vars(found.cls)[name], f"{found.label}.{name}")
            for base in found.cls.__bases__:
                self.class_text(base, found.label, may_construct=True)

        cls = found.cls
        is_native = _libraries.compiled_base(cls) is cls or is_native_enum(cls)
        if not (is_native or _configs.is_message(cls)):
            self._tasks.append((found.under_hook, follow))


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
