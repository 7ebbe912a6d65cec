"""Follows a plan from the search to the caller, and then makes its pin."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import plankey
from plankey._codec import Unstorable
from plankey._pin import Pin

from .._halves import Search
from .._lookup import Choice
from ..plan import PRODUCER, Fields, encode
from . import _drift, _variants, _views
from ._check import Held
from ._messages import naming
from ._options import Offer


class Draft:
    """Made before the first callback runs. `choice` must have its options."""

    def __init__(
        self, name: str, search: Search, salt: str | None, choice: Choice, fields: Fields
    ) -> None:
        assert choice.options is not None
        self._name, self._search, self._salt = name, search, salt
        self._fields, self._key, options = fields, choice.outcome.key, choice.options
        self._context = _drift.context(search, salt, options)
        self._order = [option.fqn for option in options]
        self._leaves = {option.fqn: _variants.leaves(option) for option in options}
        with self._writing():
            self._searched = encode(options, fields, None)["tables"]
        self._tables = self._searched
        self.params: dict[str, Any] = {}

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with naming(f"{self._name} cannot be written"):
            try:
                yield
            except Unstorable as error:
                raise plankey.UnfitError(str(error)) from None

    def options(self, options: list[Any]) -> list[Any]:
        """The last callback."""
        with self._writing():
            self._tables = encode(options, self._fields, None)["tables"]
        before = {table["fqn"]: _views.of_table(table) for table in self._searched}
        for table in self._tables:
            if changed := _views.differences(before.get(table["fqn"], {}), _views.of_table(table)):
                table["params"][_views.SEARCHED] = changed
        if self._order != [table["fqn"] for table in self._tables]:
            self.params[_views.SEARCHED] = self._order
        return options

    def plan(self, made: Any, stage: str) -> None:
        for table in self._tables:
            before = _views.expected(table, _views.CONVERTED)
            if changed := _views.differences(_views.of_plan(made, table, self._fields), before):
                table["params"][stage] = changed
        if stage == _views.RETURNED:
            self.params[stage] = True

    def pin(self) -> Pin:
        with self._writing():
            offer = Offer(self._search, self._pin().planned_for, self._tables)
            for table in self._tables:
                if variant := offer.variant(table, self._leaves.get(table["fqn"], {})):
                    table["params"][_variants.VARIANT] = variant
            # Check it now, so as not to leave a file that the next run would refuse. That also
            # estimates what callbacks have changed.
            self._tables = Held(self._name, self._pin(), self._search, self._salt, offer).tables
            return self._pin()

    def _pin(self) -> Pin:
        stored = {"producer": PRODUCER, "tables": self._tables}
        return Pin(
            stored | ({"params": self.params} if self.params else {}), self._context, self._key
        )
