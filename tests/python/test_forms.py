"""The forms of Python's classes and NumPy's values."""

import argparse
import collections
import dataclasses
import enum
import functools
import hashlib
import pathlib
import subprocess
import sys
import textwrap
import time
import types
import typing

import numpy as np
import pytest

from plankey import InvalidError, Key, Record, decode, encode, key

T = typing.TypeVar("T")


@dataclasses.dataclass
class Table:
    rows: int
    name: object = dataclasses.field(default="t", compare=False)

    @functools.cached_property
    def size(self):
        return self.rows * 4


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    rows: int
    name: object = "t"


@dataclasses.dataclass
class Scaled:
    rows: int
    factor: dataclasses.InitVar[int]
    kind: str = dataclasses.field(default="plain", init=False)

    def __post_init__(self, factor):
        self._scaled = self.rows * factor


@dataclasses.dataclass
class Box(typing.Generic[T]):
    item: T


@dataclasses.dataclass
class Failure(Exception):
    code: int


class Color(enum.Enum):
    RED = 1


class Level(enum.IntEnum):
    LOW = 1


class Kind(str, enum.Enum):
    ROW = "row"


class Access(enum.IntFlag):
    NONE = 0
    READ = 1
    WRITE = 2


class Point(typing.NamedTuple):
    x: int
    y: int


class Tagged(Point):
    pass


class Meters(float):
    __slots__ = ("unit",)


class Hooked:
    def __init__(self, form):
        self.form = form

    def __plankey__(self):
        return self.form() if callable(self.form) else self.form


class Inherits(Hooked):
    pass


class OptsOut(Hooked):
    __plankey__ = None


def with_attributes(instance, **attributes):
    for name, value in attributes.items():
        setattr(instance, name, value)
    return instance


def record(name, value):
    return Record(f"test_forms.{name}", value)


def tensor(dtype, shape, data):
    digest = hashlib.sha256(bytes.fromhex(data)).digest()
    return Record("tensor", {"dtype": dtype, "shape": shape, "sha256": digest})


# Each value, the form that docs/forms.md gives it, and the start of its key, which never changes.
FORMS = [
    (Table(1), record("Table", {"rows": 1, "name": "t"}), "06d7181437d26fce"),
    (Table(1, {2}), record("Table", {"rows": 1, "name": {2}}), "5140a18ca2b723fa"),
    (Slotted(1), record("Slotted", {"rows": 1, "name": "t"}), "6c44698b4cc40d26"),
    (
        Scaled(2, 3),
        record("Scaled", {"rows": 2, "kind": "plain", "_scaled": 6}),
        "2df6112140357b81",
    ),
    (Box[int](1), record("Box", {"item": 1}), "9332a7cc5ba2bff7"),
    (Color.RED, record("Color", ["RED", 1]), "453a29a8cefe17a2"),
    (Level.LOW, record("Level", ["LOW", 1]), "eb7c0ae527189db7"),
    (Kind.ROW, record("Kind", ["ROW", "row"]), "0ca8a94f57a6cb0c"),
    (Access.READ | Access.WRITE | 8, record("Access", [{"READ", "WRITE"}, 11]), "3b1ba14c76ce4160"),
    (Access.NONE, record("Access", [set(), 0]), "32e53d358e554993"),
    (Point(1, 2), record("Point", {"x": 1, "y": 2}), "490431a6e10db642"),
    (
        with_attributes(Tagged(1, 2), z=3),
        record("Tagged", {"x": 1, "y": 2, "z": 3}),
        "48cbad3a80d19856",
    ),
    (
        with_attributes(Meters(2), unit="m"),
        record("Meters", [2.0, {"unit": "m"}]),
        "f99f209c55725921",
    ),
    (Hooked([1]), record("Hooked", [1]), "5a9d3da40baeb0a3"),
    (Inherits([1]), record("Inherits", [1]), "0acf9419896ac89b"),
    (argparse.Namespace(a=1), Record("argparse.Namespace", {"a": 1}), "1590979f2be18b6e"),
    (types.SimpleNamespace(a=1), Record("types.SimpleNamespace", {"a": 1}), "8f9b3c2415930d9d"),
    (
        collections.OrderedDict(b=1, a=2),
        Record("collections.OrderedDict", [[["b", 1], ["a", 2]], {}]),
        "7ea1762ac7d7c2b0",
    ),
    (collections.Counter("aa"), Record("collections.Counter", [{"a": 2}, {}]), "381d58f606ef5bf6"),
    (pathlib.Path("a/./b/"), Record("path", "a/b"), "a97a3f827387f9cc"),
    (pathlib.PurePosixPath("/\udcff"), Record("path", b"/\xff"), "2cb261a031dc87b8"),
    (1 + 2j, Record("complex", [1.0, 2.0]), "7bf25c092a572a27"),
    (range(3), Record("range", [0, 3, 1]), "23e52f93d7e0f531"),
    (Key(1), Record("key", bytes(31) + b"\x01"), "a5825c01b4a00868"),
    (np.array([[1, 2]], np.int16), tensor("int16", [1, 2], "01000200"), "6203ead8b050eb3a"),
    (np.array(1.0, ">f4"), tensor("float32", [], "0000803f"), "f22abf51ba8dc501"),
    (np.zeros((0, 3), bool), tensor("bool", [0, 3], ""), "d876a1cc79fb6021"),
]


