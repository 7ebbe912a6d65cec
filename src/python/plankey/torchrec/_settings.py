"""The options of CachedPlanner, of `install` and of the script runner. It needs no PyTorch."""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

import plankey
from plankey._call import settled
from plankey._pin import path_of

Place = Path | plankey.Key | str
"""Where a pin is. Text is hex digits: a file's name if there is one, and else a key's start."""

_HEX = re.compile(r"[0-9a-fA-F]{8,64}")


def _flag(meaning: str, metavar: str = "", parse: Any = str) -> dict[str, Any]:
    """For the runner's parser. A flag with no `metavar` takes no value."""
    value = {"metavar": metavar, "type": parse} if metavar else {"action": "store_true"}
    return {"help": meaning, **value}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    cache: plankey.Cache | str | os.PathLike[str] | None = dataclasses.field(
        default=None, metadata=_flag("by default PLANKEY_CACHE, else ~/.cache/plankey", "URL")
    )
    salt: Any = dataclasses.field(  # given as any value, and kept as its key
        default=None,
        metadata=_flag(
            "joins the key; code that cannot be identified is then taken on trust", "TEXT"
        ),
    )
    strict: bool = dataclasses.field(
        default=False, metadata=_flag("fail when the store fails, instead of planning")
    )
    verify: bool = dataclasses.field(
        default=False, metadata=_flag("enumerate on every hit, and fail if the two keys disagree")
    )
    wait: float = dataclasses.field(
        default=1800.0,
        metadata=_flag("how long to wait for another job with the same inputs", "SECONDS", float),
    )
    label: str | None = dataclasses.field(
        default=None, metadata=_flag("a note kept with a new plan; by default the job's id", "TEXT")
    )
    pin: Any = dataclasses.field(  # given as a path or a key, and kept as a `Place`
        default=None,
        metadata=_flag("serve the plan of this file or key; write a file that is absent", "PIN"),
    )

    adapt: bool = dataclasses.field(
        default=False, metadata=_flag("where the pin is refused, keep what holds and plan the rest")
    )

    def __post_init__(self) -> None:
        if not isinstance(self.wait, int | float) or not self.wait >= 0:
            raise plankey.InvalidError(f"wait: expected a number from 0 up, not {self.wait!r}")
        if not isinstance(self.label, str | None):
            raise plankey.InvalidError(f"label: expected text, not {self.label!r}")
        object.__setattr__(self, "cache", settled(self.cache))
        if self.salt is not None:
            object.__setattr__(self, "salt", plankey.key(self.salt).hex())
        if self.pin is not None:
            object.__setattr__(self, "pin", _place_of(self.pin))
        if self.adapt and not isinstance(self.pin and for_call(self.pin, 1), Path):
            raise plankey.InvalidError("adapt: it needs the path of a file as the pin")

    @classmethod
    def of(cls, cache: Any, options: dict[str, Any]) -> Settings:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in options:
            if name not in names:
                raise TypeError(f"unknown option {name!r}; the options are {', '.join(names)}")
        return cls(cache=cache, **options)


def _place_of(pin: Any) -> Place:
    """A relative path is fixed now, since the program may change its directory."""
    if isinstance(pin, plankey.Key) or (isinstance(pin, str) and _HEX.fullmatch(pin)):
        return pin
    return Path(os.fsdecode(path_of(pin)))


def for_call(place: Place, number: int) -> Place:
    """The first call has the file itself, and the second has `plan.2.json` beside `plan.json`."""
    if isinstance(place, str) and os.path.lexists(place):
        place = Path(place).absolute()
    if number == 1 or not isinstance(place, Path):
        return place
    return place.with_name(f"{place.stem}.{number}{place.suffix}")
