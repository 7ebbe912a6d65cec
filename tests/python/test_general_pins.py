"""Pins of any planner, from Python and the command."""

import json
import math
import os
import subprocess
import sys

import pytest

import plankey
from plankey import Pin


@pytest.fixture
def cache(tmp_path):
    with plankey.Cache(tmp_path / "cache") as opened:
        yield opened


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run/plan.json"


def never():
    raise AssertionError("it planned")


def test_a_pin_is_written_and_then_served_with_its_drift(cache, path, general, general_plan):
    first = cache.plan(general, lambda: general_plan, pin=path)
    text = path.read_text()
    assert not first.hit and general_plan.items() <= json.loads(text).items()
    cache.remove(first.key)
    again = cache.plan(general, never, pin=path)
    assert (again.plan, again.hit, again.pinned, again.reason) == (general_plan, True, True, "")
    general["inputs"]["dtype"] = "fp8"
    general["budgets"]["gpu0"] = 4096
    later = cache.plan(lambda: general, never, pin=str(path))
    assert later.plan == general_plan and path.read_text() == text
    assert later.reason.startswith('since it was planned, inputs.dtype: "bf16" -> "fp8"; budgets')


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("gpu0", 4095, "budgets.gpu0: the plan does not fit by 1 B"),
        ("gpu0", None, "no budget of this name"),
        ("höst", 62, "made for 63 bytes and does not say how many"),
        ("höst", None, "made for 63 bytes and does not say how many"),
    ],
)
def test_todays_budgets_count(cache, path, general, general_plan, name, size, cause):
    cache.plan(general, lambda: general_plan, pin=path)
    budgets = general["budgets"] | {name: size}
    general["budgets"] = {name: size for name, size in budgets.items() if size}
    with pytest.raises(plankey.UnfitError, match=f"the pin {path}: .*{cause}"):
        cache.plan(general, never, pin=path)


def test_a_refused_plan_is_neither_pinned_nor_served(cache, path, general, general_plan):
    with pytest.raises(plankey.UnfitError, match="not written: too slow"):
        cache.plan(general, lambda: general_plan, pin=path, accept=lambda plan: "too slow")
    assert os.listdir(path.parent) == []
    cache.plan(general, lambda: general_plan, pin=path)
    with pytest.raises(plankey.UnfitError, match="too slow"):
        cache.plan(general, never, pin=path, accept=lambda plan: "too slow")


def test_a_pin_that_cannot_be_made_fails_before_planning(cache, path, tmp_path, general):
    with pytest.raises(plankey.MissError, match="the mode require"):
        plankey.Cache(tmp_path / "cache", mode="require").plan(general, never, pin=path)
    path.parent.symlink_to("nowhere")
    for bad in (path, path.parent, tmp_path, "", "s3://bucket/plan.json", 7):
        with pytest.raises(plankey.InvalidError, match="pin"):
            cache.plan(general, never, pin=bad)


def test_every_value_comes_back_exactly(general):
    value = [-0.0, 1.0, 1e-320, math.inf, math.nan, 2**20000, b"\0", {1: 2}, {"\0"}, {"\0": 1}]
    value += [{"$set": []}, "é😀\x7f", plankey.Record("a", None), {"format": "general-plan/1"}]
    for item in [*value, value, None]:
        plan = {"value": item, "params": {"format": "general-plan/1"}}
        pin = Pin(plan, general | {"inputs": item})
        assert plankey.encode(pin.plan) == plankey.encode(plan)
        assert plankey.encode(pin.planned_for["inputs"]) == plankey.encode(item)


def test_earlier_pins_stay_in_order_and_a_stale_writer_loses(path, general):
    pins = [Pin({"value": number}, general) for number in range(4)]
    assert Pin.read(path) is None and pins[0].write(path) and not pins[1].write(path)
    path.chmod(0o640)
    (link := path.with_name("link.json")).symlink_to(path)
    assert pins[1].write(link, pins[0]) and pins[2].write(path, Pin.read(path))
    assert not pins[3].write(path, pins[0])
    path.with_name("plan.json.~1~").unlink()
    assert pins[3].write(path, pins[2])
    assert {file.name: Pin.read(file).plan["value"] for file in path.parent.iterdir()} == {
        "link.json": 3,
        "plan.json": 3,
        "plan.json.~2~": 1,
        "plan.json.~3~": 2,
    }
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


def test_a_key_gives_the_plan_of_the_producer_and_the_nearest_memory(cache, general):
    contexts = [general | {"budgets": {"gpu": (80 << 30) + (more << 27)}} for more in range(3)]
    for number, context in enumerate(contexts):
        plan = {"value": number, "producer": "mine" if number else "other"}
        key = cache.plan(context, lambda plan=plan: plan).key
    assert [Pin.fetch(cache, key, near=near).plan["value"] for near in contexts] == [0, 1, 2]
    assert Pin.fetch(cache, key.hex()[:8], near=contexts[0], producer="mine").plan["value"] == 1
    with pytest.raises(plankey.MissError):
        Pin.fetch(cache, "0" * 64)


@pytest.mark.parametrize("kind", ["general", "small"])
def test_the_command(cli, request, path, save, kind):
    context, plan = request.getfixturevalue(kind), request.getfixturevalue(f"{kind}_plan")
    first = cli("run", save(context), "--pin", path, "--", "cat", save(plan))
    assert json.loads(first.stdout) == plan and f"wrote the pin {path}" in first.stderr
    assert cli("get", "--pin", save(context)).stdout == path.read_text()
    context["planner"]["version"] = "later"
    later = cli("run", f"--pin={path}", "--mode=require", save(context), "--", "false")
    assert later.stdout == first.stdout and '-> "later"' in later.stderr
    assert cli("diff", path, save(plan)).stdout == "" and "planner" in cli("show", path).stdout
    if kind == "general":
        context["budgets"]["gpu0"] = 1
    else:
        context["reservation"]["available"][0]["hbm"] = 1
    failed = cli("run", save(context), "--pin", path, "--", "false", status=2)
    assert "does not fit" in failed.stderr and not failed.stdout


SHORT_OF_MEMORY = """
import resource, sys
from plankey import Pin
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20),) * 2)
try:
    Pin.read(sys.argv[1])
except MemoryError:
    print("raised")
"""


@pytest.mark.unsanitized
def test_a_pin_that_outgrows_memory_raises(path, general):
    Pin({"value": [{}] * 200_000}, general).write(path)
    assert subprocess.check_output([sys.executable, "-c", SHORT_OF_MEMORY, path]) == b"raised\n"
