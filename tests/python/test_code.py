"""plankey.code: what counts, what does not, and what is refused."""

import copy
import decimal
import functools
import importlib
import os
import subprocess
import sys
import textwrap
import types
from unittest import mock

import pytest

import plankey
from plankey import code
from plankey._code import IdentityBuilder, ModuleCheck

HEAD = """
import collections, contextlib, copy, dataclasses, datetime, enum, functools, importlib, logging
import math, operator, os, pathlib, random, re, sys, threading, time, types, typing
import contextvars, decimal, weakref, plankey
"""


def load(source, file="part.py"):
    """The `it` that the source defines."""
    module = types.ModuleType("part")
    with mock.patch.dict(sys.modules, part=module):
        exec(compile(HEAD + source, file, "exec"), vars(module))
    return module.it


# Each has a `$`, which stands for 1 and then for 2.
EDITS = {
    "constant": "def it(): return $",
    "default": "def it(a=$): return a",
    "keyword default": "def it(*, a=$): return a",
    "global": "N = $\ndef it(): return N",
    "global in a comprehension": "N = $\ndef it(): return [lambda: N for _ in 'a']",
    "global in a nested class": "N = $\ndef it():\n class C: n = N\n return C",
    "closure": "def make(n): return lambda: n\nit = make($)",
    "helper": "def c(): return $\ndef b(): return c()\ndef a(): return b()\nit = lambda: a()",
    "recursion": "def a(n): return it(n - $)\ndef it(n): return a(n)",
    "base": "class A:\n def f(self): return $\nclass B(A): pass\nit = B()",
    "class attribute": "class A: n = $\nit = A()",
    "metaclass": "class M(type):\n def __call__(c): return $\nclass it(metaclass=M): pass",
    "attribute": "class A: pass\nit = A(); it.n = $",
    "slot": "class A: __slots__ = ('__n',)\nit = A(); it._A__n = $",
    "property": "class A:\n @property\n def n(self): return $\nit = A()",
    "cached property": "class A:\n @functools.cached_property\n def n(self): return $\nit = A()",
    "bound method": "class A:\n def f(self): return self.n\na = A(); a.n = $; it = a.f",
    "native bound method": "it = {'n': $}.get",
    "partial": "it = functools.partial(max, $)",
    "partial method": "class it: f = functools.partialmethod(lambda s, n: n, $)",
    "cache": "@functools.cache\ndef it(): return $",
    "wraps": "@functools.wraps(math.ceil)\ndef it(x): return $",
    "context manager": "@contextlib.contextmanager\ndef it(): yield $",
    "function attribute": "def it(): return it.n\nit.n = $",
    "registry": "R = {'a': lambda: $}\ndef it(k): return R[k]()",
    "order of a dict": "it = dict.fromkeys([$, 1, 2])",
    "kind of number": "it = [0, 1, 1.0][$]",
    "sharing": "a = []; it = [a, [0, a, []][$]]",
    "cycle": "it = [$]; it.append(it)",
    "enum": "class E(enum.Enum): A = $\nit = lambda: E.A.value",
    "enum method": "class E(enum.Enum):\n A = 0\n def f(self): return $\nit = E.A",
    "dataclass": "@dataclasses.dataclass\nclass D: n: int = $\nit = lambda: D()",
    "factory": "@dataclasses.dataclass\nclass D:\n"
    " n: int = dataclasses.field(default_factory=lambda: $)\nit = lambda: D()",
    "named tuple": "class T(typing.NamedTuple): n: int = $\nit = lambda: T()",
    "default dict": "it = collections.defaultdict(lambda: $)",
    "deque": "it = collections.deque([], $)",
    "dict subclass": "class D(dict):\n def get(self, k): return $\nit = D()",
    "pattern": "it = re.compile('a{$}')",
    "getter": "it = operator.itemgetter($)",
    "path": "it = pathlib.Path('a$')",
    "seed": "def it(): return random.Random($).random()",
    "module attribute": "m = type(os)('m'); m.n = $\ndef it(): return m.n",
    "late import": "def it():\n from math import e, pi\n return (0, e, pi)[$]",
    "computed attribute": "class A:\n def f(s, k): return getattr(s, k)()\n"
    " def g(s): return $\nit = A()",
    "constructor": "N = $\nclass A:\n def __init__(s): s.n = N\nit = lambda: A()",
    "constructor by type": "N = $\nclass A:\n def __init__(s): s.n = N\n"
    " def f(s): return type(s)().n\nit = A(); it.n = 0",
    "constructor by __class__": "N = $\nclass A:\n def __init__(s): s.n = N\n"
    " def f(s): return s.__class__().n\nit = A(); it.n = 0",
    "constructor by cls": "N = $\nclass A:\n def __init__(s): s.n = N\n @classmethod\n"
    " def make(c): return c()\n def f(s): return s.make().n\nit = A(); it.n = 0",
    "constructor by a helper": "N = $\nclass A:\n def __init__(self): self.n = N\n"
    " def f(self): return make(type(self))\nmake = lambda cls: cls().n\nit = A(); it.n = 0",
    "constructor by a returned class": "N = $\nclass A:\n def __init__(self): self.n = N\n"
    " def f(self): return self.__class__\nit = A(); it.n = 0",
    "setting": "args = types.SimpleNamespace(n=$)\ndef it(): return args.n",
    "setting behind a property": "class A: n = property(lambda s: s.m)\n"
    "a = A(); vars(a).update(n=0, m=$)\ndef it(): return a.n",
    "setting behind __getattribute__": "class A:\n def __getattribute__(s, k): return $\n"
    "a = A(); a.n = 0\ndef it(): return a.n",
    "hook of a setting": "class A:\n def __plankey__(s): return $\n"
    "a = A(); a.n = 0\ndef it(): return a.n",
    "edited result in a cache": "get = functools.cache(lambda: [0])\nget()[0] = $\n"
    "def it(): return get()",
    "edited result in a bounded cache": "get = functools.lru_cache(lambda k: {})\n"
    "get(0)['n'] = $\ndef it(): return get(0)",
    "stale result in a cache": "N = $\nget = functools.lru_cache(lambda k: N + k)\n"
    "get(0); N = 0\ndef it(): return get(0)",
    "hook that returns the code": "class A:\n def f(s): return $\n"
    " def __plankey__(s): return plankey.code(s), plankey.code(s.f)\nit = A()",
    "single dispatch": "it = functools.singledispatch(len); it.register(int, lambda n: $)",
    "thread's own": "L = threading.local(); L.n = $\ndef it(): return L.n",
    "context variable": "it = contextvars.ContextVar('v', default=$)",
    "weak reference": "class A: n = $\nit = A, weakref.ref(A)",
    "version of Python": "def it(): return sys.version_info >= (3, $)",
    "docstring that is read": "def it():\n '$'\n return it.__doc__",
    "order of attributes": "a = types.SimpleNamespace(**dict.fromkeys(['', 'xy', 'yx'][$]))\n"
    "def it(): return list(vars(a))",
    "order of a class's attributes": "A = type('A', (), dict.fromkeys(['', 'xy', 'yx'][$]))\n"
    "def it(): return list(A.__dict__)",
    "type hint": "class A: n: [0, int, float][$]\ndef it(): return typing.get_type_hints(A)",
    "type of a field": "@dataclasses.dataclass\nclass D: n: [0, int, float][$]\nd = D(0)\n"
    "def it(): return dataclasses.fields(d)[0].type",
    "factory of a field": "@dataclasses.dataclass\nclass D:\n"
    " n: int = dataclasses.field(default_factory=lambda: $)\nd = D(0)\n"
    "def it(): return dataclasses.fields(d)[0].default_factory()",
    "__post_init__ called again": "N = $\n@dataclasses.dataclass\nclass D:\n"
    " def __post_init__(s): s.n = N\n def reset(s): s.__post_init__()\nit = D(); it.n = 0",
    "attribute of a cached function": "f = functools.cache(lambda: 0); f.n = $\n"
    "def it(): return f.n",
    "hook": "class A:\n def __plankey__(s): return $\nit = A()",
    "code beside a hook": "class A:\n def __plankey__(s): return 0\n"
    " def f(s): return time.time() + $\nit = A()",
}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_an_edit_counts_and_its_position_does_not(source):
    one = source.replace("$", "1")
    moved = "# A comment.\n\n" + one.replace("\n", "  # Another.\n\n")
    assert code(load(one)) == code(load(moved, "elsewhere/other.py"))
    assert plankey.key(code(load(one))) != plankey.key(code(load(source.replace("$", "2"))))


