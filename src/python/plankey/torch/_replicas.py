"""The entries of a fingerprint that are not tensors. Each is a replica across ranks."""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import plankey
from plankey import _tensor
from plankey._forms import Encoded
from plankey.torch._ranks import name_ranks

_LONGEST_KEPT = 64  # encoded bytes


def _is_json(value: object) -> bool:
    """Whether every reader of JSON gets it back as it is."""
    if isinstance(value, list):
        return all(map(_is_json, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return abs(value) < 1 << 53 if isinstance(value, int) else isinstance(value, str | None)


def value_entry(encoded: bytes) -> dict[str, object]:
    """A short value is kept beside its digest, so that a diff can show it."""
    entry: dict[str, object] = {"digest": plankey.key(Encoded(encoded)).hex()}
    if len(encoded) <= _LONGEST_KEPT:
        try:
            value = plankey.decode(encoded)
        except plankey.InvalidError:  # a map or set whose members Python would merge
            return entry
        if _is_json(value):
            entry["value"] = value
    return entry


def _divergence(name: str, holders: list[tuple[Any, list[int]]]) -> tuple[str, list[int], str]:
    (usual, most), *others = sorted(holders, key=lambda held: (-len(held[1]), held[1]))
    odd = sorted(rank for _, ranks in others for rank in ranks)
    first = min(others, key=lambda held: held[1])[0]
    message = f"{name_ranks(odd)} differ{'' if odd[1:] else 's'} from rank {most[0]}"
    if "value" in first and "value" in usual:
        message += f": {json.dumps(first['value'])} against {json.dumps(usual['value'])}"
    return name, odd, f"{_tensor.place(name)}: replicas have diverged: {message}"


def merge_values(
    by_rank: Iterable[tuple[int, dict[str, Any]]], tensors: Collection[str]
) -> tuple[list[tuple[str, list[int], str]], dict[str, Any]]:
    """The name, ranks and message of each divergence, and one entry for each name."""
    found: dict[str, dict[str, tuple[Any, list[int]]]] = {}
    for rank, values in sorted(by_rank, key=lambda pair: pair[0]):
        for name, entry in values.items():
            found.setdefault(name, {}).setdefault(entry["digest"], (entry, []))[1].append(rank)

    def divergences() -> Iterator[tuple[str, list[int], str]]:
        for name, kinds in found.items():
            if name in tensors:
                odd = sorted(rank for _, ranks in kinds.values() for rank in ranks)
                cause = f"replicas have diverged: it is a tensor, but not on {name_ranks(odd)}"
                yield name, odd, f"{_tensor.place(name)}: {cause}"
            elif len(kinds) > 1:
                yield _divergence(name, list(kinds.values()))

    merged = {name: next(iter(kinds.values()))[0] for name, kinds in found.items()}
    return list(divergences()), merged
