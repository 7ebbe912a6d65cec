"""The forms that users give: `__plankey__` methods and registered functions, both called hooks."""

import functools
import inspect
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

from plankey._core import InvalidError, Key
from plankey._forms._record import Encoded, Record
from plankey._rules import Reduce, Rule, attribute_reader, class_name, no_form

_registered: dict[type, Reduce] = {}

# The extension writes these without asking for a rule, and `object` is the base of them all.
_FIXED = (object, type(None), bool, int, float, str, bytes, list, tuple, dict, set, frozenset)

# Code that uses one of these names reads whatever fields an instance has.
_READS_ALL = {"__dict__", "vars", "fields", "asdict", "astuple", "model_dump", "model_dump_json"}

# A constructor that uses one of these may set fields that its code does not name.
_SETS_ANY = {"__dict__", "vars", "setattr"}


def add(cls: type, function: Reduce) -> None:
    if not isinstance(cls, type) or isinstance(cls, types.GenericAlias):
        raise InvalidError(f"register takes a class first, not a {type(cls).__name__}")
    if not callable(function):
        raise InvalidError(f"register takes a function second, not a {type(function).__name__}")
    if cls in (*_FIXED, Key, Record, Encoded):
        raise InvalidError(f"the form of {cls.__name__} is fixed: register a class of your own")
    _registered[cls] = function


def is_registered(cls: type | None) -> bool:
    return cls in _registered


def owner_of_hook(cls: type) -> type | None:
    """The nearest of a class and its bases that is registered or that sets `__plankey__`."""
    owners = (base for base in cls.__mro__ if base in _registered or "__plankey__" in vars(base))
    return next(owners, None)


def has_hook(cls: type) -> bool:
    """Whether the class has a hook, and has not disowned it with `__plankey__ = None`."""
    owner = owner_of_hook(cls)
    return owner is not None and (owner in _registered or vars(owner)["__plankey__"] is not None)


def _code_of(member: object) -> types.CodeType | None:
    """The code behind a function, a decorated function or a property."""
    if isinstance(member, property):
        member = member.fget
    elif isinstance(member, (functools.cached_property, functools.partial)):
        member = member.func
    if not isinstance(member, types.FunctionType):
        return None
    return getattr(inspect.unwrap(member), "__code__", None)


def _mentioned(function: object, cls: type) -> set[str]:
    """The names and strings in a function, and in the methods and properties that it leads to."""
    names: set[str] = set()
    pending = [_code_of(function)]
    while pending:
        if code := pending.pop():
            strings = [item for item in code.co_consts if isinstance(item, str)]
            fresh = {*code.co_names, *strings} - names
            names |= fresh
            pending += [item for item in code.co_consts if isinstance(item, types.CodeType)]
            pending += [_code_of(vars(base).get(name)) for name in fresh for base in cls.__mro__]
    return names


def _annotations(cls: type) -> object:
    """Python 3.14 evaluates annotations only when asked, and they may name what is undefined."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.STRING)
    return vars(cls).get("__annotations__")


def _possible_fields(cls: type) -> set[str]:
    """The names that a class and its bases declare, or that their constructors lead to."""
    names: set[str] = set()
    for base in cls.__mro__:
        members = vars(base)
        for listing in (_annotations(base), members.get("__slots__")):
            if isinstance(listing, (dict, list, tuple)):
                names.update(listing)
        for constructor in map(members.get, ("__init__", "__post_init__", "__attrs_post_init__")):
            if code := _code_of(constructor):
                names.update(code.co_varnames, _mentioned(constructor, cls))
    return names


def _unread_finder(cls: type, owner: type, hook: object) -> Callable[[Any], set[str]] | None:
    """A function that gives the fields which `cls` adds to `owner` and the hook seems not to read.

    None if no instance can have such a field.
    """
    if cls is owner or (mentioned := _mentioned(hook, cls)) & _READS_ALL:
        return None
    covered = mentioned | _possible_fields(owner)
    added = _possible_fields(cls) - covered
    if not added:
        return None
    attributes = attribute_reader(cls)
    if added & _SETS_ANY:
        return lambda instance: attributes(instance).keys() - covered
    return lambda instance: attributes(instance).keys() & added


def _warn(message: str) -> None:
    """Blames the nearest caller outside plankey."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "plankey":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def rule_for(cls: type, owner: type) -> Rule:
    """The rule that calls the hook of `owner`, and warns where it seems to leave something out."""
    name, function = class_name(cls), _registered.get(owner)
    hook = function if function is not None else cls.__plankey__  # type: ignore[attr-defined]
    if hook is None:
        raise no_form(cls)
    label = f"{class_name(owner)}.__plankey__"
    remedy = "give it a __plankey__ of its own"
    if function is not None:
        label, remedy = f"the function registered for {class_name(owner)}", "register it too"
    find_unread = _unread_finder(cls, owner, hook)

    def reduce(instance: Any) -> object:
        form = instance.__plankey__() if function is None else function(instance)
        if form is None:
            _warn(
                f"{label} returned None, so nothing that the object holds counts in its key: "
                "return what matters, or () if nothing does"
            )
        elif find_unread:
            left_out = find_unread(instance)
            if left_out := left_out.difference(form if isinstance(form, dict) else ()):
                _warn(
                    f"{name} adds {', '.join(sorted(left_out))}, which its key seems to leave "
                    f"out, since it inherits {label}: {remedy}"
                )
        return form

    return Rule(name, reduce)
