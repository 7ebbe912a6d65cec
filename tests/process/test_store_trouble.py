"""Whatever lies in a directory, jobs and commands go on, and their cost does not grow with it."""

import functools
import json
import os
import resource
import shutil
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import plankey

NOBODY = 65534 if os.geteuid() == 0 else None  # root passes every permission check


def job(**inputs):
    return {"planner": {"name": "planner", "version": "1"}, "inputs": inputs}


def store(cache, context):
    return cache.plan(context, lambda: {"value": 1}).key


def file_of(cache, key):
    return Path(cache.location, "plankey-v1", key.hex()[:2], f"{key}.0")


@pytest.fixture
def cache(tmp_path):
    return plankey.Cache(tmp_path / "cache")


@pytest.mark.parametrize("start", ["zeros", "its own bytes"])
@pytest.mark.unsanitized
def test_a_huge_file_is_a_miss_also_under_a_memory_cap(cache, executable, save, start):
    path = file_of(cache, store(cache, job()))
    os.truncate(path, 0 if start == "zeros" else path.stat().st_size)
    os.truncate(path, 4 << 30)
    done = subprocess.run(
        [executable, "run", "--cache", cache.location, save(job()), "--", "echo", '{"value": 2}'],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (100 << 20,) * 2),
        capture_output=True,
    )
    assert b"and stored" in done.stderr and cache.plan(job(), dict).plan == {"value": 2}


def test_a_large_entry_is_read_whole(cache):
    for size in (8 << 20) - 200, 9 << 20:
        cache.put(size, bytes(size))
        assert cache.get(size) == bytes(size)


def test_a_result_too_large_to_store_is_returned_with_a_warning(cache, caplog):
    size = (512 << 20) + 1
    assert len(cache.get_or_compute(1, lambda: bytes(size))) == size
    assert "over the limit of 512 MiB" in caplog.text and cache.list() == []


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("nowhere", path)])
def test_verify_sees_and_repairs_what_is_no_file(cache, cli, make):
    path = file_of(cache, store(cache, job()))
    path.unlink()
    make(path)
    cache.plan(job(), lambda: {"value": 2})
    assert "slot 0" in cli("verify", status=1).stdout
    assert json.loads(cli("verify", "--repair", "--json").stdout)["repaired"] == 1
    assert cli("verify").stdout == "1 whole entry, 0 problems\n"
    assert cache.plan(job(), dict).plan == {"value": 2}


def test_only_a_served_entry_counts_as_used(cache):
    path = file_of(cache, store(cache, job()))
    os.utime(path, (1000, 1000))
    cache.plan(job(), lambda: {"value": 1}, accept=lambda _: False)
    assert path.stat().st_mtime == 1000
    assert cache.plan(job(), dict).hit and path.stat().st_mtime > time.time() - 300


