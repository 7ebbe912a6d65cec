"""No slip in a setting or a command line empties a cache, or passes for success."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import time

import pytest
from servers import PASSWORD, RedisStore

import plankey


def job(inputs=1):
    return {"planner": {"name": "planner", "version": "1"}, "inputs": inputs}


def store(cache, inputs=1):
    return cache.plan(job(inputs), lambda: {"value": 1})


def age(folder, seconds):
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - seconds,) * 2)


@pytest.fixture
def cache(tmp_path):
    with plankey.Cache(tmp_path / "cache") as opened:
        store(opened)
        yield opened


@pytest.mark.parametrize(
    ("option", "value", "advice"),
    [
        ("--max-age", "6M", "write 180d for months, or 6min for minutes"),
        ("--max-age", "90M", "90min"),
        ("--max-age", "6m", "180d"),
        ("--max-age", "30", "write 30d, 30h, or 30s for seconds"),
        ("--max-age", "1y", "such as 90s, 30min, 12h or 30d"),
        ("--max-size", "5", "write 5G, 5M, or 5B for bytes"),
        ("--max-size", "0.5", "0.5G"),
        ("--max-size", "2048", "2048M"),
    ],
)
def test_an_ambiguous_limit_is_refused(cache, cli, tmp_path, option, value, advice):
    age(tmp_path, 86400)
    assert advice in cli("gc", option, value, status=2).stderr
    assert store(cache).hit


def test_so_is_one_in_a_variable_or_url(monkeypatch):
    with pytest.raises(plankey.InvalidError, match="ttl needs a unit: write 30d"):
        plankey.Cache("redis://127.0.0.1:1?ttl=30")
    monkeypatch.setenv("PLANKEY_MAX_SIZE", "5")
    with pytest.raises(plankey.InvalidError, match="PLANKEY_MAX_SIZE needs a unit: write 5G"):
        plankey.Cache()


@pytest.mark.parametrize("limit", ["30m", "30min", "1800s", "0.5H"])
def test_age_allows_for_a_use_that_was_not_recorded(cache, cli, tmp_path, limit):
    age(tmp_path, 50 * 60)
    assert store(cache).hit  # within the hour, so the file's time stays
    assert "removed 0 entries" in cli("gc", "--max-age", limit).stdout
    age(tmp_path, 91 * 60)
    assert "removed 1 entry" in cli("gc", "--max-age", limit).stdout


def test_an_entry_whose_use_is_unknown_does_not_go_for_its_age(redis):
    place = RedisStore(redis, redis.url)
    cache = plankey.Cache(place.url)
    cache.put(1, b"plan")
    redis.ask("DEL", f"{place.prefix}{place.names()[0]}:used")
    assert cache.gc(max_age=1e-3).removed_entries == 0


def test_an_entry_over_the_limit_evicts_nothing(cache):
    limited = plankey.Cache(cache.location, max_size=200_000)
    for key in range(3):
        assert limited.put(key, bytes(500_000)) and store(cache).hit
        assert len(cache.list()) == 2
    limited.put(3, b"plan")
    assert store(cache).hit and cache.stats().bytes < 200_000


def test_a_key_over_the_limit_goes_first_and_alone(tmp_path):
    cache = plankey.Cache(tmp_path, max_size=1 << 20)
    cache.put(1, b"plan")
    age(tmp_path, 86400)
    assert cache.plan(job(bytes(700_000)), lambda: {"value": bytes(700_000)}).shared
    for key in range(2, 5):
        cache.put(key, b"plan")
    assert [int(entry.key) for entry in cache.list()] == [1, 2, 3, 4]


def test_the_limit_counts_the_disk(tmp_path):
    limit = 200_000
    cache = plankey.Cache(tmp_path, max_size=limit)
    for inputs in range(40):
        store(cache, inputs)
    used = sum(path.stat().st_blocks * 512 for path in tmp_path.glob("plankey-v1/**/*"))
    assert used <= 1.05 * limit and limit / 2 < cache.stats().bytes <= limit


@pytest.mark.parametrize(
    "address",
    ["host:6379", "10.0.0.1:6379/0", "[::1]:6379", "s3:bucket", "redis:/host", "redis//host:6379"],
)
def test_an_address_never_becomes_a_folder(address):
    with pytest.raises(plankey.InvalidError, match="start a server's address with redis://"):
        plankey.Cache(address)
    assert plankey.Cache(f"./{address}").location.startswith("/")


def test_verify_passes_only_a_cache_that_it_read(cache, cli, tmp_path, redis):
    (tmp_path / "unmounted").mkdir()
    for place in (tmp_path / "typo", tmp_path / "unmounted", RedisStore(redis, redis.url).url):
        assert "there is no cache at" in cli("verify", "--cache", place, status=2).stderr
    assert "for this secret" in cli("verify", env={"PLANKEY_SECRET": PASSWORD}, status=2).stderr
    assert "the cache is off" in cli("verify", "--mode=off", status=2).stderr
    cli("gc", "--max-size=0")
    assert json.loads(cli("verify", "--json").stdout)["whole"] == 0


@pytest.mark.parametrize("mode", ["READ-ONLY", "readonly", "read_only", "ReadOnly"])
def test_a_mode_reads_the_same_everywhere(cache, cli, monkeypatch, mode):
    assert "the cache is read-only" in cli("gc", "--mode", mode, status=2).stderr
    assert plankey.Cache(mode=mode).mode == "read-only"
    monkeypatch.setenv("PLANKEY_MODE", mode)
    assert plankey.Cache().mode == "read-only"


def test_the_default_cache_is_private_and_a_named_one_follows_the_umask(tmp_path, monkeypatch):
    def permissions(folder):
        return {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    default, named = tmp_path / "plankey", tmp_path / "named"
    umask = os.umask(0o002)
    try:
        store(plankey.Cache())
        store(plankey.Cache(named))
    finally:
        os.umask(umask)
    assert (permissions(default), permissions(named)) == ({0o700, 0o600}, {0o775, 0o664})
    default.chmod(0o755)
    assert store(plankey.Cache()).hit and permissions(default) == {0o700, 0o600}

    default.rename(tmp_path / "old")
    default.symlink_to(named)
    assert store(plankey.Cache()).hit and permissions(named) == {0o775, 0o664}


def test_a_hit_renews_the_ttl_and_never_shortens_it(redis):
    place = RedisStore(redis, redis.url)
    key = store(plankey.Cache(f"{place.url}&ttl=1h")).key

    def lives():
        names = [name for name in place.names() if key.hex() in name]
        return [round(int(redis.ask("TTL", place.prefix + name)) / 3600) for name in names]

    for ttl in ("5h", "2h"):
        assert store(plankey.Cache(f"{place.url}&ttl={ttl}")).hit and lives() == [5, 5, 5]


@pytest.mark.parametrize("call", ["get(1)", "stats()", f"plan({job()}, lambda: 1 / 0)"])
def test_ctrl_c_ends_a_wait_for_a_hung_server(call):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        url = f"redis://127.0.0.1:{hung.getsockname()[1]}"
        script = (
            "import plankey, signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
            f"plankey.Cache({url!r}, timeout=600).{call}"
        )
        child = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
        try:
            with hung.accept()[0] as connection:
                connection.recv(1)
                child.send_signal(signal.SIGINT)
                assert child.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
        finally:
            child.kill()
