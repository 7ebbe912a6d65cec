"""A loaded plan equals the planned one in every field."""

import dataclasses
import json
import sys
import tempfile

import pytest
import torch
import torchrec
from fbgemm_gpu.split_table_batched_embeddings_ops_common import KVZCHTBEConfig
from fbgemm_gpu.split_table_batched_embeddings_ops_training import MultiPassPrefetchConfig
from torch import nn
from torchrec.distributed import embedding_tower_sharding as towers
from torchrec.distributed import types
from torchrec.distributed.embedding_types import EmbeddingComputeKernel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import enumerators, shard_estimators
from torchrec.distributed.planner.storage_reservations import InferenceStorageReservation
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.modules import embedding_tower, mc_embedding_modules, mc_modules
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.quant import embedding_modules as quant
from torchrec_jobs import (
    META,
    Job,
    bags,
    configs,
    constrain,
    model,
    offloaded,
    scale_up,
    spelled_out,
    stats,
    topology,
)

import plankey

TABLES = ("t0", "t1", "t2")
SHARDING_TYPES = [kind.value for kind in types.ShardingType]
QUANT_KERNELS = [k.value for k in EmbeddingComputeKernel if k.value.startswith("quant")]
# Data-parallel tables take the dense kernel, and TorchRec cannot estimate the rest for CUDA.
OTHERS = (*QUANT_KERNELS, "dense", "customized_kernel", "unfused_tpu")
KERNELS = [k.value for k in EmbeddingComputeKernel if k.value not in OTHERS]


@dataclasses.dataclass(frozen=True)
class Reporter:
    interval: int
    columns: frozenset
    names: dict


def loads_equal(make, cache, by_request=True):
    """Through the cache and through a pin. Returns the loaded shardings."""
    expected = spelled_out(make().uncached())
    first, second = make(), make()
    miss, hit = first.run(cache), second.run(cache)
    assert miss.shared, miss.reason
    assert hit.hit
    assert second.enumerated != by_request
    assert spelled_out(first.plan) == spelled_out(second.plan) == expected
    assert make().run(cache, verify=True).hit
    writer, pinned = make(), make()
    with tempfile.TemporaryDirectory() as folder:
        writer.run(cache, pin=f"{folder}/pin.json")
        served = pinned.run(f"{folder}/no cache", pin=f"{folder}/pin.json")
    assert (served.hit, served.key, served.reason) == (True, hit.key, "")
    assert spelled_out(pinned.plan) == expected
    assert plankey.key(pinned.plan) == plankey.key(first.plan)
    return [sharding for module in second.plan.plan.values() for sharding in module.values()]


def with_defaults(sparse, **planner):
    return Job(model(sparse), get_default_sharders(), **planner)


def sequences():
    return torchrec.EmbeddingCollection(configs(kind=torchrec.EmbeddingConfig), device=META)


def tower(prefix="t"):
    return embedding_tower.EmbeddingTower(bags(prefix=prefix), nn.Identity(), META)


def processed():
    lengths = {f"{table}_ids": 10 for table in TABLES}
    weights = PositionWeightedModuleCollection(lengths, device=META)
    return FeatureProcessedEmbeddingBagCollection(bags(weighted=True), weights)


def collisions(kind, wrapper, collection):
    tables = configs((400, 800), kind=kind)
    modules = {
        table.name: mc_modules.MCHManagedCollisionModule(
            table.num_embeddings, META, mc_modules.LFU_EvictionPolicy(), 2, buckets=4
        )
        for table in tables
    }
    managed = mc_modules.ManagedCollisionCollection(modules, tables)
    return wrapper(collection(tables, device=META), managed)


