"""The forms of the standard library's values."""

import gc
import pathlib
from collections import deque
from typing import Any

from plankey._core import InvalidError, Key
from plankey._forms._record import Record
from plankey._rules import Rule


def _path(path: pathlib.PurePath) -> str | bytes:
    text = str(path)
    try:
        text.encode()
    except UnicodeEncodeError:
        try:
            return text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            pass  # no file has such a name, and the writer refuses it
    return text


# These serve no subclass.
EXACT: dict[type, Rule] = {
    bytearray: Rule(None, bytes),
    complex: Rule("complex", lambda number: (number.real, number.imag)),
    range: Rule("range", lambda span: (span.start, span.stop, span.step)),
    Key: Rule("key", bytes),
    Record: Rule(None, lambda record: record),  # the extension never asks, but adapters do
    pathlib.PosixPath: Rule("path", _path),
    pathlib.PurePosixPath: Rule("path", _path),
}


def _date(value: Any) -> str:
    return f"{value.year:04}-{value.month:02}-{value.day:02}"


def _time(value: Any, prefix: str = "") -> object:
    clock = f"{value.hour:02}:{value.minute:02}:{value.second:02}.{value.microsecond:06}"
    return {"local": prefix + clock, "zone": value.tzinfo, "fold": value.fold}


def _microseconds(span: Any) -> object:
    return (span.days * 86400 + span.seconds) * 10**6 + span.microseconds


def fixed_zone(zone: Any) -> object:
    return {"offset": _microseconds(zone.utcoffset(None)), "name": zone.tzname(None)}


def _zone_key(zone: Any) -> object:
    if zone.key is None:
        raise InvalidError("a ZoneInfo without a key has no canonical form: pass key= to from_file")
    return zone.key


def _decimal(number: Any) -> str:
    import decimal

    # A context of its own, since the thread's decides between "e" and "E".
    return decimal.Context(capitals=1).to_sci_string(number)


def _deque(queue: Any) -> object:
    return {"items": list(deque.__iter__(queue)), "maxlen": queue.maxlen}


def _defaultdict(mapping: Any) -> object:
    return {"items": dict(dict.items(mapping)), "factory": mapping.default_factory}


def _behind_proxy(proxy: object) -> object:
    """The mapping itself, since a copy of its items would lose its class, and so its order."""
    [mapping] = gc.get_referents(proxy)
    return mapping


# By class name, so that no module is imported for a class that the program does not use.
BY_NAME: dict[str, Rule] = {
    "datetime.date": Rule("date", _date),
    "datetime.time": Rule("time", _time),
    "datetime.datetime": Rule("datetime", lambda value: _time(value, _date(value) + "T")),
    "datetime.timedelta": Rule("duration", _microseconds),
    "datetime.timezone": Rule("timezone", fixed_zone),
    "zoneinfo.ZoneInfo": Rule("zone", _zone_key),
    "decimal.Decimal": Rule("decimal", _decimal),
    "fractions.Fraction": Rule("fraction", lambda ratio: (ratio.numerator, ratio.denominator)),
    "uuid.UUID": Rule("uuid", lambda value: f"{value.int:032x}"),
    "re.Pattern": Rule("pattern", lambda value: {"text": value.pattern, "flags": value.flags}),
    "collections.deque": Rule("deque", _deque),
    "collections.defaultdict": Rule("defaultdict", _defaultdict),
    "builtins.mappingproxy": Rule(None, _behind_proxy),
}
