"""The forms of placements, device meshes and DTensor specs."""

import sys
import weakref
from typing import Any

from torch.utils._python_dispatch import _disable_current_modes

from plankey._rules import Rule, attribute_reader, class_name, refuse_local_class

MESH = "torch.DeviceMesh"

# A plan names its mesh in each of thousands of specs.
_meshes: weakref.WeakKeyDictionary[Any, dict[str, object]] = weakref.WeakKeyDictionary()


def is_subclass(cls: type, module: str, name: str) -> bool:
    """Imports nothing, since these modules are slow to load and some builds lack them."""
    return issubclass(cls, getattr(sys.modules.get(f"torch.distributed.{module}"), name, ()))


def native_classes(cls: type) -> list[Any]:
    """The bases of a placement that are written in C++, nearest first."""
    return [base for base in cls.__mro__ if base.__module__.startswith("torch._C")]


def native_fields(cls: type) -> list[str]:
    """The fields of a placement that PyTorch keeps in C++."""
    return [
        name
        for base in native_classes(cls)
        for name, member in vars(base).items()
        if isinstance(member, property)
    ]


def _placement_rule(cls: type) -> Rule:
    """Placements were once dataclasses, so this is a dataclass's form."""
    fields, attributes = native_fields(cls), attribute_reader(cls)
    refuse_local_class(cls, fields)
    return Rule(
        class_name(cls),
        lambda placement: (
            {name: getattr(placement, name) for name in fields} | attributes(placement)
        ),
    )


def _spec_rule(cls: type) -> Rule:
    attributes = attribute_reader(cls)
    refuse_local_class(cls, ())
    # A spec remembers its Python hash, which differs between processes.
    return Rule(class_name(cls), lambda spec: attributes(spec) | {"_hash": None})


def _mesh_form(mesh: Any) -> dict[str, object]:
    if mesh not in _meshes:
        with _disable_current_modes():  # such as fake tensors
            # Of a slice, `mesh.mesh` holds only the caller's own group, so ranks would disagree.
            if hasattr(mesh, "_rank_map"):
                groups = mesh._layout.remap_to_tensor(mesh._rank_map)
            else:
                groups = mesh.mesh.unsqueeze(0)
            ranks = groups.flatten().tolist()
        run = range(ranks[0], ranks[0] + len(ranks)) if ranks else range(0)
        _meshes[mesh] = {
            "device_type": mesh.device_type,
            "names": mesh.mesh_dim_names,
            "shape": tuple(groups.shape[1:]),
            "ranks": run if ranks == list(run) else ranks,
        }
    return _meshes[mesh]


def rule_for(cls: type) -> Rule | None:
    if is_subclass(cls, "tensor.placement_types", "Placement") and native_classes(cls):
        return _placement_rule(cls)
    if is_subclass(cls, "tensor._dtensor_spec", "DTensorSpec"):
        return _spec_rule(cls)
    if class_name(cls) == "torch.distributed.device_mesh.DeviceMesh":
        return Rule(MESH, _mesh_form)
    return None
