"""One of three gloo ranks: dcp_ranks.py DIRECTORY RANK. Prints each case that passes."""

import contextlib
import datetime
import itertools
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from dcp_support import cached_load, check_miss_then_hit, contents, declare_chunk
from torch.distributed._shard import sharded_tensor
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard, distribute_tensor

import plankey

WORLD = 3
ROOT, RANK = Path(sys.argv[1]), int(sys.argv[2])
LOCALLY = {"src_data_rank": None} if torch.__version__ >= (2, 7) else {}


def whole(scale):
    return torch.arange(35.0).reshape(7, 5) * scale


def table(scale, owners):
    """A ShardedTensor of seven rows, one a shard, with `owners` taking turns."""
    places = [
        sharded_tensor.ShardMetadata([row, 0], [1, 5], f"rank:{owners[row % len(owners)]}/cpu")
        for row in range(7)
    ]
    mine = [
        sharded_tensor.Shard(whole(scale)[row : row + 1].clone(), place)
        for row, place in enumerate(places)
        if place.placement.rank() == RANK
    ]
    metadata = sharded_tensor.ShardedTensorMetadata(places, torch.Size([7, 5]))
    return sharded_tensor.ShardedTensor._init_from_local_shards_and_global_metadata(mine, metadata)


def make_state(size, scale, dim=0):
    def spread(tensor, placement):
        return distribute_tensor(tensor, MESHES[size], [placement], **LOCALLY)

    return {
        "model": {
            "split": spread(whole(scale), Shard(dim)),
            "tiny": spread(whole(scale)[:1].bfloat16(), Shard(0)),  # empty on all ranks but one
            "copied": spread(whole(scale), Replicate()),
            "layers": [whole(scale).T, torch.tensor(scale)],
        },
        "rows": table(scale, range(size)),
        "step": scale,
    }


def any_number_of_ranks_loads_what_any_number_saved():
    for size in range(RANK + 1, WORLD + 1):
        dcp.save(make_state(size, 2), checkpoint_id=ROOT / f"{size}", process_group=GROUPS[size])
    dist.barrier()
    for saved, size, dim in itertools.product([1, 2, 3], range(RANK + 1, WORLD + 1), [0, 1]):
        state, _ = check_miss_then_hit(
            lambda size=size, dim=dim: make_state(size, 0, dim),
            ROOT / f"cache-{saved}-{size}-{dim}",
            checkpoint_id=ROOT / f"{saved}",
            process_group=GROUPS[size],
        )
        assert contents(state) == contents(make_state(size, 2, dim))


def a_rank_may_hold_nothing_of_a_tensor():
    """The default planner then falls back on old names, for a table that is on another rank."""

    def make():
        split = distribute_tensor(whole(0), MESHES[2], [Shard(0)], **LOCALLY)
        return {"rows": table(0, [1]), "model": {"split": split}, "step": 0}

    state, _ = check_miss_then_hit(make, ROOT / "cache", checkpoint_id=ROOT / "3")
    assert contents(state["rows"]) == contents(table(2, [1]))


def dtensors_that_are_alike_may_declare_different_chunks():
    """Each tensor lies wholly on its owner. Rank 0 then loads whole tensors, like its first."""

    def make(owners):
        state = {}
        for name, owner in zip("ab", owners, strict=True):
            rows = 7 * (owner == RANK)
            tensor = DTensor.from_local(
                torch.zeros(rows, 5), MESHES[3], [Shard(0)], shape=(7, 5), stride=(5, 1)
            )
            state[name] = declare_chunk(tensor, 7 * (owner < RANK), rows)
        return state

    saved, path = {"a": whole(1), "b": whole(2)}, ROOT / "whole"
    dcp.save(saved, checkpoint_id=path)
    for owners in [(0, 1), (0, 2), (0, 0)]:
        state = make(owners)
        cached_load(state, ROOT / "uneven", checkpoint_id=path)
        for name, owner in zip("ab", owners, strict=True):
            assert torch.equal(state[name].to_local(), saved[name][: 7 * (owner == RANK)])
        state = {"a": whole(0), "b": whole(0)}
        cached_load(state, ROOT / "uneven", checkpoint_id=path)
        assert contents(state) == contents(saved)


