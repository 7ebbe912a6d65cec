"""What a miss costs on S3, in requests, and how often it finds the context that is one field away.

The requests of one call follow one another, so each is one round trip of waiting.
"""

import logging
import os
import random
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import plankey

CONTEXTS, QUERIES = 3000, 100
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


def count_requests(endpoint):
    def requests():
        with urllib.request.urlopen(f"{endpoint}/whole/requests") as answer:
            return int(answer.read())

    def cost(what, target, *arguments):
        before = requests()
        outcome = plan(cache, *arguments)
        count = requests() - before - 1
        assert outcome.hit or " -> " in outcome.reason, outcome.reason
        report(f"requests on S3 for {what}", count, "at most", target, count <= target)

    urllib.request.urlopen(urllib.request.Request(f"{endpoint}/whole", method="PUT")).close()
    with plankey.Cache("s3://whole/cache", timeout=60) as cache:
        for n in range(1, 20):
            plan(cache, {"n": n}, {"asked": n})
        cost("an explained miss", 12, {"n": 100})
        cost("an explained miss with a request", 12, {"n": 101}, {"asked": 101})
        cost("a hit with a request", 2, {"n": 101}, {"asked": 101})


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
        count_requests(os.environ["AWS_ENDPOINT_URL"])
    with tempfile.TemporaryDirectory() as folder, plankey.Cache(folder) as cache:
        find_nearest(cache)


if __name__ == "__main__":
    logging.getLogger("plankey").setLevel(logging.ERROR)
    main()
