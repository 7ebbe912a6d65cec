"""One rank's load of a checkpoint of 1,000 tensors that 512 ranks saved, against torch's own.

The rank's data file is real. The other 511 ranks are stood in for by torch's fake process group,
and by their entries in `.metadata`, which repeat this rank's at their own offsets.
"""

import dataclasses
import gc
import pickle
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from timing import at_least, at_most
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.tensor import DeviceMesh, DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import plankey.dcp

TENSORS, RANKS, ROWS, COLUMNS = 1000, 512, 4, 16


class OnlyFloats(dcp.DefaultLoadPlanner):
    """It reads the state dict, so the key covers all but the elements of each tensor."""

    def create_local_plan(self):
        floats = {fqn for fqn, tensor in self.state_dict.items() if tensor.is_floating_point()}
        items = super().create_local_plan().items
        return dcp.LoadPlan([item for item in items if item.dest_index.fqn in floats])


def name(index):
    return f"layers.{index}.weight"


def write_checkpoint(path, shards):
    dcp.save(dict(shards), checkpoint_id=path, no_dist=True)
    metadata = dcp.FileSystemReader(path).read_metadata()
    for index, fqn in enumerate(shards):
        tensor = metadata.state_dict_metadata[fqn]
        place = metadata.storage_data[MetadataIndex(fqn, (0, 0))]
        tensor.size = torch.Size((RANKS * ROWS, COLUMNS))
        for rank in range(1, RANKS):
            offsets = torch.Size((rank * ROWS, 0))
            tensor.chunks.append(ChunkStorageMetadata(offsets, torch.Size((ROWS, COLUMNS))))
            moved = dataclasses.replace(place, relative_path=f"__{rank}_0.distcp")
            metadata.storage_data[MetadataIndex(name(index), offsets, rank)] = moved
    (path / ".metadata").write_bytes(pickle.dumps(metadata))


def main(root):
    shards = {name(i): torch.rand(ROWS, COLUMNS) for i in range(TENSORS)}
    path, cache = root / "checkpoint", plankey.Cache(root / "cache")
    gc.disable()
    write_checkpoint(path, shards)
    gc.enable()
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=RANKS)
    mesh = DeviceMesh("cpu", list(range(RANKS)))
    state = {
        fqn: DTensor.from_local(torch.empty(ROWS, COLUMNS), mesh, [Shard(0)]) for fqn in shards
    }

    def stock():
        dcp.load(state, checkpoint_id=path, no_dist=True)

    def stock_without_collector():
        gc.disable()
        stock()
        gc.enable()

    def cached(expect_hit, make_planner=dcp.DefaultLoadPlanner):
        planner = plankey.dcp.CachedLoadPlanner(make_planner(), cache=cache)
        plankey.dcp.load(state, checkpoint_id=path, planner=planner, no_dist=True)
        assert planner.last.hit == expect_hit

    def timed(load, *arguments):
        for tensor in state.values():
            tensor.to_local().zero_()
        gc.collect()
        start = time.perf_counter()
        load(*arguments)
        seconds = time.perf_counter() - start
        assert all(torch.equal(state[fqn].to_local(), shards[fqn]) for fqn in shards)
        return seconds

    rounds = []
    for _ in range(3):
        cache.gc(max_size=0)
        miss = timed(cached, False)
        hit = statistics.median(timed(cached, True) for _ in range(3))
        rounds.append((miss, hit, timed(stock), timed(stock_without_collector)))
    miss, hit, plain, uncollected = map(statistics.median, zip(*rounds, strict=True))
    timed(cached, False, OnlyFloats)
    own = statistics.median(timed(cached, True, OnlyFloats) for _ in range(3))
    size = (path / ".metadata").stat().st_size / 2**20
    what = f"checkpoint load, {TENSORS} x {RANKS} chunks, {size:.0f} MiB of metadata"
    at_least(f"{what}: stock / hit", plain, hit, 20)
    at_least(f"{what}: stock with the collector off / hit", uncollected, hit, 4)
    at_most(f"{what}: hit with one's own planner / hit", own, hit, 2)
    at_most(f"{what}: miss / stock", miss, plain, 1)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "torch.distributed is")
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