@pytest.mark.parametrize(
    ("edit", "name"),
    [("helper", "c"), ("global", "N"), ("base", "A.f"), ("attribute", "self.n"), ("closure", "n")],
)
def test_an_edit_is_one_change_under_its_name(edit, name):
    a, b = (code(load(EDITS[edit].replace("$", n))) for n in "12")
    assert [key for key in a.keys() | b.keys() if a.get(key) != b.get(key)] == [name]


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("return time.time()", "time.time"),
        ("return open('f').read()", "open"),
        ("return os.path.exists('f')", "exists"),
        ("return pathlib.Path('f').read_text()", "read_text"),
        ("return datetime.datetime.now()", "now"),
        ("return random.random()", "Random"),
        ("return random.choice(x)", "Random"),
        ("return random.Random().random()", "Random"),
        ("return random.Random(None).random()", "Random"),
        ("return os.getpid()", "getpid"),
        ("return os.environ[x]", "environment"),
        ("return os.environ.get('A' + x)", "environment"),
        ("return os.environ.get('A' if x else 'B')", "environment"),
        ("return os.environ['A' if x else 'B']", "environment"),
        ("return [('A' if x else 'B') in os.environ for x in x]", "environment"),
        ("return (x or 'B') in os.environ", "environment"),
        ("global NAME; NAME = x; return os.environ[NAME]", "NAME, which the code sets"),
        ("global SEED; SEED = x; return random.Random(SEED)", "SEED, which the code sets"),
        ("return random.Random(*x)", "Random"),
        ("return os.getenv(default='A', key=x)", "environment"),
        ("return dict(os.environ)", "environment"),
        ("return list(map(os.getenv, x))", "environment"),
        ("return getattr(math, x)", "module math"),
        ("m = time; return m.time()", "module time"),
        ("return globals()[x]", "globals"),
        ("return eval(x)", "eval"),
        ("return importlib.import_module(x)", "import_module"),
        ("return __import__(x)", "__import__"),
        ("return x.__globals__", "__globals__"),
        ("import time as t; return t.time()", "time.time"),
        ("import os.path as p; return p.getsize(x)", "getsize"),
        ("from time import time as t; return (lambda: t())()", "time.time"),
        ("import this; return this.s", "module this"),
        ("import socket; return socket.gethostname()", "socket"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_place(body, what):
    with pytest.raises(plankey.InvalidError, match=what) as error:
        code(load(f"NAME, SEED = 'A', 0\ndef helper(x): {body}\ndef it(x): return helper(x)"))
    assert error.value.path.startswith(("helper", "random", "choice"))


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("datetime.datetime.now", "now"),
        ("datetime.date.today", "today"),
        ("pathlib.Path('f').read_text", "read_text"),
        ("pathlib.Path.cwd", "cwd"),
        ("functools.partial(pathlib.Path.exists, pathlib.Path('f'))", "exists"),
    ],
)
def test_a_method_that_reaches_outside_is_refused_under_any_name(method, name):
    with pytest.raises(plankey.InvalidError, match=name):
        code(load(f"def it(get={method}): return get()"))


