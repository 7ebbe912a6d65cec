"""The two wrappers that the extension writes by itself, as it does the built-in types."""

from __future__ import annotations

from plankey._core import InvalidError, encode

TYPE_CHECKING = False  # importing typing would double the time that importing plankey takes
if TYPE_CHECKING:
    from typing import Any


class Record:
    """A value that a name sets apart from equal ones: the form of a dataclass, an enum or a path.

    Two records are equal when their keys are.
    """

    __module__ = "plankey"
    __slots__ = __match_args__ = ("name", "value")

    def __init__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise InvalidError(f"a record's name is a str, not {type(name).__name__}")
        self.name = name
        self.value = value

    def __repr__(self) -> str:
        return f"Record({self.name!r}, {self.value!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record):
            return NotImplemented
        return encode(self) == encode(other)

    def __hash__(self) -> int:
        return hash(encode(self))


class Encoded(bytes):
    """Stands for the msgpack value that it holds."""
