"""Runs each fuzzer from its corpus. Usage: run.py BUILD SECONDS JOBS [NAME]

With 0 seconds it only replays the corpus. Otherwise it saves the smallest set of inputs that reach
all that was reached, in corpus/NAME.xz, as a msgpack array.
"""

import itertools
import json
import lzma
import shutil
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
            text.encode(e) for text in [*texts, json.dumps(small)] for e in ("utf-8", "utf-8-sig")
        ],
        "context": [
            msgpack.packb(load(f"{name}.context.json")) for name in ("small", "empty", "general")
        ]
        + [bytes.fromhex(row.get("canonical", "")) for row in load("contexts.json")],
        "plan": [msgpack.packb(load(f"{name}.plan.json")) for name in ("small", "general")],
        "pin": [
            (VECTORS / "small.pin.json").read_bytes(),
            msgpack.packb(load("small.pin.json")),
            b'{"format":"pin/1","value":[1],"usage":{"a":1},"planned_for":{"inputs":{"b":2},'
            b'"planner":{"name":"c","version":"1"},"budgets":{"a":2}}}',
            b'{"notation":"tagged/1","value":[{"$set":[{"$bytes":"00"},{"$float":"NaN"}]},'
            b'{"$map":[[{"$int":"-0x01"},{"$record":"a","value":{"b":"\\u0000"}}]]}]}',
        ],
        "entry": [path.read_bytes() for path in objects]
        + [f"plankey-v1/6c/{path.name}".encode() for path in objects],
        "hints": [b"\x01" + msgpack.packb([2, 80 << 30, 4, -(1 << 30)])],
        "url": [b"redis://user:p%40ss@[::1]:6379/2?prefix=a&ttl=1h", b"file:///a%20b"],
        "safetensors": [header],
        "index": [b'{"metadata":{"total_size":8},"weight_map":{"w":"./a/b.safetensors"}}'],
        "fingerprint": [bytes.fromhex(part) for part in load("tensors.json")["exports"]],
    }


def fill(folder, inputs):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for number, data in enumerate(inputs):
        (folder / str(number)).write_bytes(data)
    return folder


def fuzz(build, name, seconds):
    """Findings are left in the build folder, beside the fuzzer's log."""
    saved, log = HERE / "corpus" / f"{name}.xz", build / f"{name}.log"
    inputs = msgpack.unpackb(lzma.decompress(saved.read_bytes())) if saved.exists() else []
    corpus = fill(build / "corpus" / name, [*seeds().get(name, []), *inputs])
    command = [build / "tests" / f"fuzz_{name}", f"-artifact_prefix={build}/{name}-"]
    command += ["-timeout=20", "-malloc_limit_mb=256", "-max_len=8192"]
    length = f"-max_total_time={seconds}" if seconds else "-runs=0"
    with log.open("w") as output:
        status = subprocess.run([*command, length, corpus], stdout=output, stderr=output).returncode
    lines = log.read_text(errors="replace").splitlines()
    print(f"{name}:", *(["FAILED", *lines[-40:]] if status else lines[-1:]), sep="\n  ", flush=True)
    if seconds and not status:
        kept = fill(build / "corpus" / f"{name}-kept", [])
        merge = [*command, "-merge=1", "-use_counters=0", kept, corpus]
        subprocess.run(merge, capture_output=True, check=True)
        saved.parent.mkdir(exist_ok=True)
        saved.write_bytes(
            lzma.compress(msgpack.packb(sorted(map(Path.read_bytes, kept.iterdir()))))
        )
    return status


def main(build, seconds, jobs, only=""):
    names = sorted(path.stem.removeprefix("fuzz_") for path in HERE.glob("fuzz_*.c"))
    names = [name for name in names if only in name]
    with ThreadPoolExecutor(int(jobs)) as pool:
        return any(list(pool.map(lambda name: fuzz(Path(build), name, int(seconds)), names)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
