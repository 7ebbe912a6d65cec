"""Stable keys for a sharding planner's inputs, and a cache for its plans."""

from plankey import _core
from plankey._core import (
    Error,
    InvalidError,
    Key,
    StoreError,
    decode,
    encode,
    hash_sha256_to_int,
    key,
)
from plankey._forms import Record

__version__ = _core.version

__all__ = [
    "Error",
    "InvalidError",
    "Key",
    "Record",
    "StoreError",
    "decode",
    "encode",
    "hash_sha256_to_int",
    "key",
]
