"""Has the user's planner place some tables on what the others leave."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import plankey

from .._halves import Search
from ..plan import TIERS, Snapshot, storage_of
from . import _ranks

Placed = dict[str, Any]
"""Options that have their ranks, by the table's full name."""


def group_of(option: Any) -> str:
    """The tables of a tower are placed together."""
    return str(option.dependency or option.fqn)


class Room:
    """The memory that the reservation and some placed options leave on each rank."""

    def __init__(self, reserved: Any, options: Iterable[Any] = ()) -> None:
        self.left = [{t: getattr(d.storage, t, 0) for t in TIERS} for d in reserved.devices]
        self.take(options)

    def take(self, options: Iterable[Any], sign: int = 1) -> None:
        for shard in (shard for option in options for shard in option.shards):
            for tier, size in storage_of(shard).items():
                self.left[shard.rank][tier] -= sign * size

    def shortfall(self) -> tuple[int, str, int] | None:
        """The first rank that is overfull, the tier, and by how much."""
        for rank, left in enumerate(self.left):
            for tier, size in left.items():
                if size < 0:
                    return rank, tier, -size
        return None


class Partial:
    """first: the planner's components before any search, since they may be written for one."""

    def __init__(self, search: Search, first: Snapshot) -> None:
        self._search, self._first = search, first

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
        try:
            _ranks.check(list(placed.values()), self._search.planner._topology)
            is_whole = placed.keys() == fixed.keys() | free.keys()
            fits = is_whole and not Room(self._search.reserved, placed.values()).shortfall()
        except (plankey.UnfitError, IndexError, TypeError):  # A rank is wrong, or missing.
            return None
        return placed if fits else None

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
        stand_ins = {"reserved": reserved, "_perf_model": whole, "_stats": [], "plan_loader": None}
        try:
            with self._first.restored():
                return search.run(copy.deepcopy(offered), **stand_ins)
        except Exception:  # It found no plan, or the user's code cannot do without some table.
            return []


def with_ranks_in_order(options: Sequence[Any]) -> Any:
    """A copy of the first option, whose shards go one to a rank."""
    option = copy.deepcopy(options[0])
    for rank, shard in enumerate(option.shards):
        shard.rank = rank
    return option
