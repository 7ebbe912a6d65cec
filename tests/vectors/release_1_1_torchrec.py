"""release_1_1_torchrec.py FOLDER: the jobs that filled `release-1.1/torchrec`, under release 1.1.

That release stored and pinned a plan with the edits of its callbacks and its subclass in it.
"""

import sys

import torch
import torchrec
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.types import CacheParams

from plankey.torchrec import CachedPlanner


def halve(options):
    for option in options:
        if option.name == "users":
            option.cache_params.load_factor /= 2
        else:
            option.shards[0].rank = (option.shards[0].rank + 1) % 4
    return options


class Halving(EmbeddingShardingPlanner):
    def plan(self, module, sharders):
        plan = super().plan(module, sharders)
        plan.plan[""]["users"].cache_params.load_factor /= 2
        return plan


JOBS = {"stock": {}, "callback": {"callbacks": [halve]}, "subclass": {"kind": Halving}}


def job(world_size=4, kind=EmbeddingShardingPlanner, **more):
    tables = [
        torchrec.EmbeddingBagConfig(rows, embedding_dim=64, name=name, feature_names=[name])
        for name, rows in {"users": 9_000_000, "films": 2_000_000}.items()
    ]
    cached = {
        "compute_kernels": ["fused_uvm_caching"],
        "cache_params": CacheParams(load_factor=0.4),
    }
    constraints = {
        "users": ParameterConstraints(["row_wise"], **cached),
        "films": ParameterConstraints(["table_wise"], ["fused"]),
    }
    topology = Topology(world_size, "cuda", hbm_cap=16 << 30, ddr_cap=64 << 30, local_world_size=2)
    model = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    return kind(topology, constraints=constraints, **more), model, [EmbeddingBagCollectionSharder()]


if __name__ == "__main__":
    for name, arguments in JOBS.items():
        planner, *inputs = job(**arguments)
        pin = f"{sys.argv[1]}/{name}.pin.json"
        CachedPlanner(planner, f"{sys.argv[1]}/cache", pin=pin).plan(*inputs)
