"""Processes that share nothing but a server."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from servers import RedisStore, S3Store

import plankey

RACERS = [sys.executable, "-W", "ignore", Path(__file__).with_name("store_racers.py")]


def race(url, count, seconds):
    """Returns how many computed, after checking that all, and the parent, got one result."""
    done = subprocess.run([*RACERS, url, str(count), str(seconds)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(line.startswith("plankey: waiting for ") for line in done.stderr.splitlines()), (
        done.stderr
    )
    results = [line for line in done.stdout.splitlines() if line != "computed"]
    assert results == [results[0]] * (count + 1)
    return done.stdout.count("computed")


def test_64_processes_compute_once_through_redis(redis):
    assert race(RedisStore(redis, redis.url).url, 64, 0.3) == 1


def test_64_processes_without_leases_still_agree_through_redis(redis, monkeypatch):
    monkeypatch.setenv("PLANKEY_LOCKS", "off")
    assert race(RedisStore(redis, redis.url).url, 64, 1) > 1


def test_64_processes_agree_through_s3(s3):
    store = S3Store(s3)
    assert race(store.url, 64, 1) > 1
    assert len(store.names()) == 1


def test_a_computation_that_outlasts_several_leases_is_done_once(redis):
    assert race(RedisStore(redis, redis.url).url + "&lease=1500ms", 8, 5) == 1


def test_a_waiter_takes_over_from_a_holder_that_is_killed(redis):
    url = RedisStore(redis, redis.url).url + "&lease=500ms"
    command = [*RACERS, url, "1", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as holder:
        first_line = holder.stdout.readline()
        os.killpg(holder.pid, signal.SIGKILL)
    assert first_line == b"computed\n"
    start = time.monotonic()
    assert plankey.Cache(url).get_or_compute(plankey.key("race"), lambda: b"mine") == b"mine"
    assert time.monotonic() - start < 60  # a waiter's own patience is 30 minutes


def test_a_forked_child_that_exits_leaves_its_parents_s3_client_alone(s3):
    script = """if True:
        import os, sys, plankey
        cache, key = plankey.Cache(sys.argv[1], timeout=60), plankey.key(1)
        cache.put(key, b"plan")
        if child := os.fork():
            os.waitpid(child, 0)
        print(cache.get(key), flush=True)
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, S3Store(s3).url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "b'plan'\n" * 2, "")
