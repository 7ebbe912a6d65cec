"""The forms of the standard library's values, of classes and of NumPy's dtypes."""

import collections
import datetime as dt
import decimal
import enum
import io
import pathlib
import re
import struct
import subprocess
import sys
import types
import uuid
from collections import OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from plankey import InvalidError, Record, decode, encode, key

UTC = Record("timezone", {"offset": 0, "name": "UTC"})
HOUR = dt.timedelta(hours=1)


def zone(name):
    """A zone at UTC under any name, which needs no time zone database."""
    file = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 0, 1, 4) + bytes(6) + b"UTC\0"
    return ZoneInfo.from_file(io.BytesIO(file), key=name)


class Day(dt.date):
    pass


class Ratio(Fraction):
    __slots__ = ("unit",)


class Tree(defaultdict):
    pass


class Outer:
    class Inner(enum.Enum):
        A = 1


def tagged(instance, **attributes):
    for name, value in attributes.items():
        setattr(instance, name, value)
    return instance


def dtype(name, **more):
    return Record("dtype", {"name": name, **more})


# Each value, the form that docs/forms.md gives it, and the start of its key, which never changes.
FORMS = [
    (dt.date(987, 6, 5), Record("date", "0987-06-05"), "9f0c515706fc200a"),
    (
        dt.time(1, 2),
        Record("time", {"local": "01:02:00.000000", "zone": None, "fold": 0}),
        "a4e5e375be34d0f7",
    ),
    (
        dt.datetime(2020, 1, 2, 3, 4, 5, 6, dt.timezone.utc, fold=1),
        Record("datetime", {"local": "2020-01-02T03:04:05.000006", "zone": UTC, "fold": 1}),
        "add83158669784de",
    ),
    (dt.timedelta(seconds=-1.5), Record("duration", -1_500_000), "5a8599eddfed948f"),
    (dt.timedelta.max, Record("duration", 86400 * 10**15 - 1), "d11a821d9a71bd90"),
    (
        dt.timezone(-HOUR),
        Record("timezone", {"offset": -3600 * 10**6, "name": "UTC-01:00"}),
        "74d2f4b352e310ce",
    ),
    (zone("Europe/Oslo"), Record("zone", "Europe/Oslo"), "a9a999041c9c92c1"),
    (Decimal("-1.50"), Record("decimal", "-1.50"), "6582d96e4a98b785"),
    (Decimal("1e30"), Record("decimal", "1E+30"), "ed2728bd54d48bbf"),
    (Fraction(2, -6), Record("fraction", [-1, 3]), "217d06620382558d"),
    (uuid.UUID(int=255), Record("uuid", "0" * 30 + "ff"), "3cdd394f164bed51"),
    (re.compile("a+", re.I), Record("pattern", {"text": "a+", "flags": 34}), "d8e6b36ec3f4f021"),
    (re.compile(b"a+"), Record("pattern", {"text": b"a+", "flags": 0}), "aea8c625b7799580"),
    (deque([1, 2], 3), Record("deque", {"items": [1, 2], "maxlen": 3}), "3f5d9205c05e590a"),
    (
        defaultdict(list, a=[1]),
        Record("defaultdict", {"items": {"a": [1]}, "factory": Record("class", "builtins.list")}),
        "17ef003a06c95b38",
    ),
    (types.MappingProxyType({"a": 1}), {"a": 1}, "ac22adafdfd6421b"),
    (Outer.Inner, Record("class", "test_forms_standard.Outer.Inner"), "0f3350cb50431955"),
    (pathlib.Path, Record("class", "pathlib.Path"), "573eaba170d21d20"),
    (type(None), Record("class", "builtins.NoneType"), "950f89a2c0d9652a"),
    (collections.abc.Mapping, Record("class", "collections.abc.Mapping"), "66fb8181c493bc57"),
    (np.float32, Record("class", "numpy.float32"), "b7edc1232872fca4"),
    (np.dtype("f4"), dtype("float32"), "2acaeefcdb24bbe4"),
    (np.dtype(">M8[ns]"), dtype("datetime64[ns]", big_endian=True), "edbc7ec665d5f7a6"),
    (np.dtype(("U2", (3,))), dtype("void192", base=dtype("str64"), shape=[3]), "0326b41913476ea5"),
    (
        np.dtype([("a", "?"), (("title", "b"), "i2")], align=True, metadata={"m": 1}),
        dtype(
            "void32",
            fields=[["a", dtype("bool"), 0], ["b", dtype("int16"), 2, "title"]],
            aligned=True,
            metadata={"m": 1},
        ),
        "7da817d8fde13d02",
    ),
    (
        tagged(Day(2020, 1, 2), holiday=True),
        Record("test_forms_standard.Day", [Record("date", "2020-01-02"), {"holiday": True}]),
        "1aba88b78b0aa4bc",
    ),
    (
        tagged(Ratio(1, 2), unit="m"),
        Record("test_forms_standard.Ratio", [Record("fraction", [1, 2]), {"unit": "m"}]),
        "f8b6bb5eb2dd61c2",
    ),
]


