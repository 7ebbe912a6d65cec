"""What identifying code adds to a hit, in fresh processes and straight after building the model."""

import gc
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import torch
from timing import at_most
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.proposers import UniformProposer

TABLES, RANKS, ROUNDS = 200, 64, 5


class Sharder(EmbeddingBagCollectionSharder):
    def compute_kernels(self, sharding_type, compute_device_type):
        return super().compute_kernels(sharding_type, compute_device_type)[:3]


class Enumerator(EmbeddingEnumerator):
    def enumerate(self, module, sharders):
        return [o for o in super().enumerate(module, sharders) if o.tensor.shape[0] > 0]


class Proposer(UniformProposer):
    def load(self, search_space, enumerator=None):
        super().load([o for o in search_space if o.total_storage.hbm >= 0], enumerator)


def call(kind, cache):
    """Prints the CPU seconds of the audit on import, of identifying TorchRec, and of the call."""
    from plankey.torchrec import CachedPlanner
    from plankey.torchrec.key import _audit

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
    planner = CachedPlanner(EmbeddingShardingPlanner(topology, 512, **parts), cache)

    identifying = []

    def timed(function):
        def run():
            start = time.process_time()
            found = function()
            identifying.append(time.process_time() - start)
            return found

        return run

    _audit.AUDIT.loaded, _audit.constants = timed(_audit.AUDIT.loaded), timed(_audit.constants)
    start = time.process_time()
    planner.plan(model, [sharder])
    seconds = time.process_time() - start
    assert planner.last.shared, planner.last

    gc.disable()
    start = time.process_time()
    type(_audit.AUDIT)()
    on_import = time.process_time() - start
    print(json.dumps([planner.last.hit, on_import, sum(identifying), seconds]))


def main():
    def run(kind):
        return json.loads(subprocess.check_output([sys.executable, __file__, kind, cache]))

    with tempfile.TemporaryDirectory() as cache:
        rounds = [[run("stock"), run("own")] for _ in range(ROUNDS + 1)][1:]
    assert all(result[0] for pair in rounds for result in pair)
    on_import, identifying, stock = (
        statistics.median(pair[0][index] for pair in rounds) for index in (1, 2, 3)
    )
    own = statistics.median(pair[1][3] for pair in rounds)
    name = f"{TABLES}x{RANKS}"
    at_most(f"{name}, identifying the stock planner / 3 ms", identifying, 0.003, 1)
    at_most(f"{name}, hit with own sharder, enumerator and proposer / stock hit", own, stock, 2)
    print(f"Reading TorchRec's files, once on import: {on_import * 1e3:.0f} ms")


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore", FutureWarning)  # About the default reservation.
    call(*sys.argv[1:]) if sys.argv[1:] else main()
