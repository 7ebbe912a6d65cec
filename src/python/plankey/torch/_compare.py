"""Compares two models, states or files, entry by entry."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

import plankey
from plankey import InvalidError
from plankey._codec import Codec
from plankey._torch_reader.shards import Share, held, refuse
from plankey.torch import _digests, _files
from plankey.torch._elements import is_numeric, worst_element
from plankey.torch._packed import dequantized
from plankey.torch._ranks import Ranks
from plankey.torch._report import Comparison, Difference
from plankey.torch._state import State, Value, state_of
from plankey.torch._ties import ties
from plankey.torch._wrappers import without_wrappers

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_Boxes = list[list[list[int]]]  # the offset and size of each


class _Findings(NamedTuple):
    """What one rank saw."""

    rank: int
    names: list[list[str]]  # of each side
    unsaved: list[str]
    unread: list[str]
    tied: dict[str, str]
    differences: dict[str, tuple[Difference, float]]  # with how far each is past its tolerance
    shards: dict[str, tuple[int, _Boxes]]  # with the elements of the whole
    lone: list[Any]  # for each side, an export of what the other lacks


class _Wire(Codec):
    """Sends findings between ranks. A value of the user's own class arrives as its form."""

    def stand_in(self, thing: Any) -> Any:
        ours = type(thing) in (tuple, dict, complex, torch.dtype, Difference, _Findings, Comparison)
        return NotImplemented if ours else {"live": plankey.encode(thing)}

    def live(self, name: Any) -> Any:
        return plankey.decode(name)


def _held(name: str, item: Any) -> Share:
    try:
        item = item.mapped() if type(item) is _files.SavedTensor else item
    except InvalidError as error:
        raise refuse(name, error) from None
    return held(name, item)


def _error(a: Share, b: Share) -> float | None:
    """The largest distance between two elements, where there is a way to tell."""
    if a.dtype and b.dtype and is_numeric(a.dtype) and is_numeric(b.dtype):
        with contextlib.suppress(InvalidError):  # they are sharded differently
            worst = worst_element(a, b, 0, 0)
            return worst.excess if worst else 0.0
    return None


def _packing(item: Any) -> object:
    """The class or dtype of a tensor that was taken apart, and None for any other entry."""
    if type(item) is Value and item.describes is not None:
        return item.value.get("class", item.describes.dtype)
    return None


def _packing_difference(name: str, a: Any, b: Any) -> Difference:
    """Of two tensors that are packed differently, such as before and after quantization."""

    def side(item: Any) -> tuple[object, list[int], Share | None]:
        if packing := _packing(item):
            plain = dequantized(item.describes)
            return packing, item.value["shape"], None if plain is None else held(name, plain)
        whole = _held(name, item)
        return whole.dtype, list(whole.shape), whole

    (kind, shape, first), (other_kind, other_shape, second) = side(a), side(b)
    if shape != other_shape:
        return Difference("shape", shape, other_shape)
    error = _error(first, second) if first and second and first.shape == second.shape else None
    return Difference("dtype", kind, other_kind, error=error)


def _kind(item: Any) -> str:
    if type(item) is not Value or item.describes is not None:
        return "tensor"
    return item.value if item.unread else type(item.value).__name__


def _compare_entry(found: _Findings, name: str, a: Any, b: Any, rtol: float, atol: float) -> None:
    difference, excess = None, 0.0
    if (_kind(a) == "tensor") != (_kind(b) == "tensor"):
        difference = Difference("type", _kind(a), _kind(b))
    elif _packing(a) != _packing(b):
        difference = _packing_difference(name, a, b)
    elif type(a) is not Value:
        difference, excess = _tensors(found, name, _held(name, a), _held(name, b), rtol, atol)
    elif a.encoded != b.encoded:
        difference = Difference("value", _digests.printable(name, a), _digests.printable(name, b))
    elif a.unread:
        found.unread.append(name)
    if difference:
        found.differences[name] = difference, excess


