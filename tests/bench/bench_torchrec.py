"""CachedPlanner against TorchRec's planner.

`--plot docs/planning-time.svg` also draws planning time against hit time as tables grow.
"""

import argparse
import logging
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import torch
from timing import at_least, at_most
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import (
    EmbeddingShardingPlanner,
    ParameterConstraints,
    Topology,
)
from torchrec.distributed.planner.proposers import UniformProposer

from plankey.torchrec import CachedPlanner

# fmt: off
CRITEO = [
    40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10, 2209,
    11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36,
]
# fmt: on
RANKS = 64
SIZES = (26, 50, 100, 200)

# The default planner would take hours for these, and a hit does not depend on how a plan was found.
NARROWED_SIZES = (250, 2000)
NARROWED_RANKS = (512, 4096)


class Subclass(EmbeddingShardingPlanner):
    def plan(self, module, sharders):
        self.plans = getattr(self, "plans", 0) + 1
        return super().plan(module, sharders)


def keep_in_hbm(options):
    for option in options:
        option.enforce_hbm = True
    return options


def drawn_rows(tables):
    generator = random.Random(0)
    return [int(10 ** generator.uniform(3, 7)) for _ in range(tables)]


def workload(tables, ranks=RANKS, own=False):
    """own: with a subclass and a callback, which share the stock job's plan."""
    configs = [
        EmbeddingBagConfig(rows, embedding_dim=128, name=f"t{i}", feature_names=[f"f{i}"])
        for i, rows in enumerate(CRITEO if tables == len(CRITEO) else drawn_rows(tables))
    ]
    sparse = EmbeddingBagCollection(configs, device=torch.device("meta"))
    narrowed = {}
    if tables in NARROWED_SIZES or ranks in NARROWED_RANKS:
        kind = "row_wise" if ranks in NARROWED_RANKS else "table_row_wise"
        only = {"sharding_types": [kind], "compute_kernels": ["fused"]}
        constraints = {config.name: ParameterConstraints(**only) for config in configs}
        narrowed = {"constraints": constraints, "proposer": UniformProposer()}
    topology = Topology(ranks, "cuda", hbm_cap=80 << 30, local_world_size=8)
    kind, callbacks = (Subclass, [keep_in_hbm]) if own else (EmbeddingShardingPlanner, [])
    planner = kind(topology, batch_size=512, callbacks=callbacks, **narrowed)
    return planner, torch.nn.ModuleDict({"sparse": sparse}), [EmbeddingBagCollectionSharder()]


def timed(function, *arguments):
    """In CPU time, so that a busy machine cannot flatter a hit, which is timed by the clock."""
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def miss(tables, cache, ranks=RANKS):
    """The seconds that it took."""
    planner, model, sharders = workload(tables, ranks)
    cached = CachedPlanner(planner, cache)
    seconds = timed(cached.plan, model, sharders)
    assert cached.last.shared and not cached.last.hit, cached.last
    return seconds


def hit_here(tables, ranks, own, cache):
    """The seconds of a hit as a user meets it."""
    planner, model, sharders = workload(tables, ranks, own)
    start = time.perf_counter()
    cached = CachedPlanner(planner, cache)
    cached.plan(model, sharders)
    seconds = time.perf_counter() - start
    assert cached.last.hit, cached.last
    return seconds


def hit_in_fresh_processes(tables, cache, count, ranks=RANKS, own=False):
    command = [sys.executable, __file__, "--hit", str(tables), str(ranks), str(int(own)), cache]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(count))


def measure(tables, cache):
    """Returns the seconds of planning and of a hit."""
    name = f"{tables}x{RANKS}"
    planning = miss(tables, cache)
    hit = hit_in_fresh_processes(tables, cache, 3)
    if tables == 26:
        plain, model, sharders = workload(tables)
        at_most(f"{name}, miss / planning", planning, timed(plain.plan, model, sharders), 1.1)
        at_least(f"{name}, planning / hit", planning, hit, 300)
    elif tables == 200:
        at_least(f"{name}, planning / hit", planning, hit, 3000)
        own = hit_in_fresh_processes(tables, cache, 3, own=True)
        at_least(f"{name}, planning / hit with a callback and a subclass", planning, own, 1500)
    else:
        print(f"{name}: planning {planning:.1f} s, hit {hit * 1e3:.1f} ms", flush=True)
    return planning, hit


def measure_growth(cache, unit, sizes):
    small, large = sizes
    for tables, ranks in sizes.values():
        miss(tables, cache, ranks)
    for own in (False, True):
        each = [
            hit_in_fresh_processes(tables, cache, 3, ranks, own) / count
            for count, (tables, ranks) in sizes.items()
        ]
        what = f"hit time for one {unit}{', with a callback' * own}, of {large} / of {small}"
        at_most(what, each[1], each[0], 1.5)


def plot(results, path):
    from matplotlib import pyplot, ticker

    pyplot.switch_backend("agg")
    pyplot.rcParams.update({"svg.hashsalt": "plankey", "svg.fonttype": "none", "font.size": 11})
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")

    def duration(seconds, _position=None):
        return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds * 1e3:.0f} ms"

    lines = [("TorchRec's planner", "#c4501b"), ("plankey hit, in a fresh process", "#1f6fb2")]
    for index, (label, colour) in enumerate(lines):
        times = [pair[index] for pair in results.values()]
        axes.plot(list(results), times, "o-", color=colour, label=label)
        for point in zip(results, times, strict=True):
            above = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center"}
            axes.annotate(duration(point[1]), point, color=colour, **above)
    axes.set(xlabel="Embedding tables", ylabel="Time to get a plan (log scale)", yscale="log")
    axes.set(xticks=list(results), title=f"Planning for {RANKS} GPUs")
    axes.margins(x=0.08, y=0.15)
    axes.yaxis.set_major_formatter(duration)
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith("svg") else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE")
    parser.add_argument("--hit", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if arguments.hit:
        print(hit_here(*map(int, arguments.hit[:3]), arguments.hit[3]))
        return
    with tempfile.TemporaryDirectory() as cache:
        sizes = SIZES if arguments.plot else (SIZES[0], SIZES[-1])
        results = {tables: measure(tables, cache) for tables in sizes}
        measure_growth(cache, "table", {tables: (tables, RANKS) for tables in NARROWED_SIZES})
        measure_growth(cache, "rank", {ranks: (8, ranks) for ranks in NARROWED_RANKS})
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
