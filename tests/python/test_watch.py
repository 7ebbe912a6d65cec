"""The watcher: what a run reads, what it changes, and what cannot be seen."""

import asyncio
import concurrent.futures
import contextlib
import glob
import importlib.util
import json
import logging
import os
import pathlib
import pickle
import pkgutil
import pydoc
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import timeit
import uuid
from os import stat
from time import perf_counter

import fsspec.asyn
import numpy as np
import pytest
import safetensors.torch
import torch
import yaml
from omegaconf import OmegaConf
from tqdm import tqdm

import plankey
from plankey._watch import Watch, unwatched

log = logging.getLogger("test_watch")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KIND", "a")
    pathlib.Path("data").mkdir()
    pathlib.Path("data/a").write_text("1")


def watched(function, **options):
    watch = Watch(**options)
    watch.run(function)
    return watch


def holds(watch, **options):
    return all(Watch(**options).digest(name) == old for name, old in watch.recorded().items())


def edit(path="data/a"):
    pathlib.Path(path).write_text("22")


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def in_pool(function):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(function).result()


def read():
    return pathlib.Path("data/a").read_text()


def time_by_descriptor():
    with open("data/a") as file:
        return os.fstat(file.fileno()).st_mtime


def read_inside_descriptor():
    with unwatched():
        folder = os.open("data", os.O_RDONLY)
    os.close(os.open("a", os.O_RDONLY, dir_fd=folder))
    os.close(folder)


READS = {
    "open": (read, edit),
    "fsspec": (lambda: fsspec.filesystem("file").cat("data/a"), edit),
    "numpy": (lambda: np.loadtxt("data/a"), edit),
    "absence": (lambda: os.path.exists("b"), lambda: edit("b")),
    "is_file": (lambda: pathlib.Path("b").is_file(), lambda: edit("b")),
    "size": (lambda: os.path.getsize("data/a"), edit),
    "imported stat": (lambda: stat("data/a"), edit),
    "listing": (lambda: os.listdir("data"), lambda: edit("data/b")),
    "glob": (lambda: glob.glob("data/*"), lambda: edit("data/b")),
    "variable": (lambda: os.getenv("KI" + "ND"), lambda: os.environ.update(KIND="b")),
    "all variables": (lambda: dict(os.environ), lambda: os.environ.update(KIND="b")),
    "thread": (lambda: in_thread(read), edit),
    "pool": (lambda: in_pool(read), edit),
    "inside a bar": (lambda: list(tqdm((read() for _ in "a"), disable=True)), edit),
    "a bar's own loop": (
        lambda: list(tqdm(glob.iglob("data/*"), disable=True)),
        lambda: edit("data/b"),
    ),
    "entries' sizes": (lambda: [item.stat().st_size for item in os.scandir("data")], edit),
    "permission": (lambda: os.access("data/a", os.X_OK), lambda: os.chmod("data/a", 0o700)),
    "descriptor": (time_by_descriptor, lambda: os.utime("data/a", (1, 1))),
    "inside a descriptor": (read_inside_descriptor, edit),
    "printed variables": (lambda: repr(os.environ), lambda: os.environ.update(KIND="b")),
    "inner watch": (lambda: watched(read), edit),
    "inner hit": (lambda: Watch().digest("file data/a"), edit),
}


@pytest.mark.parametrize("name", READS)
def test_what_is_read_is_a_condition(name):
    function, change = READS[name]
    watch = watched(function)
    assert watch.refusal() == ""
    assert holds(watch)
    change()
    assert not holds(watch)


@pytest.mark.parametrize("name", ["a b", "new\nline", "é", os.fsdecode(b"\xff"), "'\x1b[0m"])
def test_a_file_of_any_name_is_checked_through_a_cache(name, tmp_path):
    def hit():
        watch, path = Watch(), pathlib.Path(name)
        context = {"planner": {"name": "test", "version": "1"}, "inputs": 0}
        plan = lambda: {"value": watch.run(path.read_text)}  # noqa: E731
        return plankey.Cache(tmp_path / "cache")._plan(context, plan, conditions=watch).hit

    pathlib.Path(name).write_text("1")
    assert [hit(), hit(), edit(name), hit()] == [False, True, None, False]


def test_a_file_that_a_library_opens_natively_is_a_condition():
    safetensors.torch.save_file({"w": torch.ones(1)}, "w")
    assert "file w" in watched(lambda: safetensors.torch.load_file("w")).recorded()


