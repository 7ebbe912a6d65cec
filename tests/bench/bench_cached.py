"""A hit of plankey.cached against one of joblib.Memory."""

import dataclasses
import logging
import tempfile
import time

import joblib
import torch
from timing import at_least, medians

import plankey


@dataclasses.dataclass
class Table:
    name: str
    rows: int
    columns: int
    pooling: float


def place(things, ranks):
    return {"count": len(things), "ranks": list(range(ranks))}


def compare(what, things, folder, **options):
    ours = plankey.cached(cache=f"{folder}/plankey")(place)
    theirs = joblib.Memory(f"{folder}/joblib", verbose=0).cache(place)
    assert ours(things, 8) == theirs(things, 8)
    sides = lambda: theirs(things, 8), lambda: ours(things, 8)
    times = medians(*sides, clock=time.process_time, **options)
    assert ours.last.hit and theirs.check_call_in_cache(things, 8)
    at_least(f"joblib.Memory / plankey.cached, a hit on {what}", *times, 1)


if __name__ == "__main__":
    logging.getLogger("plankey").setLevel(logging.WARNING)  # as quiet as joblib
    with tempfile.TemporaryDirectory() as folder:
        compare("small arguments", {"embed": 6, "block": 4, "head": 6}, folder, batch=50)
        tables = [Table(f"table{n}", 1000 + n, 64, n / 7) for n in range(10_000)]
        compare("10,000 dataclasses", tables, folder, rounds=7)
        compare("100 MB of tensors", [torch.rand(10**6) for _ in range(25)], folder, rounds=5)
