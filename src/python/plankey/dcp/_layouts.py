"""What torch's own planning reads of a state dict: never a tensor's elements or its strides."""

from typing import Any

import torch
from torch.distributed.checkpoint import default_planner, planner_helpers
from torch.distributed.checkpoint._traverse import traverse_state_dict_v_2_3
from torch.distributed.tensor import DTensor, Replicate, Shard

from plankey.dcp._loaded import LoadedModules, is_shipped

Path = tuple[str | int, ...]


def old_leaves(state_dict: dict[str, Any]) -> list[tuple[Path, Any]]:
    """The values as torch before 2.4 flattened them, which the default planner may fall back on."""
    leaves: list[tuple[Path, Any]] = []
    traverse_state_dict_v_2_3(state_dict, lambda path, value: leaves.append((path, value)))
    return leaves


def _global_size(value: Any) -> Any:
    """The size that torch compares with the saved one."""
    is_checkpointable = getattr(default_planner, "_is_checkpointable_tensor", None)  # from 2.14
    if is_checkpointable and hasattr(value, "global_shape") and is_checkpointable(value):
        return torch.Size(value.global_shape)
    return None if getattr(value, "size", None) is None else value.size()


def _numbers(sequence: Any) -> list[int]:
    return [number.__index__() for number in sequence]


def _is_computed(value: Any) -> bool:
    """Whether torch would work out its chunk from nothing but its mesh, placements and shape."""
    return (
        type(value) is DTensor
        and not vars(value)
        and type(value._local_tensor) is torch.Tensor
        and not hasattr(value._local_tensor, "__create_chunk_list__")
        and all(type(placement) in (Shard, Replicate) for placement in value.placements)
    )


class Layouts:
    """Asks each value once. Torch is slow to work out a DTensor's chunk, and a model's tensors have
    few shapes, so those share an answer where no code but torch's own has a say in it."""

    def __init__(self, loaded: LoadedModules) -> None:
        self._is_helper_patched = "planner_helpers._create_chunk_list" in loaded.functions
        self._may_share = (
            not loaded.functions
            and is_shipped(DTensor.__create_chunk_list__)
            and DTensor.size is torch.Tensor.size is torch._C.TensorBase.size
        )
        self._known: dict[object, tuple[str, object]] = {}  # with the value, to hold its ids

    def of(self, value: Any) -> str | None:
        known = self._known.get(id(value))
        if known is None:
            if not isinstance(value, torch.Tensor) and not hasattr(value, "__create_chunk_list__"):
                return None
            like: object = id(value)
            if self._may_share and _is_computed(value):
                like = id(value.device_mesh), value.placements, value.shape
            if like not in self._known:
                self._known[like] = self._describe(value), value
            known = self._known[id(value)] = self._known[like][0], value
        return known[0]

    def _describe(self, value: Any) -> str:
        chunks: Any = None
        if isinstance(value, DTensor) and value.device_mesh.get_coordinate() is None:
            pass
        elif not self._is_helper_patched:
            chunks = planner_helpers._create_chunk_list(value)
        elif hasattr(value, "__create_chunk_list__"):
            chunks = value.__create_chunk_list__()
        boxes = (
            None if chunks is None else [(_numbers(c.offsets), _numbers(c.sizes)) for c in chunks]
        )
        size = _global_size(value)
        # Torch takes a list for another size than the tuple of the same numbers.
        return repr((isinstance(size, tuple), None if size is None else _numbers(size), boxes))
