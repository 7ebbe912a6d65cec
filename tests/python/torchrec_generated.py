"""Makes users' parts from source text, in which one number comes from many places."""

import itertools
import os
import sys
import types

from torchrec_jobs import Job, bags, model

SOURCE = """
import argparse, collections, concurrent.futures, configparser, functools, glob, json, logging
import os, pathlib, random, time
import numpy, pandas, pydantic, torch, tqdm
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints
from torchrec.distributed.planner import enumerators, partitioners, proposers, shard_estimators
from torchrec_jobs import Then, constrain, topology

KINDS = ["table_wise", "row_wise", "data_parallel"]
SHIFT = {global}
def third(): return {helper}
def second(): return third()
def first(): return second()
def enclose(n): return lambda: n
enclosed = enclose({closure})
class Base:
    def inherited(self): return {base}
{setup}
class Numbered(Base):
    def number(self, options=()):
        {effect}
        total = {constant} + SHIFT + first() + enclosed() + self.inherited() + {read}
        hint = options[0].module[1].hint if options else 0
        return total + hint + int(os.environ["PART_NUMBER"])
    def kind(self, options=()): return KINDS[self.number(options) % 3]
    def only(self, options): return [o for o in options if o.sharding_type == self.kind(options)]
    def rotate(self, options):
        for option in options:
            option.shards[0].rank = (option.shards[0].rank + self.number(options)) % 4
        return options
def whole(): return constrain("t0", "t1", sharding_types=["table_wise"])
"""

PARTS = {
    "sharder": """
class Part(Numbered, EmbeddingBagCollectionSharder):
    def sharding_types(self, device): return [self.kind()]
def arguments(): return dict(sharders=[Part()])
""",
    "enumerator": """
class Part(Numbered, enumerators.EmbeddingEnumerator):
    def enumerate(self, module, sharders): return self.only(super().enumerate(module, sharders))
def arguments(): return dict(enumerator=Part(topology(), 512))
""",
    "estimator": """
class Part(Numbered, shard_estimators.EmbeddingStorageEstimator):
    def estimate(self, options, *args, **kwargs):
        super().estimate(options, *args, **kwargs)
        for option in options:
            option.shards[0].perf.fwd_compute += 1e6 * (option.sharding_type != self.kind(options))
def arguments():
    estimators = [shard_estimators.EmbeddingPerfEstimator(topology()), Part(topology())]
    return dict(enumerator=enumerators.EmbeddingEnumerator(topology(), 512, None, estimators))
""",
    "proposer": """
class Part(Numbered, proposers.GreedyProposer):
    def load(self, search_space, enumerator=None): super().load(self.only(search_space))
def arguments(): return dict(proposer=Part())
""",
    "partitioner": """
class Part(Numbered, partitioners.GreedyPerfPartitioner):
    def partition(self, *args, **kwargs): return self.rotate(super().partition(*args, **kwargs))
def arguments(): return dict(partitioner=Part(), constraints=whole())
""",
    "cost model": """
class Part(Numbered):
    def rate(self, plan): return -len(self.only(plan))
def arguments(): return dict(performance_model=Part(), proposer=proposers.UniformProposer())
""",
    "constraint": """
class Part(Numbered, ParameterConstraints):
    sharding_types = property(lambda self: [self.kind()], lambda self, given: None)
def arguments(): return dict(constraints=dict(t0=Part()))
""",
    "planner": """
class Part(Numbered, EmbeddingShardingPlanner):
    def plan(self, module, sharders):
        self._partitioner = Then(self.rotate)
        return super().plan(module, sharders)
def arguments(): return dict(kind=Part, constraints=whole())
""",
}

KNOBS = ("constant", "helper", "global", "closure", "base", "attribute", "environment")

# These are given no option, so they cannot see the model.
BLIND = ("sharder", "constraint")


# Ways to read a number, `$`: what the program does first, and the expression. Its files are in DIR.
READS = {
    "file": ("(DIR / 'n').write_text('$')", "int((DIR / 'n').read_text())"),
    "absent file": (
        "for n in range(9): (DIR / f'at{n}').unlink(True)\n(DIR / 'at$').touch()",
        "next(n for n in range(9) if os.path.exists(DIR / f'at{n}'))",
    ),
    "listing": (
        "for p in DIR.glob('*.x'): p.unlink()\nfor n in range($): (DIR / f'{n}.x').touch()",
        "len(glob.glob(f'{DIR}/*.x'))",
    ),
    "remembered file": (
        "(DIR / 'j').write_text('[$]')\n"
        "loaded = functools.cache(lambda: json.loads((DIR / 'j').read_text()))",
        "loaded()[0]",
    ),
    "file in a thread": (
        "numpy.save(DIR / 'a.npy', $)\ndef pooled():\n"
        " with concurrent.futures.ThreadPoolExecutor(1) as pool:\n"
        "  return pool.submit(numpy.load, DIR / 'a.npy').result()",
        "int(pooled())",
    ),
    "variable": (
        "os.environ['PART_OTHER'] = '$'\nsetting = lambda name: os.getenv('PART_' + name)",
        "int(setting('OTHER'))",
    ),
    "frame": ("FRAME = pandas.DataFrame({'n': [$]})", "int(FRAME['n'].iloc[0])"),
    "model": ("MODEL = pydantic.create_model('M', n=int)(n=$)", "MODEL.model_dump()['n']"),
    "ini": ("INI = configparser.ConfigParser({'n': '$'})", "INI.getint('DEFAULT', 'n')"),
    "tensor": ("WEIGHT = torch.tensor([$])", "int(WEIGHT.amax())"),
    "arguments": ("ARGS = argparse.Namespace(n=$, run=RUN)", "ARGS.n"),
    "level": (
        "logging.getLogger('parts').setLevel($ + 1)",
        "logging.getLogger('parts').getEffectiveLevel()",
    ),
}

