"""release_job.py CACHE CHECKPOINT: the job that filled `cache-v1-jobs`, under release 1.0.

It uses only what that release offers.
"""

import sys

import torch
import torch.distributed.checkpoint as dcp
import torchrec
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology

import plankey
from plankey.dcp import CachedLoadPlanner, CachedReader
from plankey.torchrec import CachedPlanner

WEIGHTS = torch.arange(12.0).reshape(3, 4)


def plan(cache, batch_size=512):
    """The plan's placements, and the outcome."""
    tables = [
        torchrec.EmbeddingBagConfig(rows, embedding_dim=64, name=name, feature_names=[name])
        for name, rows in {"users": 90_000_000, "films": 2_000_000, "days": 7}.items()
    ]
    model = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    topology = Topology(4, "cuda", hbm_cap=16 << 30, ddr_cap=64 << 30, local_world_size=2)
    planner = CachedPlanner(EmbeddingShardingPlanner(topology, batch_size), cache)
    (placed,) = planner.plan(model, [EmbeddingBagCollectionSharder()]).plan.values()
    return {name: [at.sharding_type, at.ranks] for name, at in placed.items()}, planner.last


def load(cache, checkpoint):
    """The weights, and the outcome."""
    state, planner = {"weights": torch.zeros(3, 4)}, CachedLoadPlanner(cache=cache)
    dcp.load(state, storage_reader=CachedReader(checkpoint), planner=planner)
    return state["weights"], planner.last


if __name__ == "__main__":
    dcp.save({"weights": WEIGHTS}, checkpoint_id=sys.argv[2])
    with plankey.Cache(sys.argv[1]) as cache:
        print(plan(cache), load(cache, sys.argv[2]), sep="\n")