@pytest.mark.parametrize(("value", "form", "start"), FORMS)
def test_frozen_forms(value, form, start):
    assert decode(encode(value)) == form
    assert key(value).hex()[:16] == start


def test_all_of_a_dataclass_counts_and_its_history_does_not():
    used = Table(1)
    assert used.size == 4
    reordered = Table(1)
    del reordered.rows
    reordered.rows = 1
    assert key(used) == key(reordered) == key(Table(1))
    assert key(with_attributes(Table(1), extra=0)) != key(Table(1))

    # As many attributes as fields, but not the same ones.
    swapped = with_attributes(Table(1), extra="t")
    del swapped.name
    assert decode(encode(swapped)).value == {"rows": 1, "name": "t", "extra": "t"}


def test_classes_may_alternate_and_nest():
    value = [Table(1, Slotted(2, Table(3))), Slotted(4), Table(5)]
    assert encode(value) == b"\x93" + b"".join(map(encode, value))
    wide = dataclasses.make_dataclass("Wide", [f"f{i}" for i in range(40)])
    assert decode(encode(wide(*range(40)))).value == {f"f{i}": i for i in range(40)}


def test_a_dataclass_takes_two_of_the_32_levels():
    value = 0
    for _ in range(16):
        value = Box(value)
    assert encode(decode(encode(value))) == encode(value)
    with pytest.raises(InvalidError, match="deeper"):
        encode([value])


def test_an_ordered_dict_counts_in_its_current_order():
    value = collections.OrderedDict(a=1, b=2)
    before = key(value)
    value.move_to_end("a")
    assert before != key(value) == key(collections.OrderedDict(b=2, a=1))


@pytest.mark.parametrize("value", [7, 2**70, 1.5, "s", b"b", [1], (1,), {"a": 1}, {1}, frozenset()])
def test_a_subclass_of_a_built_in_cannot_hide_what_it_holds(value):
    def lie(self):
        raise AssertionError

    methods = dict.fromkeys(["__iter__", "__int__", "__str__", "__bytes__", "items", "keys"], lie)
    instance = with_attributes(type("Sub", (type(value),), methods)(value), extra=1)
    assert encode(instance) == encode(record("Sub", [value, {"extra": 1}]))


