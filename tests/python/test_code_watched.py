"""Code and a watcher together: libraries' objects and settings, configs, and what a salt covers."""

import importlib
import os
import pathlib
import subprocess
import sys
import textwrap
import types

import pytest

import plankey
from plankey._code import identify_call
from plankey._origin import is_users_file
from plankey._watch import Watch

HEAD = """
import argparse, collections, configparser, copy, dataclasses, datetime, functools, json, logging
import os, pickle, random, time, types
import numpy as np
class Part:
    def __init__(self, args): self.args = args
def each(_, given): return given.n
def shown(given): return str(given)
"""

# `$` stands for a setting, 1 or 2, and `@@` for the name of a run. Each defines `it`.
LIBRARIES = {
    "pandas": "import pandas as pd\nt = pd.DataFrame({'k': ['a', 'b'], 'n': [0, $]})\n"
    "def it(): return int(t.set_index('k').loc['b', 'n'] + t['n'].sum())",
    "pandas option": "import pandas as pd\npd.set_option('display.precision', $)\n"
    "def it(): return pd.get_option('display.precision')",
    "pandas query": "import pandas as pd\nN = $\nt = pd.DataFrame({'n': [0, 1, 2]})\n"
    "def it(): return len(t.query('n < @N'))",
    "gradient": "import torch\nw = torch.ones(1); w.grad = torch.full([1], $.0)\n"
    "def it(): return float(w.grad)",
    "pydantic model": "import pydantic\nclass M(pydantic.BaseModel):\n n: int = 0\n"
    " @pydantic.field_validator('n')\n def twice(cls, n): return 2 * n\n"
    "m = M(n=$)\ndef it(): return m.model_dump()['n']",
    "pydantic default": "import pydantic\nclass M(pydantic.BaseModel):\n n: int = $\n"
    "def it(): return M().n",
    "protobuf": "from google.protobuf import struct_pb2\nm = struct_pb2.Struct()\n"
    "m.update(dict(zip('abcdefgn', [0] * 7 + [$])))\ndef it(): return m.fields['n'].number_value",
    "sparse": "import scipy.sparse\nm = scipy.sparse.csr_matrix([[0, $]])\n"
    "def it(): return int((m + m).max())",
    "spline": "import scipy.interpolate\nf = scipy.interpolate.interp1d([0, 1], [0, $])\n"
    "def it(): return float(f(1))",
    "solver": "import scipy.optimize\n"
    "def it(): return scipy.optimize.linprog([1], bounds=[($, 9)]).fun",
    "numpy generator": "g = np.random.default_rng($)\ndef it(): return copy.deepcopy(g).random()",
    "generator": "g = random.Random($)\ndef it(): return copy.copy(g).random()",
    "tagged": "g = random.Random(0); g.tag = $\ndef it(): return [g][0].tag",
    "ini": "c = configparser.ConfigParser(); c.read_string('[a]\\nn=$')\n"
    "def it(): return c['a']['n']",
    "graph": "import networkx as nx\ng = nx.path_graph($ + 1)\n"
    "def it(): return max(nx.shortest_path_length(g, 0).values())",
    "yaml": "import yaml\ndef it(): return yaml.safe_load('n: $')['n']",
    "gin": "import gin\ngin.enter_interactive_mode()\n@gin.configurable\ndef it(n=0): return n\n"
    "gin.bind_parameter('part.it.n', $)",
    "gin query": "import gin\ngin.enter_interactive_mode()\n@gin.configurable\ndef f(n=0): pass\n"
    "gin.bind_parameter('part.f.n', $)\ndef it(): return gin.query_parameter('part.f.n')",
    "a trainer's arguments": "import trainer\ntrainer.set_args(n=$)\n"
    "def it(): return trainer.Costs().of(1)",
    "a patched library": "import trainer\ntrainer.scale = lambda: $\ntrainer.set_args(n=1)\n"
    "def it(): return trainer.Costs().of(1)",
    "autocast": "import torch\ntorch.set_autocast_enabled('cpu', $ == 2)\n"
    "def it(): return str((torch.ones(1, 1) @ torch.ones(1, 1)).dtype)",
    "level": "log = logging.getLogger('part.x'); log.setLevel(10 * $)\n"
    "def it(): return log.isEnabledFor(10)",
    "level by name": "logging.getLogger('part').setLevel(10 * $)\n"
    "def it(): return logging.getLogger(__name__).isEnabledFor(10)",
    "progress bar": "from tqdm.auto import tqdm\ndef it(): return sum(tqdm([$], disable=True))",
    "held bar": "import tqdm\nbar = tqdm.tqdm([$], disable=True)\ndef it(): return sum(bar)",
    "timer": "def it():\n start = time.perf_counter()\n"
    " print(int(time.perf_counter() - start), datetime.datetime.now(), os.getpid())\n return $",
    "module as a config": "m = types.ModuleType('m'); m.n = $\n"
    "def it(): return getattr(m, 'N'.lower())",
}

