"""The forms of placements, meshes, specs and operators, and the way back from them."""

import contextlib

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry, TensorMeta
from torch.distributed.tensor._op_schema import OpSpec
from torch.distributed.tensor._ops._math_ops import _NormPartial
from torch.distributed.tensor.placement_types import _MaskPartial, _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

import plankey
from plankey import InvalidError, Record, decode, encode, key
from plankey.torch import restore, structure

PLACEMENTS = "torch.distributed.tensor.placement_types."
SPECS = "torch.distributed.tensor._dtensor_spec."
META = TensorMeta(torch.Size([8, 4]), (4, 1), torch.bfloat16)


@contextlib.contextmanager
def as_rank(rank):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=4)
    try:
        yield init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    finally:
        dist.destroy_process_group()


@pytest.fixture
def mesh():
    with as_rank(0) as mesh:
        yield mesh


class Padded(Shard):
    def __init__(self, dim, multiple):
        super().__init__(dim)
        self.multiple = multiple


@torch.library.custom_op("plankey_tests::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def mesh_form(names, shape, ranks):
    form = {"device_type": "cpu", "names": names, "shape": shape, "ranks": ranks}
    return Record("torch.DeviceMesh", form)


def test_the_forms_are_frozen_and_come_back(mesh):
    shard = Record(PLACEMENTS + "Shard", {"dim": 1})
    replicate = Record(PLACEMENTS + "Replicate", {})
    whole = mesh_form(["dp", "tp"], [2, 2], range(4))
    spec = {
        "mesh": whole,
        "placements": [replicate, shard],
        "tensor_meta": Record(
            SPECS + "TensorMeta", {"shape": [8, 4], "stride": [4, 1], "dtype": torch.bfloat16}
        ),
        "shard_order": [Record(SPECS + "ShardOrderEntry", {"tensor_dim": 1, "mesh_dims": [1]})],
        "use_strided_shard_as_shard_order": False,
        "_hash": None,
    }
    norm = "torch.distributed.tensor._ops._math_ops._NormPartial"
    strided = {"dim": 0, "split_factor": 2}
    meshes = [mesh, mesh["dp"], mesh["tp"], DeviceMesh("cpu", [0, 3])]
    forms = [
        (Shard(1), shard),
        (Replicate(), replicate),
        (Partial("max"), Record(PLACEMENTS + "Partial", {"reduce_op": "max"})),
        (_StridedShard(0, split_factor=2), Record(PLACEMENTS + "_StridedShard", strided)),
        (_NormPartial(3), Record(norm, {"reduce_op": "sum", "norm_type": 3})),
        (meshes[0], whole),
        (meshes[1], mesh_form(["dp"], [2], [0, 2, 1, 3])),
        (meshes[2], mesh_form(["tp"], [2], range(4))),
        (meshes[3], mesh_form(None, [2], [0, 3])),
        (DTensorSpec(mesh, (Replicate(), Shard(1)), META), Record(SPECS + "DTensorSpec", spec)),
        (torch.ops.aten.add.Tensor, Record("torch.operator", "aten.add.Tensor")),
        (torch.ops.aten.mm.default, Record("torch.operator", "aten.mm.default")),
        (torch.ops.aten.add, Record("torch.operator", "aten.add")),
        (torch.ops.higher_order.cond, Record("torch.operator", "higher_order.cond")),
        (torch.sparse_coo, Record("torch.layout", "sparse_coo")),
        (torch.channels_last, Record("torch.memory_format", "channels_last")),
        (torch.device("cuda:1"), Record("torch.device", "cuda:1")),
    ]
    for value, form in forms:
        assert not plankey.diff(value, form)
        back = restore(decode(encode(value)), *meshes)
        assert back == value and type(back) is type(value) and hash(back) == hash(value)
        assert key(back) == key(value)
    assert (
        key([value for value, _ in forms]).hex()
        == "1e3313856d5d81121975b92b69be320755ad5f6ff7afd2b44a42df4a8f3e0d30"
    )


def test_a_custom_operator_is_its_overload():
    assert restore(decode(encode(double))) is torch.ops.plankey_tests.double.default


def test_a_placement_of_ones_own():
    assert len({key(Shard(0)), key(Padded(0, 8)), key(Padded(1, 8)), key(Padded(0, 16))}) == 4
    back = restore(decode(encode(Padded(1, 8))))
    assert (type(back), back.dim, back.multiple) == (Padded, 1, 8)


def test_ranks_agree_on_slices_specs_and_sharded_models():
    def keys(rank):
        with as_rank(rank) as mesh:
            spec = DTensorSpec(mesh, (Shard(0), Partial()), META)
            if rank:
                hash(spec)
            model = torch.nn.Module()
            found = [key(spec), key(mesh["tp"]), key(mesh["dp"])]
            for placement in (Shard(0), Shard(1)):
                local = torch.ones(2 - rank % 2, 3)  # the shards are uneven
                shape = {"shape": torch.Size([3, 3]), "stride": (3, 1)}
                model.w = torch.nn.Parameter(
                    DTensor.from_local(local, mesh["tp"], [placement], **shape)
                )
                found.append(key(structure(model)))
            return found

    assert keys(0) == keys(3) and len(set(keys(0))) == 5


def test_a_mesh_has_its_form_under_a_fake_mode():
    with as_rank(0):
        mesh = DeviceMesh("cpu", [0, 2])
        with FakeTensorMode():
            assert key(mesh) == key(mesh_form(None, [2], [0, 2]))


def test_a_graph_plan_comes_back_whole(mesh):
    order = (ShardOrderEntry(0, (1, 0)),)
    specs = (
        DTensorSpec(mesh, (Shard(0), Shard(0)), META, shard_order=order),
        DTensorSpec(mesh, (_StridedShard(0, split_factor=2), Shard(0)), META),
    )
    plan = {
        "mm": OpSpec(specs, input_specs=[specs[0]], redistribute_cost=[[0.5]]),
        "rules": {torch.ops.aten.mm.default: {Shard(0), Replicate()}},
        "other": Record("mine", [Shard(1)]),
    }
    assert restore(decode(encode(plan)), mesh) == plan


def test_what_cannot_come_back_is_refused(mesh):
    for value, message in [
        ({"x": [DTensorSpec(mesh["tp"], (Shard(0),))]}, r"value.x\[0\].mesh: .* pass restore"),
        (_MaskPartial(offset_shape=torch.Size([4])), "its mask_buffer"),
        (Record("torch.operator", "aten.no_such_operator"), "no_such_operator"),
        (Record("torch.operator", "load_library"), "cannot restore torch.operator"),
        (Record("torch.dtype", "load"), "none named 'load'"),
        (Record(PLACEMENTS + "Shard", {"dim": "0"}), "cannot restore"),
        (Record(SPECS + "DTensorSpec", 7), "cannot restore"),
    ]:
        with pytest.raises(InvalidError, match=message):
            restore(decode(encode(value)), mesh)
