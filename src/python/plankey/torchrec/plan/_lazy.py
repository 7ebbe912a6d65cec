"""Puts work off: a list that is filled when first used, and copies to do the work with later."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

# The methods of a list that read its items or add to them.
_USES = (
    *("__add__", "__contains__", "__delitem__", "__eq__", "__ge__", "__getitem__", "__gt__"),
    *("__iadd__", "__imul__", "__iter__", "__le__", "__len__", "__lt__", "__mul__", "__ne__"),
    *("__repr__", "__reversed__", "__rmul__", "__setitem__"),
    *("append", "copy", "count", "extend", "index", "insert", "pop", "remove", "reverse", "sort"),
)


def shallow_copy(thing: Any) -> Any:
    """`copy.copy` recurses without end in a wrapper that passes unknown attributes on."""
    if not hasattr(type(thing), "__getattr__"):
        return copy.copy(thing)
    clone = object.__new__(type(thing))
    vars(clone).update(vars(thing))
    return clone


class LazyList(list[Any]):
    """A copy or a pickle of it is a plain list."""

    def __init__(self, make: Callable[[], Iterable[Any]]) -> None:
        self._make: Callable[[], Iterable[Any]] | None = make

    def _fill(self) -> None:
        if self._make is not None:
            list.__setitem__(self, slice(None), list(self._make()))
            self._make = None

    def clear(self) -> None:
        self._make = None
        super().clear()

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + list(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (list(self),)


def _filling(name: str) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, LazyList):
                argument._fill()
        return getattr(list, name)(*arguments, **options)

    return method


for _name in _USES:
    setattr(LazyList, _name, _filling(_name))
