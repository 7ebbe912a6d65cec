"""A training script that knows nothing of plankey. With `hang`, it never ends by itself."""

import json
import os
import sys
import time

import torch
import torch.distributed as dist
import torchrec
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
tables = [
    torchrec.EmbeddingBagConfig(rows, embedding_dim=16, name=name, feature_names=[name])
    for name, rows in (("users", 5000), ("films", 40))
]
bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
settings = {"learning_rate": 0.1}


def slow_down(options):
    settings["learning_rate"] /= 2 * len(options)
    return options


module, sharders = torch.nn.Sequential(bags), [EmbeddingBagCollectionSharder(settings)]
plan = EmbeddingShardingPlanner(callbacks=[slow_down]).collective_plan(module, sharders)
model = torchrec.distributed.DistributedModelParallel(module, plan=plan, sharders=sharders)

batch = torchrec.KeyedJaggedTensor(
    ["users", "films"], torch.arange(8) + rank, lengths=torch.full((4,), 2)
)
before = model(batch).values()
before.square().sum().backward()
after = model(batch).values()
step = {"rank": rank, "plan": str(model.plan), "before": before.tolist(), "after": after.tolist()}
step["rate"] = settings["learning_rate"]
os.write(1, f"{json.dumps([os.getpid(), step])}\n".encode())
if sys.argv[1:] == ["hang"]:
    time.sleep(600)
dist.barrier()
os._exit(0)  # Tearing PyTorch down takes over a second.
