"""install(), what it prints, and what callers can see of a planner that did not run."""

import copy
import gc
import json
import logging
import pickle
import sys
import time
import weakref

import pytest
import torch.distributed as dist
from torchrec.distributed.planner import EmbeddingShardingPlanner
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec_jobs import Job, spelled_out, topology

import plankey
from plankey.torchrec import CachedPlanner, install
from plankey.torchrec.plan import LazyList


@pytest.fixture(autouse=True)
def everything_is_restored():
    before = dict(vars(EmbeddingShardingPlanner))
    yield
    after = dict(vars(EmbeddingShardingPlanner))
    assert {name: after[name] for name in before} == before
    assert gc.isenabled()


def counts(path):
    with plankey.Cache(path) as cache:
        found = cache.stats()
    return found.hits or 0, found.misses or 0


def test_it_shares_plans_with_cached_planner(tmp_path):
    key = Job().run(tmp_path).key
    with install(tmp_path) as installed:
        assert installed.last is None
        Job().uncached()
    assert (installed.last.hit, installed.last.key) == (True, key)
    Job().uncached()
    assert counts(tmp_path) == (1, 1)


@pytest.mark.parametrize("undone", [0, 1])
def test_it_can_be_called_twice_and_undone_in_any_order(undone, tmp_path):
    both = [install(tmp_path / "0"), install(tmp_path / "1")]
    Job().uncached()
    assert [counts(tmp_path / name) for name in "01"] == [(0, 0), (0, 1)]
    both[undone].uninstall()
    both[undone].uninstall()
    Job().uncached()
    assert both[1 - undone].last.hit == (undone == 0)
    both[1 - undone].uninstall()


def test_a_cached_planner_keeps_its_own_options(tmp_path):
    with install(tmp_path / "installed"):
        assert [Job().run(tmp_path / "own").hit for _ in range(2)] == [False, True]
    assert (counts(tmp_path / "installed"), counts(tmp_path / "own")) == ((0, 0), (1, 1))


def test_a_later_patch_outlives_it(tmp_path):
    original = EmbeddingShardingPlanner.plan
    with install(tmp_path):
        inner = EmbeddingShardingPlanner.plan
        patch = EmbeddingShardingPlanner.plan = lambda *arguments: inner(*arguments)
    try:
        assert EmbeddingShardingPlanner.plan is patch
        assert Job().uncached().plan
        assert counts(tmp_path) == (0, 0)
    finally:
        EmbeddingShardingPlanner.plan = original


class Timed(EmbeddingShardingPlanner):
    def plan(self, module, sharders, extra=9):
        start = time.perf_counter()
        plan = super().plan(module=module, sharders=sharders)
        plan.plan["sparse"]["t0"].ranks.append(extra)
        self.seconds = time.perf_counter() - start
        return plan


def test_the_plan_method_of_a_subclass_runs_once_around_the_cache(tmp_path):
    expected = spelled_out(Job(kind=Timed).uncached())
    with install(tmp_path) as installed:
        for hit in (False, True):
            job = Job(kind=Timed)
            assert spelled_out(job.uncached()) == expected
            assert job.planner.seconds > 0
            assert installed.last.hit == hit, installed.last


def test_a_subclass_that_replaces_a_part_has_a_plan_of_its_own(tmp_path):
    class Fixed(EmbeddingShardingPlanner):
        _callbacks = property(lambda self: [self.pin], lambda self, given: None)

        def pin(self, options):
            for option in options:
                option.enforce_hbm = True
            return options

    with install(tmp_path):
        assert Job().uncached().plan["sparse"]["t0"].enforce_hbm is None
        assert Job(kind=Fixed).uncached().plan["sparse"]["t0"].enforce_hbm


def test_a_subclass_is_not_served_the_result_of_its_own_plan_method_to_change_again(tmp_path):
    class Tagging(EmbeddingShardingPlanner):
        def plan(self, module, sharders):
            plan = super().plan(module, sharders)
            vars(plan.plan["sparse"]["t0"]).setdefault("tags", []).append("seen")
            return plan

    assert Job(kind=Tagging).run(tmp_path).shared
    with install(tmp_path):
        assert Job(kind=Tagging).uncached().plan["sparse"]["t0"].tags == ["seen"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"wait": -1}, plankey.InvalidError),
        ({"label": 7}, plankey.InvalidError),
        ({"cache": "nowhere://x"}, plankey.InvalidError),
        ({"salted": 1}, TypeError),
    ],
)
def test_bad_options_install_nothing(options, error):
    with pytest.raises(error, match=r"wait|label|nowhere|salted"):
        install(**options)


def test_the_collector_runs_while_torchrec_plans_and_stays_as_it_was(tmp_path):
    class Watcher:
        def log(self, **_):
            self.enabled = gc.isenabled()

    watcher = Watcher()
    Job(stats=[watcher]).run(tmp_path)
    assert watcher.enabled
    gc.disable()
    try:
        assert Job().run(tmp_path).hit
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_the_tables_are_freed_with_the_planner_and_not_by_a_later_collection(tmp_path):
    for options in ({}, {"pin": tmp_path / "plan.json"}):
        for _ in ("stores or writes", "serves"):
            job = Job(stats=None)
            with install(tmp_path, **options):
                job.uncached()
            weights = weakref.ref(job.module["sparse"].embedding_bags["t0"].weight)
            gc.collect()  # TorchRec's own reservation leaves a cycle.
            del job
            assert weights() is None


