"""From the entries that each rank holds to one digest for each name."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

import plankey
from plankey import InvalidError, _core, _tensor
from plankey._forms import Encoded
from plankey._torch_reader.contents import dtype_name, pieces
from plankey._torch_reader.shards import held, refuse
from plankey.torch._ranks import name_ranks
from plankey.torch._state import Value

Entries = dict[str, dict[str, Any]]
Divergence = tuple[str, list[int], str]  # a name, the odd ranks and a message

_LONGEST_KEPT = 64  # encoded bytes
_READ_ONCE = 1 << 14  # elements, from which on it pays to look for another name of a tensor


def _memory(box: torch.Tensor) -> object:
    if box.numel() < _READ_ONCE or box.is_sparse or box.device.type not in ("cpu", "cuda"):
        return id(box)
    return box.data_ptr(), box.dtype, box.shape, box.stride(), box.is_conj(), box.is_neg()


def export(rank: int, named: Mapping[str, Any]) -> list[Any]:
    """This rank's boxes, the tensors that it leaves wholly to other ranks, and its values."""
    values, elsewhere = {}, []
    boxes: dict[object, Any] = {}
    # All are checked before any is read, so that a mistake shows at once.
    for name, item in named.items():
        if type(item) is Value:
            values[name] = _value_entry(name, item)
            continue
        tensor = held(name, item)
        if not tensor.boxes:
            elsewhere.append(name)
        for offset, box in tensor.boxes:
            made: Any = ([], dtype_name(box.dtype), tensor.shape, offset, box.shape, pieces(box))
            boxes.setdefault((_memory(box), tensor.shape, offset), made)[0].append(name)
    return [_tensor.export(rank, boxes.values()), elsewhere, (rank, values)]


def merge(from_ranks: Sequence[Any]) -> tuple[list[Divergence], Entries]:
    """Of what `export` gave on each rank. There are no entries if replicas have diverged."""
    exports, elsewhere, by_rank = zip(*from_ranks, strict=True)
    diverged, tensors = plankey.decode(_tensor.finish(exports))
    diverged_values, values = _merge_values(by_rank, tensors or ())
    if diverged or diverged_values:
        return diverged + diverged_values, {}
    if absent := set().union(*elsewhere) - tensors.keys() - values.keys():
        raise refuse(min(absent), "a gap: no rank holds any of it")
    return [], tensors | values


def _merged(from_ranks: Sequence[Any]) -> Entries | None:
    try:
        diverged, entries = merge(from_ranks)
    except InvalidError:
        return None
    return None if diverged else entries


def merge_by_rank(from_ranks: Sequence[Any]) -> Entries:
    """`merge`, where what ranks do not hold alike is no error, and counts as each rank holds it."""
    if (entries := _merged(from_ranks)) is not None:
        return entries
    by_name: dict[str, list[Any]] = {}
    for exported, _, (rank, values) in from_ranks:
        heading, *boxes = plankey.decode(exported)
        for box in boxes:
            by_name.setdefault(box[0], []).append([plankey.encode([heading, box]), [], (rank, {})])
        for name, entry in values.items():
            nothing = plankey.encode([heading])
            by_name.setdefault(name, []).append([nothing, [], (rank, {name: entry})])
    entries = {}
    for name, parts in by_name.items():
        by_rank = {"digest": plankey.key(parts).hex(), "ranks": len(from_ranks)}
        entries |= _merged(parts) or {name: by_rank}
    return entries


def renames(a: Entries, b: Entries) -> tuple[dict[str, str], str]:
    """From each name of `a` to that of an equal entry which only `b` has, and the report."""
    text, *names = plankey.decode(_tensor.renames(plankey.encode(a), plankey.encode(b)))
    return dict(zip(names[::2], names[1::2], strict=True)), text.rstrip("\n")


def comparable(a: object, b: object) -> tuple[Entries, Entries]:
    """The entries of two unsaved parts, where both cover them."""
    first, second = plankey.encode(a), plankey.encode(b)
    return (
        plankey.decode(_tensor.comparable(first, second)),
        plankey.decode(_tensor.comparable(second, first)),
    )


def _is_json(value: object) -> bool:
    """Whether every reader of JSON gets it back as it is."""
    if isinstance(value, list):
        return all(map(_is_json, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return abs(value) < 1 << 53 if isinstance(value, int) else isinstance(value, str | None)


def printable(name: str, item: Value) -> Any:
    """The entry's own value, or if that holds a secret, a copy in which it is hidden."""
    try:
        named = plankey.encode({name: Encoded(item.encoded)})
    except InvalidError:  # It nests as deep as a value may.
        named = plankey.encode({name: None})
    if (hidden := _core.hide(named)) == named:
        return item.value
    [value] = plankey.decode(hidden).values()
    return value


def _value_entry(name: str, item: Value) -> dict[str, object]:
    """A short value that is no secret is kept beside its digest, so that a diff can show it."""
    encoded = item.encoded
    entry: dict[str, object] = {"digest": plankey.key(Encoded(encoded)).hex()}
    if len(encoded) <= _LONGEST_KEPT:
        try:
            value = plankey.decode(encoded)
        except InvalidError:  # a map or set whose members Python would merge
            return entry
        may_be_secret = isinstance(value, str | list)
        if _is_json(value) and not (may_be_secret and printable(name, item) is not item.value):
            entry["value"] = value
    return entry


def _divergence(name: str, holders: list[tuple[Any, list[int]]]) -> Divergence:
    (usual, most), *others = sorted(holders, key=lambda held: (-len(held[1]), held[1]))
    odd = sorted(rank for _, ranks in others for rank in ranks)
    first = min(others, key=lambda held: held[1])[0]
    message = f"{name_ranks(odd)} differ{'' if odd[1:] else 's'} from rank {most[0]}"
    if "value" in first and "value" in usual:
        message += f": {json.dumps(first['value'])} against {json.dumps(usual['value'])}"
    return name, odd, f"{_tensor.place(name)}: replicas have diverged: {message}"


def _merge_values(
    by_rank: Iterable[tuple[int, dict[str, Any]]], tensors: Collection[str]
) -> tuple[list[Divergence], dict[str, Any]]:
    """The name, ranks and message of each divergence, and one entry for each name."""
    found: dict[str, dict[str, tuple[Any, list[int]]]] = {}
    for rank, values in sorted(by_rank, key=lambda pair: pair[0]):
        for name, entry in values.items():
            found.setdefault(name, {}).setdefault(entry["digest"], (entry, []))[1].append(rank)

    def divergences() -> Iterator[Divergence]:
        for name, kinds in found.items():
            if name in tensors:
                odd = sorted(rank for _, ranks in kinds.values() for rank in ranks)
                cause = f"replicas have diverged: it is a tensor, but not on {name_ranks(odd)}"
                yield name, odd, f"{_tensor.place(name)}: {cause}"
            elif len(kinds) > 1:
                yield _divergence(name, list(kinds.values()))

    merged = {name: next(iter(kinds.values()))[0] for name, kinds in found.items()}
    return list(divergences()), merged
