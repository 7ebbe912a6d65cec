"""Equal request keys always mean equal context keys."""

import random

import numpy as np
import pytest
import torch
import torchrec
from torch import nn
from torchrec.distributed import embedding_tower_sharding as towers
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import enumerators, proposers, shard_estimators, types
from torchrec.distributed.types import CacheParams, DataType, PipelineType
from torchrec.modules.embedding_tower import EmbeddingTower, EmbeddingTowerCollection
from torchrec_jobs import GIB, META, Job, bags, configs, heuristical, stats, topology

from plankey.torchrec._halves import Finished, around
from plankey.torchrec._lookup import keys_of as keys_of_search

# The first value of each is the starting point. Many differ in ways that must not count.
KNOBS = {
    "layout": ["bags", "sequences", "nested", "renamed", "both", "towers", "towers regrouped"],
    "rows": [(4800, 24), (24, 4800), (4800, 48), (4800, 24, 12)],
    "dim": [128, 256],
    "weighted": [False, True],
    "dtype": [torch.float32, torch.float16, torch.bfloat16],
    "buckets": [None, 4, 6],
    "dense": [8, 9, 20_000],
    "optimizer": [None, torch.optim.SGD, torch.optim.Adam, torchrec.optim.RowWiseAdagrad],
    "fused_params": [
        None,
        {},
        {"learning_rate": 0.5},
        {"cache_load_factor": 0.5},
        {"prefetch_pipeline": True},
    ],
    "sharding_types": [None, [], ["table_row_wise", "row_wise"], ["row_wise", "table_row_wise"]],
    "pooling_factors": [[1.0], [1], [np.float32(1)], [3.3], [np.float32(3.3)], [1.0, 1.0]],
    "min_partition": [None, 32, 64],
    "batch_sizes": [None, [512], [64]],
    "cache_params": [None, CacheParams(), CacheParams(load_factor=0.3, stats=stats(height=4800))],
    "output_dtype": [None, DataType.FP16],
    "device_group": [None, "cuda", "cpu"],
    "constrained": ["t0", "t1", "absent"],
    "constraints_for": ["all", "planner", "enumerator", "estimators", "planner and enumerator"],
    "world_size": [4, 2],
    "local_world_size": [2, 1],
    "pod_size": [None, 1, 2],
    "hbm": [80 * GIB, 80.0 * GIB, 80 * GIB + 4096, 40 * GIB],
    "ddr": [150 * GIB, 150 * GIB - 5, 100 * GIB],
    "ssd": [GIB, 0],
    "uneven": [None, 0, GIB // 10, GIB // 10 + 50_000_000],
    "estimators_bandwidth": [None, 1e8],
    "estimators_ddr": [0, 5],
    "batch_size": [512, np.int64(512), 64],
    "enumerators_batch_size": [512, 64],
    "exact_order": [False, True],
    "inference": [False, True],
    "pipeline": [PipelineType.NONE, PipelineType.TRAIN_SPARSE_DIST],
    "percentage": [0.15, 0.2],
    "proposer": [proposers.GreedyProposer, proposers.EmbeddingOffloadScaleupProposer],
    "salt": [None, "00", "01"],
}


def make_model(k):
    more = {"use_virtual_table": True, "total_num_buckets": k["buckets"]} if k["buckets"] else {}

    def pooled(prefix="t"):
        return bags(k["rows"], k["dim"], k["weighted"], prefix=prefix, **more)

    def sequences():
        tables = configs(k["rows"], k["dim"], torchrec.EmbeddingConfig, **more)
        return torchrec.EmbeddingCollection(tables, device=META)

    def grouped(*groups):
        tables = configs((400, 400, 400), k["dim"])
        parts = [torchrec.EmbeddingBagCollection(tables[a:b], device=META) for a, b in groups]
        return EmbeddingTowerCollection([EmbeddingTower(part, nn.Identity()) for part in parts])

    layouts = {
        "bags": lambda: {"a": pooled()},
        "sequences": lambda: {"a": sequences()},
        "nested": lambda: {"a": nn.Sequential(pooled()), "b": pooled("u")},
        "renamed": lambda: {"b": pooled()},
        "both": lambda: {"a": pooled(), "b": sequences()},
        "towers": lambda: {"a": grouped((0, 1), (1, 3))},
        "towers regrouped": lambda: {"a": grouped((0, 2), (2, 3))},
    }
    module = nn.ModuleDict(layouts[k["layout"]]()).to(k["dtype"])
    for parameter in module.parameters() if k["optimizer"] else ():
        parameter._optimizer_classes = [k["optimizer"]]
    module["dense"] = nn.Linear(k["dense"], k["dense"], device=META)
    return module


def make_topology(k, less_ddr=0, **more):
    size = k["world_size"]
    if k["uneven"] is not None:
        sizes = [k["hbm"] + k["uneven"]] + [k["hbm"]] * (size - 1)
        more["custom_topology_data"] = types.CustomTopologyData({"hbm_cap": sizes}, size)
    caps = {"hbm_cap": k["hbm"], "ddr_cap": k["ddr"] - less_ddr, "ssd_cap": k["ssd"]}
    layout = {name: k[name] for name in ("local_world_size", "pod_size")}
    return topology(size, **caps, **layout, **more)


def make_job(k):
    fields = {name: k[name] for name in vars(types.ParameterConstraints()) if name in k}
    constraints = {k["constrained"]: types.ParameterConstraints(**fields)}

    def seen_by(who):
        return constraints if who in k["constraints_for"] or k["constraints_for"] == "all" else None

    more = {"inter_host_bw": k["estimators_bandwidth"]} if k["estimators_bandwidth"] else {}
    estimated = make_topology(k, k["estimators_ddr"], **more), seen_by("estimators")
    estimators = [
        shard_estimators.EmbeddingPerfEstimator(*estimated, is_inference=k["inference"]),
        shard_estimators.EmbeddingStorageEstimator(*estimated, pipeline_type=k["pipeline"]),
    ]
    kinds = (
        EmbeddingBagCollectionSharder,
        EmbeddingCollectionSharder,
        towers.EmbeddingTowerCollectionSharder,
    )
    return Job(
        make_model(k),
        [kind(k["fused_params"]) for kind in kinds],
        topology=make_topology(k),
        batch_size=k["batch_size"],
        constraints=seen_by("planner"),
        enumerator=enumerators.EmbeddingEnumerator(
            make_topology(k),
            k["enumerators_batch_size"],
            seen_by("enumerator"),
            estimators,
            k["exact_order"],
        ),
        storage_reservation=heuristical(k["percentage"]),
        proposer=k["proposer"](),
    )


def keys_of(knobs):
    def stop(search):
        keys = keys_of_search(search, knobs["salt"])
        request = keys.request()
        try:
            search_space = search.enumerate()
        except (AssertionError, RuntimeError, ValueError) as refusal:
            raise Finished((request.context.key(), type(refusal))) from None
        assert request.predicts(search_space)
        raise Finished((request.context.key(), keys.context(search_space).key()))

    job = make_job(knobs)
    return around(type(job.planner).plan, job.planner, job.module, job.sharders, stop)


@pytest.mark.parametrize("seed", range(4))
def test_equal_requests_have_equal_contexts(seed):
    """Tries every single change to one job, which is random for all seeds but the first."""
    rng = random.Random(seed)
    start = {name: values[0] for name, values in KNOBS.items()}
    for name in rng.sample(sorted(KNOBS), 10 if seed else 0):
        start[name] = rng.choice(KNOBS[name])
    start["batch_sizes"] = None  # With two pooling factors, the enumerator would refuse every job.

    seen, repeats = {}, 0
    for name, values in KNOBS.items():
        for value in values:
            if value is start[name] and seen:
                continue
            request, context = keys_of({**start, name: value})
            repeats += request in seen
            earlier = seen.setdefault(request, (context, name, value))
            assert earlier[0] == context, (earlier[1:], name, value)
    assert repeats >= 5
    assert len({context for context, *_ in seen.values()}) >= 25