def timed():
    start = perf_counter()
    spent = time.perf_counter() - start
    log.warning("%d %.1f %s", spent, spent * 1e3, f"{round(spent, 2):.2f} {time.time_ns() / 1e9}")


def within(seconds, name="monotonic", unit=1):
    clock = getattr(time, name)
    start = clock()
    deadline = start + seconds * unit
    time.sleep(0.002)
    return (clock() - start) / unit > seconds, clock() < deadline


def raced():
    start = time.perf_counter()
    middle = time.perf_counter()
    return middle - start < time.perf_counter() - middle


def scratch():
    with tempfile.TemporaryDirectory() as folder:
        os.makedirs(f"{folder}/c/d")
        edit(f"{folder}/b")
        return pathlib.Path(folder, "b").read_text()


def quietly():
    with unwatched():
        return read()


@pytest.mark.parametrize(
    "function",
    [
        timed,
        lambda: within(1000),
        lambda: max(0.0, time.time() + 1000 - time.time()) == 0,
        lambda: in_pool(int),
        lambda: OmegaConf.create({"seconds": time.time() - time.time()}),
        lambda: within(1000, "time_ns", 10**9),
        scratch,
        quietly,
        lambda: list(tqdm(range(3))),
        lambda: random.Random(1).random(),
        lambda: np.random.default_rng(1).random(),
        lambda: torch.rand(1, generator=torch.Generator().manual_seed(1)),
        lambda: __import__("wave"),
    ],
)
def test_housekeeping_leaves_nothing(function):
    watch = watched(function)
    assert (watch.recorded(), watch.refusal()) == ({}, "")


def hurried():
    if time.time() > 0:
        log.warning("slow")
        return 1
    return 2


def forked_draw():
    with torch.random.fork_rng(devices=[]):
        return torch.rand(1)


def on_another_loop():
    with unwatched():
        loop = fsspec.asyn.get_loop()
    fsspec.asyn.sync(loop, asyncio.sleep, 0)


def connect():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda: time.monotonic() + 1 > 5, "the clock"),
        (hurried, "the clock"),
        (lambda: within(0.001), "the clock"),
        (raced, "the clock"),
        (lambda: "abc"[: round(time.time() - time.time())], "the clock"),
        (lambda: timeit.timeit(int, number=1) < timeit.timeit(str, number=1), "the clock"),
        (lambda: threading.Event().wait(0.001), "timed out"),
        (lambda: (time.time() - time.time()) ** 2 < 5, "the clock"),
        (lambda: fsspec.filesystem("memory"), "fsspec"),
        (on_another_loop, "event loop"),
        (lambda: importlib.import_module("json"), "computed import"),
        (lambda: int(perf_counter()), "the clock"),
        (lambda: 0.5 < time.time_ns() % 2, "the clock"),  # noqa: SIM300
        (lambda: time.localtime(), "the date"),
        (lambda: random.Random(time.time_ns()), "without a seed"),
        (lambda: random.Random(), "without a seed"),
        (lambda: random.random(), "without a seed"),
        (lambda: np.random.rand(), "without a seed"),
        (lambda: np.random.default_rng(), "without a seed"),
        (lambda: torch.nn.Linear(1, 1), "without a seed"),
        (forked_draw, "without a seed"),
        (uuid.uuid4, "without a seed"),
        (lambda: os.getpid(), "os.getpid"),
        (lambda: subprocess.run("true"), "a child process"),
        (connect, "a socket"),
        (lambda: sqlite3.connect(":memory:").close(), "a database"),
        (lambda: open("/dev/zero").close(), "/dev/zero"),
    ],
)
def test_what_cannot_be_seen_needs_a_salt(function, what):
    watch = watched(function)
    assert what in watch.refusal(effects=False)
    assert watch.refusal(effects=False, salted=True) == ""


@pytest.mark.parametrize(
    "function",
    [
        edit,
        lambda: np.save("b", [1]),
        lambda: torch.save(1, "b"),
        lambda: safetensors.torch.save_file({"w": torch.ones(1)}, "b"),
        lambda: os.makedirs("b/c"),
        lambda: os.environ.update(KIND="a"),
        lambda: (random.seed(1), random.random()),
        lambda: (np.random.seed(1), np.random.rand()),
        lambda: (torch.manual_seed(1), torch.rand(1)),
    ],
)
def test_an_effect_is_told_apart_and_no_salt_hides_it(function):
    watch = watched(function)
    assert "planning changes" in watch.refusal(salted=True)
    assert watch.refusal(effects=False) == ""


