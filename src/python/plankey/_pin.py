"""plankey.Pin."""

from __future__ import annotations

import array
import os
from typing import TYPE_CHECKING, Any

from plankey import _core
from plankey._core import Context, InvalidError, Key, MissError

if TYPE_CHECKING:
    from plankey._cache import Cache
    from plankey._core import _Source

_Path = str | os.PathLike[str]


def path_of(path: _Path) -> bytes:
    """The path as the engine takes it."""
    text = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    if not text or "\0" in text:
        raise InvalidError(f"pin: expected a path, not {path!r}")
    if "://" in text:
        raise InvalidError("pin: expected a path, not a URL; copy the file to this host")
    text = os.path.expanduser(text)  # Made absolute now, since a planner may change the directory.
    return os.fsencode(text if os.path.isabs(text) else os.path.join(os.getcwd(), text))


class Pin:
    """One plan and what it was planned for, as a pin's file holds them.

    `Cache.plan(pin=...)` does the whole job. This has its steps, for an adapter with its own check.
    """

    __module__ = "plankey"

    plan: dict[str, Any]
    planned_for: dict[str, Any]
    """The context's source form, with no options."""

    key: Key | None
    """The key that the plan was stored under, if that is known."""

    rank_times: list[float]
    """Each rank's estimated time, or nothing if the pin does not say."""

    def __init__(self, plan: _Source, context: Context | _Source, key: Key | None = None) -> None:
        self._fill(*_core.pin_new(plan, Context(context), key))

    def _fill(self, file: bytes, plan: bytes, context: bytes, key: Key | None, times: bytes) -> Pin:
        self._file, self.key = file, key
        self.rank_times = list(array.array("d", times))
        self.plan, self.planned_for = _core.decode(plan), _core.decode(context)
        del self.plan["format"]
        return self

    @classmethod
    def read(cls, path: _Path) -> Pin | None:
        """The pin in a file, or None if there is no such file."""
        parts = _core.pin_load(path_of(path))
        return None if parts is None else cls.__new__(cls)._fill(*parts)

    @classmethod
    def fetch(
        cls,
        cache: Cache,
        key: Key | str,
        *,
        near: Context | _Source | None = None,
        producer: str | None = None,
    ) -> Pin:
        """The pin of a plan under a key, or under the only key that starts with these hex digits.

        Of several plans it takes one by `producer`, and then the one that was planned for the
        memory nearest to that of `near`. Raises MissError if there is none.
        """
        if isinstance(key, str) and len(key) < 64:
            keys = [entry.key for entry in cache.list(key.lower())]
            if len(keys) != 1:
                raise MissError(
                    f"the pin {key}: {len(keys)} keys in {cache.location} start with it; for a new "
                    f"file of this name, write ./{key}"
                )
            key = keys[0]
        context = None if near is None else Context(near)
        return cls.__new__(cls)._fill(*_core.pin_fetch(cache._handle, key, context, producer))

    @staticmethod
    def prepare(path: _Path, cache: Cache) -> None:
        """Raises if the folder or the mode allows no new pin. Call it before planning."""
        _core.pin_prepare(path_of(path), cache._handle)

    def bytes_to_move(self, other: Pin) -> int:
        """What ranks would have to fetch if the other pin's tables replaced these."""
        return _core.pin_moved_bytes(_core.encode(self.plan), _core.encode(other.plan))

    def write(self, path: _Path, replacing: Pin | None = None) -> bool:
        """Writes the file whole or not at all. False means that another process was first.

        There must be no file yet, or it must still hold `replacing`, which then stays beside it as
        PATH.~1~, PATH.~2~ and so on.
        """
        earlier = None if replacing is None else replacing._file
        return _core.pin_publish(path_of(path), self._file, earlier)
