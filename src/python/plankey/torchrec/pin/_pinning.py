"""The pin of one call: it is served, written for the first time, or adapted and replaced."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import plankey
from plankey._call import Bypass, Call
from plankey._pin import Pin

from .._halves import Search
from .._lookup import Choice, Outcome, require_cacheable
from .._settings import Place
from ..plan import PRODUCER, Fields, Snapshot
from . import _changes, _drift, _views
from ._adapt import Adaptation
from ._check import Held, is_ours
from ._draft import Draft
from ._hold import Hold
from ._messages import naming


class Pinning:
    def __init__(
        self, place: Place, call: Call, search: Search, salt: str | None, *, adapt: bool
    ) -> None:
        self.place, self._call, self._search, self._salt = place, call, search, salt
        self.name = place.hex() if isinstance(place, plankey.Key) else str(place)
        self._adapts = adapt
        self._first = Snapshot(search.planner, ())
        self.held: Held | None = None
        """The pin that is served."""

        self.refused: Pin | None = None
        """The pin that is to be adapted."""

        self.notes: list[str] = []
        self.warning = ""
        self._refusal = ""
        self._adaptation: Adaptation | None = None  # unless the job is planned afresh
        self._hold: Hold | None = None
        self._draft: Draft | None = None

    def find(self) -> Held | None:
        """None if there is a file to write. Call it again after slow work, as another job may
        have written it by then."""
        pin = self._read()
        if pin is None or (self.refused and pin.plan == self.refused.plan):
            self.refused = pin
            return None
        name = pin.key.hex() if pin.key and not isinstance(self.place, Path) else self.name
        try:
            with naming(name):
                self.held = Held(name, pin, self._search, self._salt)
        except plankey.UnfitError as error:
            if not (self._adapts and is_ours(pin)):
                raise
            self._call.refuse_if_required(str(error))
            self.refused, self._refusal = pin, str(error).removeprefix(f"the pin {name}: ")
            return None
        self._hold, self.notes = self.held.hold, self.held.hold.notes
        self._adaptation = self._draft = None
        return self.held

    def adapt(self) -> Choice | None:
        """The options for a refused pin, or None if the job must be planned afresh."""
        assert self.refused is not None
        with naming(self.name):
            adaptation = Adaptation(self.refused, self._search, self._first)
            if (adapted := adaptation.run()) is None:
                return None
        kept = adapted.kept_tables, adapted.kept_options
        self._hold = Hold(self.name, self.refused, *kept, adaptation.offer.fields, is_adapting=True)
        self._adaptation, self.notes = adaptation, self._hold.notes
        return Choice(Outcome(False, None, "", True), adapted.options)

    def begin_draft(self, choice: Choice, fields: Fields) -> None:
        with self._first.restored():  # What a search leaves in its components is no drift.
            self._draft = Draft(self.name, self._search, self._salt, choice, fields)
        if self._adaptation and self.refused and _views.hides_edits(self.refused):
            self._draft.params[_views.HIDES_EDITS] = True

    @property
    def callbacks(self) -> list[Callable[[list[Any]], list[Any]]]:
        """To run after the planner's own."""
        return [step.options for step in (self._hold, self._adaptation, self._draft) if step]

    def follow(self, plan: Any, stage: str, *, only_hold: bool = False) -> None:
        for step in (self._hold, None if only_hold else self._draft):
            if step:
                step.plan(plan, stage)

    def write(self) -> bool:
        """False if another job was first with another plan, which is then `held`."""
        if self._draft is None:
            return True
        pin = self._draft.pin()
        while not pin.write(self.name, self.refused):
            if held := self.find():
                return held.pin.plan == pin.plan
        if self.refused:
            changes, self.warning = _changes.describe(self.refused, pin)
            verb = "adapted it" if self._adaptation else "planned it afresh"
            self.notes[:0] = f"{verb}: {changes}", f"it was refused since {self._refusal}"
        return True

    def _read(self) -> Pin | None:
        with naming(self.name):
            require_cacheable(self._search)
        pin = Pin.read(self.place) if isinstance(self.place, Path) else None
        try:
            if not isinstance(self.place, Path):
                # A key may hold plans for slightly different memory, and the nearest is this job's.
                near = _drift.bare_context(self._search, [])
                return Pin.fetch(self._call.cache, self.place, near=near, producer=PRODUCER)
            if pin is None:
                Pin.prepare(self.place, self._call.cache)
        except Bypass as bypass:  # A file needs no cache.
            if not isinstance(self.place, Path):
                raise plankey.StoreError(f"the pin {self.name}: {bypass}") from None
            self._call.refuse_if_required(f"the pin {self.name} does not exist")
            self.place.parent.mkdir(parents=True, exist_ok=True)
        return pin
