"""The commands that list and move entries, on every kind of store and past its first page."""

import json
import subprocess
import sys

import pytest
from servers import PASSWORD, RedisStore, free_port

import plankey


@pytest.fixture
def command(store, executable):
    """Runs the executable, or for an object store the command that pip installs."""
    in_python = store.url.startswith(("s3:", "local:"))
    program = [sys.executable, "-m", "plankey"] if in_python else [executable]

    def run(*arguments, status=0):
        cache = [] if arguments[0] == "copy" else ["--cache", store.url]
        done = subprocess.run([*program, *arguments, *cache, "--json"], capture_output=True)
        assert (done.returncode, done.stderr) == (status, b"")
        assert PASSWORD.encode() not in done.stdout
        return json.loads(done.stdout)

    return run


def test_entries_are_copied_listed_explained_repaired_and_evicted(
    store, command, cli, samples, tmp_path
):
    # A page is about 1,000 keys on Redis, 10 on the S3 server, and one folder through fsspec.
    count = 14
    if isinstance(store, RedisStore):
        store.server.ask("MSET", *(f"other:{i}" for i in range(10000)))
    source = plankey.Cache(tmp_path / "cache")
    for i in range(count - 1):
        source.put(plankey.key(i), b"%d" % i)
    context, plan = (samples / f"criteo-8x80g.{part}.json" for part in ("context", "plan"))
    planned = cli("put", context, plan).stdout.strip()

    assert command("copy", source.location, store.url)["copied"] == count
    assert {entry["key"] for entry in command("ls")} == {e.key.hex() for e in source.list()}
    explained = command("explain", samples / "criteo-8x141g.context.json", status=1)
    assert explained["nearest"] == planned
    assert "80 GiB -> 141 GiB" in explained["summary"]

    last = max(name for name in store.names() if planned not in name and "/near-" not in name)
    store.write(last, store.read(last)[:-1])
    assert len(command("verify", status=1)["problems"]) == 1
    assert command("verify", "--repair")["repaired"] == 1
    assert store.read(last) == b"plankey cleared" and command("stats")["entries"] == count - 1

    assert command("copy", store.url, tmp_path / "back")["copied"] == count - 1
    assert cli("get", context, "--cache", tmp_path / "back").stdout == cli("get", context).stdout
    assert command("gc", "--max-size", "0")["removed_entries"] == count - 1
    assert store.names() == []


def test_gc_on_redis_goes_by_use_and_inspecting_is_no_use(redis, cli):
    store = RedisStore(redis, redis.url)
    keys = [plankey.key(i) for i in range(3)]
    for key in keys:
        plankey.Cache(store.url).put(key, b"plan")
    for name in store.names():
        store.write(f"{name}:used", b"1000")
    assert plankey.Cache(store.url).get(keys[1]) == b"plan"
    for arguments in (["ls"], ["verify"], ["stats"], ["gc", "--max-age", "1d"]):
        cli(*arguments, "--cache", store.url)
    assert [entry.key for entry in plankey.Cache(store.url).list()] == [keys[1]]


def test_statistics_add_up_across_processes_on_redis(redis, cli, samples):
    url = RedisStore(redis, redis.url).url
    context, plan = (samples / f"criteo-8x80g.{part}.json" for part in ("context", "plan"))
    for _ in range(3):
        cli("run", context, "--cache", url, "--", "cat", plan)
    stats = json.loads(cli("stats", "--json", "--cache", url).stdout)
    assert (stats["hits"], stats["misses"], stats["cache"]) == (
        2,
        1,
        url.replace(f":{PASSWORD}@", ""),
    )


def test_an_outage_is_status_3_but_run_still_prints_a_plan(cli, samples):
    env = {"PLANKEY_CACHE": f"redis://:{PASSWORD}@127.0.0.1:{free_port()}"}
    context, plan = (samples / f"criteo-8x80g.{part}.json" for part in ("context", "plan"))
    calls = [("get", context), ("put", context, plan), ("explain", context), ("ls",), ("gc",)]
    outputs = [cli(*arguments, status=3, env=env) for arguments in calls]
    outputs.append(cli("run", context, "--", "cat", plan, env=env))
    assert json.loads(outputs[-1].stdout)["tables"]
    assert all("Connection refused" in o.stderr and PASSWORD not in o.stderr for o in outputs)


def test_the_executable_says_what_opens_an_object_store(cli):
    assert "the Python package" in cli("ls", "--cache", "s3://bucket", status=2).stderr
