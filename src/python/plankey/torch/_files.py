"""Safetensors files, indexes and folders, which the extension finds and checks."""

import math
import mmap
import os
import warnings
from typing import Any, NamedTuple

import torch

from plankey import InvalidError, _tensor
from plankey._torch_reader.shards import refuse
from plankey.torch._wrappers import without_wrappers

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # or a tensor must fit in memory


class SavedTensor(NamedTuple):
    """A tensor in a file."""

    dtype: str
    shape: list[int]
    file: bytes
    offset: int

    def mapped(self) -> torch.Tensor:
        dtype, count = getattr(torch, self.dtype, None), math.prod(self.shape)
        if dtype is None:
            raise InvalidError(f"this release of PyTorch lacks the dtype {self.dtype}")
        if not count:
            return torch.empty(self.shape, dtype=dtype, device="cpu")
        skip = self.offset % mmap.ALLOCATIONGRANULARITY
        with open(self.file, "rb") as file:
            # PyTorch wants memory that it could write to. No write to this would reach the file.
            memory = mmap.mmap(
                file.fileno(),
                skip + count * dtype.itemsize,
                flags=mmap.MAP_PRIVATE | _NO_RESERVE,
                offset=self.offset - skip,
            )
        return torch.frombuffer(memory, dtype=dtype, offset=skip).view(self.shape)


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _read(path: Any, summed: bool, unwrap: bool) -> dict[str, Any]:
    name = os.fsencode(path)
    if b"\0" in name:
        raise InvalidError("a path cannot hold NUL")
    tensors, note = _tensor.read_model(b"./-" if name == b"-" else name, summed)
    if note:
        warnings.warn(note, RuntimeWarning, stacklevel=4 if summed else 6)
    found: dict[str, Any] = {}
    for key, entry in without_wrappers(tensors.items()) if unwrap else tensors.items():
        if found.setdefault(key, entry) is not entry:
            raise refuse(key, "two entries have this name")
    return found


def digests(path: object, unwrap: bool) -> dict[str, Any]:
    """A fingerprint's map of tensors."""
    return _read(path, True, unwrap)


def stored(path: object, unwrap: bool) -> dict[str, SavedTensor]:
    """In the order of their data, which reads fastest."""
    found = {name: SavedTensor(*entry) for name, entry in _read(path, False, unwrap).items()}
    return dict(sorted(found.items(), key=lambda item: (item[1].file, item[1].offset)))
