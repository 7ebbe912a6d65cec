"""Gives today's options the ranks that a pin names, if TorchRec's modules could run with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchrec.distributed.planner.types import PartitionByType

import plankey

_BY_HOST = ("table_row_wise", "grid_shard")


def place(option: Any, pinned: list[dict[str, Any]]) -> bool:
    """If the option's shards match the `pinned` ones, gives them the pinned order and ranks."""
    by_box: dict[tuple[int, ...], list[Any]] = {}
    for shard in reversed(option.shards):
        by_box.setdefault((*shard.offset, *shard.size), []).append(shard)
    try:
        shards = [by_box[(*placed["offset"], *placed["size"])].pop() for placed in pinned]
    except LookupError:
        return False
    if len(shards) != len(option.shards):
        return False
    for shard, placed in zip(shards, pinned, strict=True):
        shard.rank = placed["rank"]
    option.shards = shards
    return True


def host_size(topology: Any) -> int:
    return int(getattr(topology, "intra_group_size", topology.local_world_size))


def check(options: Sequence[Any], topology: Any) -> None:
    """Raises UnfitError for ranks that no partitioner gives.

    A module that is split by rows finds its shard by its position in the list, whatever rank the
    plan names. So such a plan would not fail, but load and save the wrong rows.
    """
    size = host_size(topology)
    hosts: dict[str, int] = {}  # of each table, or of each tower of tables, that must have only one
    for option in options:
        ranks = [shard.rank for shard in option.shards]
        offsets = [list(reversed(shard.offset)) for shard in option.shards]
        is_ordered = offsets == sorted(offsets)
        need = ""
        if option.partition_by == PartitionByType.UNIFORM.value:
            if not is_ordered or ranks != list(range(topology.world_size)):
                need = "one shard on each rank, with rows and ranks in order"
        elif option.sharding_type in _BY_HOST:
            firsts = [rank - rank % size for rank in ranks[::size]]
            if not is_ordered or ranks != [first + i for first in firsts for i in range(size)]:
                need = f"whole hosts of {size} ranks, with rows and ranks in order"
        if not need and option.partition_by == PartitionByType.HOST.value:
            host = hosts.setdefault(option.dependency or option.fqn, ranks[0] // size)
            if any(rank // size != host for rank in ranks):
                tower = (
                    f", with the other tables of {option.dependency}" if option.dependency else ""
                )
                need = f"to be on one host of {size} ranks{tower}"
        if need:
            listed = ", ".join(map(str, ranks[:16])) + ", ..." * (len(ranks) > 16)
            raise plankey.UnfitError(
                f"{option.fqn}: a {option.sharding_type} table needs {need}, and the pin has the "
                f"ranks {listed}"
            )
