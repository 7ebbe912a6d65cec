"""PyTorch's tensors with their elements, and their sizes, dtypes and devices."""

import ctypes
import math
from typing import Any

import torch

from plankey._codec._kinds import Kind, Unstorable
from plankey._core import InvalidError
from plankey._torch_reader.contents import chunks, dtype_name, readable


def _dtype(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"PyTorch has no dtype {name!r}")
    return dtype


def elements_of(tensor: torch.Tensor) -> bytes:
    """Those of a readable tensor, in row-major order."""
    parts = (part.contiguous() for part in chunks(tensor, (1 << 28) // tensor.itemsize))
    return b"".join(ctypes.string_at(part.data_ptr(), part.nbytes) for part in parts)


def tensor_of(dtype_name: str, shape: list[int], elements: bytes) -> torch.Tensor:
    dtype = _dtype(dtype_name)
    if len(elements) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{len(elements)} bytes are not a {dtype_name} tensor of {shape}")
    if not elements:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(elements), dtype=dtype).reshape(shape).clone()


def _parts(tensor: torch.Tensor) -> list[Any]:
    if tensor.grad_fn is not None or tensor.grad is not None:
        raise Unstorable("it holds a tensor with a gradient or its history: detach it")
    if tensor.layout != torch.strided or vars(tensor):
        raise Unstorable("it holds a tensor that is sparse or has attributes")
    try:
        elements = elements_of(readable(tensor))
    except InvalidError as error:
        raise Unstorable(str(error)) from None
    # On each rank, a tensor that was made on its own GPU comes back on its own GPU.
    is_current = tensor.is_cuda and tensor.device.index == torch.cuda.current_device()
    device = "cuda" if is_current else str(tensor.device)
    return [dtype_name(tensor.dtype), list(tensor.shape), elements, device, tensor.requires_grad]


def _tensor(parts: list[Any]) -> torch.Tensor:
    *content, device, requires_grad = parts
    return tensor_of(*content).to(torch.device(device)).requires_grad_(requires_grad)


KINDS = {
    "Tensor": Kind(_parts, _tensor),
    "Parameter": Kind(_parts, lambda parts: torch.nn.Parameter(_tensor(parts), parts[-1])),
    "Size": Kind(tuple, torch.Size),
    "dtype": Kind(lambda dtype: [dtype_name(dtype)], lambda parts: _dtype(*parts)),
    "device": Kind(lambda device: [str(device)], lambda parts: torch.device(*parts)),
}