class OnlySharded(dcp.DefaultLoadPlanner):
    def create_local_plan(self):
        names = set()
        for name, value in self.state_dict.items():
            if isinstance(value, DTensor):
                if value.placements[0].is_shard() and value.to_local().numel():
                    names.add(name)
            elif isinstance(value, sharded_tensor.ShardedTensor):
                names.add(name)
        items = super().create_local_plan().items
        return dcp.LoadPlan([item for item in items if item.dest_index.fqn in names])


def a_users_planner_of_sharded_tensors_needs_no_hook():
    for dim in (0, 1):
        check_miss_then_hit(
            lambda dim=dim: make_state(3, 0, dim),
            ROOT / "own",
            OnlySharded,
            checkpoint_id=ROOT / "2",
        )


def ranks_never_share_an_entry():
    _, key = check_miss_then_hit(lambda: {"step": 0}, ROOT / "cache", checkpoint_id=ROOT / "3")
    keys = [None] * WORLD
    dist.all_gather_object(keys, key)
    assert len(set(keys)) == WORLD


def collectives_of(load):
    names = ["gather_object", "scatter_object_list", "all_gather_object", "broadcast_object_list"]
    calls = mock.Mock()
    with contextlib.ExitStack() as patches:
        for name in [*names, "barrier"]:
            spy = patches.enter_context(mock.patch.object(dist, name, wraps=getattr(dist, name)))
            calls.attach_mock(spy, name)
        result = load()
    return [call[0] for call in calls.mock_calls], result


def a_hit_a_miss_and_a_broken_cache_make_the_same_collective_calls():
    cache = ROOT / "mixed"
    cached_load(make_state(3, 0), cache, checkpoint_id=ROOT / "2")
    mine = [cache, plankey.Cache(ROOT / "empty"), ROOT / "3/.metadata/cache"][RANK]
    state = make_state(3, 0)
    stock, _ = collectives_of(lambda: dcp.load(make_state(3, 0), checkpoint_id=ROOT / "2"))
    ours, (outcome, _) = collectives_of(lambda: cached_load(state, mine, checkpoint_id=ROOT / "2"))
    assert ours == stock != []
    assert (outcome.hit, bool(outcome.reason)) == (RANK == 0, RANK == 2)
    assert contents(state) == contents(make_state(3, 2))


def one_ranks_error_reaches_ranks_that_hit():
    cached_load({"step": 0}, ROOT / "cache", checkpoint_id=ROOT / "1")
    for _ in range(2):
        with pytest.raises(dcp.CheckpointException, match="Missing key") as caught:
            state = {"absent" if RANK == 1 else "step": 0}
            cached_load(state, ROOT / "cache", checkpoint_id=ROOT / "1")
        assert list(caught.value.failures) == [1]


def each_rank_may_have_its_own_metadata():
    dcp.save({"mine": whole(RANK + 1)}, checkpoint_id=ROOT / "local", use_collectives=False)
    dist.barrier()
    assert not (ROOT / "local/.metadata").exists()
    state, _ = check_miss_then_hit(
        lambda: {"mine": whole(0)}, ROOT / "cache", checkpoint_id=ROOT / "local"
    )
    assert torch.equal(state["mine"], whole(RANK + 1))


CASES = [
    any_number_of_ranks_loads_what_any_number_saved,
    a_rank_may_hold_nothing_of_a_tensor,
    dtensors_that_are_alike_may_declare_different_chunks,
    a_users_planner_of_sharded_tensors_needs_no_hook,
    ranks_never_share_an_entry,
    a_hit_a_miss_and_a_broken_cache_make_the_same_collective_calls,
    one_ranks_error_reaches_ranks_that_hit,
]
if torch.__version__ >= (2, 9):
    CASES.append(each_rank_may_have_its_own_metadata)

dist.init_process_group(
    "gloo", (ROOT / "rendezvous").as_uri(), datetime.timedelta(minutes=3), WORLD, RANK
)
MESHES = {size: DeviceMesh("cpu", list(range(size))) for size in (1, 2, 3)}
GROUPS = {size: dist.new_group(list(range(size))) for size in (1, 2, 3)}
for case in CASES:
    case()
    dist.barrier()
    print(case.__name__, flush=True)
dist.destroy_process_group()
print("done")
