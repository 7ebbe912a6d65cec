"""Caches Galvatron's search for the data, tensor and pipeline parallelism of a transformer.

It needs no GPU, and searches with the profiles of a vision transformer that Galvatron ships.
Galvatron's own options apply, such as --settle_bsz 16. Plans go to PLANKEY_CACHE, or
~/.cache/plankey, so a second run hits.

    pip install torch scipy tqdm
    pip install --no-deps --target galvatron-2.4 hetu-galvatron==2.4.0
    PYTHONPATH=galvatron-2.4 python examples/galvatron_search.py
"""

import argparse
import contextlib
import copy
import importlib.metadata
import io
import json
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

import galvatron

import plankey

# Importing the real galvatron.core would start the GPU runtime, which the search does not use.
PACKAGE = Path(galvatron.__file__).parent
sys.modules["galvatron.core"] = types.ModuleType("galvatron.core")
sys.modules["galvatron.core"].__path__ = [str(PACKAGE / "core")]

from galvatron.core.search_engine import GalvatronSearchEngine  # noqa: E402
from galvatron.core.search_engine.arguments import galvatron_search_args  # noqa: E402

PLANNER = {"name": "galvatron", "version": importlib.metadata.version("hetu-galvatron")}
# Paths, since the profiles count by what was read from them; copies of other settings; the budget.
LEFT_OUT = ("path", "_dir", "args", "args_list", "optimal_chunk_func", "memory_constraint")


def cached_search(
    cache: plankey.Cache, engine: GalvatronSearchEngine, free: int
) -> plankey.Outcome:
    """Takes an initialised engine and a GPU's free bytes. A plan's value is Galvatron's config."""
    if engine.optimal_chunk_func.__name__ != "optimal_chunk_func_default":
        raise ValueError("a microbatch function of your own must be added to the inputs")
    inputs = {
        part: {name: item for name, item in vars(holder).items() if not name.endswith(LEFT_OUT)}
        for part, holder in (("engine", engine), ("args", engine.args))
    }

    def make_plan() -> dict:
        search, costs = copy.deepcopy(engine), []  # a search changes its engine

        def save_results(best: dict, *rest: Any) -> None:
            costs.extend(best["mem_cost"])  # in MiB, for each stage of the pipeline
            GalvatronSearchEngine.save_results(search, best, *rest)

        search.memory_constraint, search.save_results = free >> 20, save_results
        with tempfile.TemporaryDirectory() as folder:
            search.args.output_config_path = search.args.log_dir = folder
            if search.parallelism_optimization() <= 0:
                raise RuntimeError("no strategy fits in this memory")
            [config] = Path(folder).glob("*.json")
            return {
                "value": json.loads(config.read_text()),
                "usage": {"gpu": int(max(costs)) << 20},
            }

    return cache.plan({"planner": PLANNER, "inputs": inputs, "budgets": {"gpu": free}}, make_plan)


def vision_transformer(*options: str) -> GalvatronSearchEngine:
    """An engine that has read its profiles, as Galvatron's own search script makes one."""
    parser = galvatron_search_args(argparse.ArgumentParser(description=__doc__))
    parser.set_defaults(
        hidden_size=2560,
        memory_constraint=36,
        min_bsz=16,
        max_bsz=32,
        default_dp_type="zero2",
        pipeline_type="pipedream_flush",
        disable_tp_consec=1,
        disable_vtp=1,
        max_tp_deg=2,
    )
    engine = GalvatronSearchEngine(parser.parse_args(options))
    layers = [{"hidden_size": 2560, "seq_len": 197, "layer_num": 36}]
    engine.set_search_engine_info(str(PACKAGE / "models/vit_hf"), layers, "hidden2560_head32")
    engine.set_model_type("vit")
    with contextlib.redirect_stdout(io.StringIO()):
        engine.initialize_search_engine()
    return engine


if __name__ == "__main__":
    engine = vision_transformer(*sys.argv[1:])
    with plankey.Cache() as cache, contextlib.redirect_stdout(io.StringIO()):
        outcome = cached_search(cache, engine, free=engine.memory_constraint << 20)
    print("hit" if outcome.hit else f"searched ({outcome.reason})")
    print(json.dumps(outcome.plan, indent=2))