def quantized(data_type=types.DataType.INT8, constraints=None):
    tables = configs((1000, 64), data_type=data_type)
    sparse = quant.EmbeddingBagCollection(tables, is_weighted=False, device=META)
    estimators = [
        shard_estimators.EmbeddingPerfEstimator(topology(), is_inference=True),
        shard_estimators.EmbeddingStorageEstimator(topology(), is_inference=True),
    ]
    return with_defaults(
        sparse,
        enumerator=enumerators.EmbeddingEnumerator(topology(), 512, constraints, estimators),
        storage_reservation=InferenceStorageReservation(0.05),
    )


MODELS = {
    "sequences": lambda: with_defaults(sequences()),
    "tower": lambda: Job(model(tower()), [towers.EmbeddingTowerSharder()]),
    "tower collection": lambda: Job(
        model(embedding_tower.EmbeddingTowerCollection([tower("a"), tower("b")])),
        [towers.EmbeddingTowerCollectionSharder()],
    ),
    "feature processors": lambda: with_defaults(processed()),
    "managed collision bags": lambda: with_defaults(
        collisions(
            torchrec.EmbeddingBagConfig,
            mc_embedding_modules.ManagedCollisionEmbeddingBagCollection,
            torchrec.EmbeddingBagCollection,
        )
    ),
    "managed collision sequences": lambda: with_defaults(
        collisions(
            torchrec.EmbeddingConfig,
            mc_embedding_modules.ManagedCollisionEmbeddingCollection,
            torchrec.EmbeddingCollection,
        )
    ),
    "int8": quantized,
    "int4": lambda: quantized(types.DataType.INT4),
    "the root module": lambda: Job(bags()),
    "several modules": lambda: with_defaults(nn.Sequential(bags(), sequences(), bags())),
    "CPU": lambda: Job(topology=topology(2, "cpu")),
    "every default": lambda: Job(model(bags((500,))), proposer=None, stats=None),
    "another device's table": lambda: Job(constraints=constrain(device_group="cpu")),
    "odd names": lambda: Job(nn.ModuleDict({"é \x1b[2J": bags(prefix="表 $")})),
}


@pytest.mark.parametrize("kind", MODELS)
def test_each_kind_of_model(kind, tmp_path):
    assert loads_equal(MODELS[kind], tmp_path)


@pytest.mark.parametrize("kind", SHARDING_TYPES)
def test_each_sharding_type(kind, tmp_path):
    def make():
        return Job(constraints=constrain(*TABLES, sharding_types=[kind], min_partition=64))

    assert {sharding.sharding_type for sharding in loads_equal(make, tmp_path)} == {kind}


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel(kernel, tmp_path):
    class Offering(EmbeddingBagCollectionSharder):
        def compute_kernels(self, sharding_type, compute_device_type):
            return ["fused", kernel]

    stock = kernel in EmbeddingBagCollectionSharder().compute_kernels("row_wise", "cuda")

    def make():
        constraints = constrain(compute_kernels=[kernel], sharding_types=["row_wise"])
        return Job(sharders=None if stock else [Offering()], constraints=constraints)

    assert kernel in {sharding.compute_kernel for sharding in loads_equal(make, tmp_path)}


@pytest.mark.parametrize("kernel", QUANT_KERNELS)
def test_each_quantized_kernel(kernel, tmp_path):
    def make():
        return quantized(constraints=constrain(compute_kernels=[kernel]))

    assert kernel in {sharding.compute_kernel for sharding in loads_equal(make, tmp_path)}


def test_nothing_to_shard(tmp_path):
    assert loads_equal(lambda: Job(nn.Linear(4, 4)), tmp_path) == []


def every_field():
    return constrain(
        cache_params=types.CacheParams(
            algorithm=types.CacheAlgorithm.LFU,
            load_factor=0.1 + 0.2,
            reserved_memory=2.0,
            precision=types.DataType.FP16,
            prefetch_pipeline=True,
            multipass_prefetch_config=MultiPassPrefetchConfig(num_passes=3),
        ),
        enforce_hbm=False,
        stochastic_rounding=True,
        bounds_check_mode=types.BoundsCheckMode.FATAL,
        output_dtype=types.DataType.BF16,
        key_value_params=types.KeyValueParams(
            ps_hosts=(("::1", 2000), ("::1", 2001)),
            stats_reporter_config=Reporter(3, frozenset({"a", "b"}), {1: [], "type": ()}),
            kvzch_tbe_config=KVZCHTBEConfig(),
        ),
    )


