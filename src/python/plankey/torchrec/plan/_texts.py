"""Keeps text that may be a secret out of the changes that are stored with a plan.

Text is stored only if the code or the tables' names have all its words. Other text that came from a
file or a variable is stored as its place there, which a condition keeps the same.
"""

from __future__ import annotations

import collections
import enum
import functools
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy

from plankey._codec import Unstorable, is_data_class
from plankey._rules import attributes

_MAX_SOURCE = 1 << 24
_WORDS = re.compile(r"[^\W\d_]+|\d{20}").findall


class UnknownText(Unstorable):
    def __init__(self) -> None:
        super().__init__("it holds text, which may be a secret")


def _source(condition: str) -> bytes:
    kind, _, name = condition.partition(" ")
    if kind == "variable":
        return os.fsencode(os.environ.get(name, ""))
    if kind != "file" or not os.path.isfile(name):
        return b""
    with open(name, "rb") as file:
        return file.read(_MAX_SOURCE)


class Texts:
    def __init__(self, known: Iterable[str], conditions: Iterable[str]) -> None:
        self._words = set(_WORDS(" ".join(known)))
        self._conditions, self._source = list(conditions), functools.cache(_source)

    def _unknown(self, thing: Any) -> set[str]:
        return {text for text in _texts(thing) if not self._words.issuperset(_WORDS(text))}

    def require_known(self, thing: Any) -> None:
        if self._unknown(thing):
            raise UnknownText

    def hide(self, thing: Any, stored: Any) -> Any:
        """What the codec made of `thing`, with no unknown text in it. Raises UnknownText."""
        places = {text: self._place(text) for text in self._unknown(thing)}

        def hidden(item: Any) -> Any:
            if type(item) is dict:
                if "packed" in item or not places.keys().isdisjoint(item):
                    raise UnknownText
                return {name: hidden(inner) for name, inner in item.items()}
            if type(item) is list:
                return [*map(hidden, item)]
            return places.get(item, item) if type(item) is str else item

        return hidden(stored) if places else stored

    def _place(self, text: str) -> dict[str, Any]:
        data = text.encode(errors="surrogateescape")
        for condition in self._conditions:
            if (start := self._source(condition).find(data)) >= 0:
                return {"text from": [condition, start, len(data)]}
        raise UnknownText


def revealed(stored: Any, source: Any = None) -> Any:
    """Undoes `hide`."""
    source = source or functools.cache(_source)
    if type(stored) is list:
        return [revealed(item, source) for item in stored]
    if type(stored) is not dict:
        return stored
    if "text from" not in stored:
        return {name: revealed(item, source) for name, item in stored.items()}
    condition, start, size = stored["text from"]
    return source(condition)[start : start + size].decode(errors="surrogateescape")


def _texts(thing: Any) -> Iterator[str]:
    """Those in data that the codec has accepted."""
    if isinstance(thing, enum.Enum):
        return
    if isinstance(thing, str | os.PathLike):
        yield str(thing)
    elif isinstance(thing, bytes | bytearray) or (
        isinstance(thing, numpy.ndarray) and thing.dtype.kind in "US"
    ):
        raise UnknownText
    elif isinstance(thing, dict):
        yield from _texts(list(thing.items()))
    elif isinstance(thing, list | tuple | set | frozenset | collections.deque):
        for item in thing:
            yield from _texts(item)
    elif hasattr(thing, "__dict__") or is_data_class(type(thing)):
        yield from _texts(list(attributes(thing).values()))
