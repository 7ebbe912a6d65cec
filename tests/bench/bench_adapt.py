"""Pins that adapt, against planning afresh: the time, the estimated cost, and a month's launches.

Give `time`, `cost` or `launches` to run only that part.
"""

import dataclasses
import logging
import random
import shutil
import sys
import tempfile
import time
import warnings

import torch
from bench_torchrec import CRITEO, drawn_rows
from timing import at_least, at_most
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology

import plankey
from plankey.torchrec import CachedPlanner


@dataclasses.dataclass(frozen=True)
class Job:
    tables: tuple  # of (name, rows, pooling factor)
    ranks: int
    hbm: int = 80 << 30

    def run(self, cache=None, **options):
        """The CPU seconds, and the plan's estimated cost."""
        configs = [
            EmbeddingBagConfig(rows, embedding_dim=128, name=name, feature_names=[name])
            for name, rows, _ in self.tables
        ]
        pooled = {
            name: ParameterConstraints(pooling_factors=[factor])
            for name, _, factor in self.tables
            if factor != 1
        }
        sparse = EmbeddingBagCollection(configs, device=torch.device("meta"))
        topology = Topology(self.ranks, "cuda", hbm_cap=self.hbm, local_world_size=8)
        planner = EmbeddingShardingPlanner(topology, batch_size=512, constraints=pooled or None)
        called = CachedPlanner(planner, cache, **options) if cache else planner
        start = time.process_time()
        called.plan(torch.nn.ModuleDict({"sparse": sparse}), [EmbeddingBagCollectionSharder()])
        return time.process_time() - start, planner._perf_model.rate(planner._best_plan)

    def added(self, generator):
        _, rows, factor = generator.choice(self.tables)
        table = f"t{generator.randrange(10**9)}", min(rows, 10**7), factor
        return dataclasses.replace(self, tables=(*self.tables, table))

    def resized(self, generator):
        tables = list(self.tables)
        index = generator.randrange(len(tables))
        name, rows, factor = tables[index]
        tables[index] = name, max(int(rows * generator.choice([0.5, 1.5, 2])), 2), factor
        return dataclasses.replace(self, tables=tuple(tables))

    def removed(self, generator):
        gone = generator.choice(self.tables)
        return dataclasses.replace(self, tables=tuple(t for t in self.tables if t is not gone))

    def halved(self, _=None):
        return dataclasses.replace(self, ranks=self.ranks // 2)

    def changed(self, generator):
        return generator.choice([Job.added, Job.added, Job.resized, Job.removed])(self, generator)


def plain(rows, ranks):
    return Job(tuple((f"t{index}", count, 1) for index, count in enumerate(rows)), ranks)


def uneven(seed, fullness):
    """24 tables on 16 ranks, with pooling factors from 1 to 100, in memory that they would fill
    to this share."""
    generator = random.Random(seed)
    rows = [int(10 ** generator.uniform(5, 7.3)) for _ in range(24)]
    tables = [(f"t{n}", count, int(10 ** generator.uniform(0, 2))) for n, count in enumerate(rows)]
    return Job(tuple(tables), 16, int(sum(rows) * 512 / 16 / fullness / 0.85) + (256 << 20))


class Pinned:
    """A pin of `job`, and a copy of it for each change."""

    def __init__(self, job, folder):
        self.cache, self.pin = plankey.Cache(folder, mode="off"), tempfile.mktemp(dir=folder)
        self.seconds, _ = job.run(self.cache, pin=self.pin)

    def adapt(self, *jobs):
        shutil.copy(self.pin, f"{self.pin}.copy")
        return [job.run(self.cache, pin=f"{self.pin}.copy", adapt=True) for job in jobs][-1]


def measure_time(folder):
    job = plain(drawn_rows(200), 64)
    pinned = Pinned(job, folder)
    for change in (Job.added, Job.resized, Job.halved):
        changed = change(job, random.Random(0))
        seconds, cost = sorted(pinned.adapt(changed) for _ in range(3))[1]
        # One table more or less does not change how long planning takes.
        afresh, best = changed.run() if change is Job.halved else (pinned.seconds, None)
        at_least(f"200x64 {change.__name__}, planning / adapting", afresh, seconds, 200)
        if best:
            print(f"200x64 {change.__name__}: its estimated cost is {cost / best:.3f}x", flush=True)


def measure_cost(folder):
    jobs = {"Criteo": plain(CRITEO, 32), "uneven": uneven(0, 0.4), "tight": uneven(1, 0.8)}
    for name, job in jobs.items():
        pinned, generator = Pinned(job, folder), random.Random(name)
        changes = [Job.added, Job.resized, Job.removed] + [Job.halved] * (name != "tight")
        for change in changes:
            changed = change(job, generator)
            what = f"{name} {change.__name__}, estimated cost adapted / afresh"
            at_most(what, pinned.adapt(changed)[1] / 1e3, changed.run()[1] / 1e3, 1.1)
        history = [job]
        for _ in range(20):
            history.append(history[-1].changed(generator))
        ratio = pinned.adapt(*history[1:])[1] / history[-1].run()[1]
        print(f"{name}: after twenty changes the estimated cost is {ratio:.3f}x", flush=True)


def measure_launches(folder):
    """Two of three launches are restarts. With no cache, those take what the last one took."""
    generator, job = random.Random(0), plain(drawn_rows(60), 32)
    totals, planning, first = {"no cache": 0, "the cache": 0, "an adapting pin": 0}, {}, None
    for launch in range(30):
        if launch and launch % 3 == 0:
            job = job.halved() if launch == 21 else job.changed(generator)
        seconds, _ = job.run(f"{folder}/cache")
        totals["the cache"] += seconds
        totals["no cache"] += planning.setdefault(job, seconds)
        seconds, _ = job.run(f"{folder}/other cache", pin=f"{folder}/pin.json", adapt=True)
        totals["an adapting pin"] += seconds
        first = first or seconds
    print("30 launches:", ", ".join(f"{total:.1f} s with {way}" for way, total in totals.items()))
    at_most("30 launches with an adapting pin / the first", totals["an adapting pin"], first, 1.2)


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for part in sys.argv[1:] or ("time", "cost", "launches"):
        with tempfile.TemporaryDirectory() as folder:
            globals()[f"measure_{part}"](folder)


if __name__ == "__main__":
    main()
