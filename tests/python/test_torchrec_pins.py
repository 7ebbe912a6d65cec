"""Pins, and the mode require. test_torchrec_plans.py takes every kind of plan through a pin."""

import copy
import dataclasses
import json
import logging
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
from test_torchrec_plans import every_field, tower
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import types
from torchrec.distributed.embedding_tower_sharding import EmbeddingTowerSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import enumerators, shard_estimators
from torchrec.distributed.planner.proposers import EmbeddingOffloadScaleupProposer, UniformProposer
from torchrec_jobs import (
    GIB,
    ROWS,
    Job,
    Then,
    bags,
    constrain,
    logged,
    model,
    offloaded,
    scale_up,
    spelled_out,
    stats,
    topology,
)
from torchrec_launch import launch

import plankey
from plankey._pin import Pin
from plankey.torchrec import CachedPlanner, install


@pytest.fixture
def pin(tmp_path):
    return tmp_path / "checkpoint/plan.json"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def row_wise(**fields):
    return constrain(sharding_types=["row_wise"], compute_kernels=["fused"], **fields)


def bypassing():
    """A job with a partitioner that cannot be identified."""
    running = (n for n in range(9))
    return Job(partitioner=Then(lambda plan: running and plan))


def edit(pin, change):
    document = json.loads(pin.read_text())
    change(document)
    pin.write_text(json.dumps(document))


def cache_fields(table):
    return table["params"]["fields"]["cache_params"]["fields"]


def move(pin, *ranks):
    """Edits the ranks of the first table's shards."""

    def change(document):
        for shard, rank in zip(document["tables"][0]["shards"], ranks, strict=True):
            shard["rank"] = rank

    edit(pin, change)


def test_a_pin_outlives_other_inputs_and_says_what_drifted(pin, cache, caplog):
    caplog.set_level(logging.INFO, "plankey")
    first = Job()
    written = first.run(cache, pin=pin)
    assert (written.hit, written.pin) == (False, str(pin))
    assert logged(caplog)[0][1].endswith(f"wrote the pin {pin}")
    text = pin.read_bytes()
    assert os.listdir(pin.parent) == [pin.name]
    shutil.rmtree(cache)

    def drifted():
        slow = topology(inter_host_bw=1.0, hbm_cap=40 * GIB)
        return Job(topology=slow, proposer=UniformProposer(), batch_size=64)

    job = drifted()
    served = job.run(cache, pin=pin)
    assert spelled_out(job.plan) == spelled_out(first.plan) != spelled_out(drifted().uncached())
    assert (served.hit, served.shared, served.key) == (True, True, written.key)
    assert job.planner._num_proposals == 0 and not cache.exists() and pin.read_bytes() == text
    [(level, line)] = logged(caplog)
    assert level == "WARNING" and line.startswith(f"served the pin {pin}")
    for drift in ("batch_size: 512 -> 64", "inter_host_bw", "UniformProposer", "the estimate of"):
        assert drift in line


def test_the_planner_is_left_with_fresh_estimates_of_the_chosen_options_only(pin, cache):
    estimated = []

    class Counting(shard_estimators.EmbeddingStorageEstimator):
        def estimate(self, sharding_options, *arguments, **keywords):
            estimated.extend(sharding_options)
            super().estimate(sharding_options, *arguments, **keywords)

    Job(constraints=row_wise()).run(cache, pin=pin)
    estimators = [shard_estimators.EmbeddingPerfEstimator(topology()), Counting(topology())]
    enumerator = enumerators.EmbeddingEnumerator(topology(), 64, estimator=estimators)
    job = Job(enumerator=enumerator, stats=None)
    job.run(cache, pin=pin)
    assert len(estimated) == 3 and list(job.planner._best_plan) == estimated
    offered = enumerator.enumerate(job.module, job.sharders)
    for option in job.planner._best_plan:
        choice = option.fqn, option.sharding_type, option.compute_kernel
        [same] = [o for o in offered if (o.fqn, o.sharding_type, o.compute_kernel) == choice]
        assert (option.total_storage, option.total_perf) == (same.total_storage, same.total_perf)
    assert any("t0" in row for row in job.planner._stats[0]._stats_table)


