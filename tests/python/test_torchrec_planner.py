"""What CachedPlanner does when it cannot simply hit or miss."""

import logging
import socket
import time

import pytest
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import (
    EmbeddingShardingPlanner,
    partitioners,
    proposers,
    types,
)
from torchrec.distributed.planner.storage_reservations import (
    FixedPercentageStorageReservation,
    InferenceStorageReservation,
)
from torchrec_jobs import (
    GIB,
    Job,
    Then,
    bags,
    constrain,
    logged,
    model,
    scale_up,
    spelled_out,
    topology,
)

import plankey
from plankey.torchrec import CachedPlanner


@pytest.fixture(autouse=True)
def every_line(caplog):
    caplog.set_level(logging.INFO, "plankey.torchrec")


def by_context():
    class Sharder(EmbeddingBagCollectionSharder):
        pass

    return Job(sharders=[Sharder()])


def test_each_call_logs_one_line(caplog, tmp_path):
    key = Job().run(tmp_path).key.hex()
    [(level, text)] = logged(caplog)
    assert level == "INFO"
    assert text.startswith(f"miss {key}, planned in ")
    hit = Job().run(tmp_path)
    [(level, text)] = logged(caplog)
    assert level == "INFO"
    assert text.startswith(f"hit {key} in ")
    assert hit.seconds_saved > 0
    assert text.endswith(f"saved {hit.seconds_saved:.1f} s")


def test_a_miss_is_explained(caplog, tmp_path):
    assert "empty" in Job().run(tmp_path).reason
    outcome = Job(topology=topology(hbm_cap=141 * GIB)).run(tmp_path)
    assert all(part in outcome.reason for part in ("hbm", "80 GiB", "141 GiB"))
    assert outcome.reason in logged(caplog)[-1][1]
    assert "t1" in Job(constraints=constrain("t1", pooling_factors=[2])).run(tmp_path).reason


def test_a_call_counts_once_in_the_statistics(tmp_path):
    for make in (Job, Job, Job, by_context):
        make().run(tmp_path)
    with plankey.Cache(tmp_path) as cache:
        counts = cache.stats()
    assert (counts.hits, counts.misses) == (3, 1)


def test_removing_the_logged_key_is_enough_to_plan_again(cli, tmp_path):
    cli("rm", Job().run(tmp_path / "cache").key.hex())
    again, last = Job(), Job()
    assert not again.run(tmp_path / "cache").hit
    assert last.run(tmp_path / "cache").hit
    assert not last.enumerated


def test_negative_memory_bypasses(tmp_path):
    policy = InferenceStorageReservation(0.1)
    job = Job(
        model(dense=4), [], topology=topology(2, "cpu", ddr_cap=8), storage_reservation=policy
    )
    outcome = job.run(tmp_path)
    assert outcome.key is None
    assert "leaves rank 0 with -" in outcome.reason


def test_a_plan_is_checked_against_the_exact_memory(tmp_path):
    def job(hbm):
        return Job(
            model(bags((2_000_000,))),
            topology=topology(1, local_world_size=1, hbm_cap=hbm),
            storage_reservation=FixedPercentageStorageReservation(0),
            constraints=constrain(sharding_types=["table_wise"]),
        )

    def run(hbm):
        one = job(hbm)
        outcome = one.run(tmp_path)
        return outcome.hit, one.plan.plan["sparse"]["t0"].compute_kernel, outcome.key

    roomy = job(80 * GIB)
    roomy.uncached()
    needed = roomy.planner._best_plan[0].total_storage.hbm
    key = job(needed).key()
    assert run(needed) == (False, "fused", key)
    assert run(needed - 1) == (False, "fused_uvm_caching", key)
    assert run(needed) == (True, "fused", key)
    assert run(needed - 1) == (True, "fused_uvm_caching", key)


def test_the_memory_balanced_partitioner_overfills_an_unequal_device(tmp_path):
    sizes = types.CustomTopologyData({"hbm_cap": [8 * GIB, GIB]}, 2)
    job = Job(
        model(bags((1_500_000,) * 4)),
        topology=topology(2, custom_topology_data=sizes),
        constraints=constrain(
            "t0", "t1", "t2", "t3", sharding_types=["table_wise"], compute_kernels=["fused"]
        ),
        partitioner=partitioners.MemoryBalancedPartitioner(),
    )
    outcome = job.run(tmp_path)
    assert not outcome.shared
    assert "rank 1" in outcome.reason
    assert len(job.plan.plan["sparse"]) == 4


def test_a_fresh_plan_that_does_not_fit_is_returned_and_not_stored(tmp_path):
    def inflate(options):
        options[0].shards[0].storage.hbm = 100 * GIB
        return options

    for _ in range(2):
        job = Job(partitioner=Then(inflate))
        outcome = job.run(tmp_path, salt=1)
        assert (outcome.hit, outcome.shared) == (False, False)
        assert "not stored" in outcome.reason
        assert job.plan == Job().uncached()


