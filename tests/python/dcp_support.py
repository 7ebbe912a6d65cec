"""What the checkpoint tests share."""

import pickle
from unittest import mock

import pytest
import torch
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.checkpoint import DefaultLoadPlanner
from torch.distributed.checkpoint import load as stock_load
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, Metadata
from torch.distributed.tensor import DTensor

import plankey.dcp


def since(*release):
    """Marks a test of something that earlier releases of torch do not have."""
    return pytest.mark.applies(torch.__version__ >= release)


def declare_chunk(tensor, row, rows):
    """As Megatron-FSDP makes its uneven shards: the local tensor says where it lies."""
    chunk = ChunkStorageMetadata(torch.Size([row, 0]), torch.Size([rows, tensor.shape[1]]))
    tensor._local_tensor.__create_chunk_list__ = lambda: [chunk]
    return tensor


def contents(value):
    """This rank's part of a state dict, in a form that `==` compares exactly."""
    if isinstance(value, ShardedTensor):
        return [contents(shard.tensor) for shard in value.local_shards()]
    if isinstance(value, DTensor):
        return contents(value.to_local())
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.tolist()
    if hasattr(value, "state_dict"):
        return contents(value.state_dict())
    if isinstance(value, dict):
        return [(name, contents(item)) for name, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [contents(item) for item in value]
    return value


def cached_load(state, cache, planner=None, **options):
    """Loads, and returns the outcome and whether any metadata was unpickled."""
    unpickled = []

    def spy(real):
        def call(*arguments, **keywords):
            value = real(*arguments, **keywords)
            unpickled.append(isinstance(value, Metadata))
            return value

        return call

    planner = plankey.dcp.CachedLoadPlanner(planner, cache=cache)
    with mock.patch.multiple(pickle, load=spy(pickle.load), loads=spy(pickle.loads)):
        plankey.dcp.load(state, planner=planner, **options)
    return planner.last, any(unpickled)


def check_miss_then_hit(make_state, cache, make_planner=DefaultLoadPlanner, **options):
    """Both must give what torch's own load gives, by the same plan. Returns that state and key."""
    plans = []

    def recording():
        planner = make_planner()
        finish = planner.finish_plan
        # By repr, since the equality of an index ignores its hint.
        planner.finish_plan = lambda plan: plans.append(repr(plan)) or finish(plan)
        return planner

    expected = make_state()
    stock_load(expected, planner=recording(), **options)
    for hit in (False, True):
        state = make_state()
        outcome, unpickled = cached_load(state, cache, recording(), **options)
        assert (outcome.hit, outcome.reason, unpickled) == (hit, "", not hit)
        assert contents(state) == contents(expected)
        assert plans[-1] == plans[0]
    return expected, outcome.key