def test_what_planning_leaves_in_a_part_is_no_drift(pin, cache):
    class Counting(UniformProposer):
        def feedback(self, *arguments, **keywords):
            self.rounds = getattr(self, "rounds", 0) + 1
            super().feedback(*arguments, **keywords)

    assert not Job(proposer=Counting()).run(cache, pin=pin).hit
    assert Job(proposer=Counting()).run(cache, pin=pin).reason == ""
    pin.unlink()  # A hit puts that back too.
    assert Job(proposer=Counting()).run(cache, pin=pin).hit
    assert Job(proposer=Counting()).run(cache, pin=pin).reason == ""


def test_an_enumerator_of_ones_own_has_its_say(pin, cache):
    class Padding(enumerators.EmbeddingEnumerator):
        def enumerate(self, module, sharders):
            options = super().enumerate(module, sharders)
            for option in options:
                option.shards[0].storage.hbm += self.padding
            return options

    def job(padding):
        enumerator = Padding(topology(), 512)
        enumerator.padding = padding
        return Job(enumerator=enumerator)

    job(1).run(cache, pin=pin)
    assert job(2).run(cache, pin=pin).hit
    with pytest.raises(plankey.UnfitError, match="does not fit rank 0"):
        job(80 * GIB).run(cache, pin=pin)


def with_adam():
    module = model()
    _apply_optimizer_in_backward(torch.optim.Adam, module["sparse"].parameters(), {})
    return module


class TableWise(EmbeddingBagCollectionSharder):
    def sharding_types(self, compute_device_type):
        return ["table_wise"]


def columns():
    return constrain("t1", sharding_types=["column_wise"], min_partition=64)


REFUSALS = {
    "Adam": (
        lambda: {"module": with_adam()},
        r"does not fit rank 0 by .*needs \d+ bytes, and \d+ are available; "
        r"the estimate of sparse.t0 went from 1.9\d+ GiB to 5.7\d+ GiB of hbm",
    ),
    "a table more": (lambda: {"module": model(bags((*ROWS, 9)))}, "it lacks sparse.t3"),
    "a table less": (lambda: {"module": model(bags(ROWS[:2]))}, "it has sparse.t2"),
    "more rows": (
        lambda: {"module": model(bags((ROWS[0] + 1, *ROWS[1:])))},
        r"sparse.t0: its shape is \[4000001, 128\], and the pin is for \[4000000, 128\]",
    ),
    "a constraint's types": (
        lambda: {"constraints": constrain(sharding_types=["table_wise", "column_wise"])},
        "sparse.t0: the pin has the sharding type row_wise, .* only column_wise, table_wise",
    ),
    "a constraint's kernels": (
        lambda: {"constraints": constrain(compute_kernels=["fused_uvm_caching"])},
        "sparse.t0: the pin has the compute kernel fused, .* only fused_uvm_caching",
    ),
    "a kernel that the pinned type lacks": (
        lambda: {"constraints": constrain("t2", compute_kernels=["fused"]) | columns()},
        "sparse.t2: the pin has the sharding type data_parallel, .* only column_wise, ",
    ),
    "a constraint's split": (
        lambda: {"constraints": constrain("t1", min_partition=128)},
        r"sparse.t1: the pin splits it column_wise into 2 shards.* into 1 shard,",
    ),
    "a sharder": (
        lambda: {"sharders": [TableWise()], "constraints": None},
        "sparse.t0: .* only table_wise",
    ),
    "the world size": (lambda: {"topology": topology(8)}, "world size of 4, and this one is 8"),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_pin_is_refused_and_left_alone(cause, pin, cache):
    replicated = constrain("t2", sharding_types=["data_parallel"])
    inputs = {"topology": topology(hbm_cap=GIB), "constraints": row_wise() | columns() | replicated}
    Job(**inputs).run(cache, pin=pin)
    text = pin.read_bytes()
    change, message = REFUSALS[cause]
    job = Job(**inputs | change())
    with pytest.raises(plankey.UnfitError, match=f"^the pin {re.escape(str(pin))}: .*{message}"):
        job.run(cache, pin=pin)
    assert pin.read_bytes() == text and job.planner._num_proposals == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t["shards"].reverse(), "with rows and ranks in order"),
        (lambda t: t["shards"].pop(1), "splits it row_wise into 3 shards"),
        (lambda t: t.pop("params"), "sparse.t0: bad params"),
        (lambda t: t["params"].update(module="dense"), "is not in the module 'dense'"),
        (lambda t: t["params"]["fields"].update(ranks=[0]), "would replace its checked shards"),
        (lambda t: t["params"]["fields"].update(enforce_hbm="no"), "enforce_hbm must be a bool"),
        (lambda t: t["params"]["fields"].update(output_dtype="FP16"), "must be a DataType"),
        (lambda t: t["params"]["fields"].update(cache_params={}), "must be a CacheParams"),
        (lambda t: cache_fields(t).update(load_factor="0.2"), "load_factor must be a float"),
        (lambda t: cache_fields(t).update(load_factor=-1), "load_factor must be a number from 0"),
        (lambda t: t["params"]["fields"].update(new=1), "ParameterSharding.new, which this"),
        (
            lambda t: t["params"]["fields"].update(output_dtype={"type": "this.s", "fields": {}}),
            "it names 'this.s'",
        ),
    ],
)
def test_an_edited_pin_is_checked(change, message, pin, cache):
    Job(constraints=row_wise(cache_params=types.CacheParams(load_factor=0.5))).run(cache, pin=pin)
    edit(pin, lambda document: change(document["tables"][0]))
    with pytest.raises(plankey.Error, match=f"^the pin .*{message}"):
        Job().run(cache, pin=pin)


