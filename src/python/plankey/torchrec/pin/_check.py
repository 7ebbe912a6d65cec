"""Checks a pin against today's inputs."""

from __future__ import annotations

import copy
from typing import Any

import plankey
from plankey._pin import Pin

from .._halves import Search
from ..plan import PRODUCER
from . import _drift, _views
from ._hold import Hold
from ._options import Offer


def is_ours(pin: Pin) -> bool:
    return pin.plan.get("producer") == PRODUCER and "tables" in pin.plan


class Held:
    """A pinned plan that suits today's inputs. Making one raises UnfitError if it does not.

    offer: what today's enumerator offers for the pin's choices, if that is known.
    """

    def __init__(
        self, name: str, pin: Pin, search: Search, salt: str | None, offer: Offer | None = None
    ) -> None:
        self.name, self.pin = name, pin
        plan, planner = pin.plan, search.planner
        if not is_ours(pin):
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
        self.hold = Hold(name, pin, self.tables, self.options, self.fields)
        self.hold.notes += _drift.describe(pin, self.stored, context)

    @property
    def is_plain(self) -> bool:
        """Whether TorchRec's conversion of its tables is all there is to it."""
        more = {_views.CONVERTED, _views.RETURNED}
        return all(more.isdisjoint(table["params"]) for table in self.tables)

    def for_callbacks(self) -> list[Any]:
        """Copies of the options that the first callback got when the plan was made."""
        options = {option.fqn: self._searched.get(option.fqn, option) for option in self.options}
        order = self._params.get(_views.SEARCHED) if self._offer.planner._callbacks else None
        is_usable = isinstance(order, list) and sorted(map(str, order)) == sorted(options)
        return copy.deepcopy([options[fqn] for fqn in (order if is_usable else options)])  # type: ignore[union-attr]
