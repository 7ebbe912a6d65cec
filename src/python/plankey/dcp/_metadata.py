"""A checkpoint's metadata that is unpickled only when something reads it.

Whatever a cached entry does not answer comes from the real metadata, so a planner or reader that
asks for more than expected is slower, and never wrong.
"""

import io
import pickle
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex, StorageMeta

import plankey
from plankey._call import collector_paused


class Source:
    """The bytes of one `.metadata` file. They are read once, so that the key and the plan stem from
    the same checkpoint even while another is saved over it."""

    def __init__(self, data: bytes, reader: type, patches: list[str], load_id: str) -> None:
        self.reader, self.patches = reader, patches
        self.rank = 0
        self.places: Mapping[MetadataIndex, Any] = {}  # from a cached entry
        self.unpickled: Metadata | None = None
        self.checksum = plankey.checksum(data)  # SHA-256 would take a third of a hit
        self._data = data
        self._load_id = load_id

    def metadata(self) -> Metadata:
        if self.unpickled is None:
            with collector_paused():
                metadata = pickle.load(io.BytesIO(self._data))
            if getattr(metadata, "storage_meta", None) is None:
                metadata.storage_meta = StorageMeta()
            metadata.storage_meta.load_id = self._load_id
            if self.places:  # a reader may have changed those that it was given
                metadata.storage_data.update(self.places)
            self.unpickled, self._data = metadata, b""
        return self.unpickled


class _LazyStorageData(MutableMapping[MetadataIndex, Any]):
    def __init__(self, source: Source) -> None:
        self._source = source

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return dict

    def _whole(self) -> Any:
        return self._source.metadata().storage_data

    def __getitem__(self, index: MetadataIndex) -> Any:
        place = self._source.places.get(index) if self._source.unpickled is None else None
        return self._whole()[index] if place is None else place

    def __setitem__(self, index: MetadataIndex, place: Any) -> None:
        self._whole()[index] = place

    def __delitem__(self, index: MetadataIndex) -> None:
        del self._whole()[index]

    def __iter__(self) -> Iterator[MetadataIndex]:
        yield from self._whole()

    def __len__(self) -> int:
        return len(self._whole())

    def __or__(self, other: Any) -> Any:
        return self._whole() | other

    def __ror__(self, other: Any) -> Any:
        return other | self._whole()

    def __ior__(self, other: Any) -> Any:
        return self._whole().__ior__(other)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._whole(),)


class LazyMetadata(Metadata):
    """Passes for the real metadata, in `isinstance`, a copy or a pickle too."""

    def __init__(self, source: Source) -> None:
        object.__setattr__(self, "source", source)

    def __getattribute__(self, name: str) -> Any:
        source: Source = object.__getattribute__(self, "source")
        if name == "__class__":
            return Metadata
        if name == "storage_data" and source.unpickled is None:
            return _LazyStorageData(source)
        return getattr(source.metadata(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "source").metadata(), name, value)


def is_lazy(thing: object) -> bool:
    return type(thing) in (LazyMetadata, _LazyStorageData)


def source_of(metadata: Metadata | None) -> Source | None:
    return object.__getattribute__(metadata, "source") if type(metadata) is LazyMetadata else None