def test_an_enumerator_may_be_a_wrapper(tmp_path):
    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

    def job():
        return Job(enumerator=Wrapper(EmbeddingEnumerator(topology(), 512)), stats=None)

    expected = job().uncached()
    assert not job().run(tmp_path, salt=1).hit
    for options in ({}, {"pin": tmp_path / "plan.json"}, {"pin": tmp_path / "plan.json"}):
        again = job()
        assert again.run(tmp_path, salt=1, **options).hit
        assert again.plan == expected and again.planner._stats[0]._stats_table


def test_a_relative_cache_stays_where_it_was_when_it_was_named(tmp_path, monkeypatch):
    (tmp_path / "outputs").mkdir()
    monkeypatch.chdir(tmp_path)
    with install("cache"):
        monkeypatch.chdir("outputs")
        Job().uncached()
    assert counts(tmp_path / "cache") == (0, 1)


def test_cached_planner_forwards_other_attributes(tmp_path):
    Job().run(tmp_path)
    job = Job()
    cached = copy.copy(CachedPlanner(job.planner, tmp_path))
    cached.plan(job.module, job.sharders)
    assert cached.last.hit
    assert sorted(option.name for option in cached._best_plan) == ["t0", "t1", "t2"]
    assert cached.hash_planner_context_inputs_str()
    assert not hasattr(cached, "missing")


def test_a_planner_with_only_collective_plan_is_run(tmp_path, monkeypatch):
    class Collective:
        def collective_plan(self, module, sharders, pg):
            return module, sharders, pg

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    cached = CachedPlanner(Collective(), tmp_path)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert cached.collective_plan("model", []) == ("model", [], dist.group.WORLD)
    finally:
        dist.destroy_process_group()
    assert "install()" in cached.last.reason
    with pytest.raises(plankey.InvalidError, match="use collective_plan"):
        cached.plan("model")


def test_a_planner_can_plan_again_after_a_hit(tmp_path):
    expected, job = Job(stats=None), Job(stats=None)
    expected.run(tmp_path)
    assert job.run(tmp_path).hit
    assert job.uncached() == expected.plan
    assert job.planner._stats[0]._stats_table[3:] == expected.planner._stats[0]._stats_table[3:]


USES = [
    *(list, tuple, len, bool, repr, sorted, max, json.dumps, ",".join, copy.copy, copy.deepcopy),
    lambda items: pickle.loads(pickle.dumps(items)),
    lambda items: ["z"] + items + ["y"],  # noqa: RUF005
    lambda items: ["b", "a"] == items,  # noqa: SIM300
    lambda items: items == LazyList(lambda: "ba"),
    lambda items: [*reversed(items)],
    lambda items: (items[-1], "a" in items),
    lambda items: (items.append("c"), items.sort(reverse=True), items[:]),
]


@pytest.mark.parametrize("use", USES)
def test_a_lazy_list_passes_for_a_list(use):
    assert use(LazyList(lambda: "ba")) == use(["b", "a"])


def printed(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if " hit " in f" {line}"]


def test_the_line_goes_to_standard_error_once(tmp_path, capsys, caplog, monkeypatch):
    key = Job().run(tmp_path).key.hex()
    assert f"plankey: miss {key}" in capsys.readouterr().err
    Job().run(tmp_path)
    [line] = printed(capsys)
    assert line.startswith(f"plankey: hit {key}")
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stderr)])
    Job().run(tmp_path)
    [line] = printed(capsys)
    assert line.startswith(f"plankey: hit {key}")


@pytest.mark.parametrize("name", ["plankey", "plankey.torchrec"])
@pytest.mark.parametrize(
    "setting",
    [("level", logging.ERROR), ("handlers", [logging.NullHandler()]), ("propagate", False)],
)
def test_a_configured_logger_takes_its_place(name, setting, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger(name), *setting)
    Job().run(tmp_path)
    monkeypatch.undo()
    logging.getLogger(name).setLevel(logging.NOTSET)  # Which also clears what loggers remember.
    assert "plankey" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("environment", "label", "expected"),
    [
        ({"TORCHELASTIC_RUN_ID": "run-7", "SLURM_JOB_ID": "4242"}, None, "run-7"),
        ({"TORCHELASTIC_RUN_ID": "none", "SLURM_JOB_ID": "4242"}, None, "4242"),
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1", "HOSTNAME": "train-0"}, None, "train-0"),
        ({"SLURM_JOB_ID": "odd\udcff" * 999}, None, "odd?odd?"),
        ({"SLURM_JOB_ID": "4242"}, "nightly", "nightly"),
    ],
)
def test_labels(environment, label, expected, cli, tmp_path, monkeypatch):
    for name in ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "JOB_NAME", "POD_NAME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    key = Job().run(tmp_path / "cache", label=label).key
    assert f" {expected}" in cli("show", key.hex()).stdout
