"""One process of test_example_planners.py. Galvatron alters sys.path and sys.modules for good.

It prints, as JSON, what each of its searches through the cache in the working folder gave.
"""

import contextlib
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import galvatron_search
from accelerate import infer_auto_device_map
from accelerate_device_map import mixture_of_experts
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


@plankey.cached(cache="decorated")
def decorated_search(profiles):
    with tempfile.TemporaryDirectory() as folder:
        paths = ["--time_profiling_path", profiles, "--output_config_path", folder]
        vision_transformer(*SMALL, *paths, "--log_dir", folder).parallelism_optimization()
        [config] = Path(folder).glob("*.json")
        return json.loads(config.read_text())


def free_memory():
    return {0: 1250 << 20, 1: 420 << 20, "cpu": 8000 << 20}


@plankey.cached(cache="decorated")
def decorated_map(model):
    return infer_auto_device_map(model, free_memory(), no_split_module_classes=["Layer"])


def through(function, argument):
    """A call's result as text, which shows its types and order."""
    return {"plan": repr(function(argument)), "hit": function.last.hit, "why": function.last.reason}


def edits(model):
    found = {"unaided map": repr(decorated_map.__wrapped__(model))}
    free_memory.__code__ = (lambda: {0: 1220 << 20, "cpu": 8000 << 20}).__code__
    found["map's helper"] = through(decorated_map, model)
    decorated_search("profiles")  # The first search has imported more of Galvatron.
    profile = Path("profiles/computation_profiling_bf16_hidden2560_head32.json")
    times = json.loads(profile.read_text())
    profile.write_text(json.dumps({name: 2 * taken for name, taken in times.items()}))
    found["profile"] = through(decorated_search, "profiles")
    engine = sys.modules[galvatron_search.GalvatronSearchEngine.__module__]
    engine.print_strategies = lambda *strategies, **options: None
    return found | {"helper": through(decorated_search, "profiles")}


def wait_for(stage, count):
    deadline = time.monotonic() + 300
    while len(list(Path().glob(f"{stage}-*"))) < count and time.monotonic() < deadline:
        time.sleep(0.01)


if __name__ == "__main__":
    number, count = map(int, sys.argv[1:])
    del sys.argv[1:]  # It counts for code that parses arguments.
    Path(f"ready-{number}").touch()
    wait_for("ready", count)
    with contextlib.redirect_stdout(sys.stderr):
        model = mixture_of_experts(layers=12, experts=2)
        found = {"search": through(decorated_search, "profiles")}
        found |= {"map": through(decorated_map, model), "first": search()}
        Path(f"done-{number}").touch()
        if number == 0:
            found |= variations(found["first"]["plan"]["usage"]["gpu"])
            wait_for("done", count)
            found |= edits(model)
    print(json.dumps(found))
