"""How each class reduces to built-in values. These forms decide keys, so they never change.

A record named for a class has a dot in its name. Names without one are plankey's own.
"""

import argparse
import dataclasses
import enum
import functools
import inspect
import pathlib
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from plankey._core import InvalidError, Key

Reduce = Callable[[Any], object]


class Rule(NamedTuple):
    """An instance is written as `reduce(instance)`, in a record if there is a `name`."""

    name: str | None
    reduce: Reduce

    # A shortcut: for an instance with exactly these attributes, in its `__dict__` or else in
    # slots, `reduce` would return the map of them.
    fields: tuple[str, ...] = ()
    has_dict: bool = False


def class_name(cls: type) -> str:
    # A process that multiprocessing spawns runs the main script under another name.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}.{cls.__qualname__}"


def _no_form(cls: type, why: str = "") -> InvalidError:
    name = class_name(cls).removeprefix("builtins.")
    return InvalidError(
        f"{name} has no canonical form{why}: convert it, or give its class a __plankey__ method"
    )


def _path(path: pathlib.PurePath) -> str | bytes:
    text = str(path)
    try:
        text.encode()
    except UnicodeEncodeError:
        try:
            return text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            pass  # no file has such a name, and the writer refuses it
    return text


_EXACT: dict[type, Rule] = {
    bytearray: Rule(None, bytes),
    complex: Rule("complex", lambda number: (number.real, number.imag)),
    range: Rule("range", lambda span: (span.start, span.stop, span.step)),
    Key: Rule("key", bytes),
    pathlib.PosixPath: Rule("path", _path),
    pathlib.PurePosixPath: Rule("path", _path),
}

# Each reads the built-in part of an instance, whatever methods a subclass overrides.
_BUILT_IN: dict[type, Reduce] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: lambda value: bytes(memoryview(value)),
    list: list.copy,
    tuple: lambda value: tuple(tuple.__iter__(value)),
    dict: lambda value: dict(dict.items(value)),
    set: lambda value: set(set.__iter__(value)),
    frozenset: lambda value: set(frozenset.__iter__(value)),
    OrderedDict: lambda value: list(OrderedDict.items(value)),
}


def native_base(cls: type) -> type:
    """The nearest class written in C. Its instances may hold state that no attribute shows."""
    heap_type = 1 << 9
    return next(
        base
        for base in cls.__mro__
        if not base.__flags__ & heap_type
        or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        or isinstance(vars(base).get("__init__"), types.WrapperDescriptorType)
    )


def _slots(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def attribute_reader(cls: type) -> Callable[[Any], dict[str, object]]:
    """A function that gives all that an instance holds in its `__dict__` and its slots."""
    slots = _slots(cls)
    # These come and go with the way an instance was made and used, and add nothing to it.
    derived = {"__orig_class__"} | {
        name
        for base in cls.__mro__
        for name in vars(base)
        if isinstance(inspect.getattr_static(cls, name, None), functools.cached_property)
    }

    def read(instance: Any) -> dict[str, object]:
        held = vars(instance) if cls.__dictoffset__ else {}
        found = {name: value for name, value in held.items() if name not in derived}
        for name, member in slots.items():
            try:
                found[name] = member.__get__(instance)
            except AttributeError:
                continue
        return found

    return read


def _dataclass_rule(cls: type) -> Rule:
    names = [field.name for field in dataclasses.fields(cls)]
    attributes = attribute_reader(cls)
    require_telling_name(cls, names)

    def reduce(instance: Any) -> object:
        found = attributes(instance)
        for name in names:
            if name not in found and hasattr(instance, name):
                found[name] = getattr(instance, name)
        return found

    slots, has_dict = _slots(cls), cls.__dictoffset__ != 0
    plain = not slots if has_dict else slots.keys() == set(names)
    return Rule(class_name(cls), reduce, tuple(names) if plain else (), has_dict)


def _named_tuple_rule(cls: Any) -> Rule:
    attributes = attribute_reader(cls)
    require_telling_name(cls, cls._fields)

    def reduce(instance: Any) -> object:
        extra = attributes(instance)
        if len(cls._fields) != tuple.__len__(instance) or extra.keys() & cls._fields:
            raise _no_form(cls, ", since its fields do not match its items")
        return dict(zip(cls._fields, tuple.__iter__(instance), strict=True), **extra)

    return Rule(class_name(cls), reduce)


def _enum_rule(cls: type[enum.Enum]) -> Rule:
    require_telling_name(cls, cls.__members__)
    if not issubclass(cls, enum.Flag):
        return Rule(class_name(cls), lambda member: (member._name_, member._value_))

    # The name of a combination of flags differs between Python versions.
    def reduce(flags: enum.Flag) -> object:
        members = cls.__members__.values()
        return {one._name_ for one in members if one._value_ and one in flags}, flags._value_

    return Rule(class_name(cls), reduce)


def _subclass_rule(cls: type, built_in: Reduce) -> Rule:
    attributes = attribute_reader(cls)
    require_telling_name(cls, ())
    return Rule(class_name(cls), lambda instance: (built_in(instance), attributes(instance)))


def require_telling_name(cls: type, fields: Collection[str]) -> None:
    """Each call of a function makes a new class of one name, so such a class must be only data."""
    if "<locals>" not in cls.__qualname__:
        return
    for base in cls.__mro__:
        if base.__module__ in ("builtins", "collections", "enum"):
            continue
        for name in vars(base):
            if name not in fields and (name == "__call__" or not name.startswith("_")):
                why = f", since it is defined in a function and its name does not fix `{name}`"
                raise _no_form(cls, why)


def _library_rule(cls: type) -> Rule | None:
    """No instance of a library's class exists until the library has been imported.

    Each library's `rule_for` returns None for a class that it has no form for. A rule may reduce
    an instance to `_forms.Encoded` bytes, such as a tensor that the extension has written.
    """
    libraries = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    if "numpy" in libraries and "numpy" in sys.modules:
        from plankey._numpy import rule_for

        return rule_for(cls)
    if "torch" in libraries and "torch" in sys.modules:
        from plankey.torch import _value

        return _value.rule_for(cls)
    return None


def rule_for(cls: type) -> Rule:
    """Raises InvalidError for a class that has no form."""
    if cls in _EXACT:
        return _EXACT[cls]
    if any("__plankey__" in vars(base) for base in cls.__mro__):
        if cls.__plankey__ is None:  # type: ignore[attr-defined]
            raise _no_form(cls)
        return Rule(class_name(cls), lambda instance: instance.__plankey__())
    if issubclass(cls, enum.Enum):
        return _enum_rule(cls)
    if rule := _library_rule(cls):
        return rule
    native = native_base(cls)
    if native is object and dataclasses.is_dataclass(cls):
        return _dataclass_rule(cls)
    if native is tuple and hasattr(cls, "_fields"):
        return _named_tuple_rule(cls)
    if native is types.SimpleNamespace or (
        native is object and issubclass(cls, argparse.Namespace)
    ):
        require_telling_name(cls, ())
        return Rule(class_name(cls), attribute_reader(cls))
    if native in _BUILT_IN:
        return _subclass_rule(cls, _BUILT_IN[native])
    raise _no_form(cls)