NARROW = {
    "namespace": "argparse.Namespace(n=$, run='@@')",
    "dataclass": "dataclasses.make_dataclass('D', ['n', 'run'], frozen=True)($, '@@')",
    "dict with attributes": "type('D', (dict,), {'__getattr__': dict.get})(n=$, run='@@')",
    "omegaconf": "__import__('omegaconf').OmegaConf.create({'n': '${m}', 'm': $, 'run': '@@'})",
    "ml_collections": "__import__('ml_collections').ConfigDict({'n': $, 'run': '@@'})",
    "pydantic": "__import__('pydantic').create_model('M', n=int, run=str)(n=$, run='@@')",
    "named tuple": "collections.namedtuple('T', 'n run')($, '@@')",
}
CONFIGS = {
    name: f"class P(Part):\n def __call__(self): return self.args.n\nit = P({make})"
    for name, make in NARROW.items()
}
CONFIGS |= {
    name: f"class P(Part):\n def __call__(self): {body}\nit = P({make})"
    for name, make, body in [
        ("alias", NARROW["namespace"], "a = self.args; return [a.n for _ in 'x']"),
        ("helper", NARROW["namespace"], "return each(0, self.args)"),
        ("getattr", NARROW["namespace"], "return getattr(self.args, 'n', 0)"),
        ("items", "{'a': {'n': $, 'run': '@@'}}", "return self.args['a'].get('n')"),
    ]
}
CONFIGS["flags"] = (
    "from absl import flags\nF = flags.FlagValues()\n"
    "flags.DEFINE_integer('n', $, '', flag_values=F)\n"
    "flags.DEFINE_string('run', '@@', '', flag_values=F)\nF([''])\ndef it(): return F.n"
)
CONFIGS["message"] = (
    "from google.protobuf.descriptor_pb2 import FieldDescriptorProto as M\n"
    "m = M(number=$, name='@@')\ndef it(): return m.number"
)

# Each gets at `n` without naming it.
HANDED_ON = [
    "return list(vars(self.args).values())",
    "return f'{self.args}'",
    "return str([self.args])",
    "return shown(self.args)",
    "return shown(given=self.args)",
    "logging.info('%s', a := self.args); return str(a)",
    "out = []; logging.info('%s', out.append(self.args)); return str(out)",
    "import io; print(self.args, file=(out := io.StringIO())); return out.getvalue()",
    "import io; out = io.StringIO(); print(self.args, file=out); return out.getvalue()",
    "return (lambda a: str(a))(self.args)",
    "a = self.args; return (lambda: str(a))()",
    "return str(self.args if self else 0)",
    "return getattr(self.args, 'N'.lower())",
    "return getattr(self.args, 'N'.lower() if self.args.run else 'run')",
    "return '{0.args}'.format(self)",
    "return str(self.__dict__)",
    "return pickle.dumps(self)",
    "return json.dumps(self, default=vars)",
    "return self.args == argparse.Namespace(n=1, run='a')",
    "return self.args._get_kwargs()",
    "a = self.args; return '{a}'.format(**locals())",
    "import contextlib, io\n  with contextlib.redirect_stdout(out := io.StringIO()):\n"
    "   print(self.args)\n  return out.getvalue()",
    "match self:\n   case Part(args=a): return str(a)",
]
CASES = LIBRARIES | CONFIGS
CASES |= {
    body: f"class P(Part):\n def __call__(self):\n  {body}\n"
    "it = P(argparse.Namespace(n=$, run='a'))"
    for body in HANDED_ON
}

# The first four are slow to import, and the last shares its globals with the case before it.
SLOW = ("autocast", "gradient", "graph", "spline", "gin query")

