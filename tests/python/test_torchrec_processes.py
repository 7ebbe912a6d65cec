"""TorchRec in processes of its own: hash seeds, real ranks and the example."""

import concurrent.futures
import contextlib
import datetime
import json
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torchrec import KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints
from torchrec.distributed.planner.proposers import UniformProposer
from torchrec.distributed.planner.types import PlannerError
from torchrec_jobs import Job, bags, constrain, offloaded, spelled_out, stats, topology
from torchrec_launch import ROUNDS, launch

import plankey
from plankey.torch import DivergenceError, assert_same_across_ranks
from plankey.torchrec import CachedPlanner, _collective, hash_planner_context_inputs, install


def in_process(function, *arguments, **env):
    done = launch(__file__, function.__name__, *arguments, **env)
    return json.loads(done.stdout.splitlines()[-1])


def plan_once(cache):
    kinds = ["row_wise", "table_wise", "column_wise"]
    job = Job(constraints=offloaded(stats()) | constrain("t1", sharding_types=kinds))
    outcome = job.run(cache)
    enumerated = job.enumerated
    assert job.key() == outcome.key
    planner = job.planner
    parts = planner._enumerator, planner._storage_reservation, planner._constraints
    checked = Job(constraints=planner._constraints).run(plankey.Cache(cache, mode="check"))
    assert checked.verdict == "agrees", checked
    return {
        "stable": [
            outcome.key.hex(),
            hash_planner_context_inputs(planner._topology, 512, *parts),
            str(job.plan),
        ],
        "planned": not outcome.hit,
        "enumerated": enumerated,
    }


def test_all_hash_seeds_get_one_key_and_one_plan(tmp_path):
    def run(seed):
        return in_process(plan_once, tmp_path, PYTHONHASHSEED=str(seed))

    workers = min(4, len(os.sched_getaffinity(0)))
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        found = list(pool.map(run, range(1, 4 * ROUNDS + 1)))
    assert all(one["stable"] == found[0]["stable"] for one in found)
    assert sum(one["planned"] for one in found) == 1
    assert sum(one["enumerated"] for one in found) <= workers


def cpu_job(world_size=2, **planner):
    kinds = ["table_wise", "column_wise", "data_parallel"]
    constraints = {
        f"t{i}": ParameterConstraints(sharding_types=[kind], min_partition=8)
        for i, kind in enumerate(kinds)
    }
    return Job(
        torch.nn.Sequential(bags((50, 40, 30), dim=16)),
        [EmbeddingBagCollectionSharder({"learning_rate": 0.5})],
        topology=topology(world_size, "cpu", local_world_size=world_size),
        constraints=constraints,
        **planner,
    )


def train(job, plan):
    """The outputs before and after one step."""
    rank = dist.get_rank()
    torch.manual_seed(rank)
    parallel = DistributedModelParallel(
        job.module, device=torch.device("cpu"), plan=plan, sharders=job.sharders
    )
    batch = KeyedJaggedTensor(
        ["t0_ids", "t1_ids", "t2_ids"], torch.arange(12) + rank, lengths=torch.full((6,), 2)
    )
    before = parallel(batch).values()
    before.square().sum().backward()
    torch.optim.SGD([p for p in parallel.parameters() if p.grad is not None], lr=0.5).step()
    return before.tolist(), parallel(batch).values().tolist()


def collectively(job, cache, group=None, **options):
    cached = CachedPlanner(job.planner, cache, **options)
    job.plan = cached.collective_plan(job.module, job.sharders, group)
    return cached.last


def check_training(cache):
    plain, first, second = cpu_job(), cpu_job(), cpu_job()
    plan = plain.planner.collective_plan(plain.module, plain.sharders, dist.group.WORLD)
    miss, hit = collectively(first, cache), collectively(second, cache)
    assert (miss.hit, hit.hit, hit.key) == (False, True, miss.key)
    assert not second.enumerated
    before, after = train(plain, plan)
    assert before != after
    assert train(second, second.plan) == (before, after)


def check_unequal_caches(cache):
    for warm in (0, 1):
        own = f"{cache}/{warm}-{dist.get_rank()}"
        if dist.get_rank() == warm:
            cpu_job().run(own)
        job = cpu_job()
        assert collectively(job, own).hit == (warm == 0)
        assert not (job.enumerated and dist.get_rank() == 1)
        plans = [None, None]
        dist.all_gather_object(plans, job.plan)
        assert plans[0] == plans[1]


