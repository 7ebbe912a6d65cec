"""Checks that every rank has the same value."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import plankey
from plankey._forms import Encoded
from plankey.torch._ranks import DivergenceError, Ranks, first_lines, name_ranks

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_MOST_PATHS = 1000  # from one rank


def assert_same_across_ranks(value: object, group: ProcessGroup | None = None) -> None:
    """Raises DivergenceError on every rank of `group` unless `value` has one key on all of them.

    Every rank must call it. When they agree, it costs one small collective.
    """
    ranks = Ranks(group)
    encoded, key, failure = b"", bytes(32), None
    try:
        encoded = plankey.encode(value)
        key = bytes(plankey.key(Encoded(encoded)))
    except Exception as error:
        failure = error
    if ranks.agree(key) and not failure:
        return

    def own_key() -> bytes:
        if failure:
            raise failure
        return key

    def majority(keys: list[bytes]) -> bytes:
        [(common, _)] = Counter(keys).most_common(1)
        return plankey.encode(ranks.all[keys.index(common)])

    usual = plankey.decode(ranks.reduce(own_key, majority))
    expected = ranks.broadcast(encoded, usual)
    report = ranks.reduce(
        lambda: _changes(encoded, expected), lambda changes: _report(ranks.all, usual, changes)
    )
    raise DivergenceError(*plankey.decode(report))


def _changes(mine: bytes, expected: bytes) -> bytes:
    changes = plankey.diff(Encoded(mine), Encoded(expected))[:_MOST_PATHS]
    return plankey.encode([(change.path, change.a, change.b) for change in changes])


def _report(ranks: list[int], usual: int, changes: list[bytes]) -> bytes:
    by_change: dict[tuple[str, ...], list[int]] = {}
    by_path: dict[str, list[int]] = {}
    for rank, encoded in sorted(zip(ranks, changes, strict=True)):
        for path, mine, expected in plankey.decode(encoded):
            by_change.setdefault((path, mine or "nothing", expected or "nothing"), []).append(rank)
            if rank not in by_path.setdefault(path, [])[-1:]:
                by_path[path].append(rank)
    lines = (
        f"{path or 'the value'}: {mine} on {name_ranks(odd)}, but {expected} on rank {usual}"
        for (path, mine, expected), odd in by_change.items()
    )
    return plankey.encode([first_lines(lines), by_path])
