"""plankey.hash_sha256_to_int as the `hash_function` of TorchRec's own planner hash."""

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import ParameterConstraints, Topology
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import hash_planner_context_inputs
from torchrec.distributed.types import CacheAlgorithm, CacheParams

import plankey


def torchrec_hash(rows=1000, load_factor=0.5):
    table = EmbeddingBagConfig(name="t", num_embeddings=rows, embedding_dim=8, feature_names=["f"])
    model = torch.nn.Sequential(EmbeddingBagCollection([table], device=torch.device("meta")))
    topology, sharders = Topology(2, "cuda"), [EmbeddingBagCollectionSharder()]
    cache_params = CacheParams(CacheAlgorithm.LFU, load_factor)
    constraints = {"t": ParameterConstraints(cache_params=cache_params)}
    enumerator = EmbeddingEnumerator(topology, 64, constraints)
    enumerator.enumerate(model, sharders)
    reservation = FixedPercentageStorageReservation(0.1)
    reservation.reserve(topology, 64, model, sharders)
    return hash_planner_context_inputs(
        topology, 64, enumerator, reservation, None, hash_function=plankey.hash_sha256_to_int
    )


def test_equal_inputs_give_one_integer_and_others_another():
    assert torchrec_hash() == torchrec_hash() < 2**256
    assert len({torchrec_hash(), torchrec_hash(rows=2000), torchrec_hash(load_factor=0.2)}) == 3
