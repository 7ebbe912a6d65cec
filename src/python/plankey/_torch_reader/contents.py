"""Reads the logical contents of a local tensor, in row-major order and in bounded memory."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch

from plankey._core import InvalidError

Piece = tuple[str, tuple[int, ...], tuple[int, ...], int]

TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})  # exactly these, and no subclass

_COPY_BYTES = 1 << 20
_BUS_BYTES = 1 << 25  # a copy from a device has a fixed cost, which this makes small
_VIEW_BYTES = 1 << 28  # read in place, but with pauses in which Ctrl-C is seen
_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Whether its class runs operators itself, so that its own memory may mean nothing."""
    return getattr(type(tensor), "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__


def _without_subclass(tensor: object) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise InvalidError(f"expected a tensor, not {type(tensor).__name__}")
    if type(tensor).__name__ == "PartiallyMaterializedTensor":  # fbgemm's, which poses as a tensor
        raise InvalidError("a PartiallyMaterializedTensor is not in memory: pass its full_tensor()")
    if torch.nn.parameter.is_lazy(tensor):
        raise InvalidError("a lazy module's tensor has no contents yet: run a forward pass first")
    if has_own_dispatch(tensor):
        raise InvalidError(f"{type(tensor).__name__} hides its contents: pass a plain tensor")
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.detach()


def readable(tensor: Any) -> torch.Tensor:
    """The tensor as a plain one, strided or COO, whose memory is known to be there."""
    plain: torch.Tensor = tensor.detach() if type(tensor) in TENSORS else _without_subclass(tensor)
    if plain.is_meta:
        raise InvalidError("a meta tensor has no contents: materialize it first")
    if plain.is_quantized:
        raise InvalidError("only fingerprint and compare take a quantized tensor, and only whole")
    if plain.is_nested:
        raise InvalidError("a nested tensor is not supported: pass the parts that unbind() gives")
    if plain.layout in _COMPRESSED:
        return plain.to_sparse(layout=torch.sparse_coo)
    if plain.layout not in (torch.strided, torch.sparse_coo):
        raise InvalidError(f"the layout {plain.layout} is not supported: call to_dense() first")
    if not plain.is_sparse and plain.numel() and _lacks_storage(plain):
        raise InvalidError("the tensor's storage has been freed or shrunk")
    return plain


def _lacks_storage(tensor: torch.Tensor) -> bool:
    """FSDP, for one, frees the storage of tensors that keep their shape."""
    if not (tensor.is_cpu or tensor.is_cuda):
        return False
    return tensor.untyped_storage().nbytes() < extent(tensor)[1]


def extent(tensor: torch.Tensor) -> tuple[int, int]:
    """Where a strided tensor's bytes start and end in its storage."""
    span = tensor.numel()
    if not tensor.is_contiguous():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in steps)
    start = int(tensor.storage_offset())
    return start * tensor.itemsize, (start + span) * tensor.itemsize


def _split(tensor: torch.Tensor, most: int) -> Iterator[torch.Tensor]:
    if tensor.numel() <= most:
        yield tensor
    elif rows := most // (tensor.numel() // len(tensor)):
        for start in range(0, len(tensor), rows):
            yield tensor[start : start + rows]
    else:
        for row in range(len(tensor)):
            yield from _split(tensor[row], most)


def _densify(tensor: torch.Tensor, most: int) -> Iterator[torch.Tensor]:
    """Repeated indexes are added in their order, as by to_dense(), so the last bit agrees too."""
    indices, values = tensor._indices(), tensor._values()
    places = indices.new_zeros(len(values))
    for index, size in zip(indices, tensor.shape, strict=False):
        places = places * size + index
    places, order = places.sort(stable=True)
    cell, cells = values.shape[1:], math.prod(tensor.shape[: tensor.sparse_dim()])
    step = max(1, most // math.prod(cell))
    for start in range(0, cells, step):
        stop = min(start + step, cells)
        first, last = torch.searchsorted(places, places.new_tensor([start, stop])).tolist()
        part = torch.sparse_coo_tensor(
            (places[None, first:last] - start).cpu(),
            values[order[first:last]].cpu(),
            (stop - start, *cell),
            device="cpu",
            check_invariants=False,
        )
        yield from _split(part.to_dense(), most)


def chunks(tensor: torch.Tensor, most: int) -> Iterator[torch.Tensor]:
    """Consecutive parts of a readable tensor, as plain CPU tensors of at most `most` elements."""
    if not tensor.numel():
        return
    if tensor.is_sparse:
        parts = _densify(tensor, most)
    elif tensor.is_cpu:
        parts = _split(tensor, most)
    else:
        copies = map(_on_host, _split(tensor, _BUS_BYTES // tensor.itemsize))
        parts = (part for copy in copies for part in _split(copy, most))
    for part in parts:
        yield part.resolve_conj().resolve_neg()


def _on_host(part: torch.Tensor) -> torch.Tensor:
    """A GPU writes at its full speed only to pinned memory, which PyTorch keeps for the next."""
    if not part.is_cuda:
        return part.cpu()
    with torch.cuda.device(part.device):  # or pinning starts a context on device 0
        return torch.empty(part.shape, dtype=part.dtype, device="cpu", pin_memory=True).copy_(part)


def is_in_place(tensor: torch.Tensor) -> bool:
    """Whether its chunks are views, as opposed to copies."""
    return tensor.is_cpu and not (tensor.is_sparse or tensor.is_conj() or tensor.is_neg())


def pieces(tensor: torch.Tensor) -> Iterator[Piece]:
    """The chunks as the extension reads them. Each is valid until the next is asked for."""
    dtype, size = dtype_name(tensor.dtype), tensor.itemsize
    if not is_in_place(tensor):
        parts = chunks(tensor, _COPY_BYTES // size)
    else:
        parts = _split(tensor, _VIEW_BYTES // size) if tensor.numel() else iter(())
    for part in parts:
        yield dtype, part.shape, tuple([size * step for step in part.stride()]), part.data_ptr()
