"""Keeps as much of a refused pin as still holds, and has the user's planner decide the rest.

Each table has a freedom: how much of its pinned choice the planner may change. It starts with the
least that today's inputs allow. While there is no plan, the fewest tables that make one possible
get more, in this order:

    1. the tables that have changed themselves, if the hosts have not
    2. any tables, as to their ranks
    3. any tables, as to their kernels, and last their types and columns
"""

from __future__ import annotations

import contextlib
import copy
import enum
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from torchrec.distributed.planner.types import PartitionByType

import plankey
from plankey._pin import Pin

from .._halves import Search
from ..plan import Snapshot, storage_of
from . import _ranks, _views
from ._options import Offer, shapes
from ._partial import Partial, Placed, Room, are_placed, by_tower, on_ranks

# Each of this many tables is tried without its new freedom, which takes a search.
_MOST_RETRIED = 24


class Freedom(enum.IntEnum):
    NONE = 0
    RANKS = 1
    KERNEL = 2
    COLUMNS = 3
    TYPE = 4


Freedoms = dict[str, Freedom]


class Adapted(NamedTuple):
    options: list[Any]
    """For the first callback."""

    kept_tables: list[dict[str, Any]]
    kept_options: list[Any]
    """Those of the pin that stay exactly as they are."""


def columns(shards: Sequence[Any]) -> list[tuple[int, ...]]:
    """The blocks of columns that shards make, each given as `(offset, size)`."""
    return sorted({(*offset[1:], *size[1:]) for offset, size in shards})


