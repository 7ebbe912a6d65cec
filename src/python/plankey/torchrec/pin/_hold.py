"""Holds the code that follows the search to a pin's tables."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

from plankey._codec import Unstorable
from plankey._pin import Pin

from ..plan import BEFORE_CALLBACKS, FIELDS, PLACED, Fields, place_of, table_of
from . import _views
from ._messages import about, names, naming

_PLACEMENT = dict(zip(PLACED, ("sharding", "kernels", "ranks", "shards"), strict=True))


class Hold:
    """`tables` are the pin's, and `options` are theirs.

    is_adapting: they are only those that stay, and the new pin takes what the job makes of them.
    """

    def __init__(
        self,
        name: str,
        pin: Pin,
        tables: list[dict[str, Any]],
        options: list[Any],
        fields: Fields,
        *,
        is_adapting: bool = False,
    ) -> None:
        self._is_adapting = is_adapting
        self._name, self._options, self._fields = name, options, fields
        params = pin.plan.get("params", {})
        # A plan from the cache is only what a search chose.
        self._tables = None if BEFORE_CALLBACKS in params else tables
        self._has_result = "class" in _views.keyed_with(pin) or _views.RETURNED in params
        self.notes: list[str] = []
        """Where the pin has overruled the job."""

    def options(self, options: list[Any]) -> list[Any]:
        """A callback. It undoes whatever the earlier ones did that the pin does not have."""
        if self._tables is None:
            return options
        given, overruled = {option.fqn: option for option in options}, []
        for table, pinned in zip(self._tables, self._options, strict=True):
            with contextlib.suppress(Exception):  # A callback may have left anything.
                view = _views.of_table(table_of(given[pinned.fqn], self._fields))
                if not _views.differences(_views.of_table(table), view):
                    continue
            overruled.append(pinned.fqn)
            added = vars(given.get(pinned.fqn, pinned))
            given[pinned.fqn] = option = copy.deepcopy(pinned)
            vars(option).update({k: v for k, v in added.items() if k not in vars(option)})
        if overruled:
            self.notes.append(f"it overrules what the callbacks made of {names(overruled)}")
        return self._in_order(list(given.values()) if overruled else options)

    def _in_order(self, options: list[Any]) -> list[Any]:
        """A ShardingPlan has the tables of one module together."""
        places = {table["fqn"]: index for index, table in enumerate(self._tables or ())}
        paths = {option.path: None for option in options}
        found = [places.get(o.fqn) for path in paths for o in options if o.path == path]
        if None in found or found == list(range(len(found))):
            return options
        return sorted(options, key=lambda option: places[option.fqn])

    def plan(self, plan: Any, stage: str) -> None:
        """Gives the plan the pinned fields. Raises if its tables are not placed as pinned."""
        if self._tables is None or (stage == _views.RETURNED and not self._has_result):
            return
        who = "the conversion" if stage == _views.CONVERTED else "the planner's own plan()"
        overruled = []
        for table in self._tables:
            with naming(self._name), about(table):
                got = _views.of_plan(plan, table, self._fields)
                wanted = _views.expected(table, _views.CONVERTED, stage)
                wrong = _views.differences({k: v for k, v in wanted.items() if k in got}, got)
                placed = [_PLACEMENT[name] for name in wrong if name in PLACED]
                if placed and not self._is_adapting:
                    raise Unstorable(f"{who} gives it other {placed[0]} than the pin has")
                wrong = {name: item for name, item in wrong.items() if name in FIELDS}
                for name, item in self._fields.of(*place_of(table)).load_fields(wrong).items():
                    setattr(_views.sharding_of(plan, table), name, item)
            overruled += [table["fqn"]] * bool(wrong)
        if overruled:
            self.notes.append(f"it overrules what {who} made of {names(overruled)}")