def test_unknown_objects_are_refused_by_place():
    with open(__file__) as file:
        for thing in (file, mock.Mock(), (n for n in "a"), os.environ):
            with pytest.raises(plankey.InvalidError) as error:
                code(types.SimpleNamespace(held=thing))
            assert "held" in error.value.path or "Mock" in error.value.path


@pytest.mark.parametrize(
    "read",
    [
        "os.environ['PART']",
        "os.environ.get('PART', str(x))",
        "os.getenv(NAME)",
        "x, 'PART' in os.environ",
    ],
)
def test_a_named_variable_of_the_environment_is_read(read, monkeypatch):
    it = load(f"NAME = 'PART'\ndef it(x): return {read}")
    unset = code(it)
    monkeypatch.setenv("OTHER", "1")
    assert code(it) == unset
    monkeypatch.setenv("PART", "secret")
    assert code(it) != unset
    assert "secret" not in repr(code(it))


def test_logging_and_what_a_constructor_read_are_harmless():
    source = """
log = logging.getLogger(__name__)
class A:
    def __init__(self):
        self.n = len(open(os.devnull).read()) + $
        self.lock = threading.Lock()
    def __call__(self):
        log.info("%s %s", type(self).__name__, self.__class__.__name__)
        print(self.n, file=sys.stderr)
        return copy.deepcopy(self.n), hasattr(math, "cbrt")
it = A()
"""
    assert code(load(source.replace("$", "1")))["self.n"] == "1"


