"""TorchRec in processes of its own: hash seeds, real ranks and the example."""

import concurrent.futures
import datetime
import json
import logging
import os
import subprocess
import sys
import threading
import time

import pytest
import torch
import torch.distributed as dist
from torchrec import KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import ParameterConstraints
from torchrec.distributed.planner.types import PlannerError
from torchrec_jobs import Job, bags, constrain, offloaded, stats, topology

import plankey
from plankey.torchrec import CachedPlanner, hash_planner_context_inputs


def run_python(*arguments, **env):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", **env},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def in_process(function, *arguments, **env):
    return json.loads(run_python(__file__, function.__name__, *arguments, **env).splitlines()[-1])


def plan_once(cache):
    kinds = ["row_wise", "table_wise", "column_wise"]
    job = Job(constraints=offloaded(stats()) | constrain("t1", sharding_types=kinds))
    outcome = job.run(cache)
    enumerated = job.enumerated
    assert job.key() == outcome.key
    planner = job.planner
    parts = planner._enumerator, planner._storage_reservation, planner._constraints
    return {
        "stable": [
            outcome.key.hex(),
            hash_planner_context_inputs(planner._topology, 512, *parts),
            str(job.plan),
        ],
        "planned": not outcome.hit,
        "enumerated": enumerated,
    }


def test_twelve_hash_seeds_get_one_key_and_one_plan(tmp_path):
    def run(seed):
        return in_process(plan_once, tmp_path, PYTHONHASHSEED=str(seed))

    workers = min(4, len(os.sched_getaffinity(0)))
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        found = list(pool.map(run, range(1, 13)))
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


def check_bounded_wait(cache):
    """Another job holds the lock for as long as this one runs."""
    group = dist.new_group(timeout=datetime.timedelta(seconds=12))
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
        assert collectively(cpu_job(), cache, group).shared
        assert time.monotonic() - start > 2
    finally:
        done.set()


CHECKS = [
    check_training,
    check_unequal_caches,
    check_errors,
    check_warning,
    check_subgroup,
    check_bounded_wait,
]


def be_rank(rank, directory):
    dist.init_process_group(
        "gloo",
        f"file://{directory}/rendezvous",
        datetime.timedelta(seconds=120),
        world_size=2,
        rank=int(rank),
    )
    passed = []
    for check in CHECKS:
        check(f"{directory}/{check.__name__}")
        dist.barrier()
        passed.append(check.__name__)
    dist.destroy_process_group()
    return passed


def test_two_gloo_ranks(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        ranks = [pool.submit(in_process, be_rank, rank, tmp_path) for rank in range(2)]
    assert [str(rank.exception() or "") for rank in ranks] == ["", ""]
    assert [rank.result() for rank in ranks] == [[check.__name__ for check in CHECKS]] * 2


def test_the_example(root, tmp_path):
    printed = run_python(root / "examples/torchrec_planner.py", PLANKEY_CACHE=str(tmp_path))
    assert [line.split()[0] for line in printed.splitlines()] == ["miss", "hit", "miss"]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
