"""Finds the element at which two tensors of one shape differ most."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from plankey import InvalidError, _tensor
from plankey._torch_reader.contents import chunks, dtype_name, is_in_place, pieces
from plankey._torch_reader.shards import Box, Share

# Elements. On more, PyTorch wakes its threads for each operator, which is slow on a busy host.
_CHUNK = 1 << 15
_SIGN = -(1 << 63)

# PyTorch has no arithmetic for these.
_OPAQUE = re.compile(r"float4.*|bits.*|u?int[1-7]")


class Worst(NamedTuple):
    a: Any
    b: Any
    place: tuple[int, ...]
    faults: int
    excess: float  # how far past its tolerance it is; for integers, only good for sorting


def is_numeric(dtype: torch.dtype) -> bool:
    return not _OPAQUE.fullmatch(dtype_name(dtype))


def _as_bits(tensor: torch.Tensor) -> torch.Tensor:
    if is_numeric(tensor.dtype):
        return tensor
    return tensor.view(torch.uint8 if tensor.itemsize == 1 else torch.uint16)


def _usable(chunk: torch.Tensor) -> torch.Tensor:
    """Few operators take complex numbers of 16-bit parts."""
    if not (chunk.is_complex() and chunk.itemsize == 4):
        return chunk
    part = torch.float16 if chunk.dtype == torch.complex32 else torch.bfloat16
    return torch.view_as_complex(chunk.contiguous().view(part).float().view(-1, 2))


def _same_bytes(a: torch.Tensor, b: torch.Tensor) -> bool:
    """A quick test for the usual case. If it fails, the elements may still be equal."""
    if not all(is_in_place(side) and side.is_contiguous() for side in (a, b)):
        return False
    return all(
        _tensor.same(here, there, math.prod(shape) * a.itemsize)
        for (_, shape, _, here), (*_, there) in zip(pieces(a), pieces(b), strict=True)
    )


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
    wide = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    a, b = a.to(wide), b.to(wide)
    # Part by part, so that a NaN in one part of a complex number does not excuse the other.
    x, y = (torch.view_as_real(side) if side.is_complex() else side[:, None] for side in (a, b))
    same = ((x == y) | (x.isnan() & y.isnan())).all(dim=1)
    excess = (a - b).abs() - (atol + rtol * b.abs())
    excess[~(a.isfinite() & b.isfinite()) | excess.isnan()] = math.inf
    excess[same] = 0
    return excess > 0, excess


def _pairs(a: Share, b: Share) -> list[tuple[tuple[int, ...], torch.Tensor, torch.Tensor]]:
    """The offset of each box that this rank can compare, and its contents on either side."""

    def part(whole: Share, box: Box) -> torch.Tensor:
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


def worst_element(a: Share, b: Share, rtol: float, atol: float) -> Worst | None:
    """Among those that this rank holds. Elements of two dtypes are compared as floats."""
    worst, highest, count = None, -math.inf, 0
    for offset, first, second in _pairs(a, b):
        first, second, done = _as_bits(first), _as_bits(second), 0
        alike = first.dtype == second.dtype
        if alike and _same_bytes(first, second):
            continue
        exact = alike and not (first.is_floating_point() or first.is_complex())
        for x, y in _in_step(first, second):
            start, done = done, done + len(x)
            x, y = _usable(x), _usable(y)
            if alike and torch.equal(x, y):
                continue
            faults, scores = _integer_faults(x, y) if exact else _float_faults(x, y, rtol, atol)
            count += int(faults.sum())
            at = int(scores.argmax())
            if faults[at] and (score := scores[at].item()) > highest:
                highest = score
                worst = x[at].item(), y[at].item(), _index(start + at, offset, first.shape)
    return Worst(*worst, count, highest) if worst else None
