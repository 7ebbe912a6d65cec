"""ls, stats, verify, gc, rm and copy."""

import fcntl
import json
import os
import subprocess
import time

import pytest


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def keys(cli, save, small, small_plan):
    """Three stored keys."""
    return [
        cli("put", save({**small, "batch_size": n}), save(small_plan), "--label", n).stdout.strip()
        for n in (1, 2, 3)
    ]


def entry(cache, key, ending=".0"):
    return cache / "plankey-v1" / key[:2] / (key + ending)


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def report(cli, *arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def test_ls_stats_and_rm(cli, cache, keys):
    for days, key in enumerate(keys):
        age(entry(cache, key), days)
        age(entry(cache, key, ".0.context"), days)
    assert [(row["key"], row["label"]) for row in report(cli, "ls")] == list(
        zip(keys, "123", strict=True)
    )
    assert [line[:12] for line in cli("ls", keys[1][:5]).stdout.splitlines()[1:]] == [keys[1][:12]]
    cli("get", keys[0])
    cli("get", "0" * 64, status=1)
    stats = report(cli, "stats")
    assert (stats["entries"], stats["hits"], stats["misses"]) == (3, 1, 1)
    assert stats["bytes"] == 4096 * len([*cache.glob("*/??"), *cache.glob("*/??/*")])
    assert "hits        1 (50%)" in cli("stats").stdout

    cli("rm", keys[0], "absent.json", status=2)
    assert report(cli, "rm", keys[0], "0" * 64, keys[1][:8], status=1) == {"removed": keys[:2]}
    assert [len(list(cache.rglob(f"{key}*"))) for key in keys] == [0, 0, 3]


def test_gc_by_age_then_size(cli, cache, keys):
    for days, key in zip((40, 50, 2), keys, strict=True):
        age(entry(cache, key), days)
        age(entry(cache, key, ".0.context"), days)
    cli("verify")  # inspecting is no use
    cli("show", keys[0])
    cli("get", keys[1])
    assert report(cli, "gc", "--max-age", "30d")["removed_entries"] == 1
    size = report(cli, "stats")["bytes"]
    assert report(cli, "gc", "--max-size", f"{size}B")["removed_entries"] == 0
    assert report(cli, "gc", "--max-size", f"{size - 1}B")["kept_entries"] == 1
    assert [row["key"] for row in report(cli, "ls")] == [keys[1]]
    assert "kept 0" in cli("gc", "--max-size", "0").stdout


def test_gc_clears_only_abandoned_leftovers(cli, cache, keys):
    old, young = (entry(cache, keys[0]).with_name(f".{digit * 32}.tmp") for digit in "01")
    dead, held = (cache / "plankey-locks" / f"plankey-v1.{k[:2]}.{k}.lock" for k in keys[:2])
    for path in (old, young, dead, held):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    age(old, 1)
    with held.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert report(cli, "gc")["removed_leftovers"] == 2
    assert [path.exists() for path in (old, young, dead, held)] == [False, True, False, True]


@pytest.mark.parametrize("was_a_cache", [False, True])
def test_nothing_foreign_is_removed(cli, tmp_path, cache, request, was_a_cache):
    key = "ab" * 32
    if was_a_cache:
        request.getfixturevalue("keys")
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / f"{'cd' * 32}.0").write_text("mine")
    names = ["notes.txt", f"{key}.0", f"ab/{key}.0", "a.tmp", "a.lock", f"plankey-v2/ab/{key}.0"]
    names += [f"plankey-v1/ab/{key}{end}" for end in (".0.bak", ".1024", ".+1", ".txt", ".00", "")]
    names += [f"plankey-v1/ff/{key}.0", f"plankey-v1/ab/{key.upper()}.0", "plankey-v1/ab/.nfs0001"]
    names += ["plankey-tmp/draft.tmp", "plankey-locks/poetry.lock", "plankey-locks/plankey-a.lock"]
    for name in names:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text("mine")
        age(cache / name, 400)
    (cache / "plankey-v1/cd").symlink_to(outside)
    before = set(cache.rglob("*"))
    cli("verify", "--repair")
    cli("gc", "--max-size", "0")
    assert all((cache / name).read_text() == "mine" for name in names) and any(outside.iterdir())
    assert report(cli, "ls") == []
    assert was_a_cache or set(cache.rglob("*")) == before