def test_a_salt_does_not_hide_the_file_of_a_database():
    sqlite3.connect("b").executescript("create table t(n)").connection.close()
    watch = watched(lambda: sqlite3.connect("b").close())
    assert holds(watch)
    sqlite3.connect("b").executescript("insert into t values (1)").connection.close()
    assert not holds(watch)


def test_an_input_that_changes_during_the_run_is_not_stored_under():
    def plan():
        read()
        with unwatched():
            os.rename("data/a", "old")
            pathlib.Path("data/a").write_text("1")

    assert "file data/a changed while" in watched(plan).refusal(effects=False, salted=True)


def test_another_thread_spoils_nothing():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        go = threading.Event()
        other = pool.submit(lambda: (go.wait(), edit(), read(), random.random(), os.getpid()))
        watch = watched(lambda: (go.set(), other.result()))
    assert (watch.recorded(), watch.refusal()) == ({}, "")


def test_a_late_import_of_the_users_module_counts_by_its_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    edit("late_part.py")
    watch = watched(lambda: __import__("late_part"))
    del sys.modules["late_part"]
    assert watch.refusal() == "" and holds(watch)
    pathlib.Path("data/late_part.py").write_text("1")
    monkeypatch.syspath_prepend(tmp_path / "data")
    assert not holds(watch)


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    pathlib.Path("plugin.py").write_text("import helper\ndef cost(): return helper.k()")
    pathlib.Path("helper.py").write_text("N = 1\ndef k(): return N")
    yield
    for name in ("plugin", "helper"):
        sys.modules.pop(name, None)


def optional(load):
    with contextlib.suppress(ImportError):
        load("site_rules")


@pytest.mark.parametrize("load", [__import__, "import_module", "find_spec"])
def test_a_module_that_is_absent_is_a_condition(load, modules):
    owner = importlib if load == "import_module" else importlib.util
    watch = watched(lambda: optional(load if callable(load) else getattr(owner, load)))
    assert watch.refusal() == "" and holds(watch)
    edit("site_rules.py")
    importlib.invalidate_caches()
    assert not holds(watch)


@pytest.mark.parametrize(
    "function",
    [
        lambda: importlib.import_module("plugin").cost(),
        lambda: pkgutil.resolve_name("helper:k")(),
        lambda: pydoc.locate("helper.k")(),
        lambda: pickle.loads(b"chelper\nk\n.")(),
    ],
)
def test_a_loaded_module_that_a_run_finds_counts_as_it_is(function, modules):
    helper = importlib.import_module("helper")
    watch = watched(function)
    sys.modules.pop("plugin", None)
    assert watch.refusal() == "" and holds(watch)
    helper.N = 2
    assert not holds(watch)


def test_a_plugin_counts_by_its_file_or_as_it_is_loaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    pathlib.Path("plugin.py").write_text("N = 1\ndef cost(): return N")
    first, again = (watched(lambda: importlib.import_module("plugin").cost()) for _ in "ab")
    assert (first.refusal(), again.refusal(), holds(again)) == ("", "", True)
    sys.modules["plugin"].N = 2
    assert not holds(first) and not holds(again)
    del sys.modules["plugin"]
    assert holds(first)
    edit("plugin.py")
    assert not holds(first)


def test_a_tensor_counts_only_if_its_elements_are_read():
    tensors = {"w": torch.ones(2)}
    weight, view = tensors["w"], tensors["w"][:1]
    assert not watched(lambda: weight.detach().shape, tensors=tensors).recorded()
    watch = watched(lambda: in_thread(lambda: weight.data.amax()), tensors=tensors)
    assert holds(watch, tensors={"w": torch.ones(2)})
    assert not holds(watch, tensors={"w": torch.zeros(2)})
    for write in (lambda: weight.data.add_(1), lambda: view.add_(1)):
        assert "changes the tensor w" in watched(write, tensors=tensors).refusal()


def test_hooks_are_gone_after_a_run_that_raises_and_times_stay_numbers():
    real = time.time, os.stat, perf_counter, threading.Thread.start
    with pytest.raises(ZeroDivisionError):
        watched(lambda: 1 / 0)
    now = time.time, os.stat, perf_counter, threading.Thread.start
    assert list(map(id, now)) == list(map(id, real))
    spent = Watch().run(lambda: time.time() * 0)
    assert yaml.safe_dump([spent]) == "- 0.0\n"
    assert json.dumps(spent) == "0.0" and type(pickle.loads(pickle.dumps(spent))) is float
