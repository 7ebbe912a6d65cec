"""Weights that are more than one plain tensor: quantized, packed, or in a subclass."""

from typing import Any

import torch

from plankey import InvalidError
from plankey._rules import class_name
from plankey._torch_reader.contents import dtype_name, has_own_dispatch
from plankey._torch_reader.shards import is_dtensor, local_of, refuse

# What describes a tensor, and the tensors that it is made of.
Parts = tuple[dict[str, object], dict[str, torch.Tensor]]

# PyTorch's kernels keep weights in C++ objects whose classes are named so.
_PACKED = ("PackedParams", "CellParams", "OpContext")


def _quantized(tensor: torch.Tensor) -> Parts:
    scheme = tensor.qscheme()
    about: dict[str, object] = {"qscheme": str(scheme).removeprefix("torch.")}
    parts = {"int_repr": tensor.int_repr()}
    if scheme in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return about | {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}, parts
    parts["scales"] = tensor.q_per_channel_scales()
    parts["zero_points"] = tensor.q_per_channel_zero_points()
    return about | {"axis": tensor.q_per_channel_axis()}, parts


def _flattened(tensor: Any) -> Parts:
    try:
        names, context = tensor.__tensor_flatten__()
    except NotImplementedError:
        raise InvalidError(f"{type(tensor).__name__} hides its contents") from None
    about = {"class": class_name(type(tensor)), "context": context}
    return about, {name: getattr(tensor, name) for name in names}


def _placed(whole: Any, local: torch.Tensor, name: str, part: torch.Tensor) -> torch.Tensor:
    """A part of a DTensor's local tensor is sharded as that is, or else is the same everywhere."""
    dims = {place.dim for place in whole.placements if hasattr(place, "dim")}
    if part.ndim == local.ndim and all(part.shape[dim] == local.shape[dim] for dim in dims):
        shape = [whole.shape[dim] if dim in dims else size for dim, size in enumerate(part.shape)]
        like = torch.empty(shape, device="meta")
        return type(whole).from_local(  # type: ignore[no-any-return]
            part, whole.device_mesh, whole.placements, shape=like.shape, stride=like.stride()
        )
    if not dims or part.numel() == 1:
        return part
    raise InvalidError(
        f"the placements do not say how {type(local).__name__}'s {name} is sharded: "
        "pass the full_tensor()"
    )


def _parts(tensor: Any) -> Parts | None:
    if not has_own_dispatch(tensor):
        return _quantized(tensor) if tensor.is_quantized else None
    if is_dtensor(tensor):
        local = local_of(tensor)
        if hasattr(local, "local_offsets") or not (found := _parts(local)):
            return None
        return found[0], {
            name: _placed(tensor, local, name, part) for name, part in found[1].items()
        }
    flattens = hasattr(type(tensor), "__tensor_flatten__") and not tensor.is_nested
    return _flattened(tensor) if flattens else None


def parts_of(tensor: torch.Tensor) -> Parts | None:
    """None for a tensor that is only its elements, or that cannot be taken apart."""
    if found := _parts(tensor):
        found[0].update(dtype=dtype_name(tensor.dtype), shape=list(tensor.shape))
    return found


def dequantized(tensor: torch.Tensor) -> torch.Tensor | None:
    if tensor.is_quantized or type(tensor).dequantize is not torch.Tensor.dequantize:
        return tensor.dequantize()
    return None


def object_state(packed: Any) -> object:
    """What PyTorch would pickle of an object that is written in C++."""
    if not packed._has_method("__getstate__"):
        raise InvalidError(f"{packed._type().qualified_name()} hides its contents")
    return packed._get_method("__getstate__")()


def _is_packed(item: Any) -> bool:
    if type(item) is torch.ScriptObject:
        name = item._type().qualified_name()
        return any(word in name for word in _PACKED)
    return type(item) is torch.Tensor and item.is_quantized


def _saves_more(module: torch.nn.Module) -> bool:
    """Whether it adds to its state dict in a way of its own."""
    return bool(module._state_dict_hooks) or any(
        getattr(type(module), name) is not getattr(torch.nn.Module, name)
        for name in ("_save_to_state_dict", "state_dict", "get_extra_state")
    )


def _require_unpacked_script(place: str, module: Any) -> None:
    if not module._c.hasattr("training"):
        raise refuse(place or "model", "a frozen module keeps its weights in its code")
    for name, item in torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"]:  # type: ignore[attr-defined]
        if _is_packed(item):
            raise refuse(
                f"{place}.{name}".lstrip("."),
                "TorchScript hides these packed weights: pass the module that it was made from",
            )


def require_visible(root: torch.nn.Module, in_state_dict: bool) -> None:
    """Refuses weights that neither are parameters or buffers nor, if it counts, in a state dict."""
    script = None  # the prefix of the TorchScript module that was last checked, as a whole
    for place, module in root.named_modules():
        prefix = f"{place}." if place else ""
        if script is not None and place.startswith(script):
            continue
        if isinstance(module, torch.jit.ScriptModule):
            _require_unpacked_script(place, module)
            script = prefix
            continue
        name = next((name for name, item in vars(module).items() if _is_packed(item)), None)
        if name is None or (in_state_dict and _saves_more(module)):
            continue
        raise refuse(
            prefix + name,
            "the state dict lacks these quantized weights: pass a dict that has both"
            if in_state_dict
            else "these quantized weights are neither a parameter nor a buffer: use fingerprint",
        )
