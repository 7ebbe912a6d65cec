"""Serving a pin, with its fresh estimate, against enumerating."""

import logging
import tempfile
import time
import warnings

from bench_torchrec import RANKS, workload
from timing import at_least
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints
from torchrec.distributed.planner.proposers import GreedyProposer, UniformProposer

from plankey.torchrec import CachedPlanner

TABLES = 200

# The default planner takes minutes, so each pin is planned under constraints and served without.
# Row-wise tables have the most shards to estimate, and so are the slowest to serve.
PINS = {
    "row-wise": ["row_wise"],
    "mixed": ["table_wise", "table_row_wise", "row_wise", "column_wise"],
}


def timed(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def write_pin(kinds, folder, pin):
    planner, model, sharders = workload(TABLES)
    constraints = {
        f"t{i}": ParameterConstraints([kinds[i % len(kinds)]], ["fused"]) for i in range(TABLES)
    }
    proposer = UniformProposer() if len(kinds) == 1 else GreedyProposer()
    narrowed = EmbeddingShardingPlanner(
        planner._topology, 512, constraints=constraints, proposer=proposer
    )
    CachedPlanner(narrowed, folder, pin=pin).plan(model, sharders)


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    planner, model, sharders = workload(TABLES)
    enumerating = timed(planner._enumerator.enumerate, model, sharders)
    for name, kinds in PINS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_pin(kinds, folder, f"{folder}/pin.json")
            planner, model, sharders = workload(TABLES)
            cached = CachedPlanner(planner, folder, pin=f"{folder}/pin.json")
            serving = timed(cached.plan, model, sharders)
            assert cached.last.hit, cached.last
        at_least(f"{TABLES}x{RANKS}, enumerating / a {name} pin", enumerating, serving, 10)


if __name__ == "__main__":
    main()
