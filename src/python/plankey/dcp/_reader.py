"""The reader, which torch asks for the metadata before any planner is involved."""

import inspect
import os
from typing import Any, cast

import torch.distributed as dist
from torch.distributed.checkpoint._storage_utils import _storage_setup
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from plankey.dcp._loaded import is_checked_release, reading_patches, runs_own
from plankey.dcp._metadata import LazyMetadata, Source, source_of
from plankey.dcp._planner import CachedLoadPlanner
from plankey.dcp._small import is_plain, read_data

# Reading the metadata lazily would pass over a patch to any of these.
_METADATA_STEPS = frozenset(
    ["filesystem", "filesystem.pickle", "filesystem.StorageMeta", "filesystem.FileSystemReader"]
) | {"filesystem.FileSystemReader.read_metadata"}


def reader_for(checkpoint_id: str | os.PathLike[str] | None) -> StorageReader:
    """The reader that torch would choose, or torch's error."""
    return cast(StorageReader, _storage_setup(None, checkpoint_id, reader=True))


class CachedReader(StorageReader):
    """Wraps a reader, or opens a checkpoint, and unpickles its metadata only when that is needed.

    Use it with a CachedLoadPlanner. Attributes that it lacks are the wrapped reader's.
    """

    def __init__(self, reader: StorageReader | str | os.PathLike[str]) -> None:
        self._reader = reader if isinstance(reader, StorageReader) else reader_for(reader)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_reader"), name)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        try:
            reader_for(checkpoint_id)
        except RuntimeError:
            return False
        return True

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self._reader.reset(checkpoint_id)

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        patches = reading_patches()
        if not (
            is_checked_release()
            and runs_own(self._reader, "read_metadata", "filesystem", "FileSystemReader")
            and _METADATA_STEPS.isdisjoint(patches)
        ):
            return self._reader.read_metadata(*args, **kwargs)
        reader = cast(FileSystemReader, self._reader)
        if hasattr(FileSystemReader, "_get_metadata_path"):  # from torch 2.9
            path: Any = reader._get_metadata_path(kwargs.get("rank"))
        else:
            path = reader.fs.concat_path(reader.path, ".metadata")
        with reader.fs.create_stream(path, "rb") as file:
            return LazyMetadata(Source(file.read(), type(reader), patches, reader.load_id))

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        if source := source_of(metadata):
            source.rank = kwargs.get("rank", dist.get_rank() if dist.is_initialized() else 0)
        set_up = self._reader.set_up_storage_reader
        if "kwargs" in inspect.signature(set_up).parameters:  # torch's own test
            set_up(metadata, is_coordinator, *args, **kwargs)
        else:
            set_up(metadata, is_coordinator)

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return self._reader.prepare_local_plan(plan)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return self._reader.prepare_global_plan(plans)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        # A reader may insist on its own class of planner.
        own = planner._planner if type(planner) is CachedLoadPlanner else planner
        if is_checked_release() and is_plain(self._reader):
            return read_data(cast(FileSystemReader, self._reader), plan, own)
        return self._reader.read_data(plan, own)