def test_a_hook_covers_only_its_own_object():
    source = """
def clock(): return time.time()
class A:
    def __plankey__(self): return 1
    def f(self): return clock()
it = A(), clock
"""
    hooked, bare = load(source)
    builder = IdentityBuilder()
    builder.add("part", hooked)
    identity = builder.finish()
    assert not identity.unknown
    assert [str(item) for item in identity.trusted] == ["what time.time gives in clock"]
    assert code(hooked.f) != code(hooked)
    for both in ([hooked, bare], [bare, hooked]):
        with pytest.raises(plankey.InvalidError, match=r"time\.time"):
            code(both)


def test_a_hook_on_another_path_does_not_cover_reading_a_file():
    source = """
class A:
    def __plankey__(self): return 1
a = A(); a.path = pathlib.Path("a")
def path(): return pathlib.Path("b")
def it(): return path().read_text(), a
"""
    with pytest.raises(plankey.InvalidError, match="read_text"):
        code(load(source))


def test_a_hook_that_raises_is_refused_with_its_place():
    source = """
class A:
    def __plankey__(self): raise KeyError("rate")
parts = [A()]
def it(): return parts
"""
    with pytest.raises(plankey.InvalidError, match=r"parts\[0\]: .* hook raised KeyError"):
        code(load(source))


def test_a_registered_function_is_a_hook():
    part = load("class A:\n def f(self): return time.time()\nit = A()")
    plankey.register(type(part), lambda part: 1)
    first = code(part)
    plankey.register(type(part), lambda part: 2)
    assert code(part) != first


def test_only_the_settings_that_code_reads_count():
    source = """
class Trainer:
    def __init__(self):
        self.args = types.SimpleNamespace(n=1, folder="run-$")
        self.input = sys.stdin
        self.callback = lambda: self.args.n
it = Trainer().callback
"""
    a, b = (code(load(source.replace("$", n))) for n in "12")
    assert a == b and a["self.args.n"] == "1"


@pytest.mark.parametrize("cache", ["cache", "lru_cache"])
def test_results_that_follow_from_the_arguments_do_not_count(cache):
    it = load(f"@functools.{cache}\ndef it(n): return n and it(n - 1) + math.ceil(n)")
    empty = code(it)
    assert it(3) == 6
    assert code(it) == empty


def test_a_later_python_is_refused_but_can_be_checked(library, monkeypatch):
    monkeypatch.setattr("plankey._code._instructions.KNOWN_PYTHON", False)
    with pytest.raises(plankey.InvalidError, match="a Python later than"):
        code(lambda: 0)
    with mock.patch("math.ceil", lambda n: 0):
        assert list(ModuleCheck(library).patches) == ["math.ceil"]


def test_the_precision_of_decimals_counts():
    it = load("def it(n): return decimal.Decimal(n) / 3")
    usual = code(it)
    with decimal.localcontext() as context:
        context.prec = 2
        assert code(it) != usual


def test_a_native_function_of_another_library_is_refused():
    with pytest.raises(plankey.InvalidError, match="checksum gives"):
        code(load("from plankey import checksum\ndef it(x): return checksum(x)"))


def test_a_patch_to_a_library_counts():
    it = load("def it(x): return math.ceil(x), collections.Counter(x)")
    stock = code(it)
    with mock.patch("math.ceil", lambda x: 0):
        assert code(it) != stock
    with mock.patch("collections.Counter.most_common", lambda self: []):
        assert code(it) != stock
    assert code(it) == stock


