"""Has errors and lines name the pin and its tables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import plankey
from plankey._codec import Unstorable

from ..plan import MALFORMED

_NAMED = 3  # tables, in one message


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except plankey.Error as error:
        error.args = (f"the pin {name}: {error}",)
        raise


@contextlib.contextmanager
def about(table: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except Unstorable as error:
        raise plankey.UnfitError(f"{table['fqn']}: {error}") from None
    except MALFORMED as error:
        raise plankey.InvalidError(f"{table['fqn']}: bad params: {error!r}") from None


def names(fqns: Sequence[str], most: int = _NAMED) -> str:
    more = f" and {len(fqns) - most} more" if len(fqns) > most else ""
    return ", ".join(fqns[:most]) + more


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