def _tensors(
    found: _Findings, name: str, a: Share, b: Share, rtol: float, atol: float
) -> tuple[Difference | None, float]:
    if a.shape != b.shape:
        return Difference("shape", list(a.shape), list(b.shape)), 0
    if a.dtype and b.dtype and a.dtype != b.dtype:
        error = _error(a, b)
        return Difference("dtype", a.dtype, b.dtype, error=error), error or 0
    if a.sharded or b.sharded:
        boxes = (a if a.sharded else b).boxes
        found.shards[name] = math.prod(a.shape), [[[*at], [*box.shape]] for at, box in boxes]
    try:
        worst = worst_element(a, b, rtol, atol)
    except InvalidError as error:
        raise refuse(name, error) from None
    if not worst:
        return None, 0
    return Difference("value", worst.a, worst.b, worst.place, worst.faults), worst.excess


def _without_inner(state: dict[str, Any], wholes: set[str]) -> dict[str, Any]:
    """Drops the inner tensors of the packed ones named in `wholes`, which directly follow them."""
    kept, prefix = {}, None
    for name, item in state.items():
        if prefix is None or not name.startswith(prefix):
            kept[name] = item
            prefix = f"{name}." if name in wholes and _packing(item) else None
    return kept


def _may_leave_out_ties(saved: object, source: object) -> bool:
    """A file cannot hold a tie. A dict that is set beside a module may have come from a file."""
    is_module = isinstance(source, torch.nn.Module)
    return _files.is_path(saved) or (is_module and not isinstance(saved, torch.nn.Module))


def _side(source: object, other: object, unwrap: bool) -> State:
    if _files.is_path(source):
        return State(_files.stored(source, unwrap), {}, {})
    state = state_of(source, unwrap)
    if unwrap and isinstance(source, torch.nn.Module) and not isinstance(other, torch.nn.Module):
        # The other side's names cannot tell a wrapper from a model's only child `module`.
        return state._replace(saved=dict(without_wrappers(state.saved.items())))
    return state


def _unsaved(a: State, b: State) -> list[dict[str, Any]]:
    """Of each side, where both know it. A name that either saves is compared there."""
    parts = ({"covers": s.covers, "tensors": dict.fromkeys(s.unsaved)} for s in (a, b))
    return [
        {
            name: item
            for name, item in side.unsaved.items()
            if name in names and name not in a.saved and name not in b.saved
        }
        for side, names in zip((a, b), _digests.comparable(*parts), strict=True)
    ]


def _export(rank: int, state: dict[str, Any], names: list[str]) -> list[Any]:
    """What cannot be read has no partner, which is no reason to fail."""
    readable = {}
    for name in names:
        with contextlib.suppress(InvalidError):
            readable[name] = state[name] if type(state[name]) is Value else _held(name, state[name])
    return _digests.export(rank, readable)


def _look(rank: int, a: object, b: object, rtol: float, atol: float, unwrap: bool) -> _Findings:
    sides = _side(a, b, unwrap), _side(b, a, unwrap)
    more = _unsaved(*sides)
    first, second = sides[0].saved | more[0], sides[1].saved | more[1]
    unlike = {n for n in first.keys() & second.keys() if _packing(first[n]) != _packing(second[n])}
    first, second = _without_inner(first, unlike), _without_inner(second, unlike)

    shared = [name for name in first if name in second]
    missing = [name for name in first if name not in second]
    extra = [name for name in second if name not in first]
    tied = ties(first, missing, shared) if _may_leave_out_ties(b, a) else {}
    tied |= ties(second, extra, shared) if _may_leave_out_ties(a, b) else {}
    missing, extra = ([name for name in names if name not in tied] for names in (missing, extra))
    if not (missing and extra):
        missing = extra = []
    lone = [_export(rank, first, missing), _export(rank, second, extra)]
    found = _Findings(rank, [[*first], [*second]], [*more[0] | more[1]], [], tied, {}, {}, lone)
    for name in shared:
        _compare_entry(found, name, first[name], second[name], rtol, atol)
    return found


