"""plankey.Cache against diskcache, on hits from a warm directory."""

import itertools
import os
import tempfile

import diskcache
from timing import at_least, medians

import plankey


def compare(root, size, count):
    keys = [plankey.key(i) for i in range(count)]
    names = [key.hex() for key in keys]
    with plankey.Cache(f"{root}/ours") as ours, diskcache.Cache(f"{root}/theirs") as theirs:
        for key, name in zip(keys, names, strict=True):
            data = os.urandom(size)
            ours.put(key, data)
            theirs.set(name, data)
            assert ours.get(key) == theirs.get(name) == data
        next_key, next_name = itertools.cycle(keys), itertools.cycle(names)
        times = medians(
            lambda: theirs.get(next(next_name)),
            lambda: ours.get(next(next_key)),
            rounds=31,
            batch=count // 2,
        )
    at_least(f"a hit of {size:,} bytes: diskcache / plankey", *times, 1)

    def open_and_get(make, key):
        with make() as cache:
            assert cache.get(key) is not None

    times = medians(
        lambda: open_and_get(lambda: diskcache.Cache(f"{root}/theirs"), names[0]),
        lambda: open_and_get(lambda: plankey.Cache(f"{root}/ours"), keys[0]),
    )
    at_least(f"open, one hit of {size:,} bytes and close: diskcache / plankey", *times, 1)


if __name__ == "__main__":
    for workload in [(1000, 1000), (20_000, 1000), (100_000, 200), (4_000_000, 10)]:
        with tempfile.TemporaryDirectory() as directory:
            compare(directory, *workload)