def test_repair_keeps_the_whole_entry_behind_a_damaged_one(cli, cache, save, small, small_plan):
    context = save(small)
    key = cli("put", context, save(small_plan)).stdout.strip()
    entry(cache, key).write_bytes(b"junk")
    cli("put", context, save(small_plan), "--label", "second")
    (problem,) = report(cli, "verify", status=1)["problems"]
    assert (problem["key"], problem["slot"], problem["part"]) == (key, 0, "entry")
    assert entry(cache, key).read_bytes() == b"junk"
    assert report(cli, "verify", "--repair")["repaired"] == 1
    assert cli("verify").stdout == "1 whole entry, 0 problems\n"
    (slot,) = report(cli, "show", context)["slots"]
    assert (slot["label"], slot["plan"]) == ("second", small_plan)
    assert "available" in slot["ranks"][0]


def test_repair_closes_a_gap_and_drops_a_damaged_context(cli, cache, save, small, small_plan):
    key = cli("put", save(small), save(small_plan)).stdout.strip()
    entry(cache, key).write_bytes(b"junk")
    cli("put", save(small), save(small_plan))
    entry(cache, key).unlink()
    entry(cache, key, ".0.context").write_bytes(b"junk")
    cli("get", key, status=1)
    assert len(report(cli, "verify", "--repair")["problems"]) == 2
    cli("get", key)
    cli("verify")


def test_copy_verifies_and_reports_and_can_be_repeated(cli, tmp_path, cache, keys, save, small):
    data = bytearray(entry(cache, keys[0]).read_bytes())
    data[-30] ^= 1
    entry(cache, keys[0]).write_bytes(data)
    image = tmp_path / "image"
    first = report(cli, "copy", cache, image, status=1)
    assert first["copied"] == 2
    assert [(p["key"], p["cause"]) for p in first["problems"]] == [
        (keys[0], "its checksum is wrong")
    ]
    assert report(cli, "copy", cache, image, status=1)["copied"] == 0
    cli("verify", "--cache", image)
    assert report(cli, "show", keys[1], "--cache", image) == report(cli, "show", keys[1])
    assert "batch_size" in cli("explain", save(small), "--cache", image, status=1).stdout
    assert "there is no cache at" in cli("copy", tmp_path / "typo", image, status=2).stderr


def test_copy_reports_what_the_targets_limit_evicts(cli, tmp_path, cache, keys):
    image = tmp_path / "image"
    limit = {"PLANKEY_MAX_SIZE": f"{report(cli, 'stats')['bytes'] * 5 // 6}B"}
    done = json.loads(cli("copy", cache, image, "--json", env=limit, status=1).stdout)
    kept = {row["key"] for row in report(cli, "ls", "--cache", image)}
    assert done["copied"] == len(kept) == 2
    assert {problem["key"] for problem in done["problems"]} == set(keys) - kept


def test_a_tree_of_links_is_managed_as_it_is_read(cli, tmp_path, cache, keys):
    staged = tmp_path / "staged"
    subprocess.run(["cp", "-rs", cache, staged], check=True)
    assert report(cli, "ls", "--cache", staged) == report(cli, "ls")
    assert report(cli, "copy", staged, tmp_path / "image")["copied"] == 3
    entry(cache, keys[0]).unlink()
    (problem,) = report(cli, "verify", "--cache", staged, status=1)["problems"]
    assert problem["key"] == keys[0]
    cli("gc", "--max-size", "0", "--cache", staged)
    assert report(cli, "ls", "--cache", staged) == []
    assert report(cli, "verify")["whole"] == 2


@pytest.mark.parametrize("upkeep", [[], ["upkeep"]], ids=["alone", "beside gc and verify"])
def test_sixteen_processes_under_random_kills(executable, cache, upkeep):
    subprocess.run([executable.parent / "tests/soak", cache, "20000", *upkeep], check=True)
