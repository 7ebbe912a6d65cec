"""FSDP1 keeps flat shards in plain tensors, which look like replicas. This finds their places."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from plankey import InvalidError
from plankey._torch_reader.contents import readable
from plankey._torch_reader.shards import Box, Share
from plankey.torch._ranks import is_distributed

_PASS_BOTH = (
    "FSDP1 holds this as flat shards, which only their model can put together: pass the FSDP "
    'model and its optimizer themselves, as {"model": model, "optim": optimizer}'
)
_PASS_WHOLE = (
    "these flat shards of FSDP1's cannot be put together: pass what "
    "torch.distributed.checkpoint.state_dict.get_state_dict gives"
)


def is_flattened(tensor: object) -> bool:
    return isinstance(tensor, torch.Tensor) and "_fsdp_flattened" in vars(tensor)


def placed_shards(root: torch.nn.Module, modules: Iterable[torch.nn.Module]) -> Any:
    """A context in which no state dict is of the local type, which holds flat shards."""
    for module in modules:
        kind = vars(module).get("_state_dict_type")
        if getattr(kind, "name", None) == "LOCAL_STATE_DICT":
            from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType

            return FullyShardedDataParallel.state_dict_type(root, StateDictType.SHARDED_STATE_DICT)
    return contextlib.nullcontext()


def _blocks(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[list[int], list[int]]]:
    """The offset and size of each box that makes up a range of a row-major tensor's elements."""
    steps = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    while start < stop:
        offset = [start // step % size for step, size in zip(steps, shape, strict=True)]
        dim = next(d for d, step in enumerate(steps) if start % step == 0 and step <= stop - start)
        count = min((stop - start) // steps[dim], shape[dim] - offset[dim])
        yield offset, [*[1] * dim, count, *shape[dim + 1 :]]
        start += count * steps[dim]


class _Part(NamedTuple):
    """One of the model's own parameters, within a FlatParameter."""

    flat: Any
    number: int

    def held(self, tensor: Any, is_flat: bool) -> Any:
        """Of a tensor that is laid out as the FlatParameter's shard, or as this part of that."""
        if not isinstance(tensor, torch.Tensor) or not tensor.ndim:  # such as a count of steps
            return tensor
        flat, number = self
        shape, shard = tuple(flat._shapes[number]), flat._shard_param_infos[number]
        at, count = shard.offset_in_shard or 0, shard.numel_in_shard or 0
        if flat._param_extensions[number] is not None:  # tensor parallelism cut it first
            raise InvalidError(_PASS_WHOLE)
        if not is_flat and tensor.shape == shape:
            return tensor
        if tensor.shape != (flat._sharded_size if is_flat else (count,)):
            raise InvalidError(_PASS_WHOLE)
        local = readable(tensor)[at : at + count] if is_flat else readable(tensor)

        dims = list(range(len(shape)))  # in the order of memory, which channels_last changes
        if hasattr(flat, "_contiguities") and not flat._contiguities[number]:
            dims.sort(key=lambda dim: -flat._strides[number][dim])
        back = [dims.index(dim) for dim in range(len(shape))]
        start, boxes, rest = shard.intra_param_start_idx or 0, [], local
        for offset, size in _blocks([shape[dim] for dim in dims], start, start + count):
            block, rest = rest[: math.prod(size)], rest[math.prod(size) :]
            boxes.append(Box(tuple(offset[dim] for dim in back), block.view(size).permute(back)))
        return Share(local.dtype, shape, [local], boxes, True)


class Flats:
    """The FlatParameters of all the models that one call was given."""

    def __init__(self) -> None:
        self._parts: dict[int, list[_Part]] = {}  # by the id of a parameter of either kind
        self._order: dict[int, int] = {}  # of the modules

    def add(self, flats: Iterable[Any], modules: Iterable[torch.nn.Module]) -> None:
        for flat in flats:
            self._parts[id(flat)] = parts = [_Part(flat, i) for i in range(len(flat._shapes))]
            self._parts |= {id(own): [p] for own, p in zip(flat._params or (), parts, strict=False)}
        for module in modules if self._parts else ():
            self._order.setdefault(id(module), len(self._order))
            for parameter in module._parameters.values():
                self._order.setdefault(id(parameter), self._order[id(module)])

    def _parts_of(self, parameter: Any) -> list[_Part]:
        """None are needed for a parameter that is whole."""
        unknown = is_flattened(parameter) and id(parameter) not in self._parts
        if unknown and parameter.ndim == 1 and is_distributed() and dist.get_world_size() > 1:
            raise InvalidError(_PASS_BOTH)
        return self._parts.get(id(parameter), [])

    def placed(self, name: str, parameter: Any, tensor: Any) -> Iterator[tuple[str, Any]]:
        """A parameter's elements or its gradient, under the name of each parameter that it is."""
        parts = self._parts_of(parameter)
        if not parts or parameter is not parts[0].flat:
            yield name, parts[0].held(tensor, False) if parts else tensor
            return
        prefix, flat = name.removesuffix("_flat_param"), parameter
        found = {}
        for part, info, path in zip(parts, flat._param_infos, flat._fqns, strict=True):
            found[id(info.module), info.param_name] = held = part.held(tensor, True)
            yield prefix + path, held
        for tie in flat._shared_param_infos:
            path = f"{tie.module_name}.{tie.param_name}".lstrip(".")
            yield prefix + path, found[id(tie.prim_module), tie.prim_param_name]

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        """Its state dict as it would be without FSDP1, over the same `model.parameters()`."""
        whole: dict[str, Any] = {**optimizer.state_dict(), "state": {}}
        groups, done = [], 0
        for group, saved in zip(optimizer.param_groups, whole["param_groups"], strict=True):
            members: list[tuple[Any, _Part | None]] = []
            for own in group["params"]:
                parts: Sequence[_Part | None] = self._parts_of(own)
                members += [(own, part) for part in parts or [None]]
            if any(part and own is part.flat for own, part in members):
                members.sort(key=lambda member: self._position(*member))
            for number, (own, part) in enumerate(members, done):
                whole["state"][number] = {
                    name: part.held(item, own is part.flat) if part else item
                    for name, item in optimizer.state.get(own, {}).items()
                }
            groups.append({**saved, "params": list(range(done, done := done + len(members)))})
        return {**whole, "param_groups": groups}

    def _position(self, parameter: Any, part: _Part | None) -> int:
        owner = part.flat._param_infos[part.number].module if part else parameter
        return self._order.get(id(owner), len(self._order))
