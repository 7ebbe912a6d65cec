"""The adapters in examples/, against the real Galvatron and accelerate."""

import ast
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate import infer_auto_device_map

import plankey

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
GALVATRON = Path(sys.prefix) / "galvatron"  # see .ci/install-python
MIB = 1 << 20


def test_galvatron_and_the_decorator(tmp_path):
    shutil.copytree(GALVATRON / "galvatron/models/vit_hf/configs", tmp_path / "profiles")
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(EXAMPLES), str(GALVATRON)])
    settings = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": path}}
    command = [sys.executable, Path(__file__).with_name("galvatron_job.py")]
    jobs = [
        subprocess.Popen([*command, str(number), "3"], stdout=subprocess.PIPE, **settings)
        for number in range(3)
    ]
    outputs = [job.communicate()[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 0]
    found, *_ = results = list(map(json.loads, outputs))

    plan = found["first"]["plan"]
    assert plan["value"] == found["unaided"]
    assert sorted(result["first"]["hit"] for result in results) == [False, True, True]
    assert all(result["first"]["plan"] == plan for result in results)
    for name in ("moved", "less", "exact"):
        assert found[name]["hit"] and found[name]["plan"] == plan, name
    assert not found["short"]["hit"] and found["short"]["key"] == found["first"]["key"]
    assert found["short"]["plan"]["usage"]["gpu"] < plan["usage"]["gpu"]
    assert not found["changed"]["hit"] and "time_" in found["changed"]["reason"]

    for name in ("search", "map"):
        assert sorted(result[name]["hit"] for result in results) == [False, True, True]
        assert len({result[name]["plan"] for result in results}) == 1
    assert found["map"]["plan"] == found["unaided map"] and "pp_deg" in found["search"]["plan"]
    edits = {"profile": "computation_profiling", "helper": "search_engine.search_engine"}
    for edit, named in (edits | {"map's helper": "free_memory"}).items():
        assert not found[edit]["hit"] and named in found[edit]["why"], edit


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLES / "accelerate_device_map.py"))


@pytest.mark.parametrize(("device", "free", "whole"), [(0, 1220, ["Layer"]), (1, 420, ["Expert"])])
def test_accelerate(example, tmp_path, device, free, whole):
    free *= MIB
    model = example["mixture_of_experts"](layers=12, experts=8)

    def plan(free, **options):
        memory = {0: 1250 * MIB, 1: 420 * MIB, "cpu": 8000 * MIB}
        memory[device] = free
        options["no_split_module_classes"] = whole
        with plankey.Cache(tmp_path) as cache:
            device_map, outcome = example["cached_device_map"](cache, model, memory, **options)
        unaided = infer_auto_device_map(model, memory, **options)
        assert list(device_map.items()) == list(unaided.items())
        assert set(device_map.values()) == {0, 1, "cpu"}
        return outcome

    first = plan(free)
    usage = first.plan["usage"][str(device)]
    assert not first.hit and plan(free).hit and plan(free - 2 * MIB).hit and plan(usage).hit
    short = plan(usage - 1)
    assert not short.hit and short.key == first.key
    assert short.plan["value"] != first.plan["value"]  # so the usage was exact

    assert "dtype" in plan(free, dtype=torch.float16).reason
    model.layers[3].router.half()
    changed = plan(free)
    assert not changed.hit and "layers.3.router.weight" in changed.reason
    model.head.weight = torch.nn.Parameter(model.head.weight.clone())
    assert not plan(free).hit


def test_the_accelerate_example_runs(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PLANKEY_CACHE", str(tmp_path))
    runpy.run_path(str(EXAMPLES / "accelerate_device_map.py"), run_name="__main__")
    first, less, other = capsys.readouterr().out.splitlines()
    assert "planned" in first and less.endswith("hit") and "float16" in other


@pytest.mark.parametrize("name", ["accelerate_device_map.py", "galvatron_search.py"])
def test_an_adapter_is_short(name):
    body = ast.parse((EXAMPLES / name).read_text()).body
    [adapter] = [node for node in body if getattr(node, "name", "").startswith("cached_")]
    assert adapter.end_lineno - adapter.lineno + 1 < 40
