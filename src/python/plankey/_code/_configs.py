"""Takes one step into a config, as code would, so that the rest of it need not count."""

from __future__ import annotations

import collections
import types
from typing import Any

from plankey._forms._hooks import has_hook

from . import _libraries
from ._usage import Item


class _Missing:
    """Stands for a variable, attribute or item that has no value."""


MISSING = _Missing()

WHOLE = object()
"""The step leads into code that may read any part of the object."""

_DICTS = (dict, collections.OrderedDict, types.MappingProxyType)

# Packages whose objects work an attribute or item out when they are asked, and do no more.
_COMPUTED = frozenset({"omegaconf", "ml_collections", "absl"})


def step_into(thing: Any, step: str | Item) -> object:
    """What `thing.step` or `thing[step]` gives, MISSING, or WHOLE."""
    cls = type(thing)
    if has_hook(cls) or issubclass(cls, type | types.FunctionType):
        return WHOLE
    is_computed = cls.__module__.partition(".")[0] in _COMPUTED and _libraries.name_of(cls)
    if isinstance(step, Item):
        owners = {_member(cls, name)[0] for name in ("__getitem__", "get")}
        if owners.issubset(_DICTS) and not hasattr(cls, "__missing__"):
            return thing.get(step.key, MISSING)
        return _asked(thing.__getitem__, step.key) if is_computed and owners != {None} else WHOLE
    if is_message(cls) and step in thing.DESCRIPTOR.fields_by_name:
        field = getattr(thing, step)
        return (
            list(field) if hasattr(field, "extend") else WHOLE if hasattr(field, "keys") else field
        )
    owner, member = _member(cls, step)
    reader, read = _member(cls, "__getattribute__")
    if type(read) is types.FunctionType or is_message(cls):
        return _asked(getattr, thing, step) if is_computed and owner is None else WHOLE
    if type(member).__name__ in ("member_descriptor", "_tuplegetter"):
        return _asked(member.__get__, thing)
    if hasattr(type(member), "__get__") or reader not in (object, dict, types.SimpleNamespace):
        return WHOLE
    held = _libraries.own_attributes(thing)
    if step in held or owner is not None:
        return held.get(step, member)
    if _member(cls, "__getattr__")[0] is None:
        return MISSING
    # A dict that gives its items as attributes. A key that it lacks may be made on demand.
    is_item = issubclass(cls, dict) and dict.__contains__(thing, step)
    return _asked(getattr, thing, step) if is_computed or is_item else WHOLE


def _member(cls: type, name: str) -> tuple[type | None, Any]:
    for base in cls.__mro__:
        if name in vars(base):
            return base, vars(base)[name]
    return None, MISSING


def _asked(function: Any, *args: object) -> object:
    try:
        return function(*args)
    except Exception as error:  # As for OmegaConf's `???`, or a flag before parsing.
        return MISSING, type(error).__name__


def is_message(cls: type) -> bool:
    return any(base.__module__ == "google.protobuf.message" for base in cls.__mro__)


_DESCRIBED = ("google.", "ortools.", "omegaconf.", "absl.flags.")


def may_have_contents(cls: type) -> bool:
    return is_message(cls) or str(cls.__module__).startswith(_DESCRIBED)


def contents(thing: Any) -> object:
    """All of a config whose pickled state would say too little or vary. WHOLE for other objects."""
    cls = type(thing)
    if is_message(cls):
        return thing.SerializePartialToString(deterministic=True)
    if cls.__module__.startswith("ortools.") and hasattr(cls, "merge_text_format"):
        return str(thing)  # OR-Tools has its own wrappers of messages.
    if cls.__module__.startswith("google.") and cls.__name__.endswith("Descriptor"):
        owner = getattr(thing, "containing_type", None) or getattr(thing, "type", thing)
        file = getattr(thing, "file", None) or getattr(owner, "file", thing)
        return thing.name, getattr(file, "serialized_pb", None)
    if cls.__module__.startswith("omegaconf.") and hasattr(cls, "__len__"):
        keys = thing.keys() if hasattr(cls, "keys") else range(len(thing))
        resolved = {key: _asked(thing.__getitem__, key) for key in keys}
        return resolved, str(thing), thing._metadata.flags, thing._metadata.object_type
    if cls.__module__.startswith("absl.flags.") and cls.__name__ == "FlagValues":
        return dict(sorted(thing.flag_values_dict().items()))
    if cls.__module__.startswith("absl.flags.") and cls.__name__ == "FlagHolder":
        return _asked(getattr, thing, "value")
    return WHOLE
