"""plankey.Cache on a directory, with real threads, processes and signals."""

import array
import gc
import logging
import math
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import plankey
from plankey import Cache, InvalidError, StoreError, key

KEY = key("a job")
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


@pytest.fixture
def cache(tmp_path):
    with Cache(tmp_path / "cache") as opened:
        yield opened


@pytest.fixture
def broken(tmp_path):
    (tmp_path / "file").write_text("not a directory")
    return Cache(tmp_path / "file/cache")


def never():
    pytest.fail("computed on a hit")


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_the_first_writer_wins_until_it_is_removed(cache):
    assert cache.get(KEY) is None
    assert cache.put(KEY, b"first") is True
    assert cache.put(KEY, b"second") is False
    for form in (KEY, KEY.hex(), bytes(KEY), int(KEY)):
        assert cache.get(form) == b"first"
    assert cache.get_or_compute(KEY, never) == b"first"
    assert [cache.remove(KEY), cache.remove(KEY)] == [True, False]
    assert cache.get_or_compute(KEY, lambda: b"") == cache.get(KEY) == b""


def test_a_payload_is_any_buffer_and_nothing_else(cache):
    for i, data in enumerate([bytearray(b"ab"), memoryview(b"a.b")[::2], array.array("B", b"ab")]):
        assert cache.put(i, data) and cache.get(i) == b"ab"
    for bad in ("text", 5, [1], None):
        with pytest.raises(TypeError, match="bytes-like"):
            cache.put(KEY, bad)
        with pytest.raises(TypeError, match="bytes-like"):
            cache.get_or_compute(KEY, lambda bad=bad: bad)
    assert cache.get(KEY) is None


def test_damage_is_a_miss(cache, tmp_path):
    cache.put(KEY, b"precious")
    (path,) = (p for p in tmp_path.rglob("*") if p.is_file() and b"precious" in p.read_bytes())
    path.chmod(0o600)
    path.write_bytes(path.read_bytes().replace(b"precious", b"previous"))
    assert cache.get(KEY) is None
    assert cache.get_or_compute(KEY, lambda: b"fresh") == cache.get(KEY) == b"fresh"
    assert cache.stats().damaged > 0


@pytest.mark.parametrize("error", [ZeroDivisionError(), KeyboardInterrupt(), InvalidError("mine")])
def test_a_failed_computation_raises_its_own_error_and_stores_nothing(cache, error):
    def fail():
        raise error

    with pytest.raises(type(error)) as caught:
        cache.get_or_compute(KEY, fail)
    assert caught.value is error
    assert cache.list() == []
    assert cache.get_or_compute(KEY, lambda: b"next") == b"next"


def test_a_store_failure_is_not_a_miss_and_costs_only_the_computation(broken, caplog):
    with pytest.raises(StoreError, match="file/cache"):
        broken.put(KEY, b"x")
    with caplog.at_level(logging.WARNING, "plankey"):
        assert broken.get_or_compute(KEY, lambda: b"x") == b"x"
    assert "not cached" in caplog.text


