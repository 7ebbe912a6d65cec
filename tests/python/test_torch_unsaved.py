"""What a module holds and does not save."""

import collections
import copy
import dataclasses
import functools
import json
import logging
import types

import pytest
import torch
from small_models import llama
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils import prune

from plankey import InvalidError
from plankey.torch import Fingerprint, compare, fingerprint

ROTARY = {"model.rotary_emb.inv_freq", "model.rotary_emb.original_inv_freq"}


def network(**attributes):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2))
    for name, item in attributes.items():
        setattr(model[1], name, item)
    return model


def unsaved_changes(a, b):
    """The names that differ, on which fingerprints and comparisons must agree."""
    first, second, result = fingerprint(a), fingerprint(b), compare(a, b)
    assert first.hex() == second.hex() and hash(first) == hash(second)
    names = {name for name, _ in first.unsaved.items() ^ second.unsaved.items()}
    assert names == {*result.unsaved} == {*result.missing, *result.extra, *result.different}
    assert (first == second) == bool(result) == (not first.diff(second)) == (not names)
    for report in first.diff(second), result:
        assert not names or all("(unsaved)" in line for line in str(report).splitlines())
    return names


def loaded_from_meta(good):
    with torch.device("meta"):
        model = llama()
    model.to_empty(device="cpu")
    for buffer in model.buffers():
        buffer.zero_()  # what fresh memory holds, where used memory might hold the right values
    model.load_state_dict(good.state_dict())
    return model


def rounded(good):
    model = copy.deepcopy(good).bfloat16().float()
    model.load_state_dict(good.state_dict())
    return model


@pytest.mark.parametrize("spoil", [loaded_from_meta, rounded, lambda _: llama(rope_theta=5e5)])
def test_a_llama_with_other_frequencies_is_found(spoil):
    good, tokens = llama(), torch.arange(40)[None]
    bad = spoil(good)
    assert not torch.equal(good(tokens).logits, bad(tokens).logits)
    assert unsaved_changes(good, bad) == ROTARY
    assert compare(bad, good.state_dict()) and fingerprint(bad) == fingerprint(good.state_dict())


def test_a_correct_reload_is_equal(tmp_path):
    model = llama()
    model(torch.arange(4)[None])
    model.save_pretrained(tmp_path)
    assert not unsaved_changes(model, type(model).from_pretrained(tmp_path))
    assert fingerprint(model) == fingerprint(tmp_path)
    assert fingerprint(tmp_path).unsaved is None


def test_a_fingerprint_that_earlier_releases_saved_is_that_of_today(root):
    model = llama()
    for start, weight in enumerate(model.parameters()):
        weight.data.copy_(torch.arange(weight.numel()).view_as(weight) + start)
    saved, now = Fingerprint.load(root / "tests/vectors/llama.fingerprint.json"), fingerprint(model)
    assert saved == now and not saved.diff(now)
    assert (saved.unsaved, now.unsaved.keys()) == (None, ROTARY)


@dataclasses.dataclass
class Fields:
    item: object


class Helper:
    def __init__(self, item):
        self.item, self.itself, self.log = item, self, logging.getLogger("helper")


def holding(tensor):
    layer = nn.Module()
    layer.register_buffer("b", tensor)
    return layer


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda t: t, "1.x"),
        (lambda t: [1, (t,)], "1.x.1.0"),
        (lambda t: {"k": t}, "1.x.k"),
        (lambda t: {object(): t}, "1.x.0"),
        (lambda t: {1: torch.ones(1), "1": t}, "1.x.1'"),
        (lambda t: t.numpy()[::-1], "1.x"),
        (lambda t: [t.numpy().astype(str), t], "1.x.1"),
        (lambda t: functools.partial(torch.add, other=t), "1.x.other"),
        (lambda t: torch.distributions.Poisson(t), "1.x.rate"),
        (lambda t: {t}, "1.x.0"),
        (lambda t: collections.deque([t]), "1.x.0"),
        (lambda t: types.SimpleNamespace(a=Fields(t)), "1.x.a.item"),
        (lambda t: Helper([t]), "1.x.item.0"),
        (lambda t: [nn.Sequential(holding(t))], "1.x.0.0.b"),
        (lambda t: [network(y=t)], "1.x.0.1.y"),
        (lambda t: {"\udc80": t}, "1.x.\\udc80"),
    ],
)
def test_a_tensor_counts_wherever_it_is_held(wrap, name):
    a, b, c = (network(x=wrap(torch.full((2,), value))) for value in (1.0, 1.0, 2.0))
    assert not unsaved_changes(a, b)
    assert unsaved_changes(a, c) == {name}
    assert name in unsaved_changes(a, network())


