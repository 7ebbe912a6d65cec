"""The records of a walk: what it has found, and what it has yet to follow."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable

from ._bytecode import digest
from ._identity import Unidentified, Unknown

_Task = tuple[bool, Callable[[], None]]
"""Work to do, with the value that `hooked` had when it was put off."""


class Agenda:
    def __init__(self) -> None:
        self.entries: dict[str, str] = {}
        """Short text for each function, class and setting, under its name."""

        self.hooked = False
        """Whether the walk is inside an object with a hook, and so takes unknowns on trust."""

        self.mentioned: dict[str, str] = {}
        """Each attribute that the code may read, with the first place that names it."""

        self.computes_names = ""
        """The first place that reads an attribute by a computed name."""

        self._is_trusted: dict[Unknown, bool] = {}
        self._labels: dict[str, int] = {}
        self._seen: dict[tuple[int, bool], tuple[str, object]] = {}
        self._tasks: collections.deque[_Task] = collections.deque()
        self._offers: dict[tuple[str, bool], list[_Task]] = {}

    def label(self, name: str) -> str:
        """A name that no other entry has."""
        count = self._labels[name] = self._labels.get(name, 0) + 1
        return name if count == 1 else self.label(f"{name}#{count}")

    def remember(self, thing: object, label: str) -> None:
        self._seen[id(thing), self.hooked] = label, thing  # Holding it keeps its id in use.

    def recall(self, thing: object) -> str | None:
        """The label that `thing` got. What was met only under a hook is followed again outside."""
        found = self._seen.get((id(thing), False)) or self._seen.get((id(thing), self.hooked))
        return found and found[0]

    def refuse(self, place: str, what: str, *, hooked: bool | None = None) -> str:
        """Notes something that cannot be identified, and gives the text that stands for it."""
        unknown = Unknown(place, what)
        hooked = self.hooked if hooked is None else hooked
        self._is_trusted[unknown] = self._is_trusted.get(unknown, True) and hooked
        return f"?{what}"

    @staticmethod
    def too_much(place: str, what: str) -> Exception:
        """The error for a limit, which no hook lifts."""
        return Unidentified(Unknown(place, what))

    def mention(self, names: Iterable[str], place: str) -> None:
        """Says that code outside the walk may read these attributes."""
        for name in names:
            self.mentioned.setdefault(name, place)

    def add_order(self, place: str, names: Iterable[str]) -> None:
        """Makes the order of these attributes count, if any code may list attributes."""
        text = digest(" ".join(names))

        def add() -> None:
            self.entries[self.label(f"the order of attributes in {place}")] = text

        self.offer("__dict__", add)

    def offer(self, name: str, task: Callable[[], None], *, computed: bool = True) -> None:
        """Runs the task if any code names this attribute or, with `computed`, computes a name."""
        self._offers.setdefault((name, computed), []).append((self.hooked, task))

    def _later(self, task: Callable[[], None]) -> None:
        self._tasks.append((self.hooked, task))

    def _run_tasks(self) -> None:
        """Empties the queue, and then fills it with the offers that code has come to name."""
        while self._tasks:
            self.hooked, task = self._tasks.popleft()
            task()
        self.hooked = False
        for name, computed in list(self._offers):
            if name in self.mentioned or (computed and self.computes_names):
                self._tasks += self._offers.pop((name, computed))
