"""Fingerprints and comparisons of whole training state, packed weights and wrapped modules."""

import argparse
import collections
import copy
import dataclasses
import hashlib
import io
import json
import math

import msgpack
import numpy as np
import pytest
import tensor_reference as reference
import torch
from torch import nn
from torch.ao import quantization
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.optim import lr_scheduler

import plankey
from plankey import InvalidError
from plankey.torch import Difference, Fingerprint, compare, fingerprint, hash_model

pytestmark = pytest.mark.filterwarnings("ignore:.*(prototype|experimental|deprecated|min and max)")


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.Linear(32, 16))


def backward(model):
    model(torch.ones(2, 32)).square().sum().backward()
    return model


def changed_names(a, b):
    """The names that differ, on which fingerprints and comparisons must agree."""
    first, second, result = fingerprint(a), fingerprint(b), compare(a, b)
    names = {name for name, _ in first.tensors.items() ^ second.tensors.items()}
    assert names == {*result.missing, *result.extra, *result.different}
    assert (first == second) == bool(result) == (not first.diff(second)) == (not names)
    return names


def training(optimizer=torch.optim.AdamW, scheduler=lambda o: lr_scheduler.MultiStepLR(o, [1, 5])):
    model = network()
    optim = optimizer(model.parameters(), lr=0.5)
    schedule = scheduler(optim)
    backward(model)
    optim.step()
    schedule.step()
    return {"model": model, "optim": optim, "schedule": schedule, "epoch": 3}


@pytest.mark.parametrize(
    ("optimizer", "scheduler"),
    [
        (torch.optim.AdamW, lambda o: lr_scheduler.OneCycleLR(o, 1, 9)),
        (torch.optim.Adafactor, lambda o: lr_scheduler.LambdaLR(o, lambda step: 0.5**step)),
        (torch.optim.SGD, lambda o: lr_scheduler.ChainedScheduler([lr_scheduler.LinearLR(o)])),
        (torch.optim.RMSprop, lambda o: lr_scheduler.MultiStepLR(o, [1, 5])),
    ],
)
def test_live_objects_equal_their_checkpoint(optimizer, scheduler):
    live, file = training(optimizer, scheduler), io.BytesIO()
    torch.save({k: v if k == "epoch" else v.state_dict() for k, v in live.items()}, file)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert changed_names(live, saved) == changed_names(live["optim"], saved["optim"]) == set()
    saved["optim"]["param_groups"][0]["lr"] = 7.0
    saved["schedule"]["more"] = None
    saved["epoch"] = 3.0
    assert changed_names(live, saved) == {"optim.param_groups.0.lr", "schedule.more", "epoch"}


def test_a_changed_value_is_shown_even_from_a_saved_fingerprint(tmp_path):
    a, b = training(), training()
    b["optim"].param_groups[0].update(lr=0.5, betas=(0.9, 0.95))
    fingerprint(a).save(tmp_path / "a.json")
    assert sorted(str(Fingerprint.load(tmp_path / "a.json").diff(fingerprint(b))).splitlines()) == [
        '["optim.param_groups.0.betas"][1]: 0.999 -> 0.95',
        '["optim.param_groups.0.lr"]: 0.05 -> 0.5',
    ]
    result = compare(a, b, atol=1)
    assert result.different["optim.param_groups.0.lr"] == Difference("value", 0.05, 0.5)
    assert str(result).splitlines() == [
        '["optim.param_groups.0.lr"]: 0.05 against 0.5',
        '["optim.param_groups.0.betas"]: [1] 0.999 against 0.95',
    ]


def test_values_follow_the_spec():
    pack = msgpack.Packer(use_single_float=True).pack

    def entry(value, /, **shown):
        return reference.in_order({"digest": hashlib.sha256(pack(value)).hexdigest(), **shown})

    state = {"epoch": 3, "optim": [{"betas": (0.5, None)}, {}], "blob": io.BytesIO(b"\0")}
    state |= {"short": "x" * 62, "long": "x" * 63, "large": 1 << 53, "best": math.inf}
    entries = {
        "epoch": entry(3, value=3),
        "optim.0.betas": entry([0.5, None], value=[0.5, None]),
        "blob": entry(b"\0"),
        "short": entry("x" * 62, value="x" * 62),
        **{name: entry(state[name]) for name in ("long", "large", "best")},
    }
    expected = hashlib.sha256(pack([reference.FORMAT, reference.in_order(entries)]))
    assert (
        fingerprint(state).hex()
        == expected.hexdigest()
        == "8ba9f8593c39944a855e2da6747ad6d2219a5c449df0390303bea44616b697c3"
    )


