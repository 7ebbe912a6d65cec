"""Compares two state dicts element by element."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import torch

from plankey import InvalidError, _tensor
from plankey.torch._contents import chunks, dtype_name
from plankey.torch._shards import Box, Held, entries, held, refuse

_CHUNK = 1 << 16  # elements; several copies of a chunk in float64 must stay small
_SIGN = -(1 << 63)


@dataclasses.dataclass(frozen=True)
class Difference:
    """How two tensors differ: `a` and `b` are their shapes, dtypes or worst elements."""

    __module__ = "plankey.torch"

    kind: Literal["shape", "dtype", "value"]
    a: Any
    b: Any
    index: tuple[int, ...] | None = None  # of the worst element, in the whole tensor
    count: int = 0  # of the elements that differ

    def __str__(self) -> str:
        if self.index is None:
            return f"{self.kind} {self.a} against {self.b}"
        how_many = "1 element differs" if self.count == 1 else f"{self.count} elements differ, most"
        return f"{how_many} at {list(self.index)}: {self.a} against {self.b}"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` returns. It is true when the two agree."""

    __module__ = "plankey.torch"

    missing: list[str]  # only in `a`
    extra: list[str]  # only in `b`
    different: dict[str, Difference]

    def __bool__(self) -> bool:
        return not (self.missing or self.extra or self.different)

    def __str__(self) -> str:
        lines = [
            *((name, "only in a") for name in self.missing),
            *((name, "only in b") for name in self.extra),
            *self.different.items(),
        ]
        return "\n".join(f"{_tensor.place(name)}: {what}" for name, what in lines) or "equal"


def _in_step(a: torch.Tensor, b: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Flat chunks of equal length. A sparse tensor and a dense one are not cut alike."""
    others = (chunk.flatten() for chunk in chunks(b, _CHUNK))
    right = torch.empty(0, device="cpu")
    for chunk in chunks(a, _CHUNK):
        left = chunk.flatten()
        while len(left):
            right = right if len(right) else next(others)
            size = min(len(left), len(right))
            yield left[:size], right[:size]
            left, right = left[size:], right[size:]


def _ordered(integers: torch.Tensor) -> torch.Tensor:
    """As int64, in the same order and as far apart."""
    if integers.dtype == torch.uint64:
        return integers.view(torch.int64) ^ _SIGN
    return integers.to(torch.int64)


def _integer_faults(a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Which elements differ, and numbers that rank them by how much."""
    a, b = _ordered(a), _ordered(b)
    # The distance may wrap past 2^63. Flipping its top bit orders it as an unsigned number.
    return a != b, (torch.maximum(a, b) - torch.minimum(a, b)) ^ _SIGN


def _float_faults(
    a: torch.Tensor, b: torch.Tensor, rtol: float, atol: float
) -> tuple[torch.Tensor, torch.Tensor]:
    wide = torch.complex128 if a.is_complex() else torch.float64
    a, b = a.to(wide), b.to(wide)
    # Part by part, so that a NaN in one part of a complex number does not excuse the other.
    x, y = (torch.view_as_real(side) if side.is_complex() else side[:, None] for side in (a, b))
    same = ((x == y) | (x.isnan() & y.isnan())).all(dim=1)
    excess = (a - b).abs() - (atol + rtol * b.abs())
    excess[~(a.isfinite() & b.isfinite()) | excess.isnan()] = math.inf
    excess[same] = 0
    return excess > 0, excess


def _pairs(a: Held, b: Held) -> list[tuple[tuple[int, ...], torch.Tensor, torch.Tensor]]:
    """The offset of each box that this rank can compare, and its contents on either side."""

    def part(whole: Held, box: Box) -> torch.Tensor:
        edges = zip(box.offset, box.tensor.shape, strict=True)
        tensor = whole.local[0].to_dense()
        return tensor[tuple(slice(start, start + size) for start, size in edges)]

    if a.sharded and not b.sharded:
        return [(box.offset, box.tensor, part(b, box)) for box in a.boxes]
    if b.sharded and not a.sharded:
        return [(box.offset, part(a, box), box.tensor) for box in b.boxes]
    left, right = (
        {(offset, box.shape): box for offset, box in side.boxes if box.numel()} for side in (a, b)
    )
    if left.keys() != right.keys():
        raise InvalidError("the two are sharded differently: compare their fingerprints instead")
    return [(offset, box, right[offset, shape]) for (offset, shape), box in left.items()]


def _index(flat: int, offset: tuple[int, ...], shape: torch.Size) -> tuple[int, ...]:
    return tuple(
        start + flat // math.prod(shape[dim + 1 :]) % shape[dim] for dim, start in enumerate(offset)
    )


def _difference(a: Held, b: Held, rtol: float, atol: float) -> Difference | None:
    if a.shape != b.shape:
        return Difference("shape", list(a.shape), list(b.shape))
    if a.dtype and b.dtype and a.dtype != b.dtype:
        return Difference("dtype", a.dtype, b.dtype)
    worst, highest, count = None, -math.inf, 0
    for offset, first, second in _pairs(a, b):
        # Two 4-bit floats in a byte have no arithmetic.
        if dtype_name(first.dtype).startswith("float4"):
            first, second = first.view(torch.uint8), second.view(torch.uint8)
        exact = not (first.is_floating_point() or first.is_complex())
        done = 0
        for x, y in _in_step(first, second):
            start, done = done, done + len(x)
            if x.dtype != torch.complex32 and torch.equal(x, y):
                continue
            faults, scores = _integer_faults(x, y) if exact else _float_faults(x, y, rtol, atol)
            count += int(faults.sum())
            at = int(scores.argmax())
            if faults[at] and (score := scores[at].item()) > highest:
                highest = score
                worst = x[at].item(), y[at].item(), _index(start + at, offset, first.shape)
    return Difference("value", *worst, count) if worst else None


def compare(
    a: torch.nn.Module | Mapping[Any, Any],
    b: torch.nn.Module | Mapping[Any, Any],
    rtol: float = 0,
    atol: float = 0,
) -> Comparison:
    """Compares names, shapes, dtypes and elements, and never broadcasts.

    Floats agree if `|a - b| <= atol + rtol * |b|` or both are NaN; integers only if they are equal.
    It sends nothing between ranks, so of a sharded tensor it covers what this rank holds.
    """
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise InvalidError(f"rtol and atol are finite and not negative, unlike {rtol} and {atol}")
    first, second = entries(a), entries(b)
    different = {}
    for name in filter(second.__contains__, first):
        left, right = held(name, first[name]), held(name, second[name])
        try:
            if difference := _difference(left, right, rtol, atol):
                different[name] = difference
        except InvalidError as error:
            raise refuse(name, error) from None
    missing = [name for name in first if name not in second]
    return Comparison(missing, [name for name in second if name not in first], different)
