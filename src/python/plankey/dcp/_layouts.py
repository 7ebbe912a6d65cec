"""What torch's own planning reads of a state dict: never a tensor's elements or its strides."""

from typing import Any

import torch
from torch.distributed.checkpoint import default_planner, planner_helpers
from torch.distributed.checkpoint._traverse import traverse_state_dict_v_2_3
from torch.distributed.tensor import DTensor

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


class Layouts:
    """Asks each value once, and never answers for one with another's chunks.

    Two DTensors that are alike in mesh, placements and shape may still declare different ones.
    """

    def __init__(self, is_helper_patched: bool) -> None:
        self._is_helper_patched = is_helper_patched
        self._known: dict[int, tuple[str, object]] = {}  # with the value, to hold its id

    def of(self, value: Any) -> str | None:
        if not isinstance(value, torch.Tensor) and not hasattr(value, "__create_chunk_list__"):
            return None
        if id(value) not in self._known:
            self._known[id(value)] = self._describe(value), value
        return self._known[id(value)][0]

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


def _numbers(sequence: Any) -> list[int]:
    return [number.__index__() for number in sequence]
