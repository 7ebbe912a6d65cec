"""What this rank holds of a plain tensor, a DTensor, a ShardedTensor or a CheckpointableTensor."""

import itertools
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from plankey._core import InvalidError
from plankey._tensor import place as printable_path
from plankey._torch_reader.contents import TENSORS, readable

_PROTOCOL = ("global_shape", "global_offsets", "local_offsets", "local_sizes")


class Box(NamedTuple):
    offset: tuple[int, ...]
    tensor: torch.Tensor


class Share(NamedTuple):
    dtype: torch.dtype | None  # None where this rank cannot know it
    shape: tuple[int, ...]
    local: list[torch.Tensor]  # as this rank stores them
    boxes: list[Box]  # the same elements, by their place in the whole
    sharded: bool


def refuse(name: str, cause: object) -> InvalidError:
    place = printable_path(name)
    error = InvalidError(f"{place}: {cause}")
    error.path = place
    return error


def is_instance(value: object, module: str, name: str) -> bool:
    """isinstance, without importing a module that takes seconds to load and may be absent."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _from_shards(shape: Iterable[int], shards: Iterable[tuple[Iterable[int], Any]]) -> Share:
    """Takes the dtype from the shards, since TorchRec's wrapper always claims float32."""
    boxes = [Box(tuple(offset), readable(tensor)) for offset, tensor in shards]
    local = [box.tensor for box in boxes]
    return Share(local[0].dtype if local else None, tuple(shape), local, boxes, True)


def _cut(spans: list[range], parts: int, index: int) -> list[range]:
    """Part `index` of the concatenated `spans`, as torch.chunk would cut them."""
    size = -(-sum(map(len, spans)) // parts)
    start, kept = size * index, []
    for span in spans:
        kept.append(span[max(start, 0) : max(start + size, 0)])
        start -= len(span)
    return [span for span in kept if span]


def _spans(tensor: Any, coordinate: list[int]) -> list[list[range]]:
    """For each dimension, the indexes that this rank holds.

    PyTorch's own helper gives one offset, which is wrong where a strided shard is not one block.
    """
    spans = [[range(size)] if size else [] for size in tensor.shape]
    for axis, placement in enumerate(tensor.placements):
        if placement.is_replicate():
            continue
        if type(placement).__name__ not in ("Shard", "_StridedShard"):
            raise InvalidError(f"the placement {placement!r} is not supported")
        groups = getattr(placement, "split_factor", 1)
        parts, before = tensor.device_mesh.size(axis), spans[placement.dim]
        spans[placement.dim] = [
            span
            for group in range(groups)
            for span in _cut(_cut(before, groups, group), parts, coordinate[axis])
        ]
    return spans


def _boxes(local: torch.Tensor, spans: list[list[range]]) -> list[Box]:
    expected = [sum(map(len, along)) for along in spans]
    if 0 in expected and not local.numel():
        return [Box((0,) * len(spans), local.new_empty(expected))]
    if list(local.shape) != expected:
        raise InvalidError(
            f"the local shard has the shape {list(local.shape)}, but its placements give {expected}"
        )
    boxes = [Box((), local)]
    for dim, along in enumerate(spans):
        starts = [0, *itertools.accumulate(map(len, along))]
        boxes = [
            Box((*offset, span.start), part.narrow(dim, start, len(span)) if along[1:] else part)
            for offset, part in boxes
            for span, start in zip(along, starts, strict=False)
        ]
    return boxes


def is_dtensor(value: object) -> bool:
    return is_instance(value, "torch.distributed.tensor", "DTensor")


def awaited(tensor: Any) -> Any:
    pending = is_instance(
        tensor, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"
    )
    return tensor.wait() if pending else tensor


def local_of(tensor: Any) -> Any:
    if any(placement.is_partial() for placement in tensor.placements):
        raise InvalidError("a Partial placement has no value yet: redistribute the tensor first")
    with torch.no_grad():
        return awaited(tensor.to_local())


def _from_dtensor(tensor: Any) -> Share:
    local, shape = local_of(tensor), tuple(tensor.shape)
    # TorchRec's wrapper, which may hold any boxes whatever the placements say.
    if hasattr(local, "local_offsets"):
        return _from_shards(shape, zip(local.local_offsets(), local.local_shards(), strict=False))
    local, coordinate = readable(local), tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return Share(local.dtype, shape, [], [], True)
    sharded = not all(placement.is_replicate() for placement in tensor.placements)
    return Share(local.dtype, shape, [local], _boxes(local, _spans(tensor, coordinate)), sharded)


def is_checkpointable(tensor: object) -> bool:
    """PyTorch's CheckpointableTensor is any tensor with these attributes."""
    return hasattr(tensor, _PROTOCOL[0]) and all(hasattr(tensor, name) for name in _PROTOCOL)


def gradient_of(parameter: Any) -> Any:
    """Its gradient or None. That of a CheckpointableTensor is marked as holding the same shards."""
    gradient = getattr(parameter, "grad", None)
    if gradient is not None and is_checkpointable(parameter):
        gradient = gradient.detach()
        vars(gradient).update((name, getattr(parameter, name)) for name in _PROTOCOL)
    return gradient


def _from_checkpointable(tensor: Any) -> Share:
    """Whatever lies outside its shards is padding."""
    local, boxes = readable(tensor), []
    if not len(tensor.global_offsets) == len(tensor.local_offsets) == len(tensor.local_sizes):
        raise InvalidError("global_offsets, local_offsets and local_sizes differ in length")
    shards = zip(tensor.global_offsets, tensor.local_offsets, tensor.local_sizes, strict=True)
    for offset, start, size in shards:
        _require_inside(offset, size, tensor.global_shape, "global_shape")
        _require_inside(start, size, local.shape, "local tensor")
        edges = tuple(slice(at, at + length) for at, length in zip(start, size, strict=True))
        boxes.append(Box(tuple(offset), local[edges]))
    nothing = local.new_empty([0] * len(tensor.global_shape))  # which tells the dtype and shape
    if not boxes and nothing.ndim:
        boxes.append(Box(nothing.shape, nothing))
    return Share(local.dtype, tuple(tensor.global_shape), [local], boxes, True)


def _require_inside(offset: Any, size: Any, shape: Any, what: str) -> None:
    edges = zip(offset, size, shape, strict=False)
    if not len(offset) == len(size) == len(shape) or not all(
        0 <= at <= at + length <= end for at, length, end in edges
    ):
        raise InvalidError(
            f"a shard of size {list(size)} at {list(offset)} lies outside the {what} {list(shape)}"
        )


def held_of(value: Any) -> Share:
    if type(value) not in TENSORS:
        if is_dtensor(value):
            return _from_dtensor(value)
        if is_instance(value, "torch.distributed._shard.sharded_tensor", "ShardedTensorBase"):
            shards = [(one.metadata.shard_offsets, one.tensor) for one in value.local_shards()]
            return _from_shards(value.metadata().size, shards)
    local = readable(value)
    return Share(local.dtype, tuple(local.shape), [local], [Box((0,) * local.ndim, local)], False)


def held(name: str, value: object) -> Share:
    if type(value) is Share:
        return value
    try:
        return _from_checkpointable(value) if is_checkpointable(value) else held_of(value)
    except InvalidError as error:
        raise refuse(name, error) from None