# What a part does beside: what the program does first, the statement, and what the job then sees.
HARMLESS = {
    "timer": ("", "t = time.time(); logging.debug('%f', time.time() - t)", "0"),
    "bar": ("", "list(tqdm.tqdm('a', disable=True))", "0"),
    "own generator": ("", "random.Random(1).random()", "0"),
}
PUT_BACK = {
    "counter": ("Base.calls = 0", "self.calls += 1", "part.calls"),
    "tally": (
        "SEEN = collections.Counter(); Base.given = lambda s: vars(s).update(seen=SEEN)",
        "self.seen[len(options)] += 1",
        "dict(SEEN)",
    ),
    "text from a file": (
        "(DIR / 't').write_text('[\"hunter-two\"]'); Base.loaded = None",
        "self.loaded = json.loads((DIR / 't').read_text())",
        "part.loaded",
    ),
    "reference": (
        "Base.given = lambda s: vars(s).update(a=[1], b=None)",
        "self.b = self.a",
        "part.b is part.a",
    ),
    "new generator": (
        "Base.rng = None",
        "self.rng = numpy.random.default_rng(1); self.rng.random()",
        "part.rng and part.rng.random()",
    ),
    "generator": (
        "Base.given = lambda s: vars(s).update(rng=random.Random(1))",
        "self.rng.random()",
        "part.rng.random()",
    ),
}
LOST = {
    "global": ("CALLS = 0", "global CALLS; CALLS += 1", "CALLS"),
    "flag": ("RAN = False", "global RAN; RAN = True", "RAN"),
    "list": ("LOG = []", "LOG.append(1)", "LOG"),
    "class": ("Base.made = 0", "Base.made += 1", "Base.made"),
    "file": ("(DIR / 'out').unlink(True)", "(DIR / 'out').touch()", "(DIR / 'out').exists()"),
    "variable": (
        "os.environ['PART_OUT'] = ''",
        "os.environ['PART_OUT'] = '1'",
        "os.getenv('PART_OUT')",
    ),
    "hook": (
        "",
        "options and options[0].module[1].register_forward_hook(print)",
        "bool(sparse._forward_hooks)",
    ),
    "shared generator": ("random.seed(1)", "random.random()", "random.random()"),
    "setting": (
        "torch.set_float32_matmul_precision('highest')",
        "torch.set_float32_matmul_precision('high')",
        "[torch.get_float32_matmul_precision(), torch.set_float32_matmul_precision('highest')]",
    ),
    "rating beside its plan": (
        "Base.best = None",
        "self.best = 1.5, iter(options)",
        "not part.best",
    ),
    "rating behind a property": (
        "Base._best = None; Base.rating = property(lambda s: s._best and s._best[0])",
        "self._best = self._best or (1.5, iter(options))",
        "part.rating",
    ),
    "loaded config": (
        "Config = pydantic.create_model('Config', n=int)",
        "self.config = Config(n=1); self.config.n",
        "hasattr(part, 'config') and part.config.n",
    ),
    "object for the caller": ("Base.last = None", "self.last = lambda: 1", "part.last is None"),
    "torch's generator": ("torch.manual_seed(1)", "torch.rand(1)", "torch.rand(1).item()"),
    "model": (
        "",
        "options and setattr(options[0].module[1], 'm', 1)",
        "hasattr(sparse, 'm')",
    ),
}
EFFECTS = HARMLESS | PUT_BACK | LOST
_runs = itertools.count()


def generate(part, numbers, *, folder=None, reads=None, effect=None, commented=False):
    """Starts the program afresh, and gives its job. `seen()` is what the effect has left.

    reads: the number for each of some READS.
    """
    first, statement, seen = EFFECTS.get(effect, ("", "pass", "0"))
    setup = [READS[name][0].replace("$", str(n)) for name, n in (reads or {}).items()]
    read = " + ".join(["0", *[READS[name][1] for name in reads or ()]])
    source = SOURCE.format(**numbers, setup="\n".join([*setup, first]), read=read, effect=statement)
    source += PARTS[part]
    if commented:
        source = source.replace("\n", "  # A comment.\n\n")
    module = sys.modules["parts"] = types.ModuleType("parts")
    module.DIR, module.RUN = folder, f"run-{next(_runs)}"
    exec(compile(source, f"{'elsewhere/' * commented}parts.py", "exec"), vars(module))
    os.environ["PART_NUMBER"] = str(numbers["environment"])
    sparse, arguments = bags((4000, 400)), module.arguments()
    sparse.hint = numbers["attribute"]
    job = Job(model(sparse), **arguments)
    own = arguments.get(part.replace("cost model", "performance_model"))
    if hasattr(own, "given"):
        own.given()
    job.seen = lambda: eval(seen, vars(module), {"part": own, "sparse": sparse})
    return job