@pytest.mark.parametrize(
    ("kind", "allowed", "refused"),
    [
        ("table_wise", [3], [[9]]),
        ("column_wise", [3, 0], [[0, 4]]),
        ("table_column_wise", [3, 2], [[1, 2]]),
        ("data_parallel", [0, 1, 2, 3], [[0, 1, 2, 2]]),
        ("row_wise", [0, 1, 2, 3], [[1, 0, 2, 3], [1, 1, 2, 3]]),
        ("table_row_wise", [2, 3], [[1, 2], [1, 1], [1, 0], [4, 5]]),
        ("grid_shard", [2, 3, 0, 1], [[0, 2, 1, 3], [1, 2, 3, 0]]),
    ],
)
def test_a_table_can_be_moved_only_to_ranks_that_it_runs_on(kind, allowed, refused, pin, cache):
    job = Job(constraints=constrain(sharding_types=[kind], min_partition=64))
    job.run(cache, pin=pin)
    for ranks in refused:
        move(pin, *ranks)
        with pytest.raises(plankey.Error, match=r"sparse\.t0: .* needs|out of range"):
            job.run(cache, pin=pin)
    move(pin, *allowed)
    job.run(cache, pin=pin)
    assert job.plan.plan["sparse"]["t0"].ranks == allowed


def test_the_tables_of_a_tower_stay_on_one_host(pin, cache):
    constraints = constrain("t0", "t1", "t2", sharding_types=["table_row_wise"])
    job = Job(model(tower()), [EmbeddingTowerSharder()], constraints=constraints)
    job.run(cache, pin=pin)
    move(pin, *[(rank + 2) % 4 for rank in job.plan.plan["sparse"]["t0"].ranks])
    with pytest.raises(plankey.UnfitError, match="with the other tables of sparse"):
        job.run(cache, pin=pin)


