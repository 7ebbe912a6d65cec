"""`load`, which wraps a reader and a planner and calls torch's own."""

import os
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint import state_dict_loader
from torch.distributed.checkpoint.planner import LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader

import plankey
from plankey.dcp._planner import CachedLoadPlanner
from plankey.dcp._reader import CachedReader, reader_for


def load(
    state_dict: dict[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_reader: StorageReader | None = None,
    planner: LoadPlanner | None = None,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
    cache: plankey.Cache | str | os.PathLike[str] | None = None,
) -> None:
    """`torch.distributed.checkpoint.load`, with this rank's plan taken from `cache` if it is there.

    `cache` is a Cache, a path or a URL; by default, plankey's default cache.
    """
    if not isinstance(planner, CachedLoadPlanner):
        planner = CachedLoadPlanner(planner, cache=cache)
    elif cache is not None:
        raise plankey.InvalidError("cache: a CachedLoadPlanner has its own")
    if storage_reader is None:
        storage_reader = reader_for(checkpoint_id)
    if not isinstance(storage_reader, CachedReader):
        storage_reader = CachedReader(storage_reader)
    # Torch 2.6 lacks the argument, and no release needs it without a process group.
    options: dict[str, Any] = {"no_dist": True} if no_dist and dist.is_initialized() else {}
    state_dict_loader.load(
        state_dict,
        checkpoint_id=checkpoint_id,
        storage_reader=storage_reader,
        planner=planner,
        process_group=process_group,
        **options,
    )
