"""Makes users' parts from source text, in which one number comes from many places."""

import os
import sys
import types
from unittest import mock

from torchrec_jobs import Job, bags, model

SOURCE = """
import os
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
class Numbered(Base):
    def number(self, options=()):
        total = {constant} + SHIFT + first() + enclosed() + self.inherited() + {file}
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


def generate(part, numbers, *, file=None, commented=False):
    """Returns a function that makes the job. `file` holds one more number."""
    read = f"int(open({str(file)!r}).read())" if file else "0"
    source = SOURCE.format(**numbers, file=read) + PARTS[part]
    if commented:
        source = source.replace("\n", "  # A comment.\n\n")
    module = types.ModuleType("parts")
    with mock.patch.dict(sys.modules, parts=module):
        exec(compile(source, f"{'elsewhere/' * commented}parts.py", "exec"), vars(module))

    def make():
        os.environ["PART_NUMBER"] = str(numbers["environment"])
        sparse = bags((4000, 400))
        sparse.hint = numbers["attribute"]
        return Job(model(sparse), **module.arguments())

    return make
