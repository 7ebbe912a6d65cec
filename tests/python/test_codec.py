"""The codec that stores a program's objects, and the call that every adapter makes."""

import dataclasses
import os
import random
import subprocess
import sys

import pytest
import torch
from generated_values import Frozen, Kind, Pair, spelled, value

import plankey
from plankey._call import Bypass, Call, settled
from plankey._codec import Codec, Unstorable


def through(thing):
    return Codec().load(plankey.decode(plankey.encode(Codec().dump(thing))))


def test_values_come_back_with_their_types_and_order():
    for seed in range(300):
        thing = value(random.Random(seed))
        assert spelled(through(thing)) == spelled(thing), seed


def test_the_stored_form_is_frozen():
    thing = [(1,), {2}, {"b": 1, "a": Kind.ROW}, Pair(1, None)]
    row = {"type": "generated_values.Kind", "value": "row"}
    pair = {"type": "generated_values.Pair", "fields": {"right": 1, "left": None}}
    stored = [{"tuple": [1]}, {"set": [2]}, {"dict": [["b", 1], ["a", row]]}, pair]
    assert Codec().dump(thing) == stored and Codec().load(stored) == thing


def test_an_enum_of_pybind11_comes_back_as_its_member():
    member = torch._C._onnx.TensorProtoDataType.FLOAT
    assert through(member) is member


def test_deep_values_are_stored_and_endless_ones_refused():
    deep = 0
    for level in range(100):
        deep = {level: deep} if level % 3 else Frozen(deep, 1)
    assert through(deep) == deep
    endless = []
    endless.append(endless)
    with pytest.raises(Unstorable, match="contains itself"):
        through(endless)


@dataclasses.dataclass
class Closing:
    path: str

    def __del__(self):
        pass


@pytest.mark.parametrize(
    "stored",
    [
        {"type": "subprocess.Popen", "fields": {}},
        {"type": "test_codec.Closing", "fields": {"path": "x"}},
        {"type": "this.Zen", "fields": {}},
        {"numpy.ndarray": ["|O", [1], bytes(8)]},
        {"torch.Tensor": ["int8", [2], b"1", "cpu", False]},
        {"bytearray": [2**40]},
        {"live": "stats"},
        {},
    ],
)
def test_an_entry_builds_only_data_and_imports_nothing(stored):
    with pytest.raises(Unstorable):
        Codec().load(stored)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "variable", ["PLANKEY_SECRET_FILE=/absent", "PLANKEY_MODE=x", "PLANKEY_CACHE=x://y"]
)
def test_a_cache_that_cannot_be_opened_is_bypassed(variable, monkeypatch, tmp_path):
    monkeypatch.setenv(*variable.split("="))
    assert settled(tmp_path) == str(tmp_path)
    with Call(None) as call, pytest.raises(Bypass, match="cannot open the cache"):
        call.plan({}, dict)
    with pytest.raises(plankey.InvalidError):
        Call(None, strict=True)
    monkeypatch.setenv("PLANKEY_MODE", "require")
    with pytest.raises(plankey.MissError, match="why"):
        Call(None).refuse_if_required("why")


@pytest.mark.parametrize(
    ("setup", "shown"),
    [
        ("", "plankey: news\nplankey: two\\nlines\n"),
        ("logging.getLogger('plankey').setLevel('WARNING')", "plankey: two\\nlines\n"),
        ("logging.getLogger('plankey').setLevel('ERROR')", ""),
        ("logging.basicConfig(format='%(message)s')", "plankey: news\ntwo\\nlines\n"),
        ("logging.info('installs a handler')", "plankey: news\nplankey: two\\nlines\n"),
        ("logging.basicConfig(level='INFO')", "plankey: news\nplankey: two\\nlines\n"),
    ],
)
def test_lines_reach_standard_error_once(setup, shown):
    script = f"import logging; from plankey._call import log; {setup}\n"
    script += "log('news', logging.INFO); log('two\\nlines')"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ)
    assert run.stderr.decode() == shown