def test_every_value_counts_and_survives_saving(tmp_path):
    one = torch.ones(1)
    values = [None, True, 1, 1.0, 0.0, -0.0, math.nan, 1 << 70, "1", "\0\x1b", b"1", [], [[]], [1]]
    values += [one, [one], [[one]], [None, one], {1: 2}, {1.5: 2}, {1, 2}, torch.float16]
    values += [np.ones(1, np.float32), io.BytesIO(b"2"), [io.BytesIO(b"2")], {(1, 2): one}]
    values += [[{}], [{}, {}]]
    for index, value in enumerate(values):
        found = fingerprint({"x": value})
        found.save(tmp_path / "saved.json")
        json.loads((tmp_path / "saved.json").read_text(), parse_constant=pytest.fail)
        assert Fingerprint.load(tmp_path / "saved.json") == found
        assert not changed_names({"x": value}, {"x": copy.deepcopy(value)})
        for other in values[:index]:
            assert changed_names({"x": value}, {"x": other})
    assert str(compare({"x": one}, {"x": None})) == "x: type tensor against NoneType"
    assert "\x1b" not in str(compare({"x": "\x1b"}, {"x": ""}))


@dataclasses.dataclass
class Trainer:
    model: object
    optim: object
    schedule: object
    epoch: int


def test_an_object_that_holds_state_counts_by_its_fields():
    live = training()
    pair = collections.namedtuple("Pair", reversed(live))(**live)
    for holder in Trainer(**live), argparse.Namespace(**live), pair:
        assert not changed_names(holder, live)
        assert not changed_names({"runs": [holder]}, {"runs": [live]})
    assert changed_names(Trainer(**live), Trainer(**live | {"epoch": 4})) == {"epoch"}
    assert fingerprint(Trainer(**live), grads=True) == fingerprint(live, grads=True)
    settings = argparse.Namespace(lr=0.1, more={"a": 1})
    assert fingerprint({"args": settings}).tensors == {"args": plankey.key(settings).hex()}


def test_mappings_of_other_libraries():
    from omegaconf import OmegaConf
    from tensordict import TensorDict

    plain = {"a": torch.ones(2), "b": {"c": torch.zeros(2)}}
    for rows in [], [2]:
        assert not changed_names(TensorDict(plain, rows), plain)
    config = OmegaConf.create({"lr": "${base}", "base": 0.1, "runs": [{"to": "???"}]})
    resolved = {"lr": 0.1, "base": 0.1, "runs": [{"to": plankey.Record("missing", None)}]}
    assert not changed_names({"config": config}, {"config": resolved})
    with pytest.raises(InvalidError, match=r"^config: OmegaConf cannot resolve `lr`"):
        fingerprint({"config": OmegaConf.create({"lr": "${absent}"})})


def test_a_digest_of_nothing_warns():
    model = nn.Module()
    model.layers = [network()]
    for call in fingerprint, hash_model:
        with pytest.warns(RuntimeWarning, match="no parameter, buffer or other state") as caught:
            call(model)
        assert caught[0].filename == __file__


class Counting(nn.Module):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def get_extra_state(self):
        return {"seen": self.seen, "blob": io.BytesIO(b"fp8")}


def test_extra_state():
    assert changed_names(Counting(1), Counting(2)) == {"_extra_state.seen"}


