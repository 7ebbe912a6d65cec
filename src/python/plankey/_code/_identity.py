"""What identifying code gives: text for all that it reaches, and a list of what it could not."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import CodeType
from typing import Any, NamedTuple

from plankey._core import InvalidError


class Unknown(NamedTuple):
    """Something that behaviour depends on, and that cannot be identified."""

    place: str
    what: str

    def __str__(self) -> str:
        return f"{self.what} in {self.place}"


class UnidentifiedCode(InvalidError):
    def __init__(self, unknown: Unknown, remedy: str = "") -> None:
        super().__init__(unknown, remedy)
        self.unknown = unknown
        self.path = unknown.place
        self.remedy = remedy or "pass in what it gives, or stand for it with a __plankey__ method"

    def __str__(self) -> str:
        return f"{self.path}: cannot identify {self.unknown.what}; {self.remedy}"


class Identity(NamedTuple):
    entries: dict[str, str]
    """Short text for each function, class and setting, under its name."""

    unknown: list[Unknown]
    """What is missing from the entries, and makes them unfit for a key."""

    trusted: list[Unknown]
    """What is missing from the entries, and is taken on trust because of a hook."""

    hooked: Collection[CodeType] = ()
    """The code that only objects with a hook lead to. A hook stands for what it uses unseen."""

    classes: Collection[type] = ()
    """The user's classes that were met."""

    late: Collection[str] = ()
    """The user's modules that the code imports and that are not loaded yet."""

    reached: Collection[Any] = ()
    """The functions and classes of installed libraries, which may read settings and files."""

    names: Collection[str] = ()
    """The attributes that the code may read."""

    texts: Collection[str] = ()
    """The text in the code and its data that may be a path."""

    results: Mapping[int, list[object]] = {}
    """What each `functools.cache` held, by its id."""

    met: Collection[int] = ()
    """The ids of the mutable objects and the functions that count."""

    outputs: Collection[str] = ()
    """The attributes that the code sets and never reads, so that they are for its caller."""

    strings: Collection[tuple[str, Any]] = ()
    """Each str and bytes in the data, after its place; a dict's key has none. Never store them."""

    def value(self) -> dict[str, str]:
        """The entries. Raises UnidentifiedCode if anything is unknown."""
        if self.unknown:
            raise UnidentifiedCode(self.unknown[0])
        return self.entries

    def changes(self, after: Identity) -> list[str]:
        """The names of the entries that a run has changed."""
        old, new = self.entries, after.entries
        return [name for name in old | new if old.get(name) != new.get(name)]
