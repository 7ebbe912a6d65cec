"""Trains on two gloo ranks under a pin. Usage: torchrec_resume.py FOLDER (first | resumed)

Both runs report the plan's key, and the state after the third step. The first saves a checkpoint
after its second, and the resumed one loads that, with other bandwidths and another proposer.
"""

import json
import multiprocessing
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.proposers import GreedyProposer, UniformProposer
from torchrec_launch import run_and_exit

import plankey
import plankey.torch
from plankey.torchrec import CachedPlanner

ROWS = {"users": 500, "films": 40, "tags": 90}
SHARDERS = [EmbeddingBagCollectionSharder()]


def bags(rows=ROWS):
    tables = [
        torchrec.EmbeddingBagConfig(count, embedding_dim=16, name=name, feature_names=[name])
        for name, count in rows.items()
    ]
    module = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(torch.optim.Adagrad, module.parameters(), {"lr": 0.1})
    return torch.nn.Sequential(module)


def planner(is_first):
    kinds = {"sharding_types": ["table_wise", "column_wise"], "min_partition": 8}
    return EmbeddingShardingPlanner(
        Topology(2, "cpu", ddr_mem_bw=1e7 if is_first else 1e3, intra_host_bw=1e9),
        constraints={name: ParameterConstraints(**kinds) for name in ROWS},
        proposer=GreedyProposer() if is_first else UniformProposer(),
    )


def step(model, number):
    ids = (torch.arange(12) * number + dist.get_rank()) % 40
    batch = torchrec.KeyedJaggedTensor(list(ROWS), ids, lengths=torch.full((6,), 2))
    model(batch).values().square().sum().backward()


def local_values(state):
    found = {}
    for name, item in state.items():
        if isinstance(item, dict):
            found[name] = local_values(item)
        elif hasattr(item, "local_shards"):
            found[name] = [shard.tensor.tolist() for shard in item.local_shards()]
    return found


def run(rank, folder, phase):
    dist.init_process_group("gloo", f"file://{folder / phase}.store", rank=rank, world_size=2)
    torch.manual_seed(rank + len(phase))
    is_first = phase == "first"
    # Only the first rank may need the file.
    pin = folder / ("checkpoint/plan.json" if rank == 0 else "elsewhere/plan.json")
    cached = CachedPlanner(planner(is_first), folder / "cache", pin=pin)
    module = bags()
    plan = cached.collective_plan(module, SHARDERS)
    plankey.torch.assert_same_across_ranks(plan)
    report = {"plan": plankey.key(plan).hex(), "hit": cached.last.hit, "drift": cached.last.reason}
    report["unpinned"] = plankey.key(planner(is_first).plan(bags(), SHARDERS)).hex()

    model = DistributedModelParallel(module, plan=plan, sharders=SHARDERS)
    state = {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()["state"]}
    if is_first:
        step(model, 1)
        step(model, 2)
        dcp.save(state, checkpoint_id=folder / "checkpoint")
    else:
        dcp.load(state, checkpoint_id=folder / "checkpoint")
    step(model, 3)
    report["state"] = local_values(state)

    try:
        cached.collective_plan(bags(ROWS | {"ads": 7}), SHARDERS)
    except plankey.UnfitError as error:
        report["refusal"] = str(error)
    (folder / f"{phase}-{rank}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")  # which shares the imports
    ranks = [fork.Process(target=run, args=(r, Path(sys.argv[1]), sys.argv[2])) for r in range(2)]
    run_and_exit(ranks)
