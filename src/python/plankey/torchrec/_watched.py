"""Watches the enumeration and the search, where they run the user's code.

What the enumeration reads is a condition of the request, and what the search reads one of the plan.
A half that does what a hit would lose is not stored: without a request, a hit still enumerates.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import plankey
from plankey._codec import Unstorable
from plankey._watch import Watch, unwatched

from . import key, plan
from ._halves import Search

_ORDER = "the order of the options"

# A request holds no data. So it names, by its key, the note in a plan that has these changes.
_ENUMERATED = "what enumerating changes, "

_ENUMERATING, _SEARCHING, _TRUSTED = "enumerating_changes", "searching_changes", "trusted"


class _Half:
    """One run of some code, with what it read and changed."""

    def __init__(self, planner: Any, code: key.Code, keys: key.Keys) -> None:
        self._code, self._keys = code, keys
        self.watch = Watch(identity=code.identity, tensors=keys.tensors())
        with unwatched():
            self._before = plan.Snapshot(planner, code.identity.names)
            self._outline = keys.outline()

    def changes(self, space: list[Any], *, salted: bool) -> list[Any]:
        """What it changed on its own components. Raises Unstorable if it did more."""
        with unwatched():
            outline = self._keys.outline()
            self.watch.changed += [k for k in outline if outline[k] != self._outline[k]]
            if not self.watch.changed:
                with self._before.restored():
                    self.watch.changed += self._code.identity.changes(self._code.again())
            if reason := self.watch.refusal(salted=salted):
                raise Unstorable(reason)
            return self._before.changes(space, self.watch.recorded(), self._code.identity.outputs)


class Watched:
    """The conditions of one call."""

    def __init__(self, search: Search, keys: key.Keys) -> None:
        self._search, self._keys = search, keys
        self._enumerating: _Half | None = None
        self._searching: _Half | None = None
        self._enumerated: list[Any] = []  # What this call's enumeration changed.
        self._named: set[str] = set()  # The keys of such changes, in stored requests.
        self.trusted: list[str] = []
        """What the search was seen to use, and a salt or a hook stands for."""

        self.no_request = ""
        """Why a hit cannot skip the enumeration."""

        if keys.estimating and search.space is None:
            search.enumerate_under = functools.partial(self._enumerate, keys.estimating)
        elif keys.estimating:
            self.no_request = "it was not watched"

    def _enumerate(self, code: key.Code, call: Callable[[], list[Any]]) -> list[Any]:
        if self._keys.has_own_order:
            self._keys.enumerator()
        half = self._enumerating = _Half(self._search.planner, code, self._keys)
        space = half.watch.run(call)
        try:
            self._enumerated = half.changes(space, salted=False)
        except (Unstorable, plankey.Error) as error:
            self.no_request = str(error)
        return space

    def search(self) -> list[Any]:
        if self._keys.searching is None:
            return self._search.run()
        self._searching = _Half(self._search.planner, self._keys.searching, self._keys)
        return self._searching.watch.run(self._search.run)

    def notes(self) -> dict[str, Any]:
        """For the plan. Raises Unstorable if a hit would not leave the job as the search did."""
        found: dict[str, Any] = {_ENUMERATING: self._enumerated}
        if half := self._searching:
            found[_SEARCHING] = half.changes(self._search.space or [], salted=self._keys.is_salted)
            found[_TRUSTED] = self.trusted = half.watch.trusted + half.watch.unseen
        return {name: note for name, note in found.items() if note}

    def check(self, notes: dict[str, Any]) -> None:
        """Raises unless a stored plan's changes fit this planner."""
        plan.put_back(self._search.planner, notes.get(_ENUMERATING, []))
        if not notes.get(_ENUMERATING):
            plan.put_back(self._search.planner, notes.get(_SEARCHING, []))

    def put_back(self, notes: dict[str, Any]) -> None:
        """After a hit, does what the halves that it skipped would have done to their components."""
        search, enumerated = self._search, notes.get(_ENUMERATING, [])
        if search.space is None and self._named:
            if self._named == {plankey.key(enumerated).hex()}:
                plan.put_back(search.planner, enumerated)()
            elif self._named != {plankey.key([]).hex()}:  # The plan came from another request.
                search.enumerate()
        plan.put_back(search.planner, notes.get(_SEARCHING, []))()
        self.trusted = [str(item) for item in notes.get(_TRUSTED, [])]

    def digest(self, name: str) -> bytes | None:
        if name.startswith(_ENUMERATED):
            self._named.add(name.removeprefix(_ENUMERATED))
            return bytes(plankey.key(name))
        if name == _ORDER:
            return bytes(key.order_of(self._search.enumerate()))
        return Watch(tensors=self._keys.tensors() if name.startswith("tensor") else {}).digest(name)

    def recorded_for_request(self) -> dict[str, bytes]:
        if self.no_request:
            raise plankey.UnfitError(self.no_request)
        if self._enumerating is None:
            return {}
        name = _ENUMERATED + plankey.key(self._enumerated).hex()
        return self._enumerating.watch.recorded() | {name: bytes(plankey.key(name))}

    def recorded(self) -> dict[str, bytes]:
        found = self._searching.watch.recorded() if self._searching else {}
        # A context shows all that the enumeration read, but for the order that it gave the options.
        if not self._keys.has_own_order:
            return found
        if self.no_request or self._enumerating is None:
            return found | {_ORDER: bytes(key.order_of(self._search.enumerate()))}
        return self._enumerating.watch.recorded() | found
