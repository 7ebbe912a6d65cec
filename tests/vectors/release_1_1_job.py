"""release_1_1_job.py FOLDER: the job that filled `release-1.1`, under that release.

It uses only what that release offers. Every credential here is made up.
"""

import json
import subprocess
import sys
from pathlib import Path

import plankey

VECTORS = Path(__file__).parent
TOKEN = "made-up-Tok3n-of-1.1"
SMALL = json.loads((VECTORS / "small.context.json").read_text())
SMALL_PLAN = json.loads((VECTORS / "small.plan.json").read_text())
SMALL["planner"]["tracker"] = f"postgresql://ml:{TOKEN}@db.example/plans"
SMALL_REQUEST = SMALL | {"search_space": []}

GENERAL = {
    "planner": {"name": "stages", "version": "1"},
    "inputs": {"layers": 48, "max_tokens": 4096, "hub_token": TOKEN, "kinds": {"dense", "moe"}},
    "budgets": {"gpu0": 80 << 30, "gpu1": 80 << 30},
}
REQUEST = GENERAL | {"inputs": "model.yaml"}
GENERAL_PLAN = {
    "value": {"cuts": [24, 24], "mask": b"\0\xff", "ranks": {0: "a", 1: "b"}, "huge": 1 << 70},
    "usage": {"gpu0": 60 << 30, "gpu1": 61 << 30},
}


def state():
    import torch

    weights = torch.arange(12.0).reshape(3, 4)
    return {"model": {"w": weights, "b": weights[0].bfloat16()}, "epoch": 3, "lr": 0.01}


def fill(folder):
    from plankey.torch import fingerprint

    with plankey.Cache(folder / "cache") as cache:
        tables = cache.plan(SMALL, lambda: SMALL_PLAN, request=SMALL_REQUEST, label="tables")
        general = cache.plan(GENERAL, lambda: GENERAL_PLAN, request=REQUEST, label="general")
        cache.put(plankey.key("bytes"), b"a payload")
    get = ["plankey", "get", "--mode=read-only", "--cache", folder / "cache"]
    pin = subprocess.check_output([*get, "--pin", tables.key.hex()])
    (folder / "tables.pin.json").write_bytes(pin)
    (folder / "general.plan.json").write_bytes(subprocess.check_output([*get, general.key.hex()]))
    fingerprint(state()).save(folder / "fingerprint.json")


if __name__ == "__main__":
    fill(Path(sys.argv[1]))