def check_errors(cache):
    class Local(Exception):
        pass

    def fail(options):
        raise Local("cannot be pickled")

    tight = Job(topology=topology(2, "cpu", ddr_cap=1 << 20))
    with pytest.raises(PlannerError, match="insufficient storage") as raised:
        collectively(tight, cache)
    assert raised.value.error_type.name == "INSUFFICIENT_STORAGE"
    with pytest.raises((Local, RuntimeError), match="cannot be pickled"):
        collectively(cpu_job(callbacks=[fail]), cache, salt=1)
    with pytest.raises(plankey.StoreError):
        collectively(cpu_job(), f"{__file__}/cache", strict=True)
    assert not collectively(cpu_job(), f"{__file__}/cache").shared


def check_warning(cache):
    records = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = records.append
    logging.getLogger("plankey.torchrec").addHandler(handler)
    assert cpu_job().run(cache).shared
    assert not records
    assert not cpu_job().run(plankey.Cache(cache, mode="off")).shared
    assert ["use collective_plan" in record.getMessage() for record in records] == [True]


def check_subgroup(cache):
    group = dist.new_group([1, 0], sort_ranks=False)
    job = cpu_job()
    assert collectively(job, cache, group).shared
    assert job.planned == (dist.get_rank() == 1)


def check_stored_bytes(cache):
    """The other ranks need neither a pickle nor the first rank's constraints."""
    for hit in (False, True):
        job = cpu_job()
        with mock.patch("pickle.dumps") as dumps, mock.patch("pickle.loads") as loads:
            assert collectively(job, cache).hit == hit
        assert not dumps.called and not loads.called
        assert spelled_out(job.plan) == spelled_out(cpu_job().uncached())
    job = Job(constraints=offloaded(stats())) if dist.get_rank() == 0 else cpu_job()
    assert collectively(job, cache).shared
    assert spelled_out(job.plan) == spelled_out(Job(constraints=offloaded(stats())).uncached())


def check_install(cache):
    class Rewriter(EmbeddingShardingPlanner):
        def plan(self, module, sharders):
            plan = super().plan(module, sharders)
            plan.plan["0"]["t0"].ranks.append(9)
            return plan

    for kind in (EmbeddingShardingPlanner, Rewriter):
        expected = spelled_out(cpu_job(kind=kind).uncached())
        for hit in (False, True):
            job = cpu_job(kind=kind)
            with install(f"{cache}/{kind.__name__}") as installed:
                plan = job.planner.collective_plan(job.module, job.sharders)
            assert spelled_out(plan) == expected
            assert installed.last.hit == hit


def check_ranks_that_are_not_cached(cache):
    """As when a launcher starts the other ranks anew, without the runner."""
    expected = spelled_out(cpu_job().uncached())
    for cached_rank in (0, 1):
        is_cached = dist.get_rank() == cached_rank
        job = cpu_job(stats=[Acting(lambda: time.sleep(0.3))])
        with install(cache) if is_cached else contextlib.nullcontext():
            with mock.patch.object(_collective, "_timeout_seconds", return_value=0.2):
                plan = job.planner.collective_plan(job.module, job.sharders, dist.group.WORLD)
            assert spelled_out(plan) == expected
            if cached_rank == 0:
                tight = Job(topology=topology(2, "cpu", ddr_cap=1 << 20))
                with pytest.raises(PlannerError, match="insufficient storage"):
                    tight.planner.collective_plan(tight.module, tight.sharders, dist.group.WORLD)


def check_pins_of_groups_with_other_first_ranks(cache):
    groups = [dist.group.WORLD, dist.new_group([1, 0], sort_ranks=False)]
    for hit in (False, True):
        with install(plankey.Cache(cache, mode="off"), pin=f"{cache}/plan.json") as installed:
            for group, name in zip(groups, ("plan.json", "plan.2.json"), strict=True):
                job = cpu_job()
                plan = job.planner.collective_plan(job.module, job.sharders, group)
                assert (installed.last.hit, installed.last.pin) == (hit, f"{cache}/{name}")
                assert_same_across_ranks(plan)
    plan.plan["0"]["t0"].ranks = [dist.get_rank()]
    with pytest.raises(DivergenceError, match=r"t0\.ranks"):
        assert_same_across_ranks(plan)
    with pytest.raises(plankey.UnfitError, match="a world size of 2, and this one is 4"):
        collectively(cpu_job(4), cache, pin=f"{cache}/plan.json")
    with pytest.raises(plankey.MissError, match="require"):
        collectively(cpu_job(), plankey.Cache(cache, mode="require"))


def check_waiting_for_another_job(cache):
    """It holds the lock for longer than the group's time-out."""
    group = dist.new_group(timeout=datetime.timedelta(seconds=4))
    key = cpu_job().key()
    holding, done = threading.Event(), threading.Event()

    def hold():
        holding.set()
        done.wait()
        return b"late"

    other = threading.Thread(target=plankey.Cache(cache).get_or_compute, args=(key, hold))
    if dist.get_rank() == 0:
        other.start()
        holding.wait()
    dist.barrier()
    start = time.monotonic()
    try:
        assert collectively(cpu_job(), cache, group, wait=5).shared
        assert time.monotonic() - start > 4
    finally:
        done.set()


