"""Checks a pin against today's inputs, and holds the rest of the call to it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import plankey
from plankey._call import Bypass, Call
from plankey._codec import Unstorable
from plankey._pin import Pin

from .._halves import Search
from .._lookup import require_cacheable
from .._settings import Place
from ..plan import BEFORE_CALLBACKS, FIELDS, PLACED, PRODUCER, place_of, table_of
from . import _drift, _views
from ._options import Offer, about, names

_PLACEMENT = dict(zip(PLACED, ("sharding", "kernels", "ranks", "shards"), strict=True))


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
    """Has an error say which pin it is about."""
    try:
        yield
    except plankey.Error as error:
        error.args = (f"the pin {name}: {error}",)
        raise


class Held:
    """A pinned plan that suits today's inputs. Making one raises UnfitError if it does not.

    offer: what today's enumerator offers for the pin's choices, if that is known.
    """

    def __init__(
        self, name: str, pin: Pin, search: Search, salt: str | None, offer: Offer | None = None
    ) -> None:
        self.name, self.pin = name, pin
        plan, planner = pin.plan, search.planner
        if plan.get("producer") != PRODUCER or "tables" not in plan:
            raise plankey.UnfitError("its plan was not made through plankey.torchrec")
        then, today = pin.planned_for["topology"]["world_size"], planner._topology.world_size
        if then != today:
            raise plankey.UnfitError(f"it is for a world size of {then}, and this one is {today}")
        self._params = plan.get("params", {})
        self._offer = offer or Offer(search, pin.planned_for, plan["tables"])
        self.fields = self._offer.fields
        self._searched = self._offer.searched(plan["tables"]) if planner._callbacks else {}
        self.tables, self._chosen, self.options = self._offer.choose(plan["tables"])
        """The pin's tables with today's storage, and their options."""

        self.stored = {"producer": PRODUCER, "tables": self.tables}
        context = _drift.context(search, salt, self._chosen)
        try:
            context.check(self.stored)
        except plankey.UnfitError as error:
            if error.path.startswith("reservation"):
                error.args = ("; ".join([str(error), *_drift.growth(plan, self.stored)]),)
            raise
        self.notes = _drift.describe(pin, self.stored, context)
        """What has changed since it was planned, and where the pin has overruled the job."""

    @property
    def is_plain(self) -> bool:
        """Whether TorchRec's conversion of its tables is all there is to it."""
        more = {_views.CONVERTED, _views.RETURNED, "shape"}
        return all(more.isdisjoint(table["params"]) for table in self.tables)

    def for_callbacks(self) -> list[Any]:
        """Copies of the options that the first callback got when the plan was made."""
        options = {option.fqn: self._searched.get(option.fqn, option) for option in self.options}
        order = self._params.get(_views.SEARCHED) if self._offer.planner._callbacks else None
        is_usable = isinstance(order, list) and sorted(map(str, order)) == sorted(options)
        return copy.deepcopy([options[fqn] for fqn in (order if is_usable else options)])  # type: ignore[union-attr]

    def hold_options(self, options: list[Any]) -> list[Any]:
        """The last callback. It undoes whatever the others did that the pin does not have."""
        if BEFORE_CALLBACKS in self._params:
            return options
        given, fields = {option.fqn: option for option in options}, self.fields
        overruled = []
        for table, pinned in zip(self.tables, self.options, strict=True):
            with contextlib.suppress(Exception):  # A callback may have left anything.
                view = _views.of_table(table_of(given[pinned.fqn], fields))
                if not _views.differences(_views.of_table(table), view):
                    continue
            overruled.append(pinned.fqn)
            added = vars(given.get(pinned.fqn, pinned))
            given[pinned.fqn] = option = copy.deepcopy(pinned)
            vars(option).update({k: v for k, v in added.items() if k not in vars(option)})
        if overruled:
            self.notes.append(f"it overrules what the callbacks made of {names(overruled)}")
        paths = {option.path: None for option in options}
        order = [option.fqn for path in paths for option in options if option.path == path]
        is_same = not overruled and order == [table["fqn"] for table in self.tables]
        return options if is_same else [given[table["fqn"]] for table in self.tables]

    def hold_plan(self, plan: Any, stage: str) -> None:
        """Gives the plan the pinned fields. Raises if its tables are not placed as pinned."""
        if BEFORE_CALLBACKS in self._params or (stage == _views.RETURNED and not self._has_result):
            return
        stages = [_views.CONVERTED, stage]
        who = "the conversion" if stage == _views.CONVERTED else "the planner's own plan()"
        fields, overruled = self.fields, []
        for table in self.tables:
            with naming(self.name), about(table):
                wanted, got = _views.expected(table, *stages), _views.of_plan(plan, table, fields)
                wrong = _views.differences({k: v for k, v in wanted.items() if k in got}, got)
                if placed := [name for name in wrong if name in PLACED]:
                    raise Unstorable(
                        f"{who} gives it other {_PLACEMENT[placed[0]]} than the pin has"
                    )
                wrong = {name: item for name, item in wrong.items() if name in FIELDS}
                for name, item in fields.of(*place_of(table)).load_fields(wrong).items():
                    setattr(_views.sharding_of(plan, table), name, item)
            overruled += [table["fqn"]] * bool(wrong)
        if overruled:
            self.notes.append(f"it overrules what {who} made of {names(overruled)}")

    @property
    def _has_result(self) -> bool:
        """Whether it holds what a subclass returned. Release 1.1 kept that as its tables, and then
        named the subclass."""
        settings = self.pin.planned_for["planner"].get("settings", {})
        is_subclass = not str(settings.get("class", "torchrec.")).startswith("torchrec.")
        return is_subclass or _views.RETURNED in self._params


class Pinning:
    """The pin of one call."""

    def __init__(self, place: Place, call: Call, search: Search, salt: str | None) -> None:
        self.place, self.search, self.salt, self._call = place, search, salt, call
        self.name = place.hex() if isinstance(place, plankey.Key) else str(place)

    def find(self) -> Held | None:
        """None if the pin is a file that is yet to be written."""
        if (pin := self.read()) is None:
            return None
        name = pin.key.hex() if pin.key and not isinstance(self.place, Path) else self.name
        with naming(name):
            return Held(name, pin, self.search, self.salt)

    def read(self) -> Pin | None:
        with naming(self.name):
            require_cacheable(self.search)
        pin = Pin.read(self.place) if isinstance(self.place, Path) else None
        try:
            if not isinstance(self.place, Path):
                # A key may hold plans for slightly different memory, and the nearest is this job's.
                near = _drift.bare_context(self.search, [])
                return Pin.fetch(self._call.cache, self.place, near=near, producer=PRODUCER)
            if pin is None:
                Pin.prepare(self.place, self._call.cache)
        except Bypass as bypass:  # A file needs no cache.
            if not isinstance(self.place, Path):
                raise plankey.StoreError(f"the pin {self.name}: {bypass}") from None
            self._call.refuse_if_required(f"the pin {self.name} does not exist")
            self.place.parent.mkdir(parents=True, exist_ok=True)
        return pin