@pytest.mark.parametrize(("value", "form", "start"), FORMS)
def test_frozen_forms(value, form, start):
    assert decode(encode(value)) == form
    assert key(value).hex()[:16] == start


def test_each_part_counts():
    moment = dt.datetime(2020, 1, 1, 1, 1, 1, 1)
    clock = {"hour": 2, "minute": 2, "second": 2, "microsecond": 2, "fold": 1}
    calendar = {"year": 2, "month": 2, "day": 2}
    zones = [dt.timezone.utc, dt.timezone(HOUR), dt.timezone(HOUR, "CET"), zone("A"), zone("B")]
    values = [*zones, *(dt.timedelta(**{unit: 1}) for unit in ("days", "seconds", "microseconds"))]
    for base, changes in [(moment, clock | calendar), (moment.time(), clock)]:
        values += [base, *(base.replace(tzinfo=one) for one in zones)]
        values += [base.replace(**{name: number}) for name, number in changes.items()]
    values += [moment.date(), *(moment.date().replace(**{name: 2}) for name in calendar)]
    values += map(Decimal, ["1", "1.0", "-1", "0", "-0", "10", "1e1", "NaN", "sNaN", "NaN1", "Inf"])
    values += [Decimal("1" * 50), Decimal("1" * 49 + "2"), 1, 1.0, "1"]
    values += [Fraction(1), Fraction(1, 2), Fraction(3, 2), uuid.UUID(int=1), uuid.UUID(int=2)]
    values += [re.compile("a"), re.compile("b"), re.compile("a", re.S), re.compile(b"a")]
    values += [deque([1, 2]), deque([2, 1]), deque([1, 2], 2), [1, 2]]
    values += [defaultdict(int), defaultdict(list), defaultdict(), defaultdict(int, a=0), {}]
    values += [Tree(int), Tree(int, a=0), tagged(Tree(int), depth=1)]
    values += map(types.MappingProxyType, [OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), {"a": 2}])
    values += [int, float, np.float64, "builtins.int"]
    values += map(np.dtype, ["f8", ">f8", "i8", "u8", "U2", "U3", "S8", "V8", "O", "M8[s]"])
    values += map(np.dtype, ["M8[2s]", "m8[s]", "i4,i4", "i4,>i4", ("i4", 2), ("i4", (1, 2))])
    values += [np.dtype([("a", "i4"), ("b", "i4")]), np.dtype("i4,i4", align=True)]
    values += [np.dtype({"names": ["f0", "f1"], "formats": ["i4", "i4"], "offsets": [4, 0]})]
    assert len(set(map(key, values))) == len(values)


def test_how_a_value_was_made_does_not_count():
    rotated = deque([2, 1])
    rotated.rotate()
    pairs = [
        (rotated, deque([1, 2])),
        (defaultdict(int, a=1, b=2), defaultdict(int, b=2, a=1)),
        (dt.timedelta(minutes=60), HOUR),
        (dt.timezone(dt.timedelta(), "UTC"), dt.timezone.utc),
        (uuid.UUID(int=1, is_safe=uuid.SafeUUID.safe), uuid.UUID(int=1)),
        (np.dtype(np.longlong), np.dtype("<i8")),
    ]
    for a, b in pairs:
        assert key(a) == key(b)
    number = Decimal("1.2345e30")
    before = key(number)
    with decimal.localcontext(decimal.Context(prec=2, capitals=0)):
        assert key(number) == before


def test_what_a_name_does_not_fix_is_refused():
    class Local:
        pass

    class Zone(dt.tzinfo):
        pass

    itself = deque()
    itself.append(itself)
    for value, path, cause in [
        (Local, "a", "Local has no canonical form, since its name does not lead to it"),
        (type("Day", (), {"__module__": __name__}), "a", "its name does not lead to it"),
        (defaultdict(lambda: 0), "a.factory", "function has no canonical form.*plankey.code"),
        (dt.time(tzinfo=Zone()), "a.zone", "Zone has no canonical form.*plankey.register"),
        (zone(None), "a", "without a key"),
        (np.dtype(np.longdouble), "a", "has no canonical form"),
        (np.dtypes.StringDType(), "a", "has no canonical form"),
        (itself, "a.items[0]", "cycle"),
    ]:
        with pytest.raises(InvalidError, match=cause) as caught:
            key({"a": value})
        assert caught.value.path == path


def test_a_form_imports_no_library():
    code = "import sys, plankey; plankey.key([int, range(1)]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    libraries = {"attr", "pydantic", "omegaconf", "ml_collections", "transformers", "torchrec"}
    assert not {*libraries, "numpy", "torch", "decimal", "uuid", "zoneinfo"}.intersection(loaded)
