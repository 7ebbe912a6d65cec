"""What holds on every supported release of TorchRec. `make matrix` runs it on each."""

import collections
import contextlib
import json
import logging
import re
import sys

import pytest
import torch
import torch.distributed as dist
import torchrec
from torchrec.distributed import DistributedModelParallel, fbgemm_qcomm_codec, planner
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, stats, types
from torchrec.distributed.quant_embeddingbag import QuantEmbeddingBagCollectionSharder
from torchrec.distributed.shard import shard_modules
from torchrec.distributed.types import (
    BoundsCheckMode,
    CacheAlgorithm,
    CacheParams,
    DataType,
    KeyValueParams,
    ShardingType,
)
from torchrec.inference.modules import quantize_inference_model, shard_quant_model
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec_jobs import Job, bags, constrain, model, scale_up, spelled_out, topology

import plankey
from plankey.torchrec import CachedPlanner, install

RELEASE = tuple(map(int, torchrec.__version__.split(".")[:2]))
CPU = torch.device("cpu")
TABLES = ("t0", "t1", "t2")


@pytest.fixture
def installed(tmp_path):
    with install(tmp_path) as installation:
        yield installation


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.group.WORLD
    dist.destroy_process_group()


@contextlib.contextmanager
def counted_calls():
    """Of the planner's functions, by name. A mock in their place would change the key."""
    counts, folder = collections.Counter(), planner.__path__[0]

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(folder):
            counts[frame.f_code.co_name] += 1

    sys.setprofile(count)
    try:
        yield counts
    finally:
        sys.setprofile(None)


def small(device="meta"):
    return torch.nn.Sequential(bags((50, 40), dim=16, device=torch.device(device)))


class Wrapper:
    """It has only `collective_plan`, around a planner of its own."""

    def __init__(self):
        self._planner = EmbeddingShardingPlanner(topology(1, "cpu", local_world_size=1))

    def collective_plan(self, module, sharders, pg):
        return self._planner.collective_plan(module, sharders, pg)


