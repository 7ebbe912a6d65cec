"""Times that notice when they decide something.

While it is watched, the user's code gets these from the clock in place of plain numbers. Sums,
differences and ratios of them are such times too, and any may be stored, formatted or logged.
Comparing one, or making a plain number of it, is a use of the clock that no condition can hold.

A deadline that is not reached decides nothing. So each time also carries what it would be if the
clock stood still, and a comparison that would then come out the same is no use of the clock.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _scope


class _AsItsBase(type):
    """Libraries look a value's exact type up in a table, as YAML's writer and OmegaConf do."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


class Seconds(float, metaclass=_AsItsBase):
    still: complex


class Nanoseconds(int, metaclass=_AsItsBase):
    still: complex


# The imaginary part counts the clock's own value, which only a difference is free of.
_NOW, _UNKNOWN = 1j, complex("nan")
_COMPARISONS = ("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__")


def reading(number: Any, still: complex = _NOW) -> Any:
    if type(number) is tuple:  # From `divmod`.
        return tuple(reading(item, _UNKNOWN) for item in number)
    if type(number) is not float and type(number) is not int:
        return number
    made = Seconds(number) if type(number) is float else Nanoseconds(number)
    made.still = still
    return made


def plain(thing: Any) -> Any:
    """The number that a time stands for. Anything else is returned as it is."""
    if type(thing) is Seconds:
        return float.__float__(thing)
    return int.__int__(thing) if type(thing) is Nanoseconds else thing


def _still(name: str, time: Any, others: tuple[Any, ...]) -> complex:
    """The result of an operation if the clock stood still. Only linear ones are followed."""
    verb, given = name.strip("_"), [getattr(item, "still", item) for item in others]
    is_scaled = verb in ("mul", "rmul", "truediv") and plain(others[0]) is others[0]
    if is_scaled or verb in ("add", "radd", "sub", "rsub", "neg", "pos"):
        return complex(getattr(time.still, name)(*given))
    return _UNKNOWN


def _is_unreached(name: str, time: Any, others: tuple[Any, ...], result: object) -> bool:
    if name not in _COMPARISONS or type(result) is not bool:
        return False
    gap = _still("__sub__", time, others)
    return gap.imag == 0 and abs(gap.real) > 0 and getattr(gap.real, name)(0) is result


def _method(name: str, *, decides: bool) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        number, given = plain(self), [*map(plain, others)]
        if given and type(given[0]) is float:  # An int would leave it to the float, unnoticed.
            number = float(number)
        result = getattr(number, name)(*given)
        if not (decides or (name == "__round__" and not others)):
            return (
                result if result is NotImplemented else reading(result, _still(name, self, others))
            )
        is_use = _scope.thread.watches and not _is_unreached(name, self, others, result)
        if is_use and not _scope.is_for_a_log_line():
            _scope.note_unseen("the clock for more than a log line")
        return result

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
