"""Cases that every rank of a real gloo group runs. As a script, it runs them all.

It imports PyTorch once and forks the ranks, since the import takes longer than all the cases.
"""

import contextlib
import dataclasses
import datetime
import functools
import hashlib
import logging
import multiprocessing
import os
import random
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from small_models import llama
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import (
    FullyShardedDataParallel,
    ShardingStrategy,
    StateDictType,
    fully_shard,
)
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from traced_models import compiled

import plankey
from plankey.torch import (
    DivergenceError,
    Fingerprint,
    _flat,
    _ranks,
    assert_same_across_ranks,
    compare,
    fingerprint,
    hash_gradient,
    hash_model,
    structure,
)

CASES = []


def on(*sizes):
    def register(case):
        CASES.extend((case, size) for size in sizes)
        return case

    return register


@dataclasses.dataclass
class Settings:
    steps: int = 1
    lr = 0.1


def weights():
    torch.manual_seed(0)
    return {
        "even": torch.randn(12, 24),
        "uneven": torch.randn(7, 5).bfloat16(),
        "tiny": torch.randint(0, 99, (1, 2), dtype=torch.int8),
        "cube": torch.randn(5, 4, 3, dtype=torch.float64),
        "empty": torch.empty(0, 3),
    }


def alone(state, **options):
    """The fingerprint that a single process would get."""
    with mock.patch("plankey.torch._ranks.is_distributed", return_value=False):
        return fingerprint(state, **options)


def line():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def spread(state, mesh, *placements):
    return {name: distribute_tensor(value, mesh, placements) for name, value in state.items()}


def is_last():
    return dist.get_rank() == dist.get_world_size() - 1


def flip_a_bit_on_the_last_rank(local):
    if is_last():
        local.view(torch.uint8)[-1, -1] ^= 1


@on(1, 2, 3)
def rows_columns_and_replicas_give_one_fingerprint(directory):
    expected = alone(weights())
    assert fingerprint(weights()) == expected
    for placement in Shard(0), Shard(1), Replicate():
        found = fingerprint(spread(weights(), line(), placement))
        assert (found, found.tensors) == (expected, expected.tensors)
    found.save(directory / "saved.json")
    assert Fingerprint.load(directory / "saved.json") == expected


@on(1, 2, 3)
def a_flipped_bit_on_the_last_rank_names_the_tensor(_):
    for placement in Shard(0), Shard(1):
        state = spread(weights(), line(), placement)
        before = fingerprint(state)
        flip_a_bit_on_the_last_rank(state["uneven"].to_local())
        after = fingerprint(state)
        assert after != before
        assert [change.path for change in before.diff(after)] == ["uneven.digest"]


@on(2, 3)
def diverged_replicas_are_reported_by_name_and_rank(_):
    last = dist.get_world_size() - 1
    state = {**weights(), "replicated": distribute_tensor(torch.ones(2, 2), line(), [Replicate()])}
    flip_a_bit_on_the_last_rank(state["replicated"].to_local())
    flip_a_bit_on_the_last_rank(state["even"])
    state["cube"] = state["cube"].float() if is_last() else state["cube"]
    with pytest.raises(DivergenceError) as raised:
        fingerprint(state)
    assert raised.value.ranks == {"cube": [last], "even": [last], "replicated": [last]}
    assert f"even: replicas have diverged: rank {last} differs from rank 0" in str(raised.value)


@on(4)
def meshes_of_two_dimensions(_):
    mesh, expected = init_device_mesh("cpu", (2, 2)), alone(weights())
    for placements in [
        (Shard(0), Shard(1)),
        (Shard(1), Shard(1)),
        (Replicate(), Shard(0)),
        (_StridedShard(0, split_factor=2), Shard(0)),
        (Shard(0), _StridedShard(1, split_factor=2)),
    ]:
        state = {
            name: distribute_tensor(value, mesh, placements, src_data_rank=None)
            for name, value in weights().items()
        }
        assert fingerprint(state) == expected, placements


