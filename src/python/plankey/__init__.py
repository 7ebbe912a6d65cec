"""Stable keys for a sharding planner's inputs, and a cache for its plans."""

from plankey import _core
from plankey._cache import Cache
from plankey._core import (
    Context,
    Error,
    InvalidError,
    Key,
    MissError,
    StoreError,
    UnfitError,
    checksum,
    decode,
    digest_file,
    digest_folder,
    encode,
    hash_sha256_to_int,
    key,
)
from plankey._diff import diff, diff_contexts
from plankey._forms import Record, register

__version__ = _core.version

__all__ = [
    "Cache",
    "Change",
    "Context",
    "Diff",
    "Entry",
    "Error",
    "Eviction",
    "Explanation",
    "InvalidError",
    "Key",
    "MissError",
    "Outcome",
    "Pin",
    "Record",
    "Stats",
    "StoreError",
    "UnfitError",
    "cached",
    "checksum",
    "code",
    "decode",
    "diff",
    "diff_contexts",
    "digest_file",
    "digest_folder",
    "encode",
    "hash_sha256_to_int",
    "key",
    "register",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from plankey._cached import cached
    from plankey._code import code
    from plankey._pin import Pin
    from plankey._reports import Change, Diff, Entry, Eviction, Explanation, Outcome, Stats
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'plankey' has no attribute {name!r}")
        from importlib import import_module

        home = {"cached": "_cached", "code": "_code", "Pin": "_pin"}.get(name, "_reports")
        return getattr(import_module(f"plankey.{home}"), name)


del TYPE_CHECKING
