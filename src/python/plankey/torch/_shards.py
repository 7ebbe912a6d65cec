"""What this rank holds of a plain tensor, a DTensor or a ShardedTensor."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from plankey import InvalidError, _tensor
from plankey.torch._contents import readable

_DEEPEST = 32


class Box(NamedTuple):
    offset: tuple[int, ...]
    tensor: torch.Tensor


class Held(NamedTuple):
    dtype: torch.dtype | None  # None where this rank cannot know it
    shape: tuple[int, ...]
    local: list[torch.Tensor]  # as this rank stores them
    boxes: list[Box]  # the same elements, by their place in the whole
    sharded: bool


def refuse(name: str, cause: object) -> InvalidError:
    place = _tensor.place(name)
    error = InvalidError(f"{place}: {cause}")
    error.path = place
    return error


def _is(value: object, module: str, name: str) -> bool:
    """isinstance, without importing a module that takes seconds to load and may be absent."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _from_shards(shape: Iterable[int], shards: Iterable[tuple[Iterable[int], Any]]) -> Held:
    """Takes the dtype from the shards, since TorchRec's wrapper always claims float32."""
    boxes = [Box(tuple(offset), readable(tensor)) for offset, tensor in shards]
    local = [box.tensor for box in boxes]
    return Held(local[0].dtype if local else None, tuple(shape), local, boxes, True)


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


def _from_dtensor(tensor: Any) -> Held:
    if any(placement.is_partial() for placement in tensor.placements):
        raise InvalidError("a Partial placement has no value yet: redistribute the tensor first")
    with torch.no_grad():
        local, shape = tensor.to_local(), tuple(tensor.shape)
    if _is(local, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        local = local.wait()
    # TorchRec's wrapper, which may hold any boxes whatever the placements say.
    if hasattr(local, "local_offsets"):
        return _from_shards(shape, zip(local.local_offsets(), local.local_shards(), strict=False))
    local, coordinate = readable(local), tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return Held(local.dtype, shape, [], [], True)
    sharded = not all(placement.is_replicate() for placement in tensor.placements)
    return Held(local.dtype, shape, [local], _boxes(local, _spans(tensor, coordinate)), sharded)


def held_of(value: Any) -> Held:
    if _is(value, "torch.distributed.tensor", "DTensor"):
        return _from_dtensor(value)
    if _is(value, "torch.distributed._shard.sharded_tensor", "ShardedTensorBase"):
        shards = [(shard.metadata.shard_offsets, shard.tensor) for shard in value.local_shards()]
        return _from_shards(value.metadata().size, shards)
    local = readable(value)
    return Held(local.dtype, tuple(local.shape), [local], [Box((0,) * local.ndim, local)], False)


def held(name: str, value: object) -> Held:
    try:
        return held_of(value)
    except InvalidError as error:
        raise refuse(name, error) from None


def _flatten(mapping: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > _DEEPEST:
        raise refuse(prefix[:-1], f"nested deeper than {_DEEPEST} levels")
    for key, value in mapping.items():
        if not isinstance(key, str | int):
            raise InvalidError(f"a state dict's keys are str or int, not {type(key).__name__}")
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def by_name(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in named:
        if name in found:
            raise refuse(name, "two entries have this name")
        found[name] = value
    return found


def entries(source: object) -> dict[str, Any]:
    """A module's state dict, or a mapping with the keys of nested ones joined by dots."""
    state = source.state_dict() if isinstance(source, torch.nn.Module) else source
    if not isinstance(state, Mapping):
        raise InvalidError(f"expected a module or a state dict, not {type(source).__name__}")
    return by_name(_flatten(state, "", 1))


def gradients(parameters: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    every = ((f"{name}.grad", getattr(value, "grad", None)) for name, value in parameters)
    found = [(name, gradient) for name, gradient in every if gradient is not None]
    if not found:
        raise InvalidError("there are no gradients: call this between backward() and zero_grad()")
    return found
