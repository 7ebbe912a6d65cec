"""What a hit, a put and an explained miss cost in a large cache, beside one of 100 entries.

The filler is copies of a real plan and its context under other names, written behind the cache's
back. Requests are counted on Redis and S3; tests/unit/test_cost.c counts them for a directory.
"""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import at_most, medians

import plankey

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS))
import servers  # noqa: E402

serial = itertools.count()


def job(planner="bench", **changed):
    inputs = {"layers": list(range(48)), "batch": 0} | changed
    return {"planner": {"name": planner, "version": "1"}, "inputs": inputs}


def make_plan():
    return {"value": [24, 24]}


def filler(count):
    """Names and bytes. The bytes are for another key, so they cost a read and lead nowhere."""
    with tempfile.TemporaryDirectory() as folder:
        key = plankey.Cache(folder).plan(job("filler"), make_plan).key
        parts = {path.name[64:]: path.read_bytes() for path in Path(folder).rglob(f"{key}*")}
    for number in range(count):
        name = plankey.key(number).hex()
        for ending, data in parts.items():
            yield f"plankey-v1/{name[:2]}/{name}{ending}", data


@contextlib.contextmanager
def directory(count):
    with tempfile.TemporaryDirectory() as folder:
        for start in range(256):
            os.makedirs(f"{folder}/plankey-v1/{start:02x}")
        for name, data in filler(count):
            with open(f"{folder}/{name}", "wb", buffering=0) as file:
                file.write(data)
        os.sync()
        yield folder, None


@contextlib.contextmanager
def redis(count):
    with servers.Redis() as server:
        objects = filler(count)
        while batch := list(itertools.chain.from_iterable(itertools.islice(objects, 5000))):
            server.ask("MSET", *batch)

        def requests():
            return int(server.ask("INFO", "stats").split(b"total_reads_processed:")[1].split()[0])

        yield server.url, requests


@contextlib.contextmanager
def s3(count):
    import boto3

    client = boto3.client("s3")
    store = servers.S3Store(client, "whole")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: store.write(*pair), filler(count)))

    def requests():
        return int(client.get_object(Bucket=store.bucket, Key="requests")["Body"].read())

    yield store.url, requests


def operations(url):
    cache = plankey.Cache(url, timeout=120, max_size=1 << 40)
    cache.plan(job(), make_plan)
    return {
        "hit": lambda: cache.plan(job(), dict),
        "put": lambda: cache.put(plankey.key(["put", next(serial)]), b"plan"),
        "explained miss": lambda: cache.plan(job(batch=next(serial) + 1), make_plan),
    }


def count_requests(operation, requests):
    idle, before = requests(), requests()
    for _ in range(5):
        operation()
    return (requests() - 2 * before + idle) / 5


def compare(kind, count, rounds):
    with kind(count) as (large_url, large_requests), kind(100) as (small_url, small_requests):
        large, small = operations(large_url), operations(small_url)
        for name in large:
            what = f"{kind.__name__}, {name}: {count:,} entries / 100"
            at_most(what, *medians(large[name], small[name], rounds=rounds, batch=3), 2)
            if large_requests:
                counts = (
                    count_requests(large[name], large_requests),
                    count_requests(small[name], small_requests),
                )
                print(f"{what}: {counts[0]:g} / {counts[1]:g} requests")


def main():
    compare(directory, 1_000_000, 21)
    compare(redis, 300_000, 21)
    env = servers.cloud_environment(servers.free_port())
    command = [sys.executable, TESTS / "s3_server.py"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
    ) as server:
        wanted = servers.cloud_environment(int(server.stdout.readline()))
        os.environ.clear()
        os.environ.update(wanted)
        compare(s3, 10_000, 5)


main()