def test_every_field_of_a_constraint(tmp_path):
    constraints = every_field()
    shardings = loads_equal(lambda: Job(constraints=constraints), tmp_path)
    assert shardings[0].bounds_check_mode is types.BoundsCheckMode.FATAL
    assert shardings[0].key_value_params == constraints["t0"].key_value_params


def test_the_stored_form_stays_readable(root, tmp_path):
    def make():
        constraints = every_field() | constrain("t1", sharding_types=["data_parallel"])
        constraints["t0"].sharding_types = ["row_wise"]
        constraints["t0"].key_value_params.kvzch_tbe_config = None
        constraints["t0"].cache_params.stats = stats()
        return Job(model(bags((4000, 3))), constraints=constraints)

    stored = json.loads((root / "tests/vectors/torchrec-plan.json").read_text())
    job = make()
    with plankey.Cache(tmp_path) as cache:
        cache.put(job.key(), plankey.encode(stored))
        assert job.run(cache).hit
    assert spelled_out(job.plan) == spelled_out(make().uncached())


def test_tuned_load_factors_and_live_statistics(tmp_path):
    live = stats()
    cached = loads_equal(lambda: scale_up(live), tmp_path)[0].cache_params
    assert 0.1 < cached.load_factor < 1
    assert cached.stats is live


def test_each_hit_is_made_of_fresh_objects(tmp_path):
    job = Job(constraints=offloaded(stats()))
    job.run(tmp_path)
    expected = spelled_out(job.uncached())
    for _ in range(2):
        job.run(tmp_path)
        assert spelled_out(job.plan) == expected
        sharding = job.plan.plan["sparse"]["t0"]
        sharding.ranks.append(9)
        sharding.cache_params.load_factor = 0.9
        sharding.sharding_spec.shards[0].shard_sizes[0] = 1
        sharding.sharding_spec.shards[0].placement._device = torch.device("cpu")


def name_a_module(plan):
    plan["tables"][0]["params"]["fields"]["output_dtype"] = {"type": "this.s", "fields": {}}


def name_a_function(plan):
    plan["tables"][0]["params"]["fields"]["output_dtype"] = {"type": "builtins.exit", "value": 1}


FOREIGN = {
    "a module": name_a_module,
    "a function": name_a_function,
    "another producer": lambda plan: plan.update(producer="other"),
    "no params": lambda plan: plan["tables"][0].pop("params"),
    "odd params": lambda plan: plan["tables"][0]["params"].update(fields=[1]),
    "another module": lambda plan: plan["tables"][0]["params"].update(module="dense"),
    "ranks in params": lambda plan: plan["tables"][0]["params"]["fields"].update(ranks=[99]),
    "too much memory": lambda plan: plan["tables"][0]["shards"][0]["storage"].update(hbm=1 << 50),
    "a table short": lambda plan: plan["tables"].pop(),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_entry_is_passed_over_and_nothing_is_imported(kind, tmp_path):
    original, job = Job(), Job()
    key = original.run(tmp_path / "original").key
    with plankey.Cache(tmp_path / "original") as cache:
        plan = plankey.decode(cache.get(key))
    FOREIGN[kind](plan)
    with plankey.Cache(tmp_path / "other") as cache:
        cache.put(key, plankey.encode(plan))
        outcome = job.run(cache)
        assert (outcome.hit, outcome.shared) == (False, True)
        assert job.plan == original.plan
        assert Job().run(cache).hit
    assert "this" not in sys.modules
