"""What a cache and a diff report. Imported on first use, since dataclasses is slow to import."""

from dataclasses import dataclass

from plankey._core import Key


@dataclass(frozen=True)
class Entry:
    """A stored key, the bytes it takes, and its last use in seconds since 1970, if known."""

    key: Key
    size: int
    used: int | None


@dataclass(frozen=True)
class Stats:
    """What a cache holds, and what it has done for all processes.

    `max_size` is None for no limit. The last four are None for a store that keeps no counters.
    """

    entries: int
    bytes: int
    max_size: int | None
    hits: int | None = None
    misses: int | None = None
    damaged: int | None = None
    seconds_saved: float | None = None


@dataclass(frozen=True)
class Eviction:
    """What `Cache.gc` did. Leftovers are the temporary and lock files of dead processes."""

    removed_entries: int
    removed_bytes: int
    removed_leftovers: int
    kept_entries: int
    kept_bytes: int
