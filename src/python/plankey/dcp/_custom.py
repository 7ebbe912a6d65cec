"""Identifies planning that is not all torch's own: the code, and all that it can read."""

import io
from collections.abc import Iterator, Mapping
from functools import cache, partial
from types import MemberDescriptorType
from typing import Any

import torch
from torch.distributed._shard.sharded_tensor.api import ShardedTensor
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlanner
from torch.distributed.tensor import DTensor

import plankey
from plankey._code import IdentityBuilder
from plankey.dcp._entry import Uncacheable
from plankey.dcp._layouts import Layouts
from plankey.dcp._loaded import Loaded
from plankey.dcp._metadata import is_lazy

# A tensor that is not being loaded, such as a mask, counts by its elements up to this many.
_SMALL_TENSOR = 4096

_TORCH = "torch's planner"
_DEFAULT_ATTRIBUTES = ["state_dict", "original_state_dict", "mappings", "allow_partial_load"]
_DEFAULT_ATTRIBUTES += ["flatten_state_dict", "flatten_sharded_tensors"]


def _ids(value: Any) -> Iterator[int]:
    yield id(value)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _ids(item)


def _attributes(tensor: torch.Tensor) -> dict[str, Any]:
    cls: type = type(tensor)
    slots = [name for name in _slots(cls) if hasattr(tensor, name)]
    return vars(tensor) | {name: getattr(tensor, name) for name in slots}


@cache
def _slots(cls: type) -> list[str]:
    members = [item for base in cls.__mro__ for item in vars(base).items()]
    return [name for name, member in members if type(member) is MemberDescriptorType]


class PlannerCode(IdentityBuilder):
    """Follows `create_local_plan`. The planner's other steps always run, so they need not count.

    A tensor counts by all but its elements, and `Watch` sees to it that those are left alone.
    """

    def __init__(
        self, planner: LoadPlanner, state_dict: dict[str, Any], loaded: Loaded, layouts: Layouts
    ) -> None:
        super().__init__(loaded.modules)
        self.tensors: list[torch.Tensor] = []
        """Those whose elements do not count."""

        self._planner, self._layouts_of_values = planner, layouts
        self._being_loaded = {*_ids(state_dict), *_ids(vars(planner).get("state_dict"))}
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
        self._note_stores()
        if self.named.get("load_id", _TORCH) != _TORCH:
            raise Uncacheable(f"{self.named['load_id']} reads load_id, which is new each time")
        if self._tags:
            self.add("the tensors' attributes", "\n".join(sorted(self._tags)))
        self.identity = self.finish()

    def _name_defaults(self) -> None:
        self.treat_as_named(_DEFAULT_ATTRIBUTES, _TORCH)

    def only_named_members(self, cls: type) -> bool:
        return issubclass(cls, LoadPlanner | torch.Tensor)

    def _note_stores(self) -> None:
        """Makes the attributes that code sets count too, so that `Watch` can notice any write."""
        done = 0
        while done < len(self.followed):  # Each new attribute may lead to more code.
            function, scan = self.followed[done]
            name, done = function.__qualname__, done + 1
            if scan.stores:
                raise Uncacheable(f"{name} sets the variable {min(scan.stores)[1]}")
            self.treat_as_named(sorted(scan.sets), name)
            names = {*scan.attributes, *(use.name for use in scan.uses)}
            if not names.isdisjoint(["setattr", "delattr", "__setattr__"]):
                self.computes_names = self.computes_names or name
            if done == len(self.followed):
                self.follow_all()

    def state(self, thing: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        if isinstance(thing, LoadPlanner):
            for base in type(thing).__mro__:
                module = base.__module__
                if module.startswith("torch.") and module not in self.libraries:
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
        if not issubclass(cls, torch.Tensor):
            return None
        is_small = cls is torch.Tensor and not vars(thing) and thing.numel() <= _SMALL_TENSOR
        return None if is_small and id(thing) not in self._being_loaded else self._tensor(thing)

    def _tensor(self, tensor: torch.Tensor) -> str:
        if id(tensor) in self._numbers:
            return f"tensor {self._numbers[id(tensor)]}"
        number = self._numbers[id(tensor)] = len(self.tensors)
        self.tensors.append(tensor)
        facts: list[object] = [self.class_text(type(tensor), "a tensor", is_value=True)]
        facts.append(self._layouts_of_values.of(tensor))
        with torch._C.DisableTorchFunction():
            facts += tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad, tensor.layout
            facts.append(tensor.layout == torch.strided and tensor.stride())
        tags = _attributes(tensor)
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
