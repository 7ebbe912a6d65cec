"""Checks that every rank has the same value."""

from __future__ import annotations

import enum
from collections import Counter
from typing import TYPE_CHECKING, Any

import plankey
from plankey import InvalidError, Record
from plankey._forms import Encoded, rules
from plankey._forms._hooks import has_hook
from plankey.torch._describe import PLAIN, class_data
from plankey.torch._ranks import DivergenceError, Ranks, first_lines, name_ranks
from plankey.torch._structure import described

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_MOST_PATHS = 1000  # from one rank
_DEEPEST = 64


def assert_same_across_ranks(value: object, group: ProcessGroup | None = None) -> None:
    """Raises DivergenceError on every rank of `group` unless `value` is the same on all of them.

    It counts by its key, and by the attributes of the classes in it. Every rank must call it. When
    they agree, it costs one small collective.
    """
    ranks = Ranks(group)
    encoded, key, failure = b"", bytes(32), None
    try:
        encoded = plankey.encode(_opened(value, ()))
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


def _opened(item: Any, outer: tuple[int, ...]) -> object:
    """With the attributes of its classes, which a key leaves out. `outer` is the ids around it.

    Whatever has no form stays as it is, for `encode` to refuse with its path.
    """
    cls = type(item)
    if cls in PLAIN or cls is Encoded or id(item) in outer or len(outer) > _DEEPEST:
        return item
    outer = (*outer, id(item))
    if cls is list or cls is tuple:
        return [_opened(part, outer) for part in item]
    if cls is dict:
        return {key: _opened(part, outer) for key, part in item.items()}
    if cls is Record:
        return Record(item.name, _opened(item.value, outer))
    if cls is set or cls is frozenset or isinstance(item, enum.Enum | enum.EnumMeta):
        return item
    try:
        name, form = rules[cls].name, rules[cls].reduce(item)
    except InvalidError:
        return item
    data = {} if has_hook(cls) else class_data(item if isinstance(item, type) else cls)
    if not isinstance(item, type):  # whose private attributes are often a library's caches
        own = form if type(form) is dict else ()
        data = {key: part for key, part in data.items() if key[0] != "_" and key not in own}
    data = {key: _settled(key, _opened(part, outer)) for key, part in data.items()}
    form = _opened(form, outer)
    if data:
        form = data | (form if type(form) is dict else {"__self__": form})
    return form if name is None else Record(name, form)


def _settled(name: str, item: object) -> object:
    """A class may hold anything, such as a logger or a function, which is no reason to fail."""
    try:
        return Encoded(plankey.encode(item))
    except InvalidError:
        return described(item, name)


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