class Adaptation:
    def __init__(self, pin: Pin, search: Search, first: Snapshot) -> None:
        self._search = search
        self._pinned: dict[str, dict[str, Any]] = {
            table["fqn"]: table for table in pin.plan["tables"]
        }
        self._shapes = shapes(pin.plan["tables"], pin.planned_for["tables"])
        self._hides_edits = _views.hides_edits(pin)
        then, today = pin.planned_for["topology"], search.planner._topology
        hosts = then["world_size"], then["intra_group_size"]
        self._has_same_hosts = hosts == (today.world_size, _ranks.host_size(today))
        self.offer = Offer(search, pin.planned_for, None)
        self._offered = self.offer.offered
        self._partial = Partial(search, first, self._offered)
        self._choices: dict[tuple[str, Freedom], list[Any]] = {}
        self._attempts: dict[tuple[Freedom, ...], Placed | None] = {}
        self._placed: Placed = {}
        self._kept_tables: dict[str, dict[str, Any]] = {}
        self._kept = self._still_placeable()

    def run(self) -> Adapted | None:
        """None if nothing short of planning afresh is left to try."""
        least = {fqn: self._least(fqn) for fqn in self._offered}
        changed = [fqn for fqn in self._by_size() if fqn in self._pinned and least[fqn]]
        resized = [fqn for fqn in changed if self._is_resized(fqn) or least[fqn] > Freedom.RANKS]
        movable = self._raised(least, self._offered, Freedom.RANKS)
        found = (
            (self._loosened(least, resized) if self._has_same_hosts else None)
            or self._moving(least)
            or self._moving(self._loosened(movable, resized))
            or self._moving(self._loosened(movable, self._by_size()))
        )
        placed = found and self._attempt(found)
        return self._adapted(self._undone(placed)) if placed is not None else None

    def _still_placeable(self) -> Placed:
        """The pinned options that could stay where they are, if the memory is enough."""
        settled = []
        for fqn in self._offered:
            with contextlib.suppress(plankey.UnfitError):
                if fqn in self._pinned and not self._is_resized(fqn):
                    self._kept_tables[fqn], option = self.offer.settle(self._pinned[fqn])
                    settled.append(option)
        groups = [group for group in by_tower(settled) if are_placed(group, self._search.reserved)]
        kept = {option.fqn: option for group in groups for option in group}
        self.offer.estimate(list(kept.values()))
        return kept

    def _is_resized(self, fqn: str) -> bool:
        return self._shapes[fqn] != list(self._offered[fqn][0].tensor.shape)

    def _least(self, fqn: str) -> Freedom:
        return next(f for f in Freedom if f is Freedom.TYPE or self._options(fqn, f))

    def _options(self, fqn: str, freedom: Freedom) -> list[Any]:
        """What the planner may choose from. They may lack their estimates."""
        if (fqn, freedom) not in self._choices:
            self._choices[fqn, freedom] = self._find_options(fqn, freedom)
        return self._choices[fqn, freedom]

    def _find_options(self, fqn: str, freedom: Freedom) -> list[Any]:
        if freedom is Freedom.NONE:
            return [self._kept[fqn]] if fqn in self._kept else []
        if freedom is Freedom.TYPE or fqn not in self._pinned:
            return self._offered[fqn] if freedom is Freedom.TYPE else []
        table = self._as_searched(fqn)
        pinned = columns([(shard["offset"], shard["size"]) for shard in table["shards"]])
        is_wider = self._shapes[fqn][1:] != list(self._offered[fqn][0].tensor.shape[1:])

        def has_its_columns(option: Any) -> bool:
            own = columns([(shard.offset, shard.size) for shard in option.shards])
            return own == pinned or (is_wider and len(own) == len(pinned))

        if freedom is Freedom.RANKS:
            with contextlib.suppress(plankey.UnfitError):
                return [self.offer.settle(table, has_its_columns)[1]]
            return []
        same = [o for o in self._offered[fqn] if o.sharding_type == table["sharding_type"]]
        return same if freedom is Freedom.COLUMNS else list(filter(has_its_columns, same))

    def _as_searched(self, fqn: str) -> dict[str, Any]:
        """The callbacks will run on a table that is placed anew, so it goes back to before them."""
        table = self._pinned[fqn]
        if self._hides_edits:
            return {**table, "params": {**table["params"], "fields": {}}}
        return _views.as_searched(table) if self._search.planner._callbacks else table

    def _attempt(self, freedoms: Freedoms) -> Placed | None:
        key = tuple(freedoms.values())
        if key not in self._attempts:
            fixed, free = self._split(freedoms)
            self._attempts[key] = self._partial.place(fixed, free)
        return self._attempts[key]

    def _split(self, freedoms: Freedoms) -> tuple[Placed, dict[str, list[Any]]]:
        """The tables whose place is known, and the options of the others."""
        free = {fqn: self._options(fqn, freedom) for fqn, freedom in freedoms.items()}
        self.offer.estimate([option for options in free.values() for option in options])
        fixed = {fqn: free.pop(fqn)[0] for fqn, freedom in freedoms.items() if not freedom}
        for fqn, options in list(free.items()):
            is_uniform = options[0].partition_by == PartitionByType.UNIFORM.value
            if freedoms[fqn] is Freedom.RANKS and is_uniform:
                fixed[fqn] = on_ranks(free.pop(fqn)[0], itertools.count())
        return fixed, free

    def _raised(self, freedoms: Freedoms, fqns: Any, least: Freedom) -> Freedoms:
        raised = {fqn: max(freedoms[fqn], least) for fqn in fqns}
        return freedoms | {fqn: f for fqn, f in raised.items() if self._options(fqn, f)}

    def _fewest(
        self, base: Freedoms, candidates: Sequence[Sequence[str]], freedom: Freedom
    ) -> Freedoms | None:
        """`base`, with that freedom for as few of the candidates as give a plan. Each candidate is
        a list of tables, and the earlier ones are preferred."""

        def given(chosen: Sequence[Sequence[str]]) -> Freedoms:
            return self._raised(base, [fqn for fqns in chosen for fqn in fqns], freedom)

        candidates = [fqns for fqns in candidates if given([fqns]) != base]
        too_few, enough = -1, 0
        while self._attempt(given(candidates[:enough])) is None:
            if enough == len(candidates):
                return None
            too_few, enough = enough, min(2 * enough or 1, len(candidates))
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            is_enough = self._attempt(given(candidates[:middle])) is not None
            too_few, enough = (too_few, middle) if is_enough else (middle, enough)
        chosen = list(candidates[:enough])
        for fqns in chosen[-2::-1][:_MOST_RETRIED]:
            fewer = [other for other in chosen if other is not fqns]
            chosen = chosen if self._attempt(given(fewer)) is None else fewer
        return given(chosen)

    def _loosened(self, base: Freedoms, fqns: Sequence[str]) -> Freedoms | None:
        """Frees the kernels of as few of these tables as will do. If all will not, their types."""
        each = [[fqn] for fqn in fqns]
        if found := self._fewest(base, each, Freedom.KERNEL):
            return found
        any_kernel = self._raised(base, fqns, Freedom.KERNEL)
        for freedom in (Freedom.COLUMNS, Freedom.TYPE):
            if found := self._fewest(any_kernel, each, freedom):
                needed = {fqn: f for fqn, f in found.items() if f != any_kernel[fqn]}
                return self._fewest(base | needed, each, Freedom.KERNEL)
        return None

    def _moving(self, freedoms: Freedoms | None) -> Freedoms | None:
        """The same freedoms, except that as few tables as possible may take other ranks."""
        if freedoms is None:
            return None
        staying = [fqn for fqn in self._kept if freedoms[fqn] <= Freedom.RANKS]
        base = freedoms | dict.fromkeys(staying, Freedom.NONE)
        fewest = self._fewest(base, self._in_the_way(self._split(base)[0]), Freedom.RANKS)
        return fewest or (None if self._attempt(freedoms) is None else freedoms)

    def _in_the_way(self, fixed: Placed) -> list[list[str]]:
        """The tables that could move, by tower. First come those that relieve an overfull rank,
        and then those that add to the most room."""
        movable = (o for o in fixed.values() if o.partition_by != PartitionByType.UNIFORM.value)
        groups = dict(enumerate(by_tower(movable)))
        room, order = Room(self._search.reserved, fixed.values()), []
        while shortfall := room.shortfall():
            rank, tier, missing = shortfall
            sizes = {name: _size_on(options, rank, tier) for name, options in groups.items()}
            enough = [name for name in sizes if sizes[name] >= missing]
            if not any(sizes.values()):
                break
            name = (
                min(enough, key=sizes.__getitem__) if enough else max(sizes, key=sizes.__getitem__)
            )
            order.append(groups.pop(name))
            room.take(order[-1], -1)

        def after_moving(options: list[Any]) -> Any:
            ranks = {shard.rank for option in options for shard in option.shards}
            roomiest = max(ranks, key=lambda rank: (room.left[rank]["hbm"], rank))
            return room.left[roomiest]["hbm"], roomiest, _size_on(options, roomiest, "hbm")

        order += sorted(groups.values(), key=after_moving, reverse=True)
        return [[option.fqn for option in options] for options in order]

    def _by_size(self) -> list[str]:
        """All tables, with those that take the most of the fastest memory first."""

        def size(fqn: str) -> tuple[int, int]:
            options = self._options(fqn, self._least(fqn))[:1]
            self.offer.estimate(options)
            storage = [storage_of(shard) for shard in options[0].shards]
            return sum(one["hbm"] for one in storage), sum(one["ddr"] for one in storage)

        return sorted(self._offered, key=size, reverse=True)

    def _undone(self, placed: Placed) -> Placed:
        """Puts back each tower or table that fits its pinned place beside the others."""
        placed, room = dict(placed), Room(self._search.reserved, placed.values())
        towers = {o.fqn: [other.fqn for other in g] for g in by_tower(placed.values()) for o in g}

        def put(*options: Any) -> bool:
            now, then = [placed[o.fqn] for o in options], {o.fqn: o for o in options}
            tower = [then.get(fqn, placed[fqn]) for fqn in towers[options[0].fqn]]
            if not are_placed(tower, self._search.reserved) or not room.exchange(now, options):
                return False
            placed.update(then)
            return True

        count = -1
        while count != len(away := [o for fqn, o in self._kept.items() if placed[fqn] is not o]):
            count = len(away)
            for group in by_tower(away):
                if not put(*group):
                    for option in group:
                        put(option)
        # A table with another size or kernel need not also move, unless that is quicker.
        rate = self._search.planner._perf_model.rate
        for fqn, option in list(placed.items()):
            if (back := self._on_its_ranks(option)) is None:
                continue
            if rate(plan=[*(placed | {fqn: back}).values()]) <= rate(plan=[*placed.values()]):
                put(back)
        return placed

    def _on_its_ranks(self, option: Any) -> Any:
        """A changed table's option on the ranks that it had, if it has left them and could stay."""
        fqn = option.fqn
        if fqn not in self._pinned or option is self._kept.get(fqn):
            return None
        ranks = [shard["rank"] for shard in self._as_searched(fqn)["shards"]]
        if len(ranks) != len(option.shards) or ranks == [shard.rank for shard in option.shards]:
            return None
        is_gone = max(ranks) >= self._search.reserved.world_size
        return None if is_gone else on_ranks(option, ranks)

    def options(self, options: list[Any]) -> list[Any]:
        """A callback. The earlier ones may have moved a table onto the ranks of those that stay,
        which they could not move away. It then goes back to where the planner put it."""
        given = {option.fqn: option for option in options}
        if self._search.planner._callbacks and not self._partial.holds(given):
            for fqn in given.keys() & self._placed.keys():
                for shard, placed in zip(given[fqn].shards, self._placed[fqn].shards, strict=False):
                    shard.rank = placed.rank
        return options

    def _adapted(self, placed: Placed) -> Adapted:
        self._placed = placed
        order = [fqn for fqn in self._pinned | self._offered if fqn in placed]
        kept = [fqn for fqn in order if placed[fqn] is self._kept.get(fqn)]
        tables = [self._kept_tables[fqn] for fqn in kept]
        searched = self.offer.searched(tables) if self._search.planner._callbacks else {}
        options = copy.deepcopy([searched.get(fqn, placed[fqn]) for fqn in order])
        return Adapted(options, tables, [placed[fqn] for fqn in kept])


def _size_on(options: Sequence[Any], rank: int, tier: str) -> int:
    return sum(storage_of(s)[tier] for option in options for s in option.shards if s.rank == rank)
