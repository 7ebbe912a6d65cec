"""Trains under a pin that adapts, and resumes if there is a checkpoint. Usage: FOLDER RANKS

A run that resumes has one more table. The first rank prints what it saw.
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
from torchrec_launch import run_and_exit

import plankey.torch
from plankey.torchrec import install

SHARDERS = [EmbeddingBagCollectionSharder()]


def job(rows, world_size):
    tables = [
        torchrec.EmbeddingBagConfig(count, embedding_dim=32, name=name, feature_names=[name])
        for name, count in rows.items()
    ]
    bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, bags.parameters(), {"lr": 0.1})
    kinds = {"sharding_types": ["table_wise", "column_wise"], "min_partition": 16}
    constraints = {name: ParameterConstraints(**kinds) for name in rows}
    planner = EmbeddingShardingPlanner(Topology(world_size, "cpu"), constraints=constraints)
    return planner, torch.nn.Sequential(bags)


def kinds_of(plan):
    return {name: [table.sharding_type, len(table.ranks)] for name, table in plan.plan["0"].items()}


def run(rank, folder, world_size):
    store = f"file://{folder}/{world_size}.store"
    dist.init_process_group("gloo", store, rank=rank, world_size=world_size)
    torch.manual_seed(rank + world_size)
    resumes = (folder / "checkpoint").exists()
    rows = {"users": 500, "films": 40, "tags": 90} | ({"ads": 70} if resumes else {})
    planner, module = job(rows, world_size)
    report = {"unpinned": kinds_of(planner.plan(module, SHARDERS))}
    planner, module = job(rows, world_size)
    with install(folder / "cache", pin=folder / "plan.json", adapt=True) as installed:
        plan = planner.collective_plan(module, SHARDERS)
    plankey.torch.assert_same_across_ranks(plan)
    report |= {"kinds": kinds_of(plan), "reason": installed.last.reason}

    model = DistributedModelParallel(module, plan=plan, sharders=SHARDERS)
    state = {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()["state"]}
    if resumes:
        dcp.load(
            state,
            checkpoint_id=folder / "checkpoint",
            planner=dcp.DefaultLoadPlanner(allow_partial_load=True),
        )
        report["loaded"] = plankey.torch.fingerprint(state, group=dist.group.WORLD).tensors
    for number in (1, 2):
        ids = (torch.arange(4 * len(rows)) * number + rank) % 40
        batch = torchrec.KeyedJaggedTensor(list(rows), ids, lengths=torch.full((2 * len(rows),), 2))
        model(batch).values().square().sum().backward()
    report["saved"] = plankey.torch.fingerprint(state, group=dist.group.WORLD).tensors
    dcp.save(state, checkpoint_id=folder / ("later" if resumes else "checkpoint"))
    if rank == 0:
        print(json.dumps(report), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    fork, count = multiprocessing.get_context("fork"), int(sys.argv[2])  # which shares the imports
    ranks = [fork.Process(target=run, args=(r, Path(sys.argv[1]), count)) for r in range(count)]
    run_and_exit(ranks)