def test_limits_are_refused():
    deep = shared = ()
    for _ in range(1000):
        deep = [deep]
    for _ in range(50):
        shared = (shared, shared)
    with pytest.raises(plankey.InvalidError, match="nested"):
        code(deep)
    assert code(shared) != code(shared[0])
    chain = "".join(f"def f{n}(): return f{n + 1}()\n" for n in range(5001))
    with pytest.raises(plankey.InvalidError, match="5000 functions"):
        code(load(chain + "it = f0"))


def test_the_hash_seed_does_not_count():
    script = HEAD + textwrap.dedent("""
        from plankey import code
        class E(enum.Enum): A = "a"; B = "b"
        def f(): pass
        def g(): pass
        S = {"a", "b", "c", E.A, E.B, f, g, ("d", "e")}
        print(code(lambda x: x in {"p", "q", "r"} or x in S))
    """)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=environment | {"PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(outputs) == 1


LIBRARY = """
import dataclasses, enum, functools, math, typing
from functools import partial, wraps
from os.path import join as joined
LIMIT = 4
def helper(n: int = 2): return math.ceil(n)
def other(): return functools.reduce, functools.partial
@functools.cache
def cached(): pass
class Kind(enum.Enum): A = 1
class Pair(typing.NamedTuple): a: int = 0
@dataclasses.dataclass(order=True)
class Data:
    n: int = 1
    items: list = dataclasses.field(default_factory=list)
class Base:
    def rate(self): return 1
    def __private(self): pass
class Model(Base):
    def rate(self): return 2
    @property
    def total(self): return 3
    @staticmethod
    def make(): pass
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (tmp_path / "checked.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("checked")
    del sys.modules["checked"]


PATCHES = {
    "checked.helper": lambda m: mock.patch.object(
        m, "helper", functools.wraps(m.helper)(lambda: 0)
    ),
    "checked.cached": lambda m: mock.patch.object(m, "cached", functools.cache(lambda: 0)),
    "checked.other": lambda m: mock.patch.object(m, "other", m.helper),
    "checked.joined": lambda m: mock.patch.object(m, "joined", os.path.split),
    "checked.wraps": lambda m: mock.patch.object(m, "wraps", functools.partial(m.wraps)),
    "checked.sorted": lambda m: mock.patch.object(m, "sorted", list, create=True),
    "checked.math": lambda m: mock.patch.object(m, "math", mock.Mock()),
    "checked.Base": lambda m: mock.patch.object(m, "Base", m.Model),
    "checked.Model.rate": lambda m: mock.patch.object(m.Model, "rate", m.Base.rate),
    "checked.Model.total": lambda m: mock.patch.object(m.Model, "total", 3),
    "checked.Model.make": lambda m: mock.patch.object(m.Model, "make", autospec=True),
    "checked.Data.__eq__": lambda m: mock.patch.object(m.Data, "__eq__", eval("lambda a, b: 1")),
    "math.ceil": lambda m: mock.patch("math.ceil", lambda n: 0),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_module_check_names_a_patch_made_before_or_after_it(library, name):
    early = ModuleCheck(library)
    assert not early.patches
    copy.deepcopy(library.Model())  # Which leaves a note in the class.
    assert not early.refresh()
    with PATCHES[name](library):
        assert early.refresh()
        assert list(early.patches) == list(ModuleCheck(library).patches) == [name]
    early.refresh()
    assert not early.patches


def test_a_module_check_sees_replaced_code_a_deleted_method_and_data(library):
    check = ModuleCheck(library)
    assert check.data["checked.LIMIT"] == 4
    assert check.data["checked.Kind.A"] == 1
    old = library.Base.rate.__code__
    library.Base.rate.__code__ = old.replace(co_consts=(None, 5))
    library.helper.__defaults__ = (3,)
    del library.Model.rate
    check.refresh()
    assert sorted(check.patches) == ["checked.Base.rate", "checked.Model.rate"]
    assert check.data["checked.helper.__defaults__"] == (3,)


def test_a_builder_takes_a_checked_library_by_name(library):
    builder = IdentityBuilder(libraries={"checked"})
    builder.add("part", functools.partial(library.helper, library.Model()))
    assert "helper" not in builder.finish().value()
    assert "helper" in code(library.helper)
