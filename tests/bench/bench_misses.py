"""What a call waits for on S3, and how often a miss finds the context that is one field away.

One server has two buckets with the same contents, and answers for one of them 20 ms late. What a
call takes longer there, over 20 ms, is the round trips that it waits for.
"""

import logging
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import plankey

CONTEXTS, QUERIES = 3000, 100
DELAY, ROUNDS = 0.02, 15
draw = random.Random(1)


def job(inputs):
    return {"planner": {"name": "bench", "version": "1"}, "inputs": inputs}


def plan(cache, inputs, request=None):
    return cache.plan(job(inputs), lambda: {"value": 1}, request=request and job(request))


def changed(model):
    layers = [dict(layer) for layer in model["layers"]]
    draw.choice(layers)[draw.choice(["rows", "dim"])] = draw.getrandbits(40)
    return model | {"layers": layers}


def report(what, count, bound, target, met):
    print(f"{what}: {count} (target {bound} {target}: {'met' if met else 'MISSED'})", flush=True)


def find_nearest(cache):
    base = {"batch": 8, "layers": [{"rows": 1, "dim": 1}] * 26}
    models = [changed(changed(base)) for _ in range(CONTEXTS)]
    for model in models:
        plan(cache, model)
    reasons = [plan(cache, changed(model)).reason for model in draw.sample(models, QUERIES)]
    found = sum(" -> " in reason and ";" not in reason for reason in reasons)
    what = f"of {QUERIES} misses among {CONTEXTS} similar contexts, explained by one field"
    report(what, found, "at least", 90, found >= 90)


def time_calls(endpoint):
    def requests():
        with urllib.request.urlopen(f"{endpoint}/whole/requests") as answer:
            return int(answer.read())

    def timed(cache, n, with_request, hit):
        start = time.perf_counter()
        outcome = plan(cache, {"n": n}, {"asked": n} if with_request else None)
        seconds = time.perf_counter() - start
        assert outcome.hit if hit else " -> " in outcome.reason, outcome.reason
        return seconds

    def cost(what, target, first, *, with_request, hit):
        before = requests()
        pairs = [
            [timed(cache, n, with_request, hit) for cache in caches]
            for n in range(first, first + ROUNDS)
        ]
        count = (requests() - before - 1) / (2 * ROUNDS)
        prompt, late = map(min, zip(*pairs, strict=True))
        trips = (late - prompt) / DELAY
        what += f" on S3 ({count:g} requests, {prompt * 1e3:.0f} ms -> {late * 1e3:.0f} ms)"
        report(f"round trips of {what}", f"{trips:.1f}", "at most", target, round(trips) <= target)

    caches = []
    for bucket in "whole", "whole-slow":
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/{bucket}", method="PUT")).close()
        caches.append(plankey.Cache(f"s3://{bucket}/cache", timeout=60))
        for n in range(1, 6):
            plan(caches[-1], {"n": n}, {"asked": n})
    cost("an explained miss", 12, 100, with_request=False, hit=False)
    cost("an explained miss with a request", 12, 200, with_request=True, hit=False)
    cost("a hit", 2, 100, with_request=False, hit=True)
    cost("a hit with a request", 2, 200, with_request=True, hit=True)


def main():
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    command = [sys.executable, Path(__file__).parents[1] / "s3_server.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{int(server.stdout.readline())}"
        time_calls(os.environ["AWS_ENDPOINT_URL"])
    with tempfile.TemporaryDirectory() as folder, plankey.Cache(folder) as cache:
        find_nearest(cache)


if __name__ == "__main__":
    logging.getLogger("plankey").setLevel(logging.ERROR)
    main()