TRAINER = """
import argparse
_ARGS, _MEMO = None, {}
def set_args(**given):
    global _ARGS
    _ARGS = argparse.Namespace(**given)
def get_args(): return _ARGS
def scale(): return 1
class Costs:
    def of(self, size):
        _MEMO[len(_MEMO)] = size
        return self._each() * size
    def _each(self): return get_args().n * scale()
def load(path): return open(path).read()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A library, as pip leaves one."""
    folder = tmp_path_factory.mktemp("venv") / "site-packages"
    (folder / "trainer-1.0.dist-info").mkdir(parents=True)
    (folder / "trainer.py").write_text(TRAINER)
    sys.path.append(str(folder))
    yield folder
    sys.path.remove(str(folder))
    del sys.modules["trainer"]


@pytest.fixture(autouse=True)
def restored(site):
    importlib.reload(importlib.import_module("trainer"))
    yield
    sys.modules.pop("part", None)
    if "torch" in sys.modules:
        sys.modules["torch"].set_autocast_enabled("cpu", False)
    if "gin" in sys.modules:
        sys.modules["gin"].clear_config()
    if "pandas" in sys.modules:
        sys.modules["pandas"].reset_option("display.precision")


def load(source, setting=1, run="a"):
    module = sys.modules["part"] = types.ModuleType("part")
    source = source.replace("${", "\0").replace("$", str(setting)).replace("\0", "${")
    exec(HEAD + source.replace("@@", run), vars(module))
    return module.it


def call(it, cache):
    """The result, and whether it was a hit."""
    identity = identify_call(it, {})
    watch = Watch(identity=identity)

    def plan():
        result = watch.run(it)
        changes = identity.changes(identify_call(it, {}, identity))
        assert (watch.refusal(), changes) == ("", [])
        return {"value": repr(result)}

    context = {"planner": {"name": "test", "version": "1"}, "inputs": identity.value()}
    outcome = plankey.Cache(cache)._plan(context, plan, conditions=watch)
    return outcome.plan["value"], outcome.hit


@pytest.mark.parametrize("name", CASES)
def test_a_setting_counts_and_the_name_of_a_run_does_not(name, tmp_path):
    first, _ = call(load(CASES[name]), tmp_path)
    assert call(load(CASES[name], run="b"), tmp_path) == (first, True)
    second, hit = call(load(CASES[name], 2), tmp_path)
    assert not hit and second != first


def test_libraries_hit_in_another_process(site, tmp_path):
    script = textwrap.dedent(f"""
        from test_code_watched import *
        cases = [item for item in (LIBRARIES | CONFIGS).items() if item[0] not in SLOW]
        hits = {{name: call(load(case), {str(tmp_path)!r})[1] for name, case in cases}}
        print("missed", [name for name in hits if not hits[name]])
    """)
    paths = os.pathsep.join([str(pathlib.Path(__file__).parent), *sys.path])
    for seed in "12":
        environment = os.environ | {"PYTHONPATH": paths, "PYTHONHASHSEED": seed}
        output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.splitlines()[-1] == "missed []"


@pytest.mark.parametrize("name", CASES)
def test_code_alone_gives_a_value_that_follows_the_setting(name):
    if name == "timer" or "pickle" in name:  # It takes a watcher to judge these.
        with pytest.raises(plankey.InvalidError, match="cannot identify"):
            plankey.code(load(CASES[name]))
        return
    first = plankey.code(load(CASES[name]))
    assert plankey.code(load(CASES[name], run="b")) == first != plankey.code(load(CASES[name], 2))


@pytest.mark.parametrize(
    "body",
    [
        "start = time.time(); print(time.time() - start)",
        "start = datetime.datetime.now(); print(datetime.datetime.now() - start)",
        "return random.Random(seed).random(), np.random.default_rng(seed).random()",
        "import torch; return torch.rand(1, generator=torch.Generator().manual_seed(seed))",
    ],
)
def test_code_alone_takes_timers_and_seeded_generators(body):
    assert plankey.code(load(f"def it(seed): {body}"))


@pytest.mark.parametrize(
    "source",
    [
        "import trainer\ndef it(): return trainer.load('f')",
        "import pandas\ndef it(): return pandas.read_csv('f')",
        "import safetensors.numpy\ndef it(): return safetensors.numpy.load_file('f')",
        "c = configparser.ConfigParser()\ndef it(): return c.read('f')",
    ],
)
def test_code_alone_refuses_a_file_that_a_library_reads(source):
    with pytest.raises(plankey.InvalidError, match="cannot identify"):
        plankey.code(load(source))


