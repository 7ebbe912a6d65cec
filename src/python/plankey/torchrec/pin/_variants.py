"""Tells apart options that differ only in attributes which an enumerator or a search added."""

from __future__ import annotations

import enum
from typing import Any

from torchrec.distributed.planner import types

from plankey._codec import Unstorable
from plankey._rules import attributes

VARIANT = "variant"  # in a table's params

_TORCHRECS = frozenset(types.ShardingOption.__init__.__code__.co_names)
_MAX_DEPTH = 4


def leaves(option: Any) -> dict[str, Any]:
    """Each number, flag, text and enum in the added attributes, by its dotted path."""
    found = {}
    pending = [(name, item) for name, item in vars(option).items() if name not in _TORCHRECS]
    for path, thing in pending:
        if type(thing) in (type(None), bool, int, float, str):
            found[path] = thing
        elif isinstance(thing, enum.Enum) or hasattr(type(thing), "__members__"):
            found[path] = str(thing)
        elif path.count(".") < _MAX_DEPTH and not callable(thing):
            pending += [(f"{path}.{name}", item) for name, item in attributes(thing).items()]
    return found


def unlike(variant: dict[str, Any], option: Any) -> dict[str, Any]:
    """The leaves of `variant` that the option does not have."""
    own = leaves(option) if variant else {}
    return {path: item for path, item in variant.items() if own.get(path, own) != item}


def impose(variant: dict[str, Any], option: Any) -> None:
    """Gives the option what only a search had set."""
    for path, item in unlike(variant, option).items():
        if "." in path or path in _TORCHRECS:
            raise Unstorable(f"today's enumerator offers it with no {path} of {item!r}")
        setattr(option, path, item)
