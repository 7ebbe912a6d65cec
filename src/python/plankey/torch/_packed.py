"""Weights that are more than one plain tensor: quantized, packed, or in a subclass."""

import warnings
from typing import Any

import torch

from plankey import InvalidError
from plankey._rules import class_name
from plankey._torch_reader.contents import dtype_name, has_own_dispatch
from plankey._torch_reader.shards import is_dtensor, is_instance, local_of, refuse
from plankey.torch._describe import BOOKKEEPING, PLAIN

# What describes a tensor, and the tensors that it is made of.
Unpacked = tuple[dict[str, object], dict[str, torch.Tensor]]

# PyTorch's kernels keep weights in C++ objects whose classes are named so.
_PACKED = ("PackedParams", "CellParams", "OpContext")
_INFERENCE_TABLES = (
    "fbgemm_gpu.split_table_batched_embeddings_ops_inference",
    "IntNBitTableBatchedEmbeddingBagsCodegen",
)


def _quantized(tensor: torch.Tensor) -> Unpacked:
    scheme = tensor.qscheme()
    about: dict[str, object] = {"qscheme": str(scheme).removeprefix("torch.")}
    inner = {"int_repr": tensor.int_repr()}
    if scheme in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return about | {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}, inner
    inner["scales"] = tensor.q_per_channel_scales()
    inner["zero_points"] = tensor.q_per_channel_zero_points()
    return about | {"axis": tensor.q_per_channel_axis()}, inner


def _flattened(tensor: Any) -> Unpacked:
    try:
        names, context = tensor.__tensor_flatten__()
    except NotImplementedError:
        raise InvalidError(f"{type(tensor).__name__} hides its contents") from None
    about = {"class": class_name(type(tensor)), "context": context}
    return about, {name: getattr(tensor, name) for name in names}


def _placed(whole: Any, local: torch.Tensor, name: str, part: torch.Tensor) -> torch.Tensor:
    """An inner tensor of a DTensor's shard is split as the DTensor is, or is equal everywhere."""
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


def _unpack(tensor: Any) -> Unpacked | None:
    if not has_own_dispatch(tensor):
        return _quantized(tensor) if tensor.is_quantized else None
    if is_dtensor(tensor):
        local = local_of(tensor)
        if hasattr(local, "local_offsets") or not (found := _unpack(local)):
            return None
        return found[0], {
            name: _placed(tensor, local, name, part) for name, part in found[1].items()
        }
    flattens = hasattr(type(tensor), "__tensor_flatten__") and not tensor.is_nested
    return _flattened(tensor) if flattens else None


def unpack(tensor: torch.Tensor) -> Unpacked | None:
    """None for a tensor that is only its elements, or that cannot be taken apart."""
    if found := _unpack(tensor):
        found[0].update(dtype=dtype_name(tensor.dtype), shape=list(tensor.shape))
    return found


def dequantized(tensor: torch.Tensor) -> torch.Tensor | None:
    """The plain numbers that a quantized tensor stands for, if its class offers them."""
    if not tensor.is_quantized and type(tensor).dequantize is torch.Tensor.dequantize:
        return None
    try:
        plain = tensor.dequantize()
    except (TypeError, RuntimeError):  # it means something else by that name, or needs a GPU
        return None
    return plain if isinstance(plain, torch.Tensor) and not has_own_dispatch(plain) else None


def object_state(packed: Any) -> object:
    """What PyTorch would pickle of an object that is written in C++."""
    if not packed._has_method("__getstate__"):
        raise InvalidError(f"{packed._type().qualified_name()} hides its contents")
    return packed._get_method("__getstate__")()


def is_packed(item: Any, levels: int = 2) -> bool:
    """Whether it is quantized weights, or has some within `levels` of lists, tuples and dicts."""
    if type(item) in (list, tuple, dict):
        members = item.values() if type(item) is dict else item
        return levels > 0 and any(is_packed(member, levels - 1) for member in members)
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
        if is_packed(item):
            raise refuse(
                f"{place}.{name}".lstrip("."),
                "TorchScript hides these packed weights: pass the module that it was made from",
            )


def _require_published_tables(root: torch.nn.Module, place: str, tables: torch.nn.Module) -> None:
    """fbgemm keeps these weights in plain attributes. TorchRec's modules make buffers of them."""
    steps = place.split(".")
    holders = (root.get_submodule(".".join(steps[:count])) for count in range(len(steps)))
    if any(cls.__module__.startswith("torchrec.") for one in holders for cls in type(one).__mro__):
        return
    for name in ("weights_dev", "weights_host", "weights_uvm"):
        if name in vars(tables) and vars(tables)[name].numel():
            raise refuse(
                f"{place}.{name}".lstrip("."),
                "these quantized weights are neither a parameter nor a buffer: "
                "fingerprint what split_embedding_weights() gives",
            )


def warn_of_nothing() -> None:
    """For a digest that covers no entry. It blames the caller of the function that calls it."""
    warnings.warn(
        "there is no parameter, buffer or other state to cover, so all such inputs get one digest: "
        "modules in a plain list or dict are not a model's children",
        RuntimeWarning,
        stacklevel=3,
    )


def compound_attributes(module: torch.nn.Module) -> list[str]:
    """The names of the attributes that may hold tensors, other than the registered ones."""
    held = vars(module)
    return sorted([name for name in held.keys() - BOOKKEEPING if type(held[name]) not in PLAIN])


def require_visible(modules: dict[str, torch.nn.Module], in_state_dict: bool) -> None:
    """Refuses weights that neither are parameters or buffers nor, if it counts, in a state dict."""
    script = None  # the prefix of the TorchScript module that was last checked, as a whole
    for place, module in modules.items():
        prefix = f"{place}." if place else ""
        if script is not None and place.startswith(script):
            continue
        if isinstance(module, torch.jit.ScriptModule):
            _require_unpacked_script(place, module)
            script = prefix
            continue
        if is_instance(module, *_INFERENCE_TABLES):
            _require_published_tables(modules[""], place, module)
        names = [name for name in compound_attributes(module) if is_packed(vars(module)[name])]
        if not names or (in_state_dict and _saves_more(module)):
            continue
        raise refuse(
            prefix + names[0],
            "the state dict lacks these quantized weights: pass a dict that has both"
            if in_state_dict
            else "these quantized weights are neither a parameter nor a buffer: use fingerprint",
        )