def test_modes_and_secrets(cache, monkeypatch):
    cache.put(KEY, b"open")
    read_only = Cache(cache.location, mode="read-only")
    assert read_only.get(KEY) == b"open"
    assert read_only.put(1, b"x") is False
    assert read_only.get_or_compute(1, lambda: b"x") == b"x" and cache.get(1) is None
    monkeypatch.setenv("PLANKEY_MODE", "off")
    assert Cache(cache.location).get(KEY) is None
    signed = Cache(cache.location, mode="read-write", secret="sixteen bytes at least")
    assert signed.get(KEY) is None
    assert signed.put(KEY, b"signed")
    assert pickle.loads(pickle.dumps(signed)).get(KEY) == b"signed"
    assert [entry.key for entry in cache.list()] == [KEY]
    assert cache.get(KEY) == b"open"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "ro"}, "mode"),
        ({"secret": b""}, "secret"),
        ({"secret": b"short"}, "16"),
        ({"max_size": -1}, "max_size"),
        ({"max_size": "5G"}, "max_size"),
        ({"timeout": math.nan}, "timeout"),
        ({"timeout": 0}, "timeout"),
        ({"url": "a\0b"}, "NUL"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(InvalidError, match=cause):
        Cache(**options)


def test_a_pickle_names_the_same_directory_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = os.fsdecode(b"caf\xe9 %41")
    monkeypatch.setenv("PLANKEY_CACHE", name)
    cache = Cache()
    assert cache.location == str(tmp_path / name)
    assert not os.listdir()
    cache.put(KEY, b"x")
    data = pickle.dumps(cache)
    monkeypatch.chdir("/")
    monkeypatch.delenv("PLANKEY_CACHE")
    assert pickle.loads(data).get(KEY) == b"x"


def test_list_stats_and_gc(cache):
    keys = sorted(key(i) for i in range(20))
    for one in keys:
        cache.put(one, bytes(1000), seconds=2)
    entries = cache.list()
    assert [entry.key for entry in entries] == keys
    assert all(entry.size > 1000 and abs(entry.used - time.time()) < 600 for entry in entries)
    assert cache.list(keys[3].hex()[:9]) == [entries[3]]
    assert [cache.get(keys[0]), cache.get(KEY)] == [bytes(1000), None]
    size = 4096 * (len(keys) + len({one.hex()[:2] for one in keys}))  # files and folders
    assert cache.stats() == plankey.Stats(20, size, 5 * 2**30, 1, 1, 0, 2.0, 0, 0)
    assert Cache(cache.location, max_size=math.inf).stats().max_size is None

    assert cache.gc(max_age=3 * 3600) == plankey.Eviction(0, 0, 0, 20, size)
    half = cache.gc(max_size=size / 2)
    assert 0 < half.kept_bytes <= size / 2 and half.kept_entries == len(cache.list())
    assert cache.gc(max_size=0).removed_entries == half.kept_entries
    assert cache.list() == []


def test_racing_threads_compute_once(cache):
    calls = []

    def compute():
        calls.append(None)
        time.sleep(0.2)
        return os.urandom(8)

    with ThreadPoolExecutor(8) as pool:
        results = set(pool.map(lambda _: cache.get_or_compute(KEY, compute), range(8)))
    assert len(calls) == len(results) == 1


def test_forked_children_share_one_computation_and_report_their_hits(cache, tmp_path):
    def compute():
        (tmp_path / f"computed-{os.getpid()}").touch()
        time.sleep(0.2)
        return b"plan"

    def work():
        for _ in range(5):
            assert cache.get_or_compute(KEY, compute) == b"plan"

    assert cache.get(0) is cache.get(0) is None
    children = [FORK.Process(target=work) for _ in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert len(list(tmp_path.glob("computed-*"))) == 1
    assert (cache.stats().hits, cache.stats().misses) == (19, 3)


def test_statistics_are_reported_at_exit_without_a_close(cache):
    cache.put(KEY, b"x")
    code = """
        import plankey, sys, threading
        cache = plankey.Cache(sys.argv[1])
        hold = lambda kept: threading.Event().wait()
        threading.Thread(target=hold, args=[cache], daemon=True).start()
        for _ in range(7):
            cache.get(sys.argv[2])
    """
    with run_python(code, cache.location, KEY) as process:
        assert process.wait() == 0
    assert cache.stats().hits == 7


def test_closing_lets_calls_in_progress_finish(cache):
    started, closed = threading.Event(), threading.Event()

    def compute():
        started.set()
        assert closed.wait(60)
        return b"late"

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(cache.get_or_compute, KEY, compute)
        assert started.wait(60)
        cache.close()
        cache.close()
        gc.collect()
        closed.set()
        assert future.result() == b"late"
    with pytest.raises(InvalidError, match="closed"):
        cache.get(KEY)
    assert Cache(cache.location).get(KEY) == b"late"


def test_a_wait_ends_on_ctrl_c_or_after_its_limit(cache):
    code = """
        import plankey, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        cache = plankey.Cache(sys.argv[1])
        try:
            print("waiting", flush=True)
            cache.get_or_compute(sys.argv[2], lambda: b"impatient")
        except KeyboardInterrupt:
            print("interrupted")
    """

    def hold_the_lock():
        with run_python(code, cache.location, KEY) as waiter:
            assert waiter.stdout.readline() == "waiting\n"
            time.sleep(0.3)
            waiter.send_signal(signal.SIGINT)
            assert waiter.stdout.read() == "interrupted\n"
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(cache.get_or_compute, KEY, lambda: b"quick", wait=0).result()
        return b"slow"

    assert cache.get_or_compute(KEY, hold_the_lock) == b"quick"


@pytest.mark.parametrize("size", [(128 << 10) - 200, 128 << 10, 1 << 18, (1 << 18) + 1, 9_000_001])
def test_a_large_payload_is_verified_in_every_piece(cache, tmp_path, size):
    data = random.Random(size).randbytes(size)
    cache.put(KEY, data)
    (path,) = (tmp_path / "cache").rglob("*.0")
    whole = path.read_bytes()
    assert cache.get(KEY) == data
    for at in (9, 40, 400, len(whole) // 2, len(whole) - 17, len(whole) - 1):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert cache.get(KEY) is None
    for damaged in (whole[:-1], whole + b"!"):
        path.write_bytes(damaged)
        assert cache.get(KEY) is None
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    for other in (data[::-1], b"short"):  # in the next slot, behind the damage
        assert cache.put(KEY, other) and cache.get(KEY) == other
        path.with_suffix(".1").unlink()