def test_a_pins_own_figures_are_not_trusted(pin, cache):
    Job(constraints=row_wise()).run(cache, pin=pin)
    pin.write_text(re.sub(r'("storage":{"hbm":)\d+', r"\g<1>1", pin.read_text()))
    with pytest.raises(plankey.UnfitError, match="does not fit"):
        Job(topology=topology(hbm_cap=GIB // 4)).run(cache, pin=pin)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "it is empty"),
        (lambda text: text[:-300], r"tables\[2\].* line \d+, .*cut short"),
        (lambda text: text.replace('\n {"fqn', '\n<<<<<<< HEAD\n {"fqn'), "merge conflict"),
        (lambda text: '{"tables": []}', "plankey get --pin"),
    ],
)
def test_a_damaged_file_is_never_replaced(damage, message, pin, cache):
    Job().run(cache, pin=pin)
    text = damage(pin.read_text())
    pin.write_text(text)
    with pytest.raises(plankey.InvalidError, match=f"^the pin .*{message}"):
        Job().run(cache, pin=pin)
    assert pin.read_text() == text


def test_a_bad_place_is_refused_before_planning(tmp_path, cache):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("nowhere")
    for place in (
        "",
        7,
        "s3://bucket/plan.json",
        *(tmp_path / p for p in ("", "file/a", "dangling")),
    ):
        job = Job()
        with pytest.raises(plankey.InvalidError, match="pin"):
            job.run(cache, pin=place)
        assert not job.planned


def test_the_first_writer_wins(pin, cache, monkeypatch):
    other = Job(constraints=row_wise())
    other.run(cache, pin=pin.with_name("other.json"))
    write = Pin.write

    def lose(own, path, replacing):
        pin.with_name("other.json").rename(path)
        return write(own, path, replacing)

    monkeypatch.setattr(Pin, "write", lose)
    job = Job()
    assert job.run(cache, pin=pin).hit
    assert job.plan == other.plan != Job().uncached()
    assert os.listdir(pin.parent) == [pin.name]


def test_a_plan_that_bypasses_the_cache_is_pinned(pin, cache):
    first, second = bypassing(), bypassing()
    assert first.run(cache, pin=pin).key is None
    served = second.run(cache, pin=pin)
    assert (served.hit, served.reason) == (True, "") and second.plan == first.plan


def test_a_plan_that_would_be_refused_is_not_written(pin, cache):
    def meddle(options):
        options[0].compute_kernel = "fused_uvm"
        return options

    with pytest.raises(plankey.UnfitError, match=r"cannot be written: sparse\.t0: .*fused_uvm"):
        Job(constraints=row_wise(), callbacks=[meddle]).run(cache, pin=pin)
    assert os.listdir(pin.parent) == []


def test_a_table_that_the_scale_up_proposer_promoted(pin, cache):
    constraints = offloaded(stats(), load_factor=1.0)
    proposer = EmbeddingOffloadScaleupProposer()
    first = Job(topology=topology(2), constraints=constraints, proposer=proposer)
    first.run(cache, pin=pin)
    assert first.plan.plan["sparse"]["t0"].compute_kernel == "fused"
    job = Job(first.module, topology=topology(2), constraints=offloaded(stats()))
    job.run(cache, pin=pin)
    assert spelled_out(job.plan) == spelled_out(first.plan)