def _merge_difference(name: str, every: list[_Findings], grouped: bool) -> Difference:
    """The worst on any rank. An element counts once, however many ranks hold it."""
    finders = [found for found in every if name in found.differences]
    counts: dict[str, int] = {}
    for found in finders:
        where, difference = repr(found.shards.get(name)), found.differences[name][0]
        counts[where] = max(counts.get(where, 0), difference.count)
    worst, _ = max((found.differences[name] for found in finders), key=lambda pair: pair[1])
    ranks = [found.rank for found in finders if grouped]
    return dataclasses.replace(worst, count=sum(counts.values()), ranks=ranks)


def _partial(every: list[_Findings]) -> list[str]:
    wholes: dict[str, int] = {}
    seen: dict[str, dict[tuple[int, ...], int]] = {}
    for found in every:
        for name, (elements, boxes) in found.shards.items():
            wholes[name] = elements
            sizes = {(*offset, *size): math.prod(size) for offset, size in boxes}
            seen.setdefault(name, {}).update(sizes)
    return [name for name, elements in wholes.items() if sum(seen[name].values()) < elements]


def _merge(every: list[_Findings], files: tuple[bool, bool], grouped: bool) -> Comparison:
    """Ranks may hold different names, as a pipeline's stages do."""
    a, b = (dict.fromkeys(n for found in every for n in found.names[i]) for i in (0, 1))
    shared = {name for found in every for name in {*found.names[0]}.intersection(found.names[1])}
    tied = {name: kept for found in every for name, kept in found.tied.items()}
    tied = {name: kept for name, kept in tied.items() if name not in shared}
    if apart := (a.keys() & b.keys()) - shared - tied.keys():
        raise refuse(min(apart), "no rank holds it on both sides: compare their fingerprints")
    missing, extra = ([n for n in side if n not in shared and n not in tied] for side in (a, b))
    first, second = (
        {name: entries[name] for name in names if name in entries}
        for i, names in enumerate((missing, extra))
        for entries in [_digests.merge_by_rank([found.lone[i] for found in every])]
    )
    renamed, renamings = _digests.renames(first, second)
    differing = {name for found in every for name in found.differences}
    different = {name: _merge_difference(name, every, grouped) for name in a if name in differing}
    unsaved = {name for found in every for name in found.unsaved}
    unread = dict.fromkeys(name for found in every for name in found.unread)
    return Comparison(
        missing,
        extra,
        different,
        tied,
        renamed,
        unsaved=[name for name in (*missing, *extra, *different) if name in unsaved],
        partial=_partial(every),
        unread=list(unread),
        _shared=len(shared - unread.keys()),
        _files=files,
        _renamings=renamings,
        _grouped=grouped,
    )


def compare(
    a: object,
    b: object,
    rtol: float = 0,
    atol: float = 0,
    *,
    unwrap: bool = False,
    group: ProcessGroup | None = None,
) -> Comparison:
    """Compares names, shapes, dtypes, elements and other values, and never broadcasts.

    It takes what `fingerprint` takes. Floats in tensors agree if `|a - b| <= atol + rtol * |b|` or
    both are NaN; all else only if it is equal. Of two live modules, it also compares what they hold
    and do not save.

    With a `group`, every rank of it must call, and all get one result that covers all of them.
    Without, it covers what this rank holds.
    """
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise InvalidError(f"rtol and atol are finite and not negative, unlike {rtol} and {atol}")
    files = _files.is_path(a), _files.is_path(b)
    if group is None:
        return _merge([_look(0, a, b, rtol, atol, unwrap)], files, grouped=False)
    ranks, wire = Ranks(group), _Wire()

    def look() -> bytes:
        return plankey.encode(wire.dump(_look(ranks.mine, a, b, rtol, atol, unwrap)))

    def merge(sent: list[bytes]) -> bytes:
        every = [wire.load(plankey.decode(one)) for one in sent]
        return plankey.encode(wire.dump(_merge(every, files, grouped=True)))

    result: Comparison = wire.load(plankey.decode(ranks.reduce(look, merge)))
    return result