@pytest.mark.parametrize(
    "value",
    [
        time.gmtime(0),
        pathlib.PureWindowsPath("a"),
        Failure(1),
        OptsOut(1),
        list[int],
        with_attributes(Tagged(1, 2), __dict__={"x": 5}),
        np.longdouble(1),
        np.timedelta64(1, "s"),
        np.ma.masked_array([1], [True]),
        np.array([None]),
        np.array(["a"]),
        np.zeros(1, "i4,i4"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_may_hide_state_is_refused(value):
    with pytest.raises(InvalidError, match="no canonical form") as caught:
        key({"a": [Table(1, value)]})
    assert caught.value.path == "a[0].name"


def test_a_local_class_must_be_only_data_or_have_a_hook():
    def make(factor, hook=False):
        @dataclasses.dataclass
        class Cost:
            base: int = 1

            def __call__(self):
                return self.base * factor

            if hook:

                def __plankey__(self):
                    return self.base, factor

        return Cost()

    @dataclasses.dataclass(slots=True)
    class Data:
        base: int = 1

    class Side(enum.IntEnum):
        LEFT = 1

    class Pair(typing.NamedTuple):
        a: int

    assert [item.value for item in decode(encode([Data(), Side.LEFT, Pair(1)]))] == [
        {"base": 1},
        ["LEFT", 1],
        {"a": 1},
    ]
    assert key(make(2, hook=True)) == key(make(2, hook=True)) != key(make(3, hook=True))
    with pytest.raises(InvalidError, match="defined in a function"):
        key(make(2))


def test_a_class_has_one_name_in_a_script_and_its_spawned_child(tmp_path):
    script = """
        import dataclasses, multiprocessing, plankey

        @dataclasses.dataclass
        class Config:
            x: int

        def show():
            print(Config.__module__, plankey.key(Config(1)), flush=True)

        if __name__ == "__main__":
            show()
            multiprocessing.get_context("spawn").Process(target=show).start()
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    expected = key(Record("__main__.Config", {"x": 1})).hex()
    assert printed.split() == ["__main__", expected, "__mp_main__", expected]


def test_hooks_may_fail_recurse_and_meddle():
    with pytest.raises(ZeroDivisionError):
        key([Hooked(lambda: 1 / 0), Hooked(lambda: pytest.fail("ran after an error"))])
    assert key([1, Hooked(lambda: key("inner")), 2]) == key([1, Hooked(key("inner")), 2])

    itself = Hooked(None)
    itself.form = itself
    with pytest.raises(InvalidError, match="cycle"):
        key(itself)

    def endless():
        return Hooked(endless)

    with pytest.raises(InvalidError, match="deeper"):
        key(endless())

    emptied = [Hooked(lambda: emptied.clear()), [1], [2]]
    with pytest.warns(UserWarning, match="returned None"):
        assert key(emptied) == key([Hooked(None)])


def test_distinct_items_with_one_form_are_not_merged():
    with pytest.raises(InvalidError, match="same form"):
        key({Hooked(1), Hooked(1)})
    with pytest.raises(InvalidError, match="repeated key"):
        key({Hooked(1): 1, Hooked(1): 2})


def test_numpy_scalars_are_python_numbers():
    pairs = [(np.dtype(code).type(3), 3) for code in "bBhHiIlLqQ"]
    pairs += [(np.dtype(code).type(1.5), 1.5) for code in "efd"]
    pairs += [(np.uint64(2**64 - 1), 2**64 - 1), (np.True_, True), (np.complex64(1j), 1j)]
    pairs += [(np.str_("a\0"), "a\0"), (np.bytes_(b"a\0"), b"a\0")]
    for ours, python in pairs:
        assert encode(ours) == encode(python)
    assert key(np.float32(0.1)) == key(float(np.float32(0.1))) != key(0.1)


@pytest.mark.parametrize("code", "?bBhHiIlLqQefdFD")
def test_an_array_counts_by_its_elements_and_not_their_layout(code, tmp_path):
    base = (np.arange(60).reshape(3, 4, 5) % 7).astype(code)
    mapped = np.memmap(tmp_path / "array", code, "w+", shape=base.shape)
    mapped[:] = base
    views = [base.T, base[::-1, 1:, ::2], np.broadcast_to(base[0, 0], (2, 5)), mapped]
    for view in [*views, base.astype(base.dtype.newbyteorder())]:
        data = np.ascontiguousarray(view, code).tobytes().hex()
        assert decode(encode(view)) == tensor(base.dtype.name, list(view.shape), data)
