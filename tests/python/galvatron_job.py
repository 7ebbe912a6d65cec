"""One process of test_example_planners.py. Galvatron alters sys.path and sys.modules for good.

It prints, as JSON, what each of its searches through the cache in the working folder gave.
"""

import contextlib
import json
import shutil
import sys
import time
from pathlib import Path

from galvatron_search import PACKAGE, cached_search, vision_transformer

import plankey

SMALL = ("--settle_bsz", "16", "--settle_chunk", "2")
# The plan needs less than this, by under a step, so the tests reach its fit check.
FREE = 12_040 << 20


def search(*options, free=FREE):
    with plankey.Cache("cache") as cache:
        outcome = cached_search(cache, vision_transformer(*SMALL, *options), free)
    return {name: getattr(outcome, name) for name in ("plan", "hit", "reason")} | {
        "key": outcome.key.hex()
    }


def unaided():
    folder = Path("unaided")
    folder.mkdir()
    engine = vision_transformer(*SMALL, "--output_config_path", str(folder))
    engine.memory_constraint = FREE >> 20
    engine.parallelism_optimization()
    [config] = folder.glob("*.json")
    return json.loads(config.read_text())


def variations(usage):
    moved = shutil.copytree(PACKAGE / "models/vit_hf/configs", Path("moved"))
    options = ("--time_profiling_path", "moved", "--memory_profiling_path", "moved")
    found = {"unaided": unaided(), "moved": search(*options), "less": search(free=FREE - (2 << 20))}
    found |= {"exact": search(free=usage), "short": search(free=usage - 1)}
    profile = moved / "computation_profiling_bf16_hidden2560_head32.json"
    times = json.loads(profile.read_text())
    profile.write_text(json.dumps({name: 2 * taken for name, taken in times.items()}))
    return found | {"changed": search(*options)}


if __name__ == "__main__":
    number, count = map(int, sys.argv[1:])
    Path(f"ready-{number}").touch()
    deadline = time.monotonic() + 300
    while len(list(Path().glob("ready-*"))) < count and time.monotonic() < deadline:
        time.sleep(0.01)
    with contextlib.redirect_stdout(sys.stderr):
        found = {"first": search()}
        if number == 0:
            found |= variations(found["first"]["plan"]["usage"]["gpu"])
    print(json.dumps(found))
