"""Plans MLPerf's DLRM tables for 8 GPUs, as a first run, a restart and a move to larger GPUs.

It needs no GPU. Plans go to PLANKEY_CACHE, or ~/.cache/plankey, so a second run hits three times.
"""

import logging
import sys
import warnings

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
from torchrec.distributed.types import ShardingPlan

from plankey.torchrec import CachedPlanner

# fmt: off
ROWS = [
    40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10, 2209,
    11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36,
]
# fmt: on


def plan_for(hbm_gib: int) -> ShardingPlan:
    tables = [
        EmbeddingBagConfig(rows, embedding_dim=128, name=f"cat_{i}", feature_names=[f"ids_{i}"])
        for i, rows in enumerate(ROWS)
    ]
    model = torch.nn.ModuleDict(
        {"sparse": EmbeddingBagCollection(tables, device=torch.device("meta"))}
    )
    topology = Topology(world_size=8, compute_device="cuda", hbm_cap=hbm_gib << 30)
    planner = CachedPlanner(EmbeddingShardingPlanner(topology, batch_size=8192))
    # In a training job: planner.collective_plan(model, sharders, process_group).
    return planner.plan(model, [EmbeddingBagCollectionSharder()])


if __name__ == "__main__":
    # Show plankey's line for each call, and none of TorchRec's advice.
    warnings.simplefilter("ignore")
    logging.getLogger().setLevel(logging.ERROR)
    log = logging.getLogger("plankey")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    log.propagate = False

    first = plan_for(80)
    assert plan_for(80) == first
    plan_for(141)
