"""plankey.key against the ways that a Python user would otherwise hash a value."""

import dataclasses
import hashlib
import json
import random
from pathlib import Path

import joblib
import msgspec
from timing import at_least, medians

import plankey

SAMPLE = Path(__file__).resolve().parent.parent / "samples/criteo-8x80g.context.json"


@dataclasses.dataclass
class Table:
    name: str
    rows: int
    dim: int
    pooling_factor: float
    features: list


def workloads():
    rng = random.Random(0)
    settings = {"model": "dlrm", "batch_size": 8192, "lr": 0.01, "layers": [512, 256, 64]}
    settings |= {"amp": True, "seed": None, "optimizer": {"name": "adagrad", "eps": 1e-8}}
    tables = [
        Table(f"table_{i}", rng.randrange(10**8), 128, rng.random() * 50, [f"feature_{i}"])
        for i in range(1000)
    ]
    return [
        ("a small dict", settings, 2000),
        ("the sample context", json.loads(SAMPLE.read_text()), 10),
        ("1,000 dataclasses", tables, 20),
        ("10,000 string keys", {f"layer.{rng.random()}.weight": i for i in range(10**4)}, 5),
        ("100,000 integers", [rng.randrange(10**9) for _ in range(10**5)], 5),
        ("100,000 integers below 300", [rng.randrange(300) for _ in range(10**5)], 5),
        ("100,000 floats", [rng.random() for _ in range(10**5)], 5),
    ]


def compare(what, value, batch):
    encode = msgspec.msgpack.Encoder(order="sorted").encode
    ours, theirs = medians(
        lambda: plankey.key(value),
        lambda: hashlib.sha256(encode(value)).digest(),
        rounds=41,
        batch=batch,
    )
    at_least(f"key of {what}: msgspec and hashlib / plankey", theirs, ours, 1)
    ours, theirs = medians(
        lambda: plankey.key(value), lambda: joblib.hash(value), rounds=3, batch=batch // 5
    )
    at_least(f"key of {what}: joblib.hash / plankey", theirs, ours, 1)


if __name__ == "__main__":
    for workload in workloads():
        compare(*workload)