def check_late_ranks(cache):
    """TorchRec waits for as long as it plans, and then for a time-out."""

    class Slow:
        def rate(self, plan):
            time.sleep(0.7)
            return 1.0

    group = dist.new_group(timeout=datetime.timedelta(seconds=2))
    for hit in (False, True):
        job = Job(performance_model=Slow(), proposer=UniformProposer())
        dist.barrier()
        time.sleep(3.5 * dist.get_rank())
        assert collectively(job, cache, group, salt=1).hit == hit
        assert _collective._timeout_seconds(group) == 2


def check_a_rank_that_never_comes(cache):
    group = dist.new_group(timeout=datetime.timedelta(seconds=2))
    if dist.get_rank() == 0:
        with pytest.raises(RuntimeError, match="timed out after 2 s"):
            collectively(cpu_job(), cache, group)


CHECKS = [
    check_training,
    check_unequal_caches,
    check_errors,
    check_warning,
    check_subgroup,
    check_stored_bytes,
    check_install,
    check_ranks_that_are_not_cached,
    check_pins_of_groups_with_other_first_ranks,
    check_waiting_for_another_job,
    check_late_ranks,
    check_a_rank_that_never_comes,
]


def run_checks(rank, directory, reports):
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{directory}/checks", timeout, world_size=2, rank=rank)
    passed = []
    try:
        for check in CHECKS:
            check(f"{directory}/{check.__name__}")
            dist.barrier()
            passed.append(check.__name__)
    except BaseException:
        passed.append(traceback.format_exc())
    reports.put(passed)


class Acting:
    """A planner calls its statistics last, and they do not count in its key."""

    def __init__(self, action):
        self.log = lambda **_: action()


def be_busy():
    """For 10 s, of which more than a time-out is in Python code that competes for the GIL."""
    end = time.monotonic() + 5
    while time.monotonic() < end:
        pass
    time.sleep(5)


FATES = {
    "slow": be_busy,
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    # Its connections stay open, as when a host is lost. That is all that NCCL would see of a death.
    "frozen": lambda: os.kill(os.getpid(), signal.SIGSTOP),
}


def meet_fate(fate, rank, directory, reports):
    dist.init_process_group("gloo", f"file://{directory}/{fate}", world_size=3, rank=rank)
    group = dist.new_group(timeout=datetime.timedelta(seconds=4))
    job = cpu_job(stats=[Acting(FATES[fate])])
    dist.barrier()
    start = time.monotonic()
    try:
        collectively(job, f"{directory}/{fate}-cache", group)
        total = torch.ones(1)
        dist.all_reduce(total, group=group)
        result = [str(job.plan), total.item()]
    except RuntimeError:
        result = "raised"
    reports.put((fate, time.monotonic() - start, result))


def forked(calls, count):
    """Runs each call in a child, which shares this process's imports. Gives `count` reports."""
    fork = multiprocessing.get_context("fork")
    reports = fork.Queue()
    children = [fork.Process(target=call[0], args=(*call[1:], reports)) for call in calls]
    for child in children:
        child.start()
    try:
        return [reports.get(timeout=200) for _ in range(count)]
    finally:
        for child in children:
            child.kill()


def be_ranks(directory):
    fates = [(meet_fate, fate, rank, directory) for fate in FATES for rank in range(3)]
    checks = [(run_checks, rank, directory) for rank in range(2)]
    return {"checks": forked(checks, 2), "fates": forked(fates, 7)}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return in_process(be_ranks, tmp_path_factory.mktemp("ranks"))


def test_two_gloo_ranks(ranks):
    for passed in ranks["checks"]:
        assert passed == [check.__name__ for check in CHECKS], passed[-1]


def test_the_other_ranks_wait_while_the_first_one_plans_and_no_longer(ranks):
    reports = ranks["fates"]
    planned = [result for fate, seconds, result in reports if fate == "slow" and seconds > 10]
    assert planned == [[str(cpu_job().uncached()), 3]] * 3
    # Each raises by the time-out. The margin is for a busy machine.
    failed = [fate for fate, seconds, result in reports if result == "raised" and seconds < 9]
    assert sorted(failed) == ["frozen", "frozen", "killed", "killed"]


def test_the_example(root, tmp_path):
    printed = launch(root / "examples/torchrec_planner.py", PLANKEY_CACHE=str(tmp_path)).stdout
    assert [line.split()[0] for line in printed.splitlines()] == ["miss", "hit", "miss"]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
