"""The strings that a call is given, in the shape of its data, for the engine to find secrets in."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from plankey._rules import attributes

_STEP = re.compile(r"(?<=\[')[^']*|\[\d+|\w+")  # a key, an index with its bracket, or a name
_MAX_STEPS = 12  # of a place; each may take two of a value's levels
_MAX_PARTS = 2000


def strings_in(things: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The nearest strings, with their places, in objects of any size that nothing identifies."""
    queue = list(things.items())
    for place, thing in queue:
        parts: Iterable[tuple[str, Any]] = ()
        if isinstance(thing, str | bytes):
            yield place, thing
        elif isinstance(thing, list | tuple):
            parts = ((f"[{index}]", item) for index, item in enumerate(thing))
        else:
            named = dict.items(thing) if isinstance(thing, dict) else attributes(thing).items()
            parts = ((f"[{name!r}]", item) for name, item in named if isinstance(name, str))
        room = max(0, _MAX_PARTS - len(queue))
        queue += [(place + step, item) for step, item in itertools.islice(parts, room)]


def nested(strings: Iterable[tuple[str, Any]]) -> Any:
    """Maps and lists in which each string is at its place, such as `cfg['hosts'][0].password`."""
    root: dict[Any, Any] = {}
    for place, string in strings:
        node = root
        for step in _STEP.findall(_valid(place))[-_MAX_STEPS:]:
            node = node.setdefault(step, {})
        node[len(node)] = _valid(string) if isinstance(string, str) else bytes(string)
    return _shaped(root)


def _valid(text: str) -> str:
    return str.encode(text, errors="replace").decode()


def _shaped(node: Any) -> Any:
    if type(node) is not dict:
        return node
    items = [_shaped(item) for step, item in node.items() if type(step) is int or step[:1] == "["]
    named = {k: _shaped(item) for k, item in node.items() if type(k) is str and k[:1] != "["}
    items += [named] * bool(named)
    return items[0] if len(items) == 1 else items