@pytest.fixture
def team(executable):
    """A cache with three plans, and a function that runs the command on it without privileges."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        program = shutil.copy(executable, folder)
        with plankey.Cache(f"{folder}/cache") as cache:
            files = [file_of(cache, store(cache, job(n=n))) for n in range(3)]
        assert len({path.parent for path in files}) == 3
        for path in [Path(folder), *Path(folder).rglob("*")]:
            os.chown(path, NOBODY or -1, -1)

        def run(*arguments, status=0, stdin=None):
            env = os.environ | {"PLANKEY_CACHE": cache.location}
            options = {"capture_output": True, "text": True, "cwd": folder, "user": NOBODY}
            done = subprocess.run([program, *arguments], env=env, input=stdin, **options)
            assert done.returncode == status, done.stderr
            return done

        yield run, files
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)


@pytest.mark.parametrize("part", ["file", "folder"])
def test_what_is_unreadable_is_reported_and_stepped_over(team, part):
    run, files = team
    hidden = files[2] if part == "file" else files[2].parent
    hidden.chmod(0)
    listed = run("ls", "--json")
    assert len(json.loads(listed.stdout)) == 2 and str(hidden) in listed.stderr
    assert json.loads(run("stats", "--json").stdout)["entries"] == (3 if part == "file" else 2)
    for arguments, summary in (
        (["verify"], "2 whole entries"),
        (["copy", "cache", "copy"], "copied 2 of 2"),
    ):
        done = run(*arguments, status=1)
        assert summary in done.stdout and str(hidden) in done.stdout + done.stderr
    explained = run("explain", "-", status=1, stdin=json.dumps(job(n=9)))
    assert "inputs.n" in explained.stdout
    run("gc", "--max-size", "0", status=int(part == "folder"))
    assert not files[0].exists() and not files[1].exists()


def test_eviction_steps_over_an_entry_that_it_cannot_remove(team):
    run, files = team
    for path in files[0].parent.iterdir():
        os.utime(path, (1000, 1000))
    files[0].parent.chmod(0o555)
    assert "cannot remove" in run("gc", "--max-size", "0", status=1).stderr
    assert [path.exists() for path in files] == [True, False, False]


def test_stats_work_on_a_read_only_directory(team):
    run, files = team
    subprocess.run(["chmod", "-R", "a-w", files[0].parents[2]], check=True)
    assert json.loads(run("stats", "--json").stdout)["misses"] == 3


def test_copy_selects_keys_and_brings_their_requests(cache, cli, tmp_path):
    keys = [cache.plan(job(n=n), lambda: {"value": 1}, request=job(cheap=n)).key for n in range(3)]
    cli("copy", cache.location, tmp_path / "copy", keys[0].hex(), keys[2].hex()[:10])
    copy = plankey.Cache(tmp_path / "copy")
    assert {entry.key for entry in copy.list()} == {keys[0], keys[2]}
    assert copy.plan(dict, dict, request=job(cheap=2)).hit
    assert len(list((tmp_path / "copy").rglob(f"*{b'request1'.hex()}.0"))) == 2
    assert (
        "nothing is stored"
        in cli("copy", cache.location, tmp_path / "copy", "0" * 64, status=1).stdout
    )


def test_one_difference_is_nearer_than_two_in_any_part(cache, small, small_plan):
    near = cache.plan(small | {"batch_size": 1}, lambda: small_plan).key
    for n in range(20):
        cache.plan(small | {"planner": small["planner"] | {"a": n, "b": n}}, lambda: small_plan)
    assert cache.explain(small).nearest == near


def test_one_plans_though_the_key_is_removed_under_its_waiters(cache, caplog):
    file_of(cache, key := store(cache, job())).write_text("junk")
    planners, removed = [], threading.Event()

    def make_plan():
        planners.append(removed.wait())
        return {"value": 2}

    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(cache.plan, job(), make_plan) for _ in range(6)]
        while caplog.text.count("waiting for") < 5:
            time.sleep(0.02)
        cache.remove(key)
        removed.set()
    assert len(planners) == 1 and all(call.result().shared for call in calls)


def test_gc_removes_a_huge_file_before_any_plan(cache):
    keys = [store(cache, job(n=n)) for n in range(4)]
    for key in keys[1:]:
        os.utime(file_of(cache, key), (1000, 1000))
        os.utime(f"{file_of(cache, key)}.context", (1000, 1000))
    os.truncate(file_of(cache, keys[0]), 20 << 30)
    cache.gc()
    assert {entry.key for entry in cache.list()} == set(keys[1:])


def test_copying_a_key_says_if_the_target_serves_another_plan(cache, cli, tmp_path):
    target = plankey.Cache(tmp_path / "target")
    for place, value in ((cache, 1), (target, "another")):
        key = place.plan(job(), functools.partial(dict, value=value)).key
    assert "still serves" in cli("copy", cache.location, target.location, key, status=1).stdout
    target.remove(key)
    cli("copy", cache.location, target.location, key)
    assert target.plan(job(), dict).plan == {"value": 1}


@pytest.mark.parametrize("loss", ["removed", "overwritten", "repaired"])
def test_a_lost_context_is_written_again_by_a_caller_that_has_it(cache, cli, loss):
    context, request = job(n=1), job(cheap=1)
    key = cache.plan(context, lambda: {"value": 1}, request=request).key
    saved = Path(f"{file_of(cache, key)}.context")
    saved.unlink()
    if loss != "removed":
        saved.write_text("junk")
    if loss == "repaired":
        cli("verify", "--repair")
    assert cache.plan(dict, dict, request=request).hit
    assert plankey.Cache(cache.location, mode="read-only").plan(context, dict).hit
    cli("get", "--pin", key, status=2)
    assert cache.plan(context, dict).hit
    assert json.loads(cli("get", "--pin", key).stdout)["planned_for"]["inputs"] == {"n": 1}
    assert "inputs.n: 1 -> 2" in cache.explain(job(n=2)).summary
