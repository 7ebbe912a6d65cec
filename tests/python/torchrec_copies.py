"""Plans with each copy of TorchRec that is named on standard input, and prints what happened.

Each runs in a fork, so that PyTorch is imported once.
"""

import importlib
import json
import logging
import os
import sys

# What TorchRec takes longest to import.
LIBRARIES = ("fbgemm_gpu", "tensordict", "torch._dynamo", "torch.distributed.checkpoint")


def plan(root, cache, part):
    sys.path.insert(0, root)
    import torchrec
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec_generated import KNOBS, generate
    from torchrec_jobs import Job, bags, model

    assert torchrec.__file__.startswith(root)

    def stock(**fused):
        return Job(model(bags((900_000, 200_000, 3000))), [EmbeddingBagCollectionSharder(fused)])

    makers = {"stock": stock, "adam": lambda: stock(optimizer="adam"), "lr": lambda: stock(lr=1)}
    make = makers.get(part) or (lambda: generate(part, dict.fromkeys(KNOBS, 1)))
    job = make()
    outcome = job.run(cache)
    found = {"hit": outcome.hit, "reason": outcome.reason, "enumerated": job.enumerated}
    return {**found, "plan": repr(job.plan), "uncached": repr(make().uncached())}


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    for name in LIBRARIES:
        importlib.import_module(name)
    for root, cache, parts in json.load(sys.stdin):
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            print(json.dumps([plan(root, cache, part) for part in parts]), flush=True)
            os._exit(0)
