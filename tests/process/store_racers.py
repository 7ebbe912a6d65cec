"""store_racers.py URL COUNT SECONDS: forks COUNT processes that race to compute one key.

They share the parent's open cache, and no directory. A computation takes SECONDS. Each prints
"computed" if it does, and then its result.
"""

import functools
import gc
import os
import sys
import tempfile
import time

import plankey

url, count, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
key = plankey.key("race")

if url.startswith("s3://"):
    # Every S3 client finds and parses megabytes of JSON: let the children inherit it.
    from botocore.loaders import Loader

    for method in ("list_available_services", "load_data_with_path"):
        setattr(Loader, method, staticmethod(functools.cache(getattr(Loader(), method))))


def compute():
    os.write(1, b"computed\n")
    time.sleep(seconds)
    return b"plan of %d" % os.getpid()


def race(gate):
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        os.environ.update(HOME=home, TMPDIR=home, XDG_CACHE_HOME=home)
        assert cache.get(key) is None
        os.close(gate[1])
        os.read(gate[0], 1)  # ends when every racer has closed its end
        os.write(1, cache.get_or_compute(key, compute) + b"\n")


cache = plankey.Cache(url, timeout=240)
assert cache.get(key) is None
gc.freeze()  # or each child would copy all of the parent's memory
gate = os.pipe()
children = []
for _ in range(count):
    if (child := os.fork()) == 0:
        race(gate)
        cache.close()
        os._exit(0)
    children.append(child)
os.close(gate[1])
assert all(os.waitpid(child, 0)[1] == 0 for child in children)
os.write(1, cache.get(key) + b"\n")