@on(2, 3)
def a_flattened_view_holds_many_boxes(_):
    whole = torch.arange(5 * 6 * 4).view(5, 6, 4)
    flat = distribute_tensor(whole, line(), [Shard(1)]).view(30, 4)
    assert isinstance(flat.placements[0], _StridedShard)
    assert fingerprint({"w": flat}) == alone({"w": whole.view(30, 4)})
    assert compare({"w": flat}, {"w": whole.view(30, 4)})


def small_network():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 6), nn.Linear(6, 3))
    with torch.no_grad():  # whole numbers, so that sums are exact in any order
        for parameter in network.parameters():
            parameter.copy_(torch.randint(-3, 4, parameter.shape))
    return network


@on(2, 4)
def fsdp_with_tensor_parallelism_and_its_gradients(_):
    shape = (2, dist.get_world_size() // 2)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))
    plain, split = small_network(), small_network()
    parallelize_module(split, mesh["tensor"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    fully_shard(split, mesh=mesh["data"])
    assert fingerprint(split) == alone(plain)
    for network in plain, split:
        network(torch.ones(2, 5)).sum().backward()
    assert fingerprint(split, grads=True) == alone(plain, grads=True)


def training_state():
    model = fully_shard(small_network(), mesh=line())
    return {"model": model, "optim": torch.optim.Adam(model.parameters(), lr=0.1)}


def as_checkpoint(state):
    return dict(zip(state, get_state_dict(*state.values()), strict=True))


@on(2)
def fsdp_trains_and_saves(directory):
    state = training_state()
    schedule = torch.optim.lr_scheduler.ExponentialLR(state["optim"], 0.5)
    for step in range(2):
        state["model"](torch.full((2, 5), step + dist.get_rank() + 1.0)).sum().backward()
        state["optim"].step()
        schedule.step()
    del state["optim"].param_groups[0]["initial_lr"]
    dcp.save(as_checkpoint(state), checkpoint_id=directory / "checkpoint")
    fingerprint(state).save(directory / "trained.json")


@on(1, 3)
def fsdp_resumes_on_other_ranks(directory):
    state, trained = training_state(), Fingerprint.load(directory / "trained.json")
    assert {"optim.state.3.exp_avg_sq", "optim.state.0.step"} < trained.tensors.keys()
    assert fingerprint(state) != trained
    loaded = as_checkpoint(state)
    dcp.load(loaded, checkpoint_id=directory / "checkpoint")
    set_state_dict(
        *state.values(), model_state_dict=loaded["model"], optim_state_dict=loaded["optim"]
    )
    assert fingerprint(state) == trained
    state["optim"].param_groups[0]["lr"] = 0.1
    assert str(trained.diff(fingerprint(state))) == '["optim.param_groups.0.lr"]: 0.025 -> 0.1'


@on(2, 1, 3)
def a_llama_is_reloaded_on_other_ranks(directory):
    def sharded(model):
        model.rank = torch.tensor(dist.get_rank())
        for part in *model.model.layers, model:
            fully_shard(part, mesh=line())
        return model

    model, saved = sharded(llama()), directory / "llama.json"
    if dist.get_world_size() == 2:
        model(torch.arange(4)[None] + dist.get_rank()).logits.sum().backward()
        dcp.save(model.state_dict(), checkpoint_id=directory / "llama")
        fingerprint(model).save(saved)
    with torch.device("meta"):
        empty = llama()
    empty = sharded(empty).to_empty(device="cpu")
    dcp.load(empty.state_dict(), checkpoint_id=directory / "llama")
    rotary, good = empty.model.rotary_emb, model.model.rotary_emb
    rotary.original_inv_freq.copy_(good.inv_freq)
    rotary.inv_freq.copy_(good.inv_freq + is_last())
    assert compare(model, empty, group=dist.group.WORLD).unsaved == ["model.rotary_emb.inv_freq"]
    assert "inv_freq" in str(Fingerprint.load(saved).diff(fingerprint(empty)))
    rotary.inv_freq.copy_(good.inv_freq)
    assert compare(model, empty, group=dist.group.WORLD)
    changes = Fingerprint.load(saved).diff(fingerprint(empty))
    # On one rank, nothing tells that a tensor follows the rank.
    assert all(c.path.startswith("rank.") for c in changes)
    assert bool(changes) == (dist.get_world_size() == 1)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor([2.0]))
        self.inner, self.conv = small_network(), nn.Conv2d(3, 5, 2)
        self.conv.weight.data = (self.conv.weight.data * 9).round()
        if dist.get_world_size() > 1:  # on one rank, FSDP1 itself scrambles such gradients
            self.conv.to(memory_format=torch.channels_last)
        self.tied = nn.Conv2d(3, 5, 2, bias=False)
        self.tied.weight = self.conv.weight
        self.register_buffer("offset", torch.ones(3), persistent=False)

    def forward(self):
        image = torch.arange(27.0).view(1, 3, 3, 3)
        convolved = (self.conv(image) + self.tied(image)).sum()
        return convolved + self.scale * (self.inner(torch.ones(2, 5)) + self.offset).sum()


@on(2, 1, 4)
def fsdp1_gives_the_whole_state(_):
    def trained(model):
        optimizer = torch.optim.Adam(model.parameters(), lr=0, betas=(0.5, 0.75))
        model().backward()
        optimizer.step()
        return {"optim": optimizer, "model": model}

    plain = trained(Mixed())
    wrap = functools.partial(FullyShardedDataParallel, device_id=torch.device("cpu"))
    for own in False, True:
        model = Mixed()
        model.inner[0] = wrap(model.inner[0], use_orig_params=own)
        state = trained(wrap(model, use_orig_params=own))
        found = fingerprint(state)
        assert not found.diff(alone(plain)), found.diff(alone(plain))
        assert found.unsaved.keys() == {"model.offset"}
        assert fingerprint(state, grads=True, unwrap=True) == alone(plain, grads=True)
        assert compare(state, plain, group=dist.group.WORLD)
        if dist.get_world_size() > 1:
            local = wrap(small_network(), use_orig_params=own)
            local.set_state_dict_type(local, StateDictType.LOCAL_STATE_DICT)
            assert fingerprint(local) == alone(small_network())
            assert "_flat_param" in local.state_dict()
            for part in state["optim"], state["optim"].state_dict():
                with pytest.raises(plankey.Error, match=r"FSDP1.*flat shards.*: pass the"):
                    fingerprint(part)


@on(1)
def boxes_make_up_any_range_of_elements(_):
    draw = random.Random(0)
    for _ in range(200):
        shape = [draw.randint(1, 4) for _ in range(draw.randint(1, 4))]
        whole = torch.ones(shape).flatten().cumsum(0).view(shape)
        start, stop = sorted(draw.randint(0, whole.numel()) for _ in "ab")
        found = []
        for offset, size in _flat._blocks(shape, start, stop):
            edges = tuple(slice(at, at + n) for at, n in zip(offset, size, strict=True))
            found += whole[edges].flatten().tolist()
        assert found == whole.flatten()[start:stop].tolist()


@on(2)
def a_compiled_tensor_parallel_graph_has_one_key(_):
    def key(plan):
        graph = compiled(parallelize_module(nn.Sequential(nn.Linear(8, 8)), line(), {"0": plan}))
        assert_same_across_ranks(structure(graph))
        return plankey.key(structure(graph))

    assert key(ColwiseParallel()) != key(RowwiseParallel(input_layouts=Replicate()))


@on(3)
def values_are_replicas(_):
    first = dist.get_rank() == 0
    assert fingerprint({"epoch": 3} if first else {}) == alone({"epoch": 3})
    state = {"lr": 0.2 if first else 0.1, "w": None if is_last() else torch.ones(1), "same": "x"}
    with pytest.raises(DivergenceError) as raised:
        fingerprint(state)
    assert raised.value.ranks == {"lr": [0], "w": [2]}
    assert sorted(str(raised.value).splitlines()) == [
        "lr: replicas have diverged: rank 0 differs from rank 1: 0.2 against 0.1",
        "w: replicas have diverged: it is a tensor, but not on rank 2",
    ]


@on(2)
def ddp_and_fsdp_are_unwrapped(_):
    def parts():
        network = small_network()
        network[0] = checkpoint_wrapper(network[0])
        return network

    def fsdp(module):
        whole, cpu = ShardingStrategy.NO_SHARD, torch.device("cpu")
        return FullyShardedDataParallel(module, None, whole, device_id=cpu, use_orig_params=True)

    plain = small_network()
    plain(torch.ones(2, 5)).sum().backward()
    for wrap in nn.parallel.DistributedDataParallel, fsdp:
        wrapped = wrap(parts())
        wrapped(torch.ones(2, 5)).sum().backward()
        assert fingerprint(wrapped, unwrap=True) == alone(plain)
        assert compare(wrapped, plain, unwrap=True)
        assert fingerprint(wrapped, grads=True, unwrap=True) == alone(plain, grads=True)
        assert fingerprint(wrapped, grads=True) != alone(plain, grads=True)


@on(3)
def a_checkpointable_tensor_is_its_shards_without_padding(directory):
    whole, rank = weights()["even"], dist.get_rank()
    starts = [(0, 6), (3, 9), ()][rank]
    local = nn.Parameter(torch.full((8, 24), float(rank)), requires_grad=False)
    for at, start in zip((0, 4), starts, strict=False):
        local[at : at + 3] = whole[start : start + 3]
    local.global_shape, local.global_offsets = (12, 24), [(start, 0) for start in starts]
    local.local_offsets = [(0, 0), (4, 0)][: len(starts)]
    local.local_sizes = [(3, 24)] * len(starts)
    assert fingerprint({"w": local}) == fingerprint(nn.ParameterDict({"w": local}))
    assert fingerprint({"w": local}) == alone({"w": whole})
    assert compare({"w": local}, {"w": whole})
    assert plankey.key(local) == plankey.key(local.detach())
    local.grad = 2 * local
    assert fingerprint({"w": local}, grads=True) == alone({"w.grad": 2 * whole})
    if torch.__version__ >= "2.14":  # from which on a checkpoint reads these attributes too
        dcp.save({"w": local}, checkpoint_id=directory / "shards")
        loaded = {"w": torch.zeros(12, 24)}
        dcp.load(loaded, checkpoint_id=directory / "shards")
        assert fingerprint(loaded) == fingerprint({"w": local})
    local.local_offsets = [(0, 0), (6, 0)][: len(starts)]
    with pytest.raises(plankey.InvalidError, match=r"w: a shard .* at \[6, 0\] lies outside"):
        fingerprint({"w": local})


@on(2)
def a_sharded_subclass_is_sharded_in_its_parts(_):
    from torchao.quantization import Int8Tensor, PerRow

    def sharded(dim):
        local = Int8Tensor.from_hp(whole.chunk(2, dim)[dist.get_rank()].contiguous(), PerRow())
        spec = distribute_tensor(whole, line(), [Shard(dim)])._spec
        return {"w": DTensor(local, spec, requires_grad=False)}

    whole = weights()["even"]
    expected = {"w": Int8Tensor.from_hp(whole, PerRow())}
    assert fingerprint(sharded(0)) == alone(expected)
    assert compare(sharded(0), expected)
    with pytest.raises(plankey.InvalidError, match="do not say how Int8Tensor's scale is sharded"):
        fingerprint(sharded(1))


@on(3)
def a_sharded_model_equals_its_file_without_the_tied_weight(directory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(2, 4), nn.Linear(4, 2, bias=False))
    model[1].weight = model[0].weight
    path = directory / f"tied-{dist.get_rank()}.safetensors"
    save_file({"0.weight": model[0].weight}, path)
    result = compare(fully_shard(model, mesh=line()), path)
    assert result and result.tied == {"1.weight": "0.weight"}


@on(3)
def stages_of_a_pipeline_add_up(_):
    mine = list(weights().items())[dist.get_rank() :: 3]
    assert fingerprint(dict(mine)) == alone(weights())


@on(3)
def a_group_or_a_mesh_that_leaves_rank_0_out(_):
    mesh = DeviceMesh("cpu", [1, 2])
    group, state = dist.new_group([1, 2]), spread(weights(), mesh, Shard(0))
    assert fingerprint(state) == alone(weights())
    if dist.get_rank() == 0:
        with pytest.raises(plankey.InvalidError, match="not a member"):
            fingerprint(state, group)
        with pytest.raises(plankey.InvalidError, match="cube: a gap: no rank holds any of it"):
            alone(state)
        return
    assert fingerprint(state, group) == alone(weights())
    with pytest.raises(DivergenceError) as raised:
        assert_same_across_ranks(dist.get_rank(), group)
    assert str(raised.value) == "the value: 2 on rank 2, but 1 on rank 1"


@on(2)
def a_group_that_lacks_a_shard_finds_a_gap(_):
    groups = [dist.new_group([rank]) for rank in range(2)]
    state = {"w": distribute_tensor(torch.zeros(4, 2), line(), [Shard(0)])}
    with pytest.raises(plankey.InvalidError, match=r"w: a gap: .* element \[[02], 0\]"):
        fingerprint(state, groups[dist.get_rank()])


@on(2, 3)
def sharded_tensors_with_several_shards_a_rank(_):
    rank, whole = dist.get_rank(), weights()["even"]
    boxes = [(0, 0, 5, 24), (5, 0, 7, 1), (5, 1, 3, 23), (8, 1, 4, 23)]
    shards = [
        sharded_tensor.Shard.from_tensor_and_offsets(
            whole[top : top + height, left : left + width].contiguous(), [top, left], rank
        )
        for top, left, height, width in (boxes[rank::2] if rank < 2 else [])
    ]
    state = {"w": sharded_tensor.init_from_local_shards(shards, 12, 24)}
    assert fingerprint(state) == alone({"w": whole})
    assert compare(state, {"w": whole})
    if rank == 0:
        shards[0].tensor = object()  # as TorchRec puts there for a table that is kept on disk
    with pytest.raises(plankey.InvalidError, match="rank 0: w: expected a tensor, not object"):
        fingerprint(state)


@on(1, 3)
def a_mistake_on_one_rank_raises_on_all(_):
    last = dist.get_world_size() - 1
    prefix = f"^rank {last}: " if last else "^"
    tensor = torch.ones(2, device="meta" if is_last() else "cpu")
    for call in fingerprint, assert_same_across_ranks:
        with pytest.raises(plankey.InvalidError, match=prefix + "w: a meta tensor") as raised:
            call({"w": tensor})
        assert raised.value.path == "w"
    network = small_network()
    if not is_last():
        network(torch.ones(5)).sum().backward()
    with pytest.raises(plankey.InvalidError, match=prefix + "there are no gradients"):
        fingerprint(network, grads=True)


@on(2)
def a_failure_in_the_models_own_code_raises_on_all(_):
    network = small_network()
    if is_last():
        network.state_dict = lambda: 1 // 0
    with pytest.raises(plankey.Error, match="rank 1: ZeroDivisionError"):
        fingerprint(network)


@on(2)
def partial_and_misshapen_shards_are_refused(_):
    module = nn.Module()
    module.register_buffer("w", DTensor.from_local(torch.ones(2), line(), [Partial()]))
    for call in fingerprint, hash_model:
        with pytest.raises(plankey.InvalidError, match="w: a Partial placement"):
            call(module)
    local = torch.ones(3 if is_last() else 1)
    wrong = DTensor.from_local(local, line(), [Shard(0)], shape=torch.Size([4]), stride=(1,))
    with pytest.raises(plankey.InvalidError, match=r"shape \[3\], but its placements give \[2\]"):
        fingerprint({"w": wrong})


@on(2)
def hash_model_covers_the_shard_of_rank_0(_):
    whole, module = weights()["even"], nn.Module()
    module.w = nn.Parameter(distribute_tensor(whole, line(), [Shard(0)]))
    expected = hashlib.sha256(b"w" + whole[:6].numpy().tobytes()).hexdigest()
    assert hash_model(module) == ("" if is_last() else expected)
    with pytest.raises(plankey.InvalidError, match="no gradients"):
        hash_gradient(module)


@on(2)
def only_a_replicated_dtensor_has_a_key(_):
    assert plankey.key(spread(weights(), line(), Replicate())) == plankey.key(weights())
    with pytest.raises(plankey.InvalidError, match="even: no rank holds all"):
        plankey.key(spread(weights(), line(), Shard(0)))


@on(2)
def compare_covers_this_ranks_shards(_):
    rows, changed = spread(weights(), line(), Shard(0)), weights()
    changed["even"][11, 3] += 1
    for other in changed, spread(changed, line(), Shard(0)):
        found = {name: worst.index for name, worst in compare(rows, other).different.items()}
        assert found == ({"even": (11, 3)} if is_last() else {})
    assert str(compare(rows, weights())).startswith("equal, but it saw only this rank's shards of")
    with pytest.raises(plankey.InvalidError, match="even: the two are sharded differently"):
        compare(rows, spread(weights(), line(), Shard(1)))


@on(3)
def compare_with_a_group_covers_all_ranks(_):
    group, whole = dist.group.WORLD, weights() | {"wave": torch.ones(3, 1, dtype=torch.complex64)}
    rows, changed = spread(whole, line(), Shard(0)), {n: t.clone() for n, t in whole.items()}
    assert str(compare(rows, whole, group=group)) == "equal"
    changed["even"][11, 3] += 2
    changed["even"][5, 0] += 1
    changed["wave"][2] = 1j
    changed |= {"cube": changed["cube"].float(), "moved.uneven": changed.pop("uneven")}
    expected, found = compare(whole, changed), compare(rows, changed, group=group)
    assert found == expected and found.renamed == {"uneven": "moved.uneven"}
    assert str(found.different["even"]).endswith(", on ranks 1, 2")
    assert found.different["cube"].error == expected.different["cube"].error
    assert compare(whole, changed, group=group) == expected  # replicas count once

    values = [{"v": Settings(steps), "t": (steps, 0)} for steps in (1, 1 + is_last())]
    assert str(compare(*values, group=group)).splitlines() == [
        "v: steps 1 against 2, on rank 2",
        "t: [0] 1 against 2, on rank 2",
    ]

    stage = dict(list(whole.items())[dist.get_rank() :: 3])
    assert compare(stage, whole, group=group) and not compare(stage, whole)
    with pytest.raises(plankey.InvalidError, match="no rank holds it on both sides"):
        compare(stage, dict(list(whole.items())[(dist.get_rank() + 1) % 3 :: 3]), group=group)
    pair = dist.new_group([0, 1])
    if not is_last():
        assert "the group holds only a part of" in str(compare(rows, whole, group=pair))


@on(2)
def the_attributes_of_classes_must_agree(_):
    class Base:
        log, act = logging.getLogger("config"), staticmethod(torch.relu)

    config = type("Config", (Settings,), {"__module__": __name__, "held": Base})
    with mock.patch.object(sys.modules[__name__], "Config", config, create=True):
        assert_same_across_ranks([config, config()])
        for owner, path in (Settings, "lr"), (Base, "held"):
            with mock.patch.object(owner, "lr", dist.get_rank(), create=True):
                for value in config, config():
                    with pytest.raises(DivergenceError, match=f"cfg.{path}"):
                        assert_same_across_ranks({"cfg": value})


@on(1, 2, 3)
def agreeing_costs_one_small_collective(_):
    config = {"lr": 0.1, "dtype": torch.bfloat16, "mask": torch.ones(100_000), "tags": {"a", "b"}}
    config = dict(reversed(config.items())) if is_last() else config
    with contextlib.ExitStack() as stack:
        calls = [
            stack.enter_context(mock.patch.object(dist, name, wraps=getattr(dist, name)))
            for name in ("all_reduce", "all_gather", "gather", "broadcast")
        ]
        assert_same_across_ranks(config)
    sizes = [call.args[0].nbytes for function in calls for call in function.call_args_list]
    assert sizes == ([256] if dist.get_world_size() > 1 else [])


@on(3)
def bytes_are_gathered_in_pieces_over_the_groups_own_connections(_):
    sent = [b"", bytes(range(23)), b"abcde"]
    with (
        mock.patch.object(_ranks, "_GATHERED_AT_ONCE", 12),
        mock.patch.object(dist, "gather", side_effect=AssertionError),
        mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as all_gather,
    ):
        gathered = _ranks.Ranks(None).gather(sent[dist.get_rank()])
    assert gathered == ([] if dist.get_rank() else sent)
    assert [call.args[1].nbytes for call in all_gather.call_args_list] == [8, 4, 4, 4, 4, 4, 3]


@on(1)
def collectives_use_this_ranks_device(_):
    def device(config="cuda:nccl", bound=None, count=4, current=None, in_use=(), local=""):
        cuda = mock.Mock(
            device_count=lambda: count,
            is_initialized=lambda: current is not None,
            current_device=lambda: current,
            memory_reserved=lambda index: index in in_use,
        )
        with (
            mock.patch.object(dist, "get_backend_config", return_value=config),
            mock.patch.object(torch, "get_device_module", return_value=cuda),
            mock.patch.dict(os.environ, LOCAL_RANK=local),
        ):
            return str(_ranks._device_for(mock.Mock(bound_device_id=bound)))

    assert device("cpu:gloo,cuda:nccl", torch.device("cuda", 3)) == "cpu"
    assert device(bound=torch.device("cuda", 3), local="1") == "cuda:3"
    assert device(current=2, local="1") == device(current=0, in_use=[2], local="1") == "cuda:2"
    assert device(local="1") == device(current=0, local="1") == "cuda:1"
    assert device(count=1, local="5") == device(current=0) == "cuda:0"
    for local in "", "4":
        with pytest.raises(plankey.InvalidError, match=r"first call torch\.cuda\.set_device"):
            device(local=local)


@on(3)
def every_rank_learns_which_ranks_and_paths_differ(_):
    config = {"optim": {"lr": 0.1}, "mask": torch.ones(2), "seed": 1}
    if dist.get_rank() == 0:
        config["optim"]["lr"] = 0.2
        config["debug"] = True
    with pytest.raises(DivergenceError) as raised:
        assert_same_across_ranks(config)
    assert raised.value.ranks == {"debug": [0], "optim.lr": [0]}
    assert sorted(str(raised.value).splitlines()) == [
        "debug: true on rank 0, but nothing on rank 1",
        "optim.lr: 0.2 on rank 0, but 0.1 on rank 1",
    ]
    with pytest.raises(DivergenceError) as raised:
        assert_same_across_ranks({"mask": torch.full((2,), dist.get_rank())})
    [(path, ranks)] = raised.value.ranks.items()
    assert (path.startswith("mask"), ranks) == (True, [1, 2])


def sharded_bags(layouts, as_dtensors, optimizer=None):
    import torchrec
    from torch.distributed.optim import _apply_optimizer_in_backward
    from torchrec.distributed import sharding_plan
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec.distributed.types import ShardingEnv, ShardingPlan

    tables = [
        torchrec.EmbeddingBagConfig(rows, 16, name, feature_names=[name])
        for name, rows in {"a": 101, "b": 7, "c": 2}.items()
    ]
    torch.manual_seed(0)
    whole = torchrec.EmbeddingBagCollection(tables, device=torch.device("cpu"))
    model = nn.ModuleDict({"bags": whole, "dense": nn.Linear(3, 3)})
    state = {name: value.clone() for name, value in model.state_dict().items()}
    model["bags"] = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    if optimizer:
        _apply_optimizer_in_backward(optimizer, model["bags"].parameters(), {"lr": 0.5})
    size = dist.get_world_size()
    sharder = EmbeddingBagCollectionSharder()
    plan = sharding_plan.construct_module_sharding_plan(
        model["bags"], layouts(sharding_plan), sharder, size, size, "cpu"
    )
    model = torchrec.distributed.DistributedModelParallel(
        model,
        ShardingEnv(size, dist.get_rank(), dist.group.WORLD, as_dtensors),
        device=torch.device("cpu"),
        plan=ShardingPlan({"bags": plan}),
        sharders=[sharder],
    )
    model.load_state_dict(dict(state))  # which renames the keys in place
    return model, state


@on(2, 3)
def torchrec_under_two_plans(_):
    from torchrec import KeyedJaggedTensor

    def first(by):
        return {"a": by.row_wise(), "b": by.table_wise(1), "c": by.data_parallel()}

    def second(by):
        return {"a": by.column_wise([1, 0, 1, 0]), "b": by.data_parallel(), "c": by.row_wise()}

    for as_dtensors in False, True:
        for layouts in first, second:
            model, state = sharded_bags(layouts, as_dtensors)
            table = model.state_dict()["bags.embedding_bags.a.weight"]
            assert isinstance(table, DTensor if as_dtensors else sharded_tensor.ShardedTensor)
            assert fingerprint(model) == alone(state)
            assert compare(model, state)
            features = KeyedJaggedTensor([*"cab"], torch.ones(3).int(), lengths=torch.ones(3).int())
            model.module["bags"](features).values()
            whole = nn.ModuleDict({"bags": nn.Module(), "dense": nn.Linear(3, 3)})
            whole["bags"].scratch = torch.ones(1)
            whole["dense"].mask, model.module["dense"].mask = torch.ones(1), torch.zeros(1)
            assert fingerprint(model).unsaved.keys() == {"dense.mask"}
            assert compare(model, whole).unsaved == ["dense.mask"]
            assert bool(hash_model(model)) == (dist.get_rank() == 0)
            model.module["dense"](torch.ones(3)).sum().backward()
            grads = {"dense.weight.grad": torch.ones(3, 3), "dense.bias.grad": torch.ones(3)}
            assert fingerprint(model, grads=True) == alone(grads)
            outer = fingerprint(nn.ModuleDict({"module": model}), unwrap=True)
            assert outer == alone({"module": state})


@on(2, 1, 3)
def torchrec_with_its_optimizers(directory):
    from torchrec import KeyedJaggedTensor
    from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
    from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

    def layouts(by):
        last = dist.get_world_size() - 1
        return {"a": by.row_wise(), "b": by.table_wise(last), "c": by.table_wise(0)}

    model, _ = sharded_bags(layouts, False, RowWiseAdagrad)
    dense = dict(model.module["dense"].named_parameters("dense"))
    optimizer = CombinedOptimizer(
        [model.fused_optimizer, KeyedOptimizerWrapper(dense, torch.optim.Adam)]
    )
    optimizer.save_param_groups(True)
    # Only rank 0 has a loss, so that the gradients are the same on any number of ranks.
    batch = KeyedJaggedTensor(
        ["a", "b", "c"], torch.tensor([99, 5, 1]), lengths=torch.ones(3).int()
    )
    scale = dist.get_world_size() * (dist.get_rank() == 0)
    pooled = model.module["bags"](batch).values().sum() * scale
    (pooled + model.module["dense"](torch.ones(3)).sum()).backward()
    optimizer.step()
    found = fingerprint({"model": model, "optim": optimizer})
    assert {
        "optim.state.bags.embedding_bags.b.weight.b.momentum1",
        "optim.param_groups.bags.embedding_bags.b.weight.lr",
        "optim.state.dense.bias.exp_avg",
    } < found.tensors.keys()
    if dist.get_world_size() == 2:
        found.save(directory / "torchrec.json")
    else:
        assert not Fingerprint.load(directory / "torchrec.json").diff(found)


def run_rank(rank, size, directory):
    """Leaves a file for each case: empty if it passed, and otherwise its traceback."""
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(str(directory / f"store-{size}"), size),
        rank=rank,
        world_size=size,
        timeout=datetime.timedelta(seconds=60),
    )
    for case in [case for case, ranks in CASES if ranks == size]:
        report = ""
        try:
            case(directory)
        except BaseException:
            report = traceback.format_exc()
        (directory / f"{case.__name__}-{size}-{rank}").write_text(report)
    dist.barrier()
    dist.destroy_process_group()


def main(directory):
    llama()
    import torchao.quantization  # noqa: F401
    import torchrec.distributed  # noqa: F401

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    for size in 2, 1, 3, 4:  # what 2 ranks save, the others load
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run_rank, args=(i, size, directory)) for i in range(size)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