def test_what_is_not_state_is_refused():
    loop = []
    loop += [loop, loop]
    for source, cause in [
        (torch.ones(1), "not Tensor"),
        (3, "not int"),
        ({1.5: torch.ones(1)}, "str or int keys"),
        ({"x": loop}, "nested deeper"),
        ({"\udc80": 1}, "the name has a lone surrogate"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            fingerprint(source)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.rows, self.halved = (nn.Linear(4, 4) for _ in range(3))
        self.lstm, self.cell = nn.LSTM(4, 4), nn.GRUCell(4, 4)
        self.bags, self.nibbles = nn.EmbeddingBag(4, 4), nn.Embedding(4, 4)


def quantized(change=None):
    torch.manual_seed(0)
    model = Everything()
    if change:
        with torch.no_grad():
            next(model.get_submodule(change).parameters())[1, 1] += 1
    recipes = dict.fromkeys(["linear", "lstm", "cell"], quantization.default_dynamic_qconfig)
    recipes["rows"] = quantization.per_channel_dynamic_qconfig
    recipes["halved"] = quantization.float16_dynamic_qconfig
    recipes["bags"] = quantization.float_qparams_weight_only_qconfig
    recipes["nibbles"] = quantization.float_qparams_weight_only_qconfig_4bit
    return quantization.quantize_dynamic(model, recipes)


def test_each_packed_weight_counts():
    assert not changed_names(quantized(), quantized())
    for name, _ in Everything().named_children():
        assert {found.split(".")[0] for found in changed_names(quantized(), quantized(name))} == {
            name
        }


def test_a_quantized_tensor_is_its_parts():
    weight, ones = torch.tensor([[1.0, 2.2]]), torch.ones(1)
    tensor = torch.quantize_per_tensor(weight, 0.5, 1, torch.qint8)
    about = {"dtype": "qint8", "shape": [1, 2], "qscheme": "per_tensor_affine"}
    found = fingerprint({"w": tensor})
    assert found.tensors == {
        "w": plankey.key(about | {"scale": 0.5, "zero_point": 1}).hex(),
        **fingerprint({"w.int_repr": torch.tensor([[3, 5]], dtype=torch.int8)}).tensors,
    }
    assert found.hex() == "392cc49e8e12b8b3b7a92db840469c72519746f1ad52035edd71c4ef5fd7b69e"
    doubled = torch.quantize_per_tensor(2 * weight, 1, 1, torch.qint8)
    assert str(compare({"w": tensor}, {"w": doubled})) == "w: scale 0.5 against 1.0"
    by_row = [
        torch.quantize_per_channel(n * weight, n * ones, ones.long(), 0, torch.qint8)
        for n in (1, 2)
    ]
    assert changed_names({"w": by_row[0]}, {"w": by_row[1]}) == {"w.scales"}
    assert str(compare({"w": weight}, {"w": tensor})) == (
        "w: dtype torch.float32 against torch.qint8, with an error of up to 0.2"
    )


def test_weights_that_a_call_cannot_see_are_an_error():
    dynamic = quantization.quantize_dynamic(network())
    with pytest.raises(InvalidError, match=r"0._packed_params._packed_params.*use fingerprint"):
        hash_model(dynamic)
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(dynamic), file)
    own, listed = nn.Module(), nn.Module()
    listed.layers = [{"weight": dynamic[0].weight()}]
    own.packed = dynamic[0]._packed_params._packed_params
    for model, cause in [
        (torch.jit.trace(dynamic, torch.ones(1, 32)), "TorchScript hides"),
        (nn.Sequential(torch.jit.load(io.BytesIO(file.getvalue()))), "TorchScript hides"),
        (torch.jit.freeze(torch.jit.script(network().eval())), "frozen module"),
        (torch.ao.nn.quantized.PReLU(1.0, 0), "^weight: .*quantized weights"),
        (listed, "^layers: .*quantized weights"),
        (own, "^packed: .*quantized weights"),
    ]:
        for call in hash_model, fingerprint, lambda model: compare(model, model):
            with pytest.raises(InvalidError, match=cause):
                call(model)
    assert fingerprint(torch.jit.script(network())) == fingerprint(network())
    assert hash_model(torch.jit.trace(network(), torch.ones(1, 32))) == hash_model(network())


def test_subclasses_that_flatten():
    from torchao.optim import AdamW8bit
    from torchao.quantization import Int8WeightOnlyConfig, IntxWeightOnlyConfig, quantize_, to_nf4

    def model(config=Int8WeightOnlyConfig):
        made = network()
        quantize_(made, config())
        return made

    a, b = model(), model()
    assert not changed_names(a, b)
    b[2].weight.scale[3] *= 2
    b[0].weight.qdata[1, 1] += 1
    assert changed_names(a, b) == {"2.weight.scale", "0.weight.qdata"}
    with pytest.raises(InvalidError, match="hides its contents"):
        hash_model(a)

    result = compare(network(), a)
    assert (result.missing, result.extra, [*result.different]) == ([], [], ["0.weight", "2.weight"])
    error = (network()[0].weight - a[0].weight.dequantize()).abs().max().item()
    assert result.different["0.weight"].error == pytest.approx(error)
    assert fingerprint(model(IntxWeightOnlyConfig)) == fingerprint(model(IntxWeightOnlyConfig))

    dense = torch.randn(128, 128).bfloat16()
    assert compare({"w": dense}, {"w": to_nf4(dense)}).different["w"].kind == "dtype"

    weight = nn.Parameter(torch.ones(64, 64))
    optimizer = AdamW8bit([weight])
    optimizer.state[weight]["exp_avg"] = optimizer._new_buffer(weight, True)
    assert "state.0.exp_avg.codes" in fingerprint(optimizer).tensors


def test_every_dtype_that_pytorch_has():
    dtypes = {item for item in vars(torch).values() if isinstance(item, torch.dtype)}
    digests = set()
    dtypes = {dtype for dtype in dtypes if not str(dtype).startswith("torch.q")}
    for dtype in dtypes:
        a, b = torch.zeros(2, 3, 32, dtype=torch.uint8)
        b[1] = 1
        a, b = ({"w": side.view(dtype).t()} for side in (a, b))
        assert changed_names(a, b) == {"w"}
        assert compare(a, b).different["w"].index == (0, 1)
        assert bool(compare(a, {"w": torch.zeros(a["w"].shape)})) == (dtype == torch.float32)
        digests.add(fingerprint(a))
    assert len(digests) == len(dtypes) > 40


def test_a_partially_materialized_tensor_is_refused_by_name():
    from fbgemm_gpu.tbe.ssd.utils.partially_materialized_tensor import PartiallyMaterializedTensor

    state = {"table": PartiallyMaterializedTensor(torch.ones(4, 2))}
    for call in fingerprint, lambda state: compare(state, state):
        with pytest.raises(InvalidError, match=r"^table: a PartiallyMaterializedTensor"):
            call(state)


def test_fbgemms_inference_tables_count_or_are_refused():
    import torchrec
    from torchrec.quant import EmbeddingBagCollection

    bags = torchrec.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(8, 8, "t")])
    observer = quantization.PlaceholderObserver
    bags.qconfig = quantization.QConfig(
        observer.with_args(dtype=torch.float), observer.with_args(dtype=torch.qint8)
    )
    setattr(bags, torchrec.quant.embedding_modules.MODULE_ATTR_REGISTER_TBES_BOOL, True)
    model = nn.Sequential(EmbeddingBagCollection.from_float(bags))
    tables = model[0].tbes[0]
    before = fingerprint(model), hash_model(model)
    tables.split_embedding_weights()[0][0][0, 0] += 1
    assert fingerprint(model) != before[0] and hash_model(model) != before[1]
    for call in fingerprint, hash_model:
        with pytest.raises(InvalidError, match=r"0\.weights_host.*split_embedding_weights"):
            call(nn.Sequential(tables))
    assert "0.0" in fingerprint(tables.split_embedding_weights()).tensors


