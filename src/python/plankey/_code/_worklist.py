"""What an IdentityBuilder has found so far, and what it has yet to follow."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable

from ._bytecode import digest
from ._identity import UnidentifiedCode, Unknown

_Task = tuple[bool, Callable[[], None]]
"""Work to do, with the value that `under_hook` had when it was put off."""


class Worklist:
    def __init__(self) -> None:
        self.entries: dict[str, str] = {}
        """Short text for each function, class and setting, under its name."""

        self.under_hook = False
        """Whether an object with a hook led here, so that unknowns are taken on trust."""

        self.named: dict[str, str] = {}
        """Each attribute that the code may read, with the first place that names it."""

        self.used_whole: set[str] = set()
        """Those of them that may be read in a way that the bytecode does not show."""

        self.computes_names = ""
        """The first place that reads an attribute by a computed name."""

        self._is_trusted: dict[Unknown, bool] = {}
        self._labels: dict[str, int] = {}
        self._seen: dict[tuple[int, bool], tuple[str, object]] = {}
        self._tasks: collections.deque[_Task] = collections.deque()
        self._waiting: dict[tuple[str, bool], list[_Task]] = {}

    def label(self, name: str) -> str:
        """A name that no other entry has."""
        count = self._labels[name] = self._labels.get(name, 0) + 1
        return name if count == 1 else self.label(f"{name}#{count}")

    def remember(self, thing: object, label: str) -> None:
        self._seen[id(thing), self.under_hook] = label, thing  # Holding it keeps its id in use.

    def recall(self, thing: object) -> str | None:
        """The label that `thing` got, or None.

        What was met only under a hook has no label outside, so it is followed again without trust.
        """
        found = self._seen.get((id(thing), False)) or self._seen.get((id(thing), self.under_hook))
        return found and found[0]

    def refuse(self, place: str, what: str, *, under_hook: bool | None = None) -> str:
        """Notes something that cannot be identified, and gives the text that stands for it."""
        unknown = Unknown(place, what)
        under_hook = self.under_hook if under_hook is None else under_hook
        self._is_trusted[unknown] = self._is_trusted.get(unknown, True) and under_hook
        return f"?{what}"

    @staticmethod
    def too_much(place: str, what: str) -> Exception:
        """The error for a limit or a failure, which no hook or salt lifts."""
        return UnidentifiedCode(Unknown(place, what), "keep it out of the code's reach")

    def treat_as_named(self, names: Iterable[str], place: str) -> None:
        """Notes that code at `place` may read these attributes, though its bytecode hides it."""
        for name in names:
            self.named.setdefault(name, place)
            self.used_whole.add(name)

    def add_order(self, place: str, names: Iterable[str]) -> None:
        """Makes the order of these attributes count, if any code may list attributes."""
        text = digest(" ".join(names))

        def add() -> None:
            self.entries[self.label(f"the order of attributes in {place}")] = text

        self.when_named("__dict__", add)

    def when_named(self, name: str, task: Callable[[], None], *, computed: bool = True) -> None:
        """Puts a task off until some code names the attribute `name`, which may be never.

        computed: also run it if some code computes an attribute's name, as with `getattr`.
        """
        self._waiting.setdefault((name, computed), []).append((self.under_hook, task))

    def _later(self, task: Callable[[], None]) -> None:
        self._tasks.append((self.under_hook, task))

    def _run_tasks(self) -> None:
        """Empties the queue, and then queues each waiting task whose name code now uses."""
        while self._tasks:
            self.under_hook, task = self._tasks.popleft()
            task()
        self.under_hook = False
        for name, computed in list(self._waiting):
            if name in self.named or (computed and self.computes_names):
                self._tasks += self._waiting.pop((name, computed))
