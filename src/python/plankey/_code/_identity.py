"""What identifying code gives: text for all that it reaches, and a list of what it could not."""

from __future__ import annotations

from typing import NamedTuple

from plankey._core import InvalidError


class Unknown(NamedTuple):
    """Something that behaviour depends on, and that cannot be identified."""

    place: str
    what: str

    def __str__(self) -> str:
        return f"{self.what} in {self.place}"


class Unidentified(InvalidError):
    def __init__(self, unknown: Unknown) -> None:
        super().__init__(unknown)
        self.unknown = unknown
        self.path = unknown.place

    def __str__(self) -> str:
        return f"{self.path}: cannot identify {self.unknown.what}"


class Identity(NamedTuple):
    entries: dict[str, str]
    """Short text for each function, class and setting, under its name."""

    unknown: list[Unknown]
    """What is missing from the entries, and makes them unfit for a key."""

    trusted: list[Unknown]
    """What is missing from the entries, and is taken on trust because of a hook."""

    def value(self) -> dict[str, str]:
        """The entries. Raises Unidentified if anything is unknown."""
        if self.unknown:
            raise Unidentified(self.unknown[0])
        return self.entries