@pytest.mark.parametrize(
    ("source", "what"),
    [
        ("def it(clock=time.time): return clock() > 0", "time.time"),
        ("def it(): return datetime.datetime.now().hour", "now"),
        ("f = open(os.devnull)\ndef it(): return f.read()", "TextIOWrapper"),
        ("import queue\nq = queue.Queue()\ndef it(): return q.get()", "Queue"),
        ("def it(): return eval('1')", "eval"),
    ],
)
def test_what_no_watcher_would_see_is_unknown(source, what):
    assert what in str(identify_call(load(source), {}).unknown)


@pytest.mark.parametrize(
    "source",
    [
        "N = $\ndef it(): return eval('N')",
        "import threading\nclass T(threading.Thread): pass\nit = T(); it.n = $",
        "import threading\ne = threading.Event(); $ == 1 or e.set()\nit = lambda: e.is_set()",
        "g = (n for n in 'abc'); [next(g) for _ in range($)]\nit = lambda: next(g)",
        "f = open(os.devnull); n = $\ndef it(): return f.read(), n",
    ],
)
def test_what_can_be_seen_counts_beside_what_a_salt_would_stand_for(source):
    one, other = (identify_call(load(source, n), {"x": sys.modules["part"].it}) for n in (1, 2))
    assert one.unknown and one.entries != other.entries


@pytest.mark.parametrize(
    "line",
    [
        "logging.info('%s %s', self.args.run, len('a'))",
        "logging.getLogger(__name__).info(f'{self.args.run:>9} {self.args!r}')",
        "print('run %s' % self.args.run)",
        "if time.time() - time.time() > 9: logging.warning('slow')",
    ],
)
def test_what_only_a_log_line_uses_does_not_count(line, tmp_path):
    source = f"class P(Part):\n def __call__(self):\n  {line}\n  return self.args.n\n"
    source += f"it = P({NARROW['namespace']})"
    assert [call(load(source, run=run), tmp_path)[1] for run in "ab"] == [False, True]


@pytest.mark.parametrize(("record", "is_users"), [("dist-info", False), ("egg-info", True)])
def test_a_library_in_any_folder_on_the_path(record, is_users, tmp_path, monkeypatch):
    """As `pip install --target` leaves one. A source tree has the other kind of record."""
    (tmp_path / f"costs-1.0.{record}").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert is_users_file(f"{tmp_path}/costs/model.py") == is_users
    assert is_users_file(f"{tmp_path}/train.py")


def test_a_scope_of_gins_counts(tmp_path):
    it = load(LIBRARIES["gin"] + "\ngin.bind_parameter('other/part.it.n', 5)")
    vars(sys.modules["gin.config"]._SCOPE_MANAGER).clear()  # As before its first use.
    assert [call(it, tmp_path) for _ in "ab"] == [("1", False), ("1", True)]
    with sys.modules["gin"].config_scope("other"):
        assert call(it, tmp_path) == ("5", False)


def test_a_file_that_a_library_may_open_natively_is_a_condition(tmp_path):
    (tmp_path / "costs.bin").write_text("1")
    source = "import trainer\nD = '@@'\nit = lambda: [trainer.scale(), f'{D}/costs.bin']"
    it = load(source, run=str(tmp_path))
    assert [call(it, tmp_path / "cache")[1] for _ in "ab"] == [False, True]
    (tmp_path / "costs.bin").write_text("2")
    assert not call(it, tmp_path / "cache")[1]


@pytest.mark.parametrize(
    ("statement", "counts"),
    [
        ("x.append(1)", False),
        ("x[0] += 1", False),
        ("x[0] = 1", False),
        ("global x; x += [1]", False),
        ("y[0] = x", True),
        ("y[x[0]] = 1", True),
        ("y[0] += x[0]", True),
        ("y.append(x)", True),
        ("x.append(1); return len(x)", True),
        ("return x.pop()", True),
        ("global x; x = y = x + [1]; return y", True),
        ("global x; x = print(x) or []", True),
        ("z = x; z[0] = 1; return z[1]", True),
    ],
)
def test_a_variable_that_is_only_written_does_not_count_for_a_memoizer(statement, counts):
    one, other = (load(f"x, y = [$, $], [0]\ndef it(): {statement}", n) for n in (1, 2))
    assert (identify_call(one, {}).entries != identify_call(other, {}).entries) == counts