def test_across_dtypes_the_error_is_given():
    def error(a, b):
        return compare({"w": a}, {"w": b}, atol=9).different["w"].error

    weight = network()[0].weight.detach()
    expected = (weight - weight.bfloat16()).abs().max().item()
    assert error(weight, weight.bfloat16()) == error(weight.bfloat16(), weight) == expected
    assert error(weight, weight.double()) == 0
    assert error(torch.tensor([300, 2]), torch.tensor([44, 2], dtype=torch.uint8)) == 256
    assert error(torch.tensor([3.0]), torch.tensor([4j])) == 5
    assert error(torch.tensor([1e9]), torch.tensor([1e9]).half()) == math.inf
    assert error(weight, weight.char().view(torch.bits8)) is None


class Holder(nn.Module):
    """It has a child called `module`, and is no wrapper."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return self.module(x)


def test_unwrapping_judges_by_type():
    plain, inner = backward(Holder(network())), network()
    inner[0] = checkpoint_wrapper(torch.compile(inner[0], backend="eager"))
    wrapped = nn.DataParallel(torch.compile(Holder(inner), backend="eager"))
    with torch.compiler.set_stance("force_eager"):
        backward(wrapped)
    for grads in False, True:
        expected = fingerprint(plain, grads=grads)
        assert fingerprint(plain, grads=grads, unwrap=True) == expected
        assert fingerprint(wrapped, grads=grads, unwrap=True) == expected
        report = str(fingerprint(wrapped, grads=grads).diff(expected))
        assert "the names differ only by what a wrapper adds" in report
    assert compare({"model": wrapped}, {"model": plain}, unwrap=True)
    assert str(compare(wrapped, plain)).splitlines()[-1] == (
        "the names differ only by what a wrapper adds (_orig_mod, module): pass unwrap=True"
    )
    assert not compare(plain, network(), unwrap=True)
    for state in wrapped.state_dict(), plain.state_dict():
        assert compare(plain, state, unwrap=True) and compare(state, network(), unwrap=True)
        assert compare({"model": state, "step": 1}, {"model": network(), "step": 1}, unwrap=True)
    assert "wrapper" not in str(compare(network(), network()[:2]))
