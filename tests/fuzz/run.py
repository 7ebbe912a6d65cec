"""Runs each fuzzer from seeds made of the vectors. Usage: run.py BUILD SECONDS JOBS [NAME]"""

import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack

HERE = Path(__file__).resolve().parent
VECTORS = HERE.parent / "vectors"


def load(name):
    return json.loads((VECTORS / name).read_text())


def seeds():
    values = [bytes.fromhex(row["canonical"]) for row in load("values.json")]
    texts = [row["json"] for row in load("values.json") if "json" in row]
    small = load("small.context.json")
    header = b'{"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},"__metadata__":{"a":"b"}}'
    objects = [path for path in (VECTORS / "cache-v1/plankey-v1").rglob("*") if path.is_file()]
    return {
        "value": [a + b for a, b in itertools.pairwise(values)],
        "reader": values,
        "json": [
            text.encode(e) for text in [*texts, json.dumps(small)] for e in ("utf-8", "utf-16")
        ],
        "context": [msgpack.packb(small), msgpack.packb(load("empty.context.json"))]
        + [bytes.fromhex(row.get("canonical", "")) for row in load("contexts.json")],
        "plan": [msgpack.packb(load("small.plan.json"))],
        "pin": [
            (VECTORS / "small.pin.json").read_bytes(),
            msgpack.packb(load("small.pin.json")),
            b'{"notation":"tagged/1","value":[{"$set":[{"$bytes":"00"},{"$float":"NaN"}]},'
            b'{"$map":[[{"$int":"-0x01"},{"$record":"a","value":{"\\u0000":1}}]]}]}',
        ],
        "entry": [path.read_bytes() for path in objects]
        + [f"plankey-v1/6c/{path.name}".encode() for path in objects],
        "url": [b"redis://user:p%40ss@[::1]:6379/2?prefix=a&ttl=1h", b"file:///a%20b"],
        "safetensors": [header],
        "index": [b'{"metadata":{"total_size":8},"weight_map":{"w":"./a/b.safetensors"}}'],
        "fingerprint": [bytes.fromhex(part) for part in load("tensors.json")["exports"]],
    }


def fuzz(build, name, seconds):
    """Findings are left in the build folder, beside the fuzzer's log."""
    corpus, log = build / "corpus" / name, build / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds().get(name, [])):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-malloc_limit_mb=256", "-max_len=8192"]
    command = [build / "tests" / f"fuzz_{name}", corpus, f"-artifact_prefix={build}/{name}-"]
    with log.open("w") as output:
        status = subprocess.run(command + limits, stdout=output, stderr=output).returncode
    print(
        f"{name}: {f'FAILED, see {log}' if status else log.read_text().splitlines()[-1]}",
        flush=True,
    )
    return status


def main(build, seconds, jobs, only=""):
    names = sorted(path.stem.removeprefix("fuzz_") for path in HERE.glob("fuzz_*.c"))
    names = [name for name in names if only in name]
    with ThreadPoolExecutor(int(jobs)) as pool:
        return any(list(pool.map(lambda name: fuzz(Path(build), name, seconds), names)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