def test_a_plan_cut_short_is_not_stored(tmp_path):
    class Slow:
        def rate(self, plan):
            time.sleep(1.1)
            return 1.0

    job = Job(performance_model=Slow(), timeout_seconds=1)
    outcome = job.run(tmp_path, salt=1)
    assert job.planner._num_proposals == 1
    assert not outcome.shared
    assert "timeout_seconds" in outcome.reason
    with plankey.Cache(tmp_path) as cache:
        assert cache.get(outcome.key) is None


def test_a_changed_model_is_enumerated_again(tmp_path):
    job = Job()
    job.uncached()
    job.module.half()
    assert job.run(tmp_path).key == Job(model().half()).key()
    job.module.sparse = bags((5, 6))
    assert not job.run(tmp_path).hit
    assert job.plan == Job(model(bags((5, 6))).half()).uncached()


@pytest.mark.parametrize(
    "make",
    [
        scale_up,
        lambda: Job(proposer=proposers.DynamicProgrammingProposer(5)),
        lambda: Job(proposer=proposers.GreedyProposer(threshold=1)),
        lambda: Job(model(bags((500,))), proposer=None),
    ],
)
def test_a_used_planner_has_the_key_and_the_plan_of_a_new_one(make, tmp_path):
    job = make()
    expected = spelled_out(job.uncached())
    for cache in (tmp_path / "a", tmp_path / "b"):
        assert job.run(cache).key == make().key()
        assert spelled_out(job.plan) == expected
        new = make()
        assert new.run(cache).hit
        assert not new.enumerated


def test_a_planning_error_is_raised_and_nothing_is_stored(tmp_path):
    tight = {"hbm_cap": GIB // 10, "ddr_cap": GIB // 10}
    for _ in range(2):
        with pytest.raises(types.PlannerError, match="insufficient storage"):
            Job(topology=topology(**tight)).run(tmp_path)
    with pytest.raises(RuntimeError, match="No available sharding type"):
        Job(constraints=constrain(sharding_types=["sideways"])).run(tmp_path)


def test_verify_catches_what_the_request_key_cannot_see(tmp_path):
    Job().run(tmp_path)
    job = Job()
    # Estimators call this method, and a request takes the shape for it.
    weights = job.module.sparse.embedding_bags["t0"].weight
    weights.numel = lambda: 5
    with pytest.raises(plankey.Error, match="but enumerating gives the context"):
        job.run(tmp_path, verify=True)


@pytest.fixture(params=["directory", "redis"])
def broken_store(request, tmp_path):
    if request.param == "directory":
        (tmp_path / "file").touch()
        yield tmp_path / "file/cache"
        return
    with socket.socket() as refusing:  # Bound but not listening.
        refusing.bind(("127.0.0.1", 0))
        yield f"redis://127.0.0.1:{refusing.getsockname()[1]}"


@pytest.mark.parametrize("make", [Job, by_context])
def test_a_store_failure_warns_and_plans_unless_strict(make, broken_store, caplog):
    job = make()
    outcome = job.run(broken_store)
    assert job.plan == make().uncached()
    assert not outcome.shared
    [(level, text)] = logged(caplog)
    assert level == "WARNING"
    assert text.count("the store failed") == 1
    with pytest.raises(plankey.StoreError):
        make().run(broken_store, strict=True)


def test_damage_is_a_miss(tmp_path):
    Job().run(tmp_path)
    for path in tmp_path.rglob("*"):
        if path.is_file() and b"table_" in path.read_bytes():
            path.write_bytes(path.read_bytes().replace(b"fused", b"dense"))
    outcome = Job().run(tmp_path)
    assert not outcome.hit
    assert "damaged" in outcome.reason
    assert Job().run(tmp_path).hit


@pytest.mark.parametrize(("mode", "hits"), [("read-only", True), ("off", False)])
def test_modes(mode, hits, tmp_path, monkeypatch):
    Job().run(tmp_path)
    monkeypatch.setenv("PLANKEY_MODE", mode)
    assert Job().run(tmp_path).hit == hits
    for _ in range(2):
        outcome = Job(batch_size=8).run(tmp_path)
        assert (outcome.hit, outcome.shared) == (False, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"planner": EmbeddingShardingPlanner}, "planner: expected a ShardingPlanner"),
        ({"salt": object()}, "no canonical form"),
        ({"wait": float("nan")}, "wait: expected a number"),
        ({"cache": "nowhere://x"}, "nowhere"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(plankey.InvalidError, match=message):
        CachedPlanner(**{"planner": Job().planner, **arguments})


def test_collective_plan_needs_a_group(tmp_path):
    with pytest.raises(plankey.InvalidError, match="init_process_group"):
        CachedPlanner(Job().planner, tmp_path).collective_plan(model())
