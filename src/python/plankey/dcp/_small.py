"""Reads small chunks, for which `torch.load` costs far more than their bytes.

Each chunk is an archive of a pickle and the elements. Chunks of one dtype and shape have the same
pickle, so torch loads the first and the others follow its pattern.
"""

import io
import itertools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any, cast

import torch
from torch.distributed._shard._utils import narrow_tensor_by_index
from torch.distributed.checkpoint import filesystem
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from plankey.dcp._loaded import reading_patches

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


def _is_untouched(thing: object, cls: str) -> bool:
    """Whether it is of exactly this class of torch's, with no method of its own."""
    is_exact = type(thing) is getattr(filesystem, cls)
    return is_exact and not any(map(callable, vars(thing).values()))


def is_plain(reader: StorageReader) -> bool:
    """Whether the reader would run only torch's own code, so that `read_data` may stand in."""
    transforms = getattr(reader, "transforms", None)  # from torch 2.7
    return (
        _is_untouched(reader, "FileSystemReader")
        and (transforms is None or _is_untouched(transforms, "_StorageReaderTransforms"))
        and not reading_patches()
    )


def read_data(reader: FileSystemReader, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
    """As the reader's own method, and in its order, which matters where targets share memory."""
    by_file: dict[str, list[tuple[ReadItem, Any]]] = {}
    for item in plan.items:
        place = reader.storage_data[item.storage_index]
        by_file.setdefault(place.relative_path, []).append((item, place))
    loader = _Loader()
    for name, reads in by_file.items():
        for is_small, run in itertools.groupby(reads, _is_small):
            if not is_small:
                reader.read_data(LoadPlan([item for item, _ in run]), planner).wait()
                continue
            with reader.fs.create_stream(reader.fs.concat_path(reader.path, name), "rb") as file:
                for item, place in run:
                    file.seek(place.offset)
                    chunk = loader.load(cast(IO[bytes], file).read(place.length))
                    chunk = narrow_tensor_by_index(chunk, item.storage_offsets, item.lengths)
                    target = planner.resolve_tensor(item).detach()
                    if target.size() != chunk.size():
                        _fail_as_torch_does(reader, item, target)
                    target.copy_(chunk)
                    planner.commit_tensor(item, target)
    return reader.read_data(LoadPlan([]), planner)


def _is_small(read: tuple[ReadItem, Any]) -> bool:
    item, place = read
    is_raw = item.type == LoadItemType.TENSOR and not getattr(place, "transform_descriptors", None)
    return is_raw and place.length <= _SMALL_BYTES


def _fail_as_torch_does(reader: FileSystemReader, item: ReadItem, target: torch.Tensor) -> None:
    """Has torch report a target of the wrong size, without asking the planner for it again."""
    planner: Any = SimpleNamespace(resolve_tensor=lambda _: target, commit_tensor=lambda *_: None)
    reader.read_data(LoadPlan([item]), planner)
