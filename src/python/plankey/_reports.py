"""What a cache and a diff report. Imported on first use, since dataclasses is slow to import."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

from plankey._core import Key, StoreError


@dataclass(frozen=True)
class Outcome:
    """What a call of `Cache.plan`, or of a cached function, did."""

    plan: Any = field(repr=False)
    """The plan's dict, what `decode` made, or the result. It is read from `data` on a miss too."""

    hit: bool
    """Whether the plan came from the cache, and `make_plan` did not run."""

    key: Key | Any
    """The key of the context. It is None only where a cached function went without the cache."""

    reason: str
    """Why it missed, and whatever else was amiss; empty for a plain hit."""

    shared: bool
    """Whether the plan is the stored one, which every process with these inputs gets."""

    seconds_saved: float
    """How long the work that a hit skipped took when it was done."""

    error: StoreError | None
    """The failure of the store, if the call went on without it."""

    data: bytes = field(repr=False)
    """The plan as msgpack, which `plankey.decode` reads."""

    pinned: bool = False
    """Whether a pin gave the plan. Then `reason` says how the context has drifted."""

    verdict: Literal["agrees", "differs"] | None = None
    """In the mode "check", how the plan that would have been served compares with the fresh one."""


@dataclass(frozen=True)
class Entry:
    """A stored key, the bytes it takes, and its last use in seconds since 1970, if known."""

    key: Key
    size: int
    used: int | None


@dataclass(frozen=True)
class Stats:
    """What a cache holds, and what it has done for all processes.

    `max_size` is None for no limit. The last six are None for a store that keeps no counters.
    """

    entries: int
    bytes: int
    max_size: int | None
    hits: int | None = None
    misses: int | None = None
    damaged: int | None = None
    seconds_saved: float | None = None
    unstored: int | None = None
    bypasses: int | None = None


@dataclass(frozen=True)
class Eviction:
    """What `Cache.gc` did. Leftovers are the temporary and lock files of dead processes."""

    removed_entries: int
    removed_bytes: int
    removed_leftovers: int
    kept_entries: int
    kept_bytes: int


@dataclass(frozen=True)
class Change:
    """One difference, as text that is safe to print. A side that lacks the path is None.

    In a context, `effects` sums up the estimates and the memory that changed along with it.
    """

    path: str
    a: str | None
    b: str | None
    effects: str | None


@dataclass(frozen=True, repr=False)
class Diff(Sequence[Change]):
    """The changes, in a stable order. It is false if there are none, and `str` gives the report."""

    _text: str
    _changes: tuple[Change, ...]

    def __len__(self) -> int:
        return len(self._changes)

    @overload
    def __getitem__(self, index: int) -> Change: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Change]: ...
    def __getitem__(self, index: int | slice) -> Change | Sequence[Change]:
        return self._changes[index]

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Diff({list(self)})"


def make_diff(text: str, changes: list[Any]) -> Diff:
    return Diff(text.removesuffix("\n"), tuple(Change(*change) for change in changes))


@dataclass(frozen=True)
class Explanation:
    """Why a context misses. `summary` says it in a line, and `finding` is one of these:

    hit: it does not miss.
    empty: no stored context resembles it.
    differs: `diff` leads from the `nearest` stored context to this one.
    damaged: its entry is damaged.
    unfit: its stored plans do not fit, or were not accepted.
    """

    finding: Literal["hit", "empty", "differs", "damaged", "unfit"]
    summary: str
    nearest: Key | None
    diff: Diff | None

    def __str__(self) -> str:
        return self.summary