CALLERS = {
    "DistributedModelParallel": lambda: DistributedModelParallel(small(), device=CPU).plan,
    "shard_modules": lambda: shard_modules(small(), device=CPU)[0].module_sharding_plan,
    "shard_quant_model": lambda: shard_quant_model(
        quantize_inference_model(small("cpu")), sharders=[QuantEmbeddingBagCollectionSharder()]
    )[1],
    "a wrapper": lambda: Wrapper().collective_plan(small(), None, dist.group.WORLD),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_a_caller_misses_once_and_then_hits_without_enumerating(caller, installed, group):
    with counted_calls() as calls:
        first = CALLERS[caller]()
    assert (installed.last.hit, installed.last.shared) == (False, True), installed.last
    assert calls["enumerate"] == 1
    with counted_calls() as calls:
        second = CALLERS[caller]()
    assert (installed.last.hit, installed.last.reason) == (True, "")
    assert spelled_out(second) == spelled_out(first)
    assert not calls["propose"] + calls["log"]
    assert not calls["enumerate"]


def described(options, job):
    """Every field. An option must lead to the job's own module, and to its tensor."""
    for option in options:
        module = option.module[1]
        assert module is job.tables
        assert option.tensor is module.embedding_bags[option.name].weight
    fields = [{**vars(option), "_tensor": None, "_module": option.path} for option in options]
    return spelled_out([sorted(found.items()) for found in fields]), list(map(type, options))


def without_timings(rows):
    return [re.sub(r"\s*(--- Evaluated .* ran for) [\d.]+s ---\s*", r"\1", row) for row in rows]


def left_behind(job):
    found = job.planner
    state = {
        "options": described(found._best_plan, job),
        "counts": (found._num_proposals, found._num_plans),
        "table": without_timings(found._stats[0]._stats_table),
    }
    if hasattr(found, "get_selected_options"):
        state["selected"] = described(found.get_selected_options(), job)
    if hasattr(found, "get_search_space"):
        state["offered"] = [option.fqn for option in found.get_search_space()]
    if hasattr(found._enumerator, "last_stored_search_space"):
        state["search space"] = described(found._enumerator.last_stored_search_space, job)
    return state


def planned(job):
    job.tables = job.module["sparse"]
    job.plan = job.planner.plan(job.module, job.sharders)
    return job


def of_type(kind):
    constraints = constrain(*TABLES, sharding_types=[kind], min_partition=64)
    return lambda: Job(constraints=constraints, stats=None)


JOBS = {kind.value: of_type(kind.value) for kind in ShardingType}
JOBS["tuned load factors"] = lambda: scale_up(stats=None)


@pytest.mark.parametrize("kind", JOBS)
def test_a_hit_leaves_the_planner_as_planning_would(kind, tmp_path):
    expected = left_behind(planned(JOBS[kind]()))
    assert len(expected["table"]) > 20
    with install(tmp_path) as installed:
        assert left_behind(planned(JOBS[kind]())) == expected
        with counted_calls() as calls:
            job = planned(JOBS[kind]())
            # As sharding does.
            job.module["sparse"] = torch.nn.Identity()
            job.plan.plan["sparse"]["t0"].ranks.clear()
            assert job.planner._best_plan[0].shards[0].perf.total > 0
            assert job.planner._stats[0]._stats_table
        assert installed.last.hit
        assert not calls["enumerate"]
        assert left_behind(job) == expected


@pytest.mark.parametrize("kind", ["row_wise", "tuned load factors"])
def test_a_plan_stored_without_its_options_gets_them_from_the_search_space(kind, tmp_path):
    job = JOBS[kind]()
    key = job.run(tmp_path / "new").key
    with plankey.Cache(tmp_path / "new") as cache:
        stored = plankey.decode(cache.get(key))
    del stored["params"]
    for table in stored["tables"]:
        del table["params"]["plankey.notes"]
    expected = left_behind(planned(JOBS[kind]()))["options"]
    with plankey.Cache(tmp_path / "old") as cache, install(cache) as installed:
        cache.put(key, plankey.encode(stored))
        for _ in ("by context", "by request"):
            assert left_behind(planned(JOBS[kind]()))["options"] == expected
            assert installed.last.hit


def test_the_table_is_logged_where_torchrec_logs_it(installed, caplog):
    caplog.set_level(logging.INFO, stats.logger.name)
    tables = []
    for hit in (False, True):
        caplog.clear()
        planned(Job(stats=None))
        assert installed.last.hit == hit
        rows = [
            record.getMessage() for record in caplog.records if record.name == stats.logger.name
        ]
        tables.append(without_timings(rows))
    assert "Planner Statistics" in tables[0][1]
    assert tables[0] == tables[1]


def test_the_users_stats_are_called_as_planning_calls_them(installed):
    class Recorder(types.Stats):
        def log(self, **arguments):
            self.arguments = arguments

    def seen():
        job = planned(Job(stats=[Recorder()]))
        found = job.planner._stats[0].arguments
        assert found.pop("run_time") > 0
        for name in found.keys() & {"topology", "storage_reservation", "enumerator"}:
            assert found.pop(name) is getattr(job.planner, "_" + name)
        assert found.pop("sharders") == job.sharders
        return described(found.pop("best_plan"), job), spelled_out(sorted(found.items()))

    first = seen()
    with counted_calls() as calls:
        assert seen() == first
    assert installed.last.hit
    assert not calls["enumerate"]


@pytest.mark.parametrize("kind", JOBS)
def test_a_pin_is_served_with_the_options_that_planning_chose(kind, tmp_path):
    first, second = JOBS[kind](), JOBS[kind]()
    for job in (first, second):
        with install(plankey.Cache(tmp_path, mode="off"), pin=tmp_path / "plan.json") as installed:
            planned(job)
    assert (installed.last.hit, installed.last.reason) == (True, "")
    assert spelled_out(second.plan) == spelled_out(first.plan)
    shards = [[option.shards for option in job.planner._best_plan] for job in (first, second)]
    assert shards[0] == shards[1]


def of_every_type():
    fields = {
        "cache_params": CacheParams(CacheAlgorithm.LFU, 0.3, precision=DataType.FP16),
        "bounds_check_mode": BoundsCheckMode.FATAL,
        "output_dtype": DataType.BF16,
        "key_value_params": KeyValueParams(ps_hosts=(("::1", 2000),)),
        "min_partition": 64,
    }
    kinds = ["data_parallel", "table_wise", "column_wise", "table_column_wise"]
    kinds += ["row_wise", "table_row_wise", "grid_shard"]
    constraints = {}
    for index, kind in enumerate(kinds):
        constraints |= constrain(f"t{index}", sharding_types=[kind], **fields)
    return Job(model(bags([1000] * len(kinds))), constraints=constraints)


def test_a_pin_that_torchrec_1_2_wrote_is_served(root, tmp_path):
    frozen, job = root / "tests/vectors/torchrec-1.2.pin.json", of_every_type()
    written = json.loads(frozen.read_text())["tables"]
    assert job.run(tmp_path, pin=frozen).hit
    served, fresh = job.plan.plan["sparse"], of_every_type().uncached().plan["sparse"]
    assert [s.ranks for s in served.values()] == [[s["rank"] for s in t["shards"]] for t in written]
    for name, sharding in fresh.items():
        placed = {"ranks": None, "sharding_spec": None, "compute_kernel": None}
        assert spelled_out(vars(served[name]) | placed) == spelled_out(vars(sharding) | placed)


def optimized(optimizer):
    job = Job()
    apply_optimizer_in_backward(optimizer, job.module["sparse"].parameters(), {"lr": 0.1})
    return job


def communicating(precision):
    config = fbgemm_qcomm_codec.QCommsConfig(precision, precision)
    codecs = fbgemm_qcomm_codec.get_qcomm_codecs_registry(config, device=CPU)
    return Job(sharders=[EmbeddingBagCollectionSharder(qcomm_codecs_registry=codecs)])


CAUSES = {
    "optimizer.*SGD.*Adam": (optimized, torch.optim.SGD, torch.optim.Adam),
    "comms_precision.*float16.*uint8": (
        communicating,
        fbgemm_qcomm_codec.CommType.FP16,
        fbgemm_qcomm_codec.CommType.FP8,
    ),
    "batch_size: 512 -> 1024": (lambda size: Job(batch_size=size), 512, 1024),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_miss_names_its_cause_first(cause, installed):
    make, before, after = CAUSES[cause]
    planned(make(before))
    planned(make(after))
    first = installed.last.reason.splitlines()[0]
    assert re.search(cause, first)
    assert "search_space" not in first


if RELEASE >= (1, 9):
    from torchrec.distributed.planner import executor, provider

    def test_torchrecs_executor_reports_a_hit_as_it_does_a_plan(tmp_path):
        class Caching(provider.DefaultPlannerProvider):
            def build_planner(self, *arguments, **keywords):
                self.built = CachedPlanner(super().build_planner(*arguments, **keywords), tmp_path)
                return self.built

        def run(builder):
            sharders = [EmbeddingBagCollectionSharder()]
            request = types.ShardingPlanRequest(
                small(), sharders, 2, 2, 512, compute_device="cuda", capture_search_space=True
            )
            session = types.PlannerSessionContext(request, {})
            result = executor.DefaultPlannerExecutor(builder).run("any", session)
            assert result.sharding_options and session.search_space["any"]
            costs = result.estimated_max_hbm_bytes, result.sharding_options
            return result.sharding_plan, costs, session.search_space

        caching, expected = Caching(), run(None)
        for hit in (False, True):
            assert run(caching) == expected
            assert caching.built.last.hit == hit, caching.built.last
