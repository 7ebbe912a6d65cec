"""`plankey.register`, the remedies that a refusal names, and the warnings for hooks."""

import array
import dataclasses
import functools
import pathlib
import types

import pytest

import plankey
from plankey import InvalidError, Record, decode, encode, key, register
from plankey._forms import _hooks, rules

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def forget_registrations(monkeypatch):
    monkeypatch.setattr(_hooks, "_registered", {})
    yield
    rules.clear()


class Plain:
    def __init__(self, speed):
        self.speed = speed


class Child(Plain):
    pass


class Cost(Plain):
    def __plankey__(self):
        return self.speed


@dataclasses.dataclass(frozen=True)
class Link:
    speed: int

    def __plankey__(self):
        return {"speed": self.speed}


def test_a_registered_function_is_a_hook():
    with pytest.raises(InvalidError, match=r"array\.array has no .* plankey\.register"):
        key(array.array("b"))
    register(array.array, lambda items: (items.typecode, items.tolist()))
    assert decode(encode(array.array("b", [1]))) == Record("array.array", ["b", [1]])


def test_the_nearest_hook_wins_even_after_a_first_key():
    before = key([Cost(1), Link(1)])
    register(Plain, lambda plain: "plain")
    assert decode(encode(Child(1))) == Record("test_hooks.Child", "plain")
    assert key([Cost(1), Link(1)]) == before
    register(Child, lambda child: "child")
    register(Link, lambda link: "link")
    register(Plain, lambda plain: "again")
    register(pathlib.PurePosixPath, lambda path: path.name)
    values = [Plain(1), Child(1), Link(1), pathlib.PurePosixPath("a/b")]
    assert [form.value for form in decode(encode(values))] == ["again", "child", "link", "b"]


@pytest.mark.parametrize(
    ("cls", "function", "cause"),
    [
        (Plain(1), vars, "a class first, not a Plain"),
        (list[int], vars, "a class first"),
        (Plain, None, "a function second"),
        (dict, vars, "dict is fixed"),
        (object, vars, "object is fixed"),
        (Record, vars, "Record is fixed"),
    ],
)
def test_register_refuses(cls, function, cause):
    with pytest.raises(InvalidError, match=cause):
        register(cls, function)


@pytest.mark.parametrize(
    "function", [lambda: 0, len, Cost(1).__plankey__, functools.partial(len), functools.cache(len)]
)
def test_the_remedy_for_a_function_is_code(function):
    with pytest.raises(InvalidError, match=r"has no canonical form: pass plankey\.code"):
        key(function)


def test_functions_may_be_registered_to_count_by_their_code():
    from plankey._code import code

    register(types.FunctionType, code)
    assert key({"f": lambda x: x + 1}) != key({"f": lambda x: x + 2})


def test_a_hook_that_returns_none_warns_at_the_caller():
    with pytest.warns(UserWarning, match=r"Cost\.__plankey__ returned None") as caught:
        assert key(Cost(None)) == key(Record("test_hooks.Cost", None))
        plankey.diff(Cost(None), 1)
    assert [warning.filename for warning in caught] == [__file__] * 2
    register(Plain, lambda plain: None)
    with pytest.warns(UserWarning, match=r"registered for test_hooks\.Plain returned None"):
        key(Child(1))
    with pytest.raises(UserWarning):  # as the program's filter asks
        key(Child(1))


def test_an_inherited_hook_warns_of_new_fields():
    class Slow(Cost):
        def __init__(self, speed):
            super().__init__(speed)
            self.delay = self._jitter = 1

    class Slower(Slow):
        pass

    @dataclasses.dataclass(frozen=True, slots=True)
    class Far(Link):
        hops: int = 1

    class Named(Plain):
        name: str

    class Open(Cost):
        def __init__(self, speed, **options):
            super().__init__(speed)
            vars(self).update(options)

    class Tuned(Cost):
        def __init__(self, speed):
            super().__init__(speed)
            self.tune()

        def tune(self):
            self.factor = 2

    cases = [(Slow(1), "_jitter, delay"), (Slower(1), "_jitter"), (Far(1), "hops,")]
    for value, names in [*cases, (Open(1, lanes=2), "lanes,"), (Tuned(1), "factor,")]:
        with pytest.warns(UserWarning, match=f"{type(value).__name__} adds {names}.*of its own"):
            assert decode(encode(value)).value in (1, {"speed": 1})

    register(Plain, lambda plain: plain.speed)
    named = Named(1)
    key(named)  # it does not hold the field yet
    named.name = "a"
    with pytest.warns(UserWarning, match="Named adds name.*register it too"):
        key(named)


def everything(instance):
    return vars(instance)


@pytest.mark.parametrize(
    "hook",
    [
        lambda self: sorted(vars(self).items()),
        lambda self: dataclasses.astuple(self),
        lambda self: everything(self),
        lambda self: self.settings(),
        lambda self: [getattr(self, "hops", None)],
    ],
)
def test_an_inherited_hook_that_reads_the_new_fields_is_quiet(hook):
    @dataclasses.dataclass
    class Base:
        speed: int = 1
        __plankey__ = hook

    @dataclasses.dataclass
    class Far(Base):
        hops: int = 1

        @property
        def distance(self):
            return self.hops

        def settings(self):
            return self.speed, self.distance

    assert key(Far(hops=1)) != key(Far(hops=2))


def test_a_subclass_that_adds_nothing_or_repeats_the_hook_is_quiet():
    class Fast(Cost):
        def __init__(self, factor):
            super().__init__(1)
            self.speed *= factor

    @dataclasses.dataclass(frozen=True)
    class Labelled(Link):
        label: str = ""
        __plankey__ = Link.__plankey__

    assert key(Fast(2)) != key(Fast(3))
    assert key(Labelled(1, "a")) == key(Labelled(1, "b"))
