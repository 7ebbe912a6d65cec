"""The options that a search chose, as a stored plan, and the way back from one."""

from ._changes import Snapshot, put_back
from ._fields import FIELDS, PLACED, Fields, Holdings
from ._lazy import LazyList, shallow_copy
from ._options import MALFORMED, NOTES, TIERS, attributes_of, place_of, storage_of
from ._restore import COUNTS, Inputs, is_stock_around, restore, shortcut
from ._stored import BEFORE_CALLBACKS, PRODUCER, Stored, encode, table_of

__all__ = [
    "BEFORE_CALLBACKS",
    "COUNTS",
    "FIELDS",
    "MALFORMED",
    "NOTES",
    "PLACED",
    "PRODUCER",
    "TIERS",
    "Fields",
    "Holdings",
    "Inputs",
    "LazyList",
    "Snapshot",
    "Stored",
    "attributes_of",
    "encode",
    "is_stock_around",
    "place_of",
    "put_back",
    "restore",
    "shallow_copy",
    "shortcut",
    "storage_of",
    "table_of",
]
