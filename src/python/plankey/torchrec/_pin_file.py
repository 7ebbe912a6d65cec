"""Where pins are kept: in files, or under keys in a cache. It needs no PyTorch."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import plankey
from plankey import _core

# Where a pin is. Text is hex digits: the name of a file if there is one, and else a key's start.
Place = Path | plankey.Key | str

_HEX = re.compile(r"[0-9a-fA-F]{8,64}")
_MOST_BYTES = 512 << 20


class Pin(NamedTuple):
    name: str  # for messages
    plan: dict[str, Any]
    planned_for: dict[str, Any]  # a context's source form, with no options
    key: plankey.Key | None


def place_of(pin: object) -> Place:
    """A relative path is fixed now, since the program may change its directory."""
    if isinstance(pin, plankey.Key) or (isinstance(pin, str) and _HEX.fullmatch(pin)):
        return pin
    path = os.fsdecode(pin) if isinstance(pin, str | os.PathLike) else ""
    if not path or "\0" in path:
        raise plankey.InvalidError(f"pin: expected a path or a plankey.Key, not {pin!r}")
    if re.match(r"[\w+]+://", path):
        raise plankey.InvalidError("pin: expected a path, not a URL; copy the file to this host")
    return Path(os.path.expanduser(path)).absolute()


def for_call(place: Place, number: int) -> Path | plankey.Key | str:
    """The first call has the file itself, and the second has `plan.2.json` beside `plan.json`."""
    if isinstance(place, str) and os.path.lexists(place):
        place = Path(place).absolute()
    if number == 1 or not isinstance(place, Path):
        return place
    return place.with_name(f"{place.stem}.{number}{place.suffix}")


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
    """Has an error say which pin it is about."""
    try:
        yield
    except plankey.Error as error:
        error.args = (f"the pin {name}: {error}",)
        raise
    except OSError as error:
        raise plankey.InvalidError(f"the pin {name}: {error.strerror or error}") from error


def decoded(name: str, plan: bytes, context: bytes | None, key: plankey.Key | None) -> Pin:
    if context is None:
        raise plankey.InvalidError(
            "it does not say what it was planned for; `plankey get --pin KEY` prints one that does"
        )
    return Pin(name, plankey.decode(plan), plankey.decode(context), key)


def read(path: Path) -> Pin | None:
    """None if there is no such file."""
    with naming(path):
        try:
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size  # which is 0 for a pipe
                contents = b"" if size > _MOST_BYTES else file.read(_MOST_BYTES + 1)
        except FileNotFoundError:
            if path.is_symlink():
                raise
            return None
        if max(size, len(contents)) > _MOST_BYTES:
            raise plankey.InvalidError("larger than the limit of 512 MiB")
        return decoded(str(path), *_core.pin_read(contents))


def fetch(cache: plankey.Cache, key: plankey.Key | str) -> list[Pin]:
    """Every plan that is stored under the key, or under the only key that starts so."""
    with naming(key if isinstance(key, str) else key.hex()):
        if isinstance(key, str) and len(key) < 64:
            keys = [entry.key for entry in cache.list(key.lower())]
            if len(keys) != 1:
                raise plankey.MissError(
                    f"{len(keys)} keys in {cache.location} start with it; for a new file of this "
                    f"name, write ./{key}"
                )
            key = keys[0]
        found = _core.cache_pins(cache._handle, key)
        whole = [pair for pair in found if pair[1] is not None]
        if not whole:
            raise plankey.MissError("the context of its plan is no longer in the cache")
        pins = [decoded(plankey.Key(key).hex(), *pair) for pair in whole]
        cache.get(pins[0].key or key)  # Counts as a use, which keeps the plan from eviction.
    return pins


def prepare(path: Path) -> None:
    """Finds out before planning whether the file could be written."""
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path.parent, os.W_OK):
            raise plankey.InvalidError("it does not exist, and its folder cannot be written")


def write(path: Path, text: bytes) -> bool:
    """Creates the file whole or not at all. False if another process was first."""
    temporary = path.with_name(f".plankey-{os.urandom(8).hex()}.tmp")
    with naming(path):
        try:
            with temporary.open("xb") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            try:
                os.link(temporary, path)
            except OSError:
                if os.path.lexists(path):
                    return path.read_bytes() == text
                os.replace(temporary, path)  # This file system has no links.
        finally:
            temporary.unlink(missing_ok=True)
    return True