def test_a_tuned_load_factor_is_what_is_estimated(pin, cache):
    first = scale_up()
    first.run(cache, pin=pin)
    job = Job(topology=topology(2, hbm_cap=GIB))  # It has no constraints, and so no statistics.
    job.run(cache, pin=pin)
    tuned = first.plan.plan["sparse"]["t0"].cache_params
    assert job.plan.plan["sparse"]["t0"].cache_params == dataclasses.replace(tuned, stats=None)
    with pytest.raises(plankey.UnfitError, match="does not fit"):
        scale_up(hbm=GIB // 2).run(cache, pin=pin)


def test_a_pin_opens_where_classes_have_moved_and_fields_differ(pin, cache):
    def job():
        return Job(constraints=every_field())

    first, second = job(), job()
    first.run(cache, pin=pin)
    pin.write_text(re.sub(r'"fbgemm_gpu[\w.]*\.', '"fbgemm_gpu.old.', pin.read_text()))

    def age(document):
        fields = document["tables"][0]["params"]["fields"]
        fields["retired"] = fields["cache_params"]["fields"]["retired"] = None
        del fields["key_value_params"]["fields"]["use_passed_in_path"]

    edit(pin, age)
    second.run(cache, pin=pin)
    assert spelled_out(second.plan) == spelled_out(first.plan)


def test_a_stored_key_is_a_pin(cli, pin, cache):
    first = Job()
    key = first.run(cache, pin=pin).key
    assert cli("get", "--pin", key.hex()).stdout == pin.read_text()
    for given in (key, key.hex(), key.hex()[:12]):
        job = Job(proposer=UniformProposer())
        served = job.run(cache, pin=given)
        assert job.plan == first.plan and (served.key, served.pin) == (key, key.hex())
    with pytest.raises(plankey.UnfitError, match="world size"):
        Job(topology=topology(8)).run(cache, pin=key)
    for absent in (plankey.key(0), "0" * 12):
        with pytest.raises(plankey.MissError, match="the pin"):
            Job().run(cache, pin=absent)

    ranks = json.loads(cli("show", "--json", key.hex()).stdout)["slots"][0]["ranks"]
    assert ranks == json.loads(cli("show", "--json", pin).stdout)["ranks"]
    shards = [shard for option in first.planner._best_plan for shard in option.shards]
    times = [sum(shard.perf.total for shard in shards if shard.rank == r) for r in range(4)]
    assert [rank["time"] for rank in ranks] == pytest.approx(times, rel=1e-5)


def test_a_key_with_two_plans_serves_the_one_for_this_memory(cache):
    def job(more):
        return scale_up(hbm=7 * GIB + (30 << 20) + more, module=model(bags((10**8, 3, 3))))

    small, large = job(0), job(20 << 20)
    key = small.run(cache).key
    assert large.run(cache).key == key and small.plan != large.plan
    for planned, more in ((small, 0), (large, 20 << 20)):
        pinned = job(more)
        pinned.run(cache, pin=key)
        assert spelled_out(pinned.plan) == spelled_out(planned.plan)


def test_install_keeps_models_apart_by_the_order_of_calls(pin, cache):
    def run(**planner):
        with install(cache, pin=pin) as installed:
            plans = [Job(model(bags(rows)), **planner).uncached() for rows in (ROWS, (10**6,))]
        return plans, installed.last

    plans, _ = run()
    assert sorted(os.listdir(pin.parent)) == ["plan.2.json", "plan.json"]
    again, last = run(proposer=UniformProposer())
    assert again == plans and last.hit and last.pin.endswith("plan.2.json")


def test_the_runners_pin_holds_in_a_script_that_uses_plankey_itself(pin, cache, tmp_path):
    for hit in (False, True):
        with install(tmp_path / "unused", pin=pin), install(cache) as own:
            Job(model(bags((9,)))).uncached()
            outcomes = [own.last, Job().run(cache), Job().run(cache, pin=pin.with_name("own.json"))]
        names = [Path(outcome.pin).name for outcome in outcomes]
        assert names == ["plan.json", "plan.2.json", "own.json"]
        assert outcomes[0].hit == outcomes[1].hit == hit


def test_a_plan_made_during_another_call_takes_no_pin(pin, cache):
    class PlanningStats:
        def log(self, **_):
            Job(model(bags((9,)))).uncached()

    with install(cache, pin=pin) as installed:
        Job(stats=[PlanningStats()]).uncached()
        Job(model(bags((5, 6)))).uncached()
    assert installed.last.pin.endswith("plan.2.json") and len(os.listdir(pin.parent)) == 2


def test_the_mode_require_never_plans(pin, cache, tmp_path):
    required = plankey.Cache(cache, mode="require")
    Job().run(cache, pin=pin)
    assert Job().run(required).hit and Job(batch_size=8).run(required, pin=pin).hit
    (tmp_path / "file").touch()
    broken = plankey.Cache(tmp_path / "file", mode="require")
    for job, store, options, error, message in [
        (Job(batch_size=8), required, {}, plankey.MissError, "batch_size: 512 -> 8"),
        (bypassing(), required, {}, plankey.MissError, "cannot identify"),
        (Job(), required, {"pin": tmp_path / "absent.json"}, plankey.MissError, "absent.json"),
        (Job(), broken, {}, plankey.StoreError, "file"),
    ]:
        with pytest.raises(error, match=message):
            job.run(store, **options)
        assert not job.planned
    assert not (tmp_path / "absent.json").exists()


def test_a_planner_that_cannot_be_cached_is_neither_pinned_nor_run(pin, cache):
    class Private:
        def collective_plan(self, module, sharders, pg):
            pytest.fail("it planned")

    with pytest.raises(plankey.InvalidError, match="install"):
        CachedPlanner(Private(), cache, pin=pin).collective_plan(model(), pg=object())
    with pytest.raises(plankey.MissError, match="install"):
        CachedPlanner(Private(), plankey.Cache(cache, mode="require")).collective_plan(
            model(), pg=object()
        )


def test_a_plan_has_a_key_and_a_diff():
    kinds = {"t0": "row_wise", "t1": "table_wise", "t2": "data_parallel"}
    constraints = {t: constrain(sharding_types=[kind])["t0"] for t, kind in kinds.items()}
    plan = Job(constraints=constraints).uncached()

    def changed(change):
        other = copy.deepcopy(plan)
        change(other.plan["sparse"])
        assert (plankey.key(other) == plankey.key(plan)) == (not plankey.diff(plan, other))
        return str(plankey.diff(plan, other))

    assert changed(lambda tables: None) == ""
    assert changed(lambda tables: tables["t0"].ranks.reverse()) == (
        'plan.sparse[0].t0.ranks: "0-3" -> "3,2,1,0"'
    )
    assert "order" in changed(lambda tables: tables.update(t0=tables.pop("t0")))
    for field in dataclasses.fields(types.ParameterSharding):
        value = [9] if field.name == "ranks" else "other"
        for table in kinds:
            text = changed(lambda t, at=(table, field.name, value): setattr(t[at[0]], *at[1:]))
            assert f"{table}.{field.name}" in text
    moved = Job(topology=topology(local_world_size=4), constraints=constraints).uncached()
    assert "t0.sharding_spec" in str(plankey.diff(plan, moved))
    assert plankey.key(scale_up(stats()).uncached()) != plankey.key(
        scale_up(stats((9, 5, 2, 2))).uncached()
    )


def test_training_resumes_with_the_pinned_plan_under_another_release(tmp_path):
    script = Path(__file__).with_name("torchrec_resume.py")
    launch(script, tmp_path, "first", release="1.5.0")
    shutil.rmtree(tmp_path / "cache")
    launch(script, tmp_path, "resumed", release="1.9.2")
    reports = {
        phase: [json.loads((tmp_path / f"{phase}-{rank}.json").read_text()) for rank in range(2)]
        for phase in ("first", "resumed")
    }
    for first, resumed in zip(*reports.values(), strict=True):
        assert (first["hit"], resumed["hit"]) == (False, True)
        assert first["plan"] == resumed["plan"] != resumed["unpinned"]
        assert first["state"] == resumed["state"]
        assert any(any(sums.values()) for sums in first["state"]["optimizer"].values())
        for drift in ("1.5.0", "ddr_mem_bw", "UniformProposer"):
            assert drift in resumed["drift"]
        assert "planner.constants" not in resumed["drift"]
        assert resumed["refusal"] == reports["resumed"][0]["refusal"]
        assert "it lacks 0.ads" in resumed["refusal"]
    assert not (tmp_path / "elsewhere").exists()
