"""All that one rank's load plan depends on."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint._traverse import traverse_state_dict_v_2_3
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlanner
from torch.distributed.checkpoint.planner_helpers import _create_chunk_list
from torch.distributed.tensor import DTensor

import plankey
from plankey.dcp._entry import FORMAT, Uncacheable
from plankey.dcp._metadata import Source

Path = tuple[str | int, ...]


def inherits(instance: object, base: type, method: str) -> bool:
    """Whether the instance's method is the one that `base` defines."""
    bound = getattr(instance, method)
    same = getattr(bound, "__func__", None) is getattr(base, method)
    return same and isinstance(instance, base) and bound.__self__ is instance


def old_leaves(state_dict: dict[str, Any]) -> list[tuple[Path, Any]]:
    """The values as torch before 2.4 flattened them, which the default planner may fall back on."""
    leaves: list[tuple[Path, Any]] = []
    traverse_state_dict_v_2_3(state_dict, lambda path, value: leaves.append((path, value)))
    return leaves


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}".replace("__mp_main__.", "__main__.", 1)


class _Layouts:
    """Describes values by what a plan can see of them: never their contents or their strides."""

    def __init__(self, with_types: bool) -> None:
        self._with_types = with_types
        self._known: dict[object, tuple[object, object]] = {}  # with the value, to hold its id

    def of(self, value: Any) -> object:
        if not isinstance(value, torch.Tensor) and not hasattr(value, "__create_chunk_list__"):
            return _name(type(value)) if self._with_types else None
        # Finding a DTensor's chunk is slow, and a model's tensors share a few shapes.
        like: object = id(value)
        if type(value) is DTensor and type(value._local_tensor) is torch.Tensor:
            placements = tuple((type(placement), placement) for placement in value.placements)
            like = (id(value.device_mesh), placements, value.shape, value.dtype)
        if like not in self._known:
            self._known[like] = self._describe(value), value
        return self._known[like][0]

    def _describe(self, value: Any) -> object:
        layout: dict[str, object] = {}
        if getattr(value, "size", None) is not None:
            layout["shape"] = tuple(value.size())
        if not isinstance(value, DTensor) or value.device_mesh.get_coordinate() is not None:
            chunks = _create_chunk_list(value)
            layout["chunks"] = [(tuple(chunk.offsets), tuple(chunk.sizes)) for chunk in chunks]
        if self._with_types:
            layout["type"] = _name(type(value)), str(getattr(value, "dtype", None))
        return layout


def _custom_part(planner: LoadPlanner) -> object:
    if getattr(planner, "__plankey__", None) is None:
        raise Uncacheable(
            f"{_name(type(planner))} has its own create_local_plan: to cache its plans, give it a "
            "__plankey__ method that returns its settings"
        )
    place = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else None
    return planner, place


def plan_context(
    planner: LoadPlanner, state_dict: dict[str, Any], source: Source
) -> plankey.Context:
    """The context for a planner that has been set up with `state_dict`.

    The default `create_local_plan` reads only the attributes below, so a subclass that keeps it is
    covered whatever else it changes.
    """
    custom = not inherits(planner, DefaultLoadPlanner, "create_local_plan")
    layouts = _Layouts(with_types=custom)

    def nested(values: dict[str, Any]) -> object:
        return [(path, layouts.of(value)) for path, value in old_leaves(values)]

    parts: dict[str, object] = {
        "planner": _name(type(planner)),
        "reader": _name(source.reader),
        "rank": source.rank,
        "metadata": source.checksum,
    }
    if custom:
        parts["custom"] = _custom_part(planner), nested(state_dict)
    if isinstance(planner, DefaultLoadPlanner):
        flat: Mapping[str, Any] = getattr(planner, "state_dict", {})
        parts["values"] = [(name, layouts.of(value)) for name, value in flat.items()]
        parts["nesting"] = planner.flatten_state_dict and nested(planner.original_state_dict)
        parts["flatten_sharded_tensors"] = planner.flatten_sharded_tensors
        parts["allow_partial_load"] = planner.allow_partial_load
    for name in parts.keys() & {"custom", "values", "nesting"}:
        parts[name] = plankey.key(parts[name])  # each rank's context is stored, so keep it short
    identity = {"name": "torch.distributed.checkpoint", "version": str(torch.__version__)}
    return plankey.Context({"planner": {**identity, "adapter": FORMAT}, "inputs": parts})
