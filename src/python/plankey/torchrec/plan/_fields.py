"""Stores the fields of options, which may hold any of the user's objects.

What the planner's own inputs hold is not stored. An entry names it by a digest, and a hit copies
it from those inputs, as the planner would have.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy
import torch
from torchrec.distributed import types

import plankey
from plankey._codec import Codec, Unstorable, is_data_class, loaded_class
from plankey._rules import attributes, class_name

from ..key import Describer, identify, state_of

PLACED = ("sharding_type", "compute_kernel", "ranks", "sharding_spec")
"""The fields of a ParameterSharding that a plan's own format holds."""

FIELDS = tuple(f.name for f in dataclasses.fields(types.ParameterSharding) if f.name not in PLACED)
"""The others, which TorchRec's conversion copies from an option."""

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_CONTAINERS = (list, tuple, set, frozenset, dict)
_STATS = "stats"


def _objects(roots: Iterable[Any]) -> Iterator[Any]:
    """Every object that `roots` hold, nearest first. It enters no model and no code."""
    pending, seen = list(roots), set()
    for thing in pending:
        if type(thing) in _ATOMS or id(thing) in seen:
            continue
        seen.add(id(thing))
        yield thing
        if isinstance(thing, _CONTAINERS):
            pending += [*thing, *thing.values()] if isinstance(thing, dict) else thing
        if not isinstance(thing, (torch.nn.Module, torch.Tensor, type, ModuleType, enum.Enum)):
            skipped = state_of(type(thing))
            pending += [item for name, item in attributes(thing).items() if name not in skipped]


def _by_class(roots: Iterable[Any]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for thing in _objects(roots):
        found.setdefault(class_name(type(thing)), []).append(thing)
    return found


class Holdings:
    """The objects of a planner's inputs. Only as a last resort does it call `enumerate_`."""

    def __init__(
        self, enumerator: Any, constraints: Any, enumerate_: Callable[[], list[Any]]
    ) -> None:
        self._constraints = getattr(enumerator, "_constraints", constraints) or {}
        self._roots = [constraints, enumerator]
        self._enumerate = enumerate_
        self._digests: dict[int, str] = {}
        self.is_used = False
        """Whether anything has been looked for here, which another rank might not have."""

    @functools.cached_property
    def _given(self) -> dict[str, list[Any]]:
        return _by_class(self._roots)

    @functools.cached_property
    def _offered(self) -> dict[str, list[Any]]:
        return _by_class(self._enumerate())

    def of_class(self, name: str, *, enumerate_: bool = True) -> Iterator[Any]:
        self.is_used = True
        yield from self._given.get(name, ())
        if enumerate_:
            yield from self._offered.get(name, ())

    def classes(self) -> list[type]:
        return [type(found[0]) for found in (self._given | self._offered).values()]

    def find(self, name: str, *, enumerate_: bool = True) -> Any:
        """The object that `name_of` gives this name, or None."""
        for thing in self.of_class(name.rpartition(" ")[0], enumerate_=enumerate_):
            if id(thing) not in self._digests:
                self._digests[id(thing)] = self.name_of(thing)
            if self._digests[id(thing)] == name:
                return thing
        return None

    @staticmethod
    def name_of(thing: Any) -> str:
        return f"{class_name(type(thing))} {plankey.key(identify(thing).entries).hex()[:32]}"

    def stats(self, path: str, name: str) -> Any:
        """A table's cache statistics, from its constraint or else from its options."""
        self.is_used = True
        if (found := _stats_of(self._constraints.get(name))) is not None:
            return found
        return _stats_of(self._options.get((path, name)))

    @functools.cached_property
    def _options(self) -> dict[tuple[str, str], Any]:
        return {(option.path, option.name): option for option in self._enumerate()}


def _stats_of(source: Any) -> Any:
    return getattr(getattr(source, "cache_params", None), "stats", None)


class Fields(Codec):
    """Converts the fields of one plan. `of` says whose they are.

    Without `holdings`, it takes only plain data of classes that are loaded.
    """

    def __init__(self, holdings: Holdings | None) -> None:
        super().__init__(functools.partial(_class, holdings))
        self.holdings = holdings
        self._table = "", ""
        self._prefers_data = True

    def of(self, path: str, name: str, *, prefers_data: bool = True) -> Fields:
        """prefers_data: store the user's dataclasses themselves, even if the inputs hold them."""
        self._table, self._prefers_data = (path, name), prefers_data
        return self

    def stand_in(self, thing: Any) -> Any:
        cls, holdings = type(thing), self.holdings
        if isinstance(thing, (numpy.bool_, numpy.integer, numpy.floating, numpy.str_)):
            return thing.item()
        if holdings is None or cls in _CONTAINERS or cls is torch.dtype:
            return NotImplemented
        is_data = is_data_class(cls)
        if isinstance(thing, types.CacheStatistics) or hasattr(cls, "expected_miss_rate"):
            live, describe = holdings.stats(*self._table), Describer(by_name_only=True).value
            if thing is live or describe(thing) == describe(live):
                return {"live": _STATS}
        elif is_data and (self._prefers_data or not _is_users_record(cls)):
            return NotImplemented
        with contextlib.suppress(plankey.InvalidError):
            name = holdings.name_of(thing)
            if holdings.find(name, enumerate_=False) is not None:
                return {"live": name}
            if not is_data and not self._is_plain(thing) and holdings.find(name) is not None:
                return {"live": name}
        return NotImplemented

    @staticmethod
    def _is_plain(thing: Any) -> bool:
        try:
            Codec().dump(thing)
        except Unstorable:
            return False
        return True

    def live(self, name: str) -> Any:
        if self.holdings is not None:
            if name == _STATS and (stats := self.holdings.stats(*self._table)) is not None:
                return stats
            if name != _STATS and (found := self.holdings.find(name)) is not None:
                return copy.deepcopy(found)
        what = "cache statistics" if name == _STATS else f"a {name.rpartition(' ')[0]}"
        raise Unstorable(f"it needs {what} that the planner was not given")

    def dump_some(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Leaves out those that cannot be stored."""
        dumped = {}
        for name, item in fields.items():
            with contextlib.suppress(Unstorable):
                dumped[name] = self.dump(item)
        return dumped

    def class_named(self, name: str) -> Any:
        return _class(self.holdings, name)


def _is_users_record(cls: type) -> bool:
    is_torchrecs = cls.__module__.startswith(("torchrec.", "fbgemm_gpu."))
    return not is_torchrecs and not hasattr(cls, "__members__")


def _class(holdings: Holdings | None, name: str) -> Any:
    """A class that is defined in a function is found by its instances."""
    if (found := loaded_class(name)) is not None or holdings is None:
        return found
    return next(map(type, holdings.of_class(name)), None)
