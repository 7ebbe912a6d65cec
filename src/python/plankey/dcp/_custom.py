"""Identifies planning that is not all torch's own: the code, and all that it can read."""

import io
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import torch
from torch.distributed._shard.sharded_tensor.api import ShardedTensor
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlanner
from torch.distributed.tensor import DTensor

import plankey
from plankey._code import Identity, IdentityBuilder
from plankey._rules import attributes
from plankey.dcp._entry import Uncacheable
from plankey.dcp._layouts import Layouts
from plankey.dcp._loaded import LoadedModules
from plankey.dcp._metadata import is_lazy

_TORCH = "torch's planner"
_DEFAULT_ATTRIBUTES = ["state_dict", "original_state_dict", "mappings", "allow_partial_load"]
_DEFAULT_ATTRIBUTES += ["flatten_state_dict", "flatten_sharded_tensors"]


class PlannerCode(IdentityBuilder):
    """Follows `create_local_plan`. The planner's other steps always run, so they need not count.

    A tensor counts by all but its elements, which are a condition if a run reads them.
    """

    def __init__(
        self, planner: LoadPlanner, loaded: LoadedModules, layouts: Layouts, before: Identity | None
    ) -> None:
        super().__init__(loaded.modules, watched=True, before=before)
        self.tensors: dict[str, torch.Tensor] = {}
        """By their numbers, in the order in which they were met."""

        self._planner, self._layouts_of_values = planner, layouts
        self._numbers: dict[int, int] = {}
        self._tags: list[str] = []
        self._ranks_of = cache(lambda mesh: plankey.key(mesh.mesh.tolist()).hex())

        self.treat_as_named(["create_local_plan"], _TORCH)
        if loaded.functions:
            self.treat_as_named(loaded.names, _TORCH)
        if not isinstance(planner, DefaultLoadPlanner):
            self._name_defaults()
        for name, member in vars(DefaultLoadPlanner).items():
            if callable(member) and name != "create_local_plan":  # such as lookup_tensor
                self.when_named(name, self._name_defaults)
        for place, patch in loaded.functions.items():
            self.add(place, patch)
        for place, member in (loaded.methods | loaded.settings).items():
            self.when_named(place.rpartition(".")[2], partial(self.add, place, member))
        self.add("planner", planner)
        self.follow_all()
        if self.named.get("load_id", _TORCH) != _TORCH:
            raise Uncacheable(f"{self.named['load_id']} reads load_id, which is new each time")
        if self._tags:
            self.add("the tensors' attributes", "\n".join(sorted(self._tags)))
        self.identity = self.finish()

    def _name_defaults(self) -> None:
        self.treat_as_named(_DEFAULT_ATTRIBUTES, _TORCH)

    def only_named_members(self, cls: type) -> bool:
        return issubclass(cls, LoadPlanner | torch.Tensor)

    def state(self, thing: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        if isinstance(thing, LoadPlanner):
            for base in type(thing).__mro__:
                module = base.__module__
                if module.startswith("torch.") and module not in self.libraries.also:
                    # This base's code is not followed, so it may read any attribute.
                    self.computes_names = self.computes_names or base.__name__
        if thing is self._planner:
            for name, item in attributes.items():
                self.when_named(name, partial(self.add, f"planner.{name}", item))
            return {}
        if isinstance(thing, LoadPlanner):
            self._name_defaults()
        elif hasattr(type(thing), "__create_chunk_list__"):
            return {**attributes, "(layout)": self._layouts_of_values.of(thing)}
        return attributes

    def stand_in(self, thing: Any) -> str | None:
        cls = type(thing)
        if is_lazy(thing):  # The key has the file's checksum.
            if issubclass(cls, Mapping):
                self.treat_as_named(["storage_data"], _TORCH)
            return cls.__name__
        if cls is io.BytesIO:
            return f"BytesIO {thing.tell()} {plankey.key(thing.getvalue())}"
        return self._tensor(thing) if issubclass(cls, torch.Tensor) else None

    def _tensor(self, tensor: torch.Tensor) -> str:
        if id(tensor) in self._numbers:
            return f"tensor {self._numbers[id(tensor)]}"
        number = self._numbers[id(tensor)] = len(self.tensors)
        self.tensors[f"number {number}"] = tensor
        facts: list[object] = [self.class_text(type(tensor), "a tensor", is_value=True)]
        facts.append(self._layouts_of_values.of(tensor))
        with torch._C.DisableTorchFunction():
            facts += tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad, tensor.layout
            facts.append(tensor.layout == torch.strided and tensor.stride())
        tags = vars(tensor) | attributes(tensor)
        if isinstance(tensor, DTensor):
            mesh = tensor.device_mesh
            facts += tensor.placements, mesh.shape, mesh.mesh_dim_names, mesh.get_coordinate()
            tags["device_mesh"] = _Later(self._ranks_of, mesh)
        elif isinstance(tensor, ShardedTensor):
            facts += [(self._tensor(s.tensor), s.metadata) for s in tensor.local_shards()]
            facts.append(tensor.metadata().tensor_properties)
            tags["shards_metadata"] = _Later(lambda: repr(tensor.metadata()))
            tags["sharding_spec"] = _Later(lambda: repr(tensor.sharding_spec()))
        for name, item in tags.items():
            held = item if type(item) in (list, tuple) and item else [item]
            if all(isinstance(one, torch.Tensor) for one in held):
                # A wrapper's own methods hand these out, with no need to name them.
                facts += name, *map(self._tensor, held)
            else:
                self.when_named(name, partial(self._tag, number, name, item))
        return repr(facts)

    def _tag(self, number: int, name: str, item: Any) -> None:
        item = item() if type(item) is _Later else item
        self._tags.append(f"{number} {name} {self.text(item, f'the attribute {name} of a tensor')}")


class _Later(partial[object]):
    """A fact about all ranks, which is worked out only if the code names it."""
