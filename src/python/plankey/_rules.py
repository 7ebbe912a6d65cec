"""What a rule is, and the facts about classes that rules are made from.

The package `_forms` makes the rules. Whatever is here helps to decide keys, so it never changes.
"""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from plankey._core import InvalidError

Reduce = Callable[[Any], object]

_HEAP_TYPE = 1 << 9  # in `__flags__`: the class was made at run time


class Rule(NamedTuple):
    """An instance is written as `reduce(instance)`, in a record if there is a `name`.

    A record that is named for a class has a dot in its name. Names without one are plankey's own.
    """

    name: str | None
    reduce: Reduce

    # A shortcut: for an instance with exactly these attributes, in its `__dict__` or else in
    # slots, `reduce` would return the map of them.
    fields: tuple[str, ...] = ()
    has_dict: bool = False


def module_name(name: str) -> str:
    """A process that multiprocessing spawns runs the main script under another name."""
    return "__main__" if name == "__mp_main__" else name


def class_name(cls: type) -> str:
    return f"{module_name(cls.__module__)}.{cls.__qualname__}"


def find_loaded(module: str, path: str) -> Any:
    """What a dotted path leads to in a module that is loaded, or None. It imports nothing."""
    found: object = sys.modules.get(module)
    for part in path.split("."):
        if isinstance(found, types.ModuleType):
            found = vars(found).get(part)  # Its `__getattr__` may import.
        else:
            found = getattr(found, part, None) if isinstance(found, type) else None
    return found


@functools.lru_cache(maxsize=16384)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that code names, with the code nested in it, in order."""
    inner = [names_in(item) for item in code.co_consts if type(item) is types.CodeType]
    return tuple(dict.fromkeys(name for names in (code.co_names, *inner) for name in names))


def is_named_truly(thing: Any) -> bool:
    """Whether the name of a class or function leads to it, and not to another or to nothing."""
    return find_loaded(thing.__module__, thing.__qualname__) is thing


def no_form(cls: type, why: str = "") -> InvalidError:
    """The refusal of an instance of `cls`, with the remedies."""
    name = class_name(cls).removeprefix("builtins.")
    remedy = "convert it, give its class a __plankey__ method, or call plankey.register for it"
    if any("__call__" in vars(base) for base in cls.__mro__):
        by_code = "pass plankey.code(it), which identifies it by what would run"
        is_function = cls.__module__ in ("builtins", "functools")
        remedy = by_code if is_function else f"{remedy}; or {by_code}"
    return InvalidError(f"{name} has no canonical form{why}: {remedy}")


def is_static(cls: type) -> bool:
    """Whether the class is compiled into Python or an extension, and not made at run time."""
    return not cls.__flags__ & _HEAP_TYPE


def native_base(cls: type) -> type:
    """The nearest class written in C. Its instances may hold state that no attribute shows."""
    return next(
        base
        for base in cls.__mro__
        if is_static(base)
        or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        or isinstance(vars(base).get("__init__"), types.WrapperDescriptorType)
    )


def is_native_enum(cls: type) -> bool:
    """pybind11's enums have no common base."""
    return "__entries" in vars(cls) and hasattr(cls, "__members__")


def slots_of(cls: type) -> dict[str, Any]:
    """The descriptor of each slot that the class or a base declares, by name."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


@functools.lru_cache(maxsize=1024)
def cached_properties(cls: type) -> frozenset[str]:
    return frozenset(
        name
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, functools.cached_property)
        and isinstance(inspect.getattr_static(cls, name), functools.cached_property)
    )


def attribute_reader(cls: type, skip: Collection[str] = ()) -> Callable[[Any], dict[str, object]]:
    """A function that gives all that an instance holds in its `__dict__` and its slots."""
    slots = {name: member for name, member in slots_of(cls).items() if name not in skip}
    # These come and go with the way an instance was made and used, and add nothing to it.
    derived = {"__orig_class__", *skip, *cached_properties(cls)}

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


_reader_of = functools.lru_cache(maxsize=1024)(attribute_reader)


def attributes(instance: Any) -> dict[str, Any]:
    """All that an instance holds in its `__dict__` and its slots."""
    cls: Any = type(instance)
    return _reader_of(cls)(instance)


def refuse_local_class(cls: type, fields: Collection[str], packages: Collection[str] = ()) -> None:
    """Refuses a class that is defined in a function, unless it is only data.

    Each call of the function makes a new class under the same name, and their methods may differ.
    `fields` are the public names that it may have. Its bases from `packages` are not looked at.
    """
    if "<locals>" not in cls.__qualname__:
        return
    for base in cls.__mro__:
        module = str(base.__module__)
        if module in ("builtins", "collections", "enum") or module.partition(".")[0] in packages:
            continue
        for name in vars(base):
            if name not in fields and (name == "__call__" or not name.startswith("_")):
                why = f", since it is defined in a function and its name does not fix `{name}`"
                raise no_form(cls, why)
