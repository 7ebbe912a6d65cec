"""What identifying code adds to a hit, in fresh processes, and what watching adds to a miss."""

import gc
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import pandas
import scipy.optimize
import torch
from timing import at_most
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.proposers import GreedyProposer, UniformProposer

TABLES, RANKS, ROUNDS = 200, 64, 3


class Sharder(EmbeddingBagCollectionSharder):
    def compute_kernels(self, sharding_type, compute_device_type):
        return super().compute_kernels(sharding_type, compute_device_type)[:3]


class Enumerator(EmbeddingEnumerator):
    def enumerate(self, module, sharders):
        return [o for o in super().enumerate(module, sharders) if o.tensor.shape[0] > 0]


class Proposer(UniformProposer):
    def load(self, search_space, enumerator=None):
        super().load([o for o in search_space if o.total_storage.hbm >= 0], enumerator)


class Holding(UniformProposer):
    def __init__(self, thing, use):
        super().__init__()
        self.thing, self.use = thing, use

    def load(self, search_space, enumerator=None):
        self.use(self.thing)
        super().load(search_space, enumerator)


def holding(kind):
    if kind == "frame":
        frame = pandas.DataFrame({"name": [f"t{i}" for i in range(TABLES)], "cost": 1.0})
        return Holding(frame, lambda frame: frame.set_index("name").loc["t0", "cost"])
    if kind == "solver":
        limits = scipy.optimize.LinearConstraint([[1.0] * TABLES], 1, 2)
        return Holding(limits, lambda held: scipy.optimize.milp([1] * TABLES, constraints=held))
    return Holding([pandas.DataFrame({"cost": [1.0]}), sys.stdin], len)  # It is bypassed.


class Greedy(GreedyProposer):
    pass


def watching(cache, device):
    """Prints the CPU seconds of a miss, which is watched unless all is stock."""
    from plankey.torchrec import CachedPlanner

    configs = [EmbeddingBagConfig(999 + i, 64, f"t{i}", feature_names=[f"f{i}"]) for i in range(16)]
    model = EmbeddingBagCollection(configs, device=torch.device(device))
    kind = GreedyProposer if cache.endswith("stock") else Greedy
    planner = CachedPlanner(EmbeddingShardingPlanner(Topology(16, "cuda"), proposer=kind()), cache)
    start = time.process_time()
    planner.plan(model, [EmbeddingBagCollectionSharder()])
    assert planner.last.shared and not planner.last.hit, planner.last
    print(time.process_time() - start)


def call(kind, cache):
    """Prints the CPU seconds of the audit on import, of identifying TorchRec, and of the call."""
    from plankey.torchrec import CachedPlanner
    from plankey.torchrec.key import Keys, _audit

    configs = [
        EmbeddingBagConfig(100_000 + 50_000 * i, 128, f"t{i}", feature_names=[f"f{i}"])
        for i in range(TABLES)
    ]
    model = torch.nn.ModuleDict(
        {"sparse": EmbeddingBagCollection(configs, device=torch.device("meta"))}
    )
    topology = Topology(RANKS, "cuda", hbm_cap=80 << 30, local_world_size=8)
    # One quick proposer each, since a hit does not depend on how its plan was found.
    parts, sharder = {"proposer": UniformProposer()}, EmbeddingBagCollectionSharder()
    if kind == "own":
        parts, sharder = (
            {"proposer": Proposer(), "enumerator": Enumerator(topology, 512)},
            Sharder(),
        )
    elif kind != "stock":
        parts = {"proposer": holding(kind)}
    planner = CachedPlanner(EmbeddingShardingPlanner(topology, 512, **parts), cache)

    identifying = []

    def timed(function):
        def run(*arguments):
            start = time.process_time()
            try:
                return function(*arguments)
            finally:
                identifying.append(time.process_time() - start)

        return run

    if kind == "bypass":
        Keys.request, Keys.context = timed(Keys.request), timed(Keys.context)
        planner.plan(model, [sharder])
        assert planner.last.key is None, planner.last
        return print(sum(identifying))
    _audit.AUDIT.loaded = timed(_audit.AUDIT.loaded)
    start = time.process_time()
    planner.plan(model, [sharder])
    seconds = time.process_time() - start
    assert planner.last.shared, planner.last

    gc.disable()
    start = time.process_time()
    type(_audit.AUDIT)()
    on_import = time.process_time() - start
    print(json.dumps([planner.last.hit, on_import, sum(identifying), seconds]))


def run(*arguments):
    return json.loads(subprocess.check_output([sys.executable, __file__, *arguments]))


def main():
    kinds = ("stock", "own", "frame", "solver")
    with tempfile.TemporaryDirectory() as cache:
        rounds = [[run(kind, cache) for kind in kinds] for _ in range(ROUNDS + 1)][1:]
        bypass = run("bypass", cache)
        for device in ("meta", "cpu"):
            pairs = [
                [run("watch", f"{cache}/{device}{n}{kind}", device) for kind in ("own", "stock")]
                for n in range(ROUNDS)
            ]
            times = map(statistics.median, zip(*pairs, strict=True))
            at_most(f"16x16 with weights on {device}, watched miss / unwatched", *times, 1.1)
    assert all(result[0] for pair in rounds for result in pair)
    on_import, identifying, stock = (
        statistics.median(pair[0][index] for pair in rounds) for index in (1, 2, 3)
    )
    own = statistics.median(pair[1][3] for pair in rounds)
    name = f"{TABLES}x{RANKS}"
    at_most(f"{name}, identifying the stock planner / 3 ms", identifying, 0.003, 1)
    at_most(f"{name}, hit with own sharder, enumerator and proposer / stock hit", own, stock, 2)
    for index, what in ((2, "a DataFrame"), (3, "a solver")):
        held = statistics.median(pair[index][3] for pair in rounds)
        at_most(f"{name}, hit that holds {what} / stock hit", held, stock, 2)
    at_most(f"{name}, deciding to bypass / 0.1 s", bypass, 0.1, 1)
    print(f"Reading TorchRec's files, once on import: {on_import * 1e3:.0f} ms")


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore", FutureWarning)  # About the default reservation.
    if sys.argv[1:2] == ["watch"]:
        watching(*sys.argv[2:])
    else:
        call(*sys.argv[1:]) if sys.argv[1:] else main()
