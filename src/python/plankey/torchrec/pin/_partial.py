"""Has the user's planner place some tables on what the others leave."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from torchrec.distributed.planner.proposers import GridSearchProposer

import plankey

from .._halves import Search
from ..plan import TIERS, Snapshot, storage_of
from . import _ranks

Placed = dict[str, Any]
"""Options that have their ranks, by the table's full name."""


def by_tower(options: Iterable[Any]) -> list[list[Any]]:
    """The tables of a tower are placed together. Any other is a group of its own."""
    groups: dict[str, list[Any]] = {}
    for option in options:
        groups.setdefault(option.dependency or option.fqn, []).append(option)
    return list(groups.values())


class Room:
    """The memory that the reservation and some placed options leave on each rank."""

    def __init__(self, reserved: Any, options: Iterable[Any] = ()) -> None:
        self.left = [{t: getattr(d.storage, t, 0) for t in TIERS} for d in reserved.devices]
        self.take(options)

    def take(self, options: Iterable[Any], sign: int = 1) -> None:
        for shard in (shard for option in options for shard in option.shards):
            for tier, size in storage_of(shard).items():
                self.left[shard.rank][tier] -= sign * size

    def exchange(self, now: Sequence[Any], others: Sequence[Any]) -> bool:
        """Takes `others` in place of `now`, if they fit."""
        self.take(now, -1)
        self.take(others)
        if is_overfull := bool(self.shortfall()):
            self.take(others, -1)
            self.take(now)
        return not is_overfull

    def shortfall(self) -> tuple[int, str, int] | None:
        """The first rank that is overfull, the tier, and by how much."""
        for rank, left in enumerate(self.left):
            for tier, size in left.items():
                if size < 0:
                    return rank, tier, -size
        return None


class Partial:
    """first: the planner's components before any search, since they may be written for one.

    offered: the whole job's options, by table.
    """

    def __init__(self, search: Search, first: Snapshot, offered: dict[str, list[Any]]) -> None:
        self._search, self._first = search, first
        # A grid search that skips the whole job would try thousands of plans for a few tables.
        count = math.prod(map(len, offered.values()))
        self._proposers = [
            proposer
            for proposer in search.planner._proposers
            if type(proposer) is not GridSearchProposer or count <= proposer._max_proposals
        ]

    def place(self, fixed: Placed, free: dict[str, list[Any]]) -> Placed | None:
        """`fixed`, and one of its options for each table in `free`. None if there is no plan."""
        placed = dict(fixed)
        if Room(self._search.reserved, placed.values()).shortfall():
            return None
        # A partitioner cannot know that a tower has tables on some host already.
        hosts = {option.dependency: option for option in fixed.values() if option.dependency}
        batches: dict[str | None, list[Any]] = {}
        for options in free.values():
            tower = options[0].dependency
            batches.setdefault(tower if tower in hosts else None, []).extend(options)
        for tower in sorted(batches, key=lambda name: name is None):
            beside = hosts[tower].shards[0].rank if tower else None
            found = self._search_among(batches[tower], list(placed.values()), beside)
            placed |= {option.fqn: option for option in found}
        is_whole = placed.keys() == fixed.keys() | free.keys()
        return placed if is_whole and self.holds(placed) else None

    def holds(self, placed: Placed) -> bool:
        """Whether the options have ranks that suit them, and fit there."""
        reserved = self._search.reserved
        return are_placed(list(placed.values()), reserved) and not (
            Room(reserved, placed.values()).shortfall()
        )

    def _search_among(self, offered: list[Any], others: list[Any], beside: int | None) -> list[Any]:
        """beside: a rank on the only host that may be used."""
        search = self._search
        reserved, rate = copy.deepcopy(search.reserved), search.planner._perf_model.rate
        host_size = _ranks.host_size(reserved)
        for device, left in zip(reserved.devices, Room(reserved, others).left, strict=True):
            is_open = beside is None or device.rank // host_size == beside // host_size
            vars(device.storage).update(
                {t: left[t] if is_open else 0 for t in vars(device.storage)}
            )
        for shard in (shard for option in others for shard in option.shards if shard.perf):
            reserved.devices[shard.rank].perf += shard.perf
        whole = SimpleNamespace(rate=lambda plan: rate(plan=[*others, *plan]))
        stand_ins: dict[str, Any] = {"_proposers": self._proposers, "_perf_model": whole}
        stand_ins.update(reserved=reserved, _stats=[], plan_loader=None)
        try:
            with self._first.restored():
                return search.run(copy.deepcopy(offered), **stand_ins)
        except Exception:  # It found no plan, or the user's code cannot do without some table.
            return []


def are_placed(options: Sequence[Any], topology: Any) -> bool:
    """Whether each shard has a rank that exists and suits it."""
    ranks = range(topology.world_size)
    if not all(shard.rank in ranks for option in options for shard in option.shards):
        return False
    try:
        _ranks.check(options, topology)
    except plankey.UnfitError:
        return False
    return True


def on_ranks(option: Any, ranks: Iterable[int]) -> Any:
    """A copy of the option, whose shards go to these ranks in turn."""
    option = copy.deepcopy(option)
    for shard, rank in zip(option.shards, ranks, strict=False):
        shard.rank = rank
    return option
