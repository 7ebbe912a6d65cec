"""PyTorch's tensors with their elements, and their sizes, dtypes, devices and placements."""

import ctypes
import math
from typing import Any

import torch

from plankey._codec._kinds import Kind, Unstorable
from plankey._core import InvalidError, decode, encode
from plankey._torch_reader.contents import chunks, dtype_name
from plankey._torch_reader.shards import held_of


def _dtype(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"PyTorch has no dtype {name!r}")
    return dtype


def elements(tensor: torch.Tensor) -> dict[str, Any]:
    """As a general plan holds it, for any language to read."""
    held = held_of(tensor)
    [local] = held.local
    parts = (part.contiguous() for part in chunks(local, (1 << 28) // local.itemsize))
    data = b"".join(ctypes.string_at(part.data_ptr(), part.nbytes) for part in parts)
    # On each rank, a tensor that was made on its own GPU comes back on its own GPU.
    is_current = local.is_cuda and local.device.index == torch.cuda.current_device()
    device = "cuda" if is_current else str(local.device)
    return {"data": data, "dtype": dtype_name(local.dtype), "shape": held.shape, "device": device}


def from_elements(dtype: str, shape: list[int], data: bytes, device: str) -> torch.Tensor:
    tensor = torch.empty(0, dtype=_dtype(dtype), device="cpu")
    if len(data) != math.prod(shape) * tensor.itemsize:
        raise ValueError(f"{len(data)} bytes are not a {dtype} tensor of {shape}")
    if data:
        tensor = torch.frombuffer(bytearray(data), dtype=tensor.dtype)
    return tensor.reshape(shape).to(torch.device(device), copy=True)


def _parts(tensor: torch.Tensor) -> list[Any]:
    if tensor.grad_fn is not None or tensor.grad is not None:
        raise Unstorable("it holds a tensor with a gradient or its history: detach it")
    if tensor.layout != torch.strided or vars(tensor):
        raise Unstorable("it holds a tensor that is sparse or has attributes")
    try:
        held = elements(tensor)
    except InvalidError as error:
        raise Unstorable(str(error)) from None
    return [held["dtype"], list(held["shape"]), held["data"], held["device"], tensor.requires_grad]


def _tensor(parts: list[Any]) -> torch.Tensor:
    return from_elements(*parts[:-1]).requires_grad_(parts[-1])


def _placement(parts: list[Any]) -> Any:
    from torch.distributed.tensor import Placement

    from plankey.torch import restore

    if not isinstance(placement := restore(decode(*parts)), Placement):
        raise ValueError("it is no placement that this process knows")
    return placement


def _returned(parts: list[Any]) -> Any:
    """One of the tuples that `sort`, `topk` and the like return."""
    [cls] = (cls for cls in torch.return_types.all_return_types if cls.__name__ == parts[0])
    return cls(parts[1:])


KINDS = {
    "return_types": Kind(lambda items: [type(items).__name__, *items], _returned),
    "Placement": Kind(lambda placement: [encode(placement)], _placement),
    "Tensor": Kind(_parts, _tensor),
    "Parameter": Kind(_parts, lambda parts: torch.nn.Parameter(_tensor(parts), parts[-1])),
    "Size": Kind(tuple, torch.Size),
    "dtype": Kind(lambda dtype: [dtype_name(dtype)], lambda parts: _dtype(*parts)),
    "device": Kind(lambda device: [str(device)], lambda parts: torch.device(*parts)),
}
