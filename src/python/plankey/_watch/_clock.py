"""Times that notice when they decide something.

While it is watched, the user's code gets these from the clock in place of plain numbers. Sums,
differences and ratios of them are such times too, and any may be stored, formatted or logged.
Comparing one, or making a plain number of it, is a use of the clock that no condition can hold.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _scope


class Seconds(float):
    __slots__ = ()


class Nanoseconds(int):
    __slots__ = ()


def reading(number: Any) -> Any:
    if type(number) is tuple:  # From `divmod`.
        return tuple(map(reading, number))
    kind = {float: Seconds, int: Nanoseconds}.get(type(number))
    return kind(number) if kind else number


def plain(thing: Any) -> Any:
    """The number that a time stands for. Anything else is returned as it is."""
    if type(thing) is Seconds:
        return float.__float__(thing)
    return int.__int__(thing) if type(thing) is Nanoseconds else thing


def _method(name: str, *, decides: bool) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        if decides and _scope.thread.watches and not _scope.is_for_a_log_line():
            _scope.note_unseen("the clock for more than a log line")
        number, given = plain(self), [*map(plain, others)]
        if given and type(given[0]) is float:  # An int would leave it to the float, unnoticed.
            number = float(number)
        result = getattr(number, name)(*given)
        return result if decides else reading(result)

    return method


def _define(cls: type[Any]) -> None:
    for verb in ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow"):
        for name in (f"__{verb}__", f"__r{verb}__"):
            setattr(cls, name, _method(name, decides=False))
    for verb in ("neg", "pos", "abs", "round"):
        setattr(cls, f"__{verb}__", _method(f"__{verb}__", decides=False))
    deciding = "lt le gt ge eq ne hash bool int float trunc floor ceil and rand xor rxor rshift"
    for name in (*[f"__{verb}__" for verb in deciding.split()], "as_integer_ratio", "is_integer"):
        if hasattr(cls, name):
            setattr(cls, name, _method(name, decides=True))
    cls.__reduce_ex__ = lambda self, protocol: (cls.__base__, (plain(self),))  # type: ignore[assignment,misc]


_define(Seconds)
_define(Nanoseconds)
Nanoseconds.__mod__ = _method("__mod__", decides=True)  # type: ignore[method-assign]
