"""The forms of the classes that programs define: dataclasses, named tuples, enums, subclasses."""

import dataclasses
import enum
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any

from plankey._core import InvalidError
from plankey._rules import (
    Reduce,
    Rule,
    attribute_reader,
    class_name,
    is_static,
    no_form,
    refuse_local_class,
    slots_of,
)

# Each reads the built-in part of an instance, whatever methods a subclass overrides.
BUILT_IN: dict[type, Reduce] = {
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


def field_reader(
    cls: type, names: Collection[str], skip: Collection[str] = ()
) -> Callable[[Any], dict[str, object]]:
    """A function that gives an instance's attributes, with the fields that its class supplies."""
    attributes = attribute_reader(cls, skip)

    def read(instance: Any) -> dict[str, object]:
        found = attributes(instance)
        for name in names:
            if name not in found and hasattr(instance, name):
                found[name] = getattr(instance, name)
        return found

    return read


def fields_rule(cls: type, names: list[str], skip: Collection[str] = ()) -> Rule:
    """For a class that declares fields. `skip` names attributes that are only caches."""
    refuse_local_class(cls, [*names, *skip])
    slots, has_dict = slots_of(cls), cls.__dictoffset__ != 0
    plain = not slots if has_dict else slots.keys() == set(names)
    read = field_reader(cls, names, skip)
    return Rule(class_name(cls), read, tuple(names) if plain else (), has_dict)


def dataclass_rule(cls: type) -> Rule:
    return fields_rule(cls, [field.name for field in dataclasses.fields(cls)])


def attributes_rule(cls: type, skip: Collection[str] = ()) -> Rule:
    """For a class whose instances are nothing but their attributes."""
    refuse_local_class(cls, ())
    return Rule(class_name(cls), attribute_reader(cls, skip))


def named_tuple_rule(cls: Any) -> Rule:
    attributes = attribute_reader(cls)
    refuse_local_class(cls, cls._fields)

    def reduce(instance: Any) -> object:
        extra = attributes(instance)
        if len(cls._fields) != tuple.__len__(instance) or extra.keys() & cls._fields:
            raise no_form(cls, ", since its fields do not match its items")
        return dict(zip(cls._fields, tuple.__iter__(instance), strict=True), **extra)

    return Rule(class_name(cls), reduce)


def enum_rule(cls: type[enum.Enum]) -> Rule:
    refuse_local_class(cls, cls.__members__)
    if not issubclass(cls, enum.Flag):
        return Rule(class_name(cls), lambda member: (member._name_, member._value_))

    # The name of a combination of flags differs between Python versions.
    def reduce(flags: enum.Flag) -> object:
        members = cls.__members__.values()
        return {one._name_ for one in members if one._value_ and one in flags}, flags._value_

    return Rule(class_name(cls), reduce)


def subclass_rule(cls: type, base_part: Reduce, skip: Collection[str] = ()) -> Rule:
    """`base_part` gives what the base class holds, and `skip` names the attributes it uses."""
    attributes = attribute_reader(cls, skip)
    refuse_local_class(cls, ())
    return Rule(class_name(cls), lambda instance: (base_part(instance), attributes(instance)))


def _importable_name(cls: type) -> str:
    module = str(cls.__module__)
    found: object = sys.modules.get(module)
    for part in cls.__qualname__.split("."):
        found = getattr(found, part, None)
    # Some built-in classes, such as that of None, have a name that no module lists.
    if found is not cls and not (module == "builtins" and is_static(cls)):
        raise InvalidError(
            f"the class {class_name(cls)} has no canonical form, since its name does not lead to "
            "it: define it at the top of a module, or pass plankey.code(it)"
        )
    # Python moves classes to private modules and back: 3.13 has pathlib._local.Path.
    package, private, _ = module.partition("._")
    is_standard = private and package.partition(".")[0] in sys.stdlib_module_names
    if is_standard and getattr(sys.modules[package], cls.__qualname__, None) is cls:
        return f"{package}.{cls.__qualname__}"
    return class_name(cls)


# For a class itself, as opposed to its instances.
CLASS_RULE = Rule("class", _importable_name)
