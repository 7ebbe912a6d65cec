"""two_mounts.py ROUNDS: one plan across two hosts, which are two FUSE mounts of one folder.

Each mount has its own caches, and remembers for a minute that a file was missing. In the first half
each also has its own locks, as with NFS's `local_lock`; in the second they share them. A repair
runs beside the planners, on keys whose first slot is damaged. It needs bindfs and the right to
mount.
"""

import contextlib
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import plankey

logging.getLogger("plankey").setLevel(logging.WARNING)

RACERS = 6


@contextlib.contextmanager
def mounted(source, target, shared_locks):
    target.mkdir()
    locks = ["--multithreaded", "--enable-lock-forwarding"] if shared_locks else []
    remembering = "negative_timeout=60,entry_timeout=60,attr_timeout=60"
    subprocess.run(
        ["bindfs", "--no-allow-other", *locks, "-o", remembering, source, target], check=True
    )
    try:
        yield target
    finally:
        subprocess.run(["fusermount", "-u", "-z", target], check=True)


def race(mount, context):
    def make_plan():
        time.sleep(0.1)
        return {"value": os.urandom(8)}

    with plankey.Cache(mount) as cache:
        outcome = cache.plan(context, make_plan, request=context)
    assert outcome.shared, outcome.reason
    return outcome.plan["value"], not outcome.hit


def run(rounds, shared_locks):
    planned = 0
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        source = Path(name, "store")
        source.mkdir()
        hosts = [
            stack.enter_context(mounted(source, Path(name, host), shared_locks)) for host in "ab"
        ]
        pool = stack.enter_context(multiprocessing.get_context("fork").Pool(RACERS))
        for number in range(rounds):
            context = {"planner": {"name": "racer", "version": "1"}, "inputs": number}
            key = plankey.Context(context).key().hex()
            if number % 2:
                (source / "plankey-v1" / key[:2]).mkdir(parents=True, exist_ok=True)
                (source / "plankey-v1" / key[:2] / f"{key}.0").write_text("junk")
            repair = [sys.executable, "-m", "plankey", "verify", "--repair", "--cache", hosts[0]]
            jobs = [(hosts[racer % 2], context) for racer in range(RACERS)]
            with subprocess.Popen(repair, stdout=subprocess.DEVNULL):
                results = pool.starmap(race, jobs, chunksize=1)
            results += pool.starmap(race, jobs, chunksize=1)
            plans, planners = {plan for plan, _ in results}, sum(ran for _, ran in results)
            assert len(plans) == 1, f"round {number}: {len(plans)} plans"
            assert planners <= (1 if shared_locks else 2), f"round {number}: {planners} planned"
            planned += planners
        context["inputs"] = "required"
        with plankey.Cache(hosts[1], mode="require") as cache:
            with contextlib.suppress(plankey.MissError):
                cache.plan(context, dict)
            race(hosts[0], context)
            assert cache.plan(context, dict).hit
    locks = "shared" if shared_locks else "separate"
    print(f"{rounds} races on two mounts with {locks} locks: one plan each, {planned} planned")


if __name__ == "__main__":
    for shared in (False, True):
        run(int(sys.argv[1]), shared)
