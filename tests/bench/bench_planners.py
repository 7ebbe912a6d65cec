"""A hit against the planner itself, through the adapters in examples/."""

import contextlib
import io
import logging
import sys
import tempfile
import time
import types
from pathlib import Path

from timing import at_least, at_most, medians

import plankey

sys.path += [str(Path(__file__).resolve().parents[2] / "examples"), f"{sys.prefix}/galvatron"]


def conditions(what, cache, adapter):
    """`adapter` makes a call that hits, through the cache that it is given."""

    def measure(context, make_plan):
        sides = lambda: cache.plan(context, make_plan), lambda: cache._plan(context, make_plan)
        whole, bare = medians(*sides, batch=5, clock=time.process_time)
        at_most(f"what conditions add to a hit on {what} / 2 ms", whole - bare, 0.002, 1)
        return cache.plan(context, make_plan)

    adapter(types.SimpleNamespace(plan=measure))


def accelerate(cache):
    from accelerate import infer_auto_device_map
    from accelerate_device_map import cached_device_map, mixture_of_experts

    logging.getLogger("accelerate").setLevel(logging.ERROR)
    model = mixture_of_experts(layers=48, experts=128)
    count = len(list(model.parameters()))
    memory = {**dict.fromkeys(range(8), 7 << 30), "cpu": 64 << 30}

    def measure(what, **options):
        def hit():
            assert cached_device_map(cache, model, memory, **options)[1].hit

        cached_device_map(cache, model, memory, **options)
        times = medians(lambda: infer_auto_device_map(model, memory, **options), hit, rounds=7)
        at_least(f"accelerate / a hit, {count:,} tensors on 8 GPUs, {what}", *times, 8)

    measure("free to split layers")
    measure("whole layers", no_split_module_classes=["Layer"])
    conditions("accelerate", cache, lambda spy: cached_device_map(spy, model, memory))


def galvatron(cache, folder):
    from galvatron_search import cached_search, vision_transformer

    free = 36 << 30
    options = ("--output_config_path", folder, "--log_dir", folder)
    engine = vision_transformer(*options)

    def hit(engine):
        assert cached_search(cache, engine, free).hit

    with contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        vision_transformer(*options).parallelism_optimization()
        search = time.perf_counter() - start
        cached_search(cache, engine, free)
    alone, whole = medians(lambda: hit(engine), lambda: hit(vision_transformer(*options)))
    at_least("Galvatron's search / a hit", search, alone, 3000)
    at_least("Galvatron's search / reading its profiles and a hit", search, whole, 3000)
    conditions("Galvatron", cache, lambda spy: cached_search(spy, engine, free))


if __name__ == "__main__":
    logging.getLogger("plankey").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, plankey.Cache(f"{folder}/cache") as cache:
        accelerate(cache)
        galvatron(cache, folder)