def test_what_a_hook_leaves_out_counts_and_what_it_renames_does_not():
    def hook(_, state, *__):
        del state["0.weight"]
        state["renamed"] = state.pop("0.bias")

    a, b = network(), network()
    for model in a, b:
        model._register_state_dict_hook(hook)
    b[0].weight.data += 1
    assert unsaved_changes(a, b) == fingerprint(a).unsaved.keys() == {"0.weight"}


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_what_is_only_another_name_or_is_worked_out_at_each_call_does_not_count():
    model = nn.ModuleList([nn.LSTM(2, 2), nn.utils.weight_norm(nn.Linear(2, 2)), nn.Linear(2, 2)])
    prune.identity(model[2], "weight")
    model.order, model.optim = [model[1], model[0]], torch.optim.SGD(model.parameters())
    model[0].owner, model.trainer = [model], Helper(Helper(torch.ones(1)))
    assert fingerprint(model).unsaved == fingerprint(model[0]).unsaved == {}


def test_wrappers_change_no_name():
    plain, wrapped = network(x=torch.ones(1)), network(x=torch.ones(1))
    wrapped[1] = checkpoint_wrapper(wrapped[1])
    assert not unsaved_changes(plain, wrapped)
    wrapped = nn.DataParallel(torch.compile(wrapped, backend="eager"))
    assert fingerprint(wrapped).unsaved == fingerprint(plain).unsaved
    assert compare(wrapped, plain, unwrap=True)


def test_it_counts_only_where_both_sides_are_live():
    a, b = network(x=torch.ones(1)), network(x=torch.zeros(1))
    for other, equal in [
        ({"model": b.state_dict(), "ema": a}, True),
        ({"model": b, "ema": a.state_dict()}, False),
        (nn.ModuleDict({"model": a, "ema": b}), False),
    ]:
        state = {"model": a, "ema": a}
        assert bool(compare(state, other)) == (fingerprint(state) == fingerprint(other)) == equal


def test_what_cannot_be_read_fails_no_call_and_is_named():
    meta, real = network(x=torch.ones(2, device="meta")), network(x=torch.ones(2))
    assert unsaved_changes(meta, real) == {"1.x"}
    assert str(compare(meta, real)) == '["1.x"] (unsaved): type meta tensor against tensor'
    assert str(compare(meta, meta)) == 'equal, but it could not read ["1.x"] (unsaved)'


def test_it_is_saved_and_the_command_reads_it(cli, tmp_path):
    a, b, bare = (tmp_path / name for name in ("a.json", "b.json", "bare.json"))
    model = network(x=torch.ones(1))
    fingerprint(model).save(a)
    fingerprint(network(x=torch.zeros(1))).save(b)
    fingerprint(model.state_dict()).save(bare)
    assert Fingerprint.load(bare) == Fingerprint.load(a) == fingerprint(model)
    assert [change.path for change in Fingerprint.load(b).diff(fingerprint(model))] == [
        '["1.x"].digest'
    ]
    assert cli("diff", a, bare).stdout == ""
    [_, line] = cli("diff", a, b, status=1).stdout.splitlines()
    assert line.startswith('["1.x"]: float32 [1] ') and line.endswith("(unsaved)")

    saved = json.loads(a.read_text())
    saved["unsaved"]["tensors"].clear()
    a.write_text(json.dumps(saved))
    with pytest.raises(InvalidError, match="do not add up"):
        Fingerprint.load(a)
    assert "do not add up" in cli("diff", a, b, status=2).stderr
