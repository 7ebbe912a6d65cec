"""Reads small chunks, for which `torch.load` costs far more than their bytes.

Each chunk is an archive of a pickle and the elements. Chunks of one dtype and shape have the same
pickle, so torch loads the first and the others follow its pattern.
"""

import io
import sys
from collections.abc import Callable
from typing import IO, Any, cast

import torch
from torch.distributed._shard._utils import narrow_tensor_by_index
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlanner, ReadItem

_SMALL_BYTES = 1 << 18

_Rebuild = Callable[[bytes], torch.Tensor | None]


def _pattern(tensor: Any, elements: bytes) -> _Rebuild | None:
    """How to make such a tensor from its elements, if it is nothing but those."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or vars(tensor):
        return None
    if tensor.is_quantized or tensor.is_conj() or tensor.is_neg() or not tensor.is_cpu:
        return None
    size, dtype, shape = len(elements), tensor.dtype, tensor.shape
    if not size or tensor.nbytes != size or not tensor.is_contiguous():
        return None

    def rebuild(data: bytes) -> torch.Tensor | None:
        fits = len(data) == size
        return torch.frombuffer(bytearray(data), dtype=dtype).view(shape) if fits else None

    return rebuild


class _Loader:
    def __init__(self) -> None:
        self._patterns: dict[bytes, _Rebuild | None] = {}

    def load(self, chunk: bytes) -> torch.Tensor:
        try:
            archive = torch._C.PyTorchFileReader(io.BytesIO(chunk))
            pickled, elements, order = map(archive.get_record, ("data.pkl", "data/0", "byteorder"))
        except RuntimeError:  # another format, or damage, which torch reports below
            pickled, elements, order = b"", b"", b""
        native = order == sys.byteorder.encode()
        rebuild = self._patterns.get(pickled) if native else None
        tensor = rebuild(elements) if rebuild else None
        if tensor is None:
            tensor = torch.load(io.BytesIO(chunk), map_location="cpu", weights_only=True)
            if native and pickled not in self._patterns:
                self._patterns[pickled] = _pattern(tensor, elements)
        return tensor


def read_small_chunks(
    reader: FileSystemReader, items: list[ReadItem], planner: LoadPlanner
) -> list[ReadItem]:
    """Does for small tensor chunks what the reader would, and returns the items that it left."""
    left: list[ReadItem] = []
    by_file: dict[str, list[tuple[ReadItem, Any]]] = {}
    for item in items:
        place = reader.storage_data[item.storage_index]
        small = place.length <= _SMALL_BYTES and not place.transform_descriptors
        if small and item.type == LoadItemType.TENSOR:
            by_file.setdefault(place.relative_path, []).append((item, place))
        else:
            left.append(item)
    loader = _Loader()
    for name, reads in by_file.items():
        with reader.fs.create_stream(reader.fs.concat_path(reader.path, name), "rb") as file:
            for item, place in reads:
                file.seek(place.offset)
                chunk = loader.load(cast(IO[bytes], file).read(place.length))
                chunk = narrow_tensor_by_index(chunk, item.storage_offsets, item.lengths)
                target = planner.resolve_tensor(item).detach()
                if target.size() != chunk.size():
                    left.append(item)  # for torch's own error
                    continue
                target.copy_(chunk)
                planner.commit_tensor(item, target)
    return left
