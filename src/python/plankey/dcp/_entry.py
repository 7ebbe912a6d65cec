"""One rank's plan and the places of its bytes, as a general plan. It opens release 1.1's too."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

import plankey
from plankey._codec import Codec, Unstorable

FORMAT = "dcp-load/2"

# A field that a later torch adds, or that a subclass sets, must stop caching and not be dropped.
_FIELDS = {
    LoadPlan: {"items", "storage_data", "planner_data"},
    ReadItem: {"type", "dest_index", "dest_offsets", "storage_index", "storage_offsets", "lengths"},
    MetadataIndex: {"fqn", "offset", "index"},
    _StorageInfo: {"relative_path", "offset", "length", "transform_descriptors"},
}


class Uncacheable(Exception):
    """Says why a load goes without the cache."""


@dataclasses.dataclass
class StoredLoad:
    plan: LoadPlan
    places: Mapping[MetadataIndex, Any]
    old_names: bool  # the planner fell back on the flattening of torch before 2.4


def _require_known(value: object, cls: type) -> None:
    if type(value) is not cls or not vars(value).keys() <= _FIELDS[cls]:
        raise Uncacheable(f"a {type(value).__name__} holds more than a plain {cls.__name__}")


def _require_inside(path: str) -> None:
    """The reader unpickles what it finds, so an entry may not lead it out of the checkpoint."""
    if path.startswith("/") or ".." in path.split("/"):
        raise Uncacheable(f"the file {path!r} is outside the checkpoint")


def _upgraded(stored: Any) -> Any:
    """Release 1.1 stored the tuples, sizes and dicts of a plan's own data as records."""
    if isinstance(stored, list):
        return [_upgraded(item) for item in stored]
    if not isinstance(stored, plankey.Record):
        return stored
    items = _upgraded(stored.value)
    if stored.name == "dict":
        return {"dict": [items[at : at + 2] for at in range(0, len(items), 2)]}
    return {{"tuple": "tuple", "size": "torch.Size"}[stored.name]: items}


def _pack_index(index: MetadataIndex) -> object:
    _require_known(index, MetadataIndex)
    return index.fqn, None if index.offset is None else tuple(index.offset), index.index


def _pack_place(place: Any) -> object:
    if place is None:
        return None
    _require_known(place, _StorageInfo)
    _require_inside(place.relative_path)
    transforms = getattr(place, "transform_descriptors", None)  # from torch 2.7
    return place.relative_path, place.offset, place.length, transforms


def encode(entry: StoredLoad) -> dict[str, Any]:
    """Raises Uncacheable or Unstorable for what would not come back the same."""
    _require_known(entry.plan, LoadPlan)
    reads = []
    for item in entry.plan.items:
        _require_known(item, ReadItem)
        indexes = _pack_index(item.dest_index), _pack_index(item.storage_index)
        box = tuple(item.dest_offsets), tuple(item.storage_offsets), tuple(item.lengths)
        place = _pack_place(entry.places.get(item.storage_index))
        reads.append((item.type.name, *indexes, *box, place))
    value = {
        "reads": reads,
        "storage_data": Codec().dump(entry.plan.storage_data),
        "planner_data": Codec().dump(entry.plan.planner_data),
        "old_names": entry.old_names,
    }
    return {"producer": FORMAT, "value": value}


def _unpack(stored: dict[str, Any]) -> StoredLoad:
    if stored["producer"] != FORMAT:
        raise ValueError("another format")
    fields = stored["value"]
    items, places = [], {}
    for kind, dest, storage, dest_offsets, storage_offsets, lengths, place in fields["reads"]:
        item = ReadItem(
            type=LoadItemType[kind],
            dest_index=MetadataIndex(*dest),
            dest_offsets=torch.Size(dest_offsets),
            storage_index=MetadataIndex(*storage),
            storage_offsets=torch.Size(storage_offsets),
            lengths=torch.Size(lengths),
        )
        items.append(item)
        if place is not None:
            _require_inside(place[0])
            places[item.storage_index] = _StorageInfo(*(place[:3] if place[3] is None else place))
    own_data = Codec().load(_upgraded([fields["storage_data"], fields["planner_data"]]))
    return StoredLoad(LoadPlan(items, *own_data), places, fields["old_names"])


def decode(stored: dict[str, Any]) -> StoredLoad:
    """Raises Uncacheable for anything but an entry."""
    try:
        return _unpack(stored)
    except (TypeError, ValueError, LookupError, AttributeError, Unstorable) as error:
        raise Uncacheable(f"what is stored is not a load plan: {error!r}") from error
