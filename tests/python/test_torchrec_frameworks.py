"""Planners as frameworks write them hit on a restart, and can be pinned."""

import contextlib
import json
import sys

import pytest
from torchrec_growing import converting, patched_estimates, with_placeholders, with_variants
from torchrec_jobs import GIB
from torchrec_launch import launch

from plankey.torchrec import CachedPlanner

JOBS = {"placeholders": with_placeholders, "variants": with_variants, "patched": with_variants}


def run(name, cache, less=0, **options):
    """The plan as text, the outcome, and whether the planner enumerated."""
    with contextlib.ExitStack() as stack:
        if name != "placeholders":
            stack.enter_context(converting())
        if name == "patched":
            stack.enter_context(patched_estimates())
        job = JOBS[name](less)
        outcome = job.run(cache, **options) if cache else None
        tables = (job.plan if cache else job.uncached()).plan["sparse"]
    growth = [getattr(table, "growth", None) for table in tables.values()]
    settings = [
        one and {**vars(one), "counter": one.counter and one.counter.capacity} for one in growth
    ]
    placed = [
        (t.sharding_type, t.compute_kernel, t.ranks, t.sharding_spec) for t in tables.values()
    ]
    return str([placed, settings]), outcome, job.inner._enumerator._last_stored_module is not None


def restart(cache):
    found = {}
    for name in JOBS:
        plan, outcome, enumerated = run(name, f"{cache}/{name}", 4096)
        is_verified = run(name, f"{cache}/{name}", verify=True)[1].hit
        found[name] = [plan, outcome.hit, outcome.reason, enumerated, is_verified]
    return found


def test_they_hit_under_other_hash_seeds_with_less_memory_and_with_verify(tmp_path):
    expected = {}
    for name in JOBS:
        plan, outcome, _ = run(name, tmp_path / name)
        assert outcome.shared, outcome.reason
        assert plan == run(name, None)[0]
        expected[name] = [plan, True, "", False, True]
    for seed in "12":
        done = launch(__file__, tmp_path, PYTHONHASHSEED=seed)
        assert json.loads(done.stdout.splitlines()[-1]) == expected


def test_code_that_reads_memory_plans_again_when_that_is_further_off(tmp_path):
    near = [run("variants", tmp_path, less)[1] for less in (0, 16 << 20, -16 << 20)]
    assert [outcome.hit for outcome in near] == [False, True, True]
    far = run("variants", tmp_path, 17 << 20)[1]
    assert (far.hit, far.key) == (False, near[0].key) and "more than 16 MiB" in far.reason


@pytest.mark.parametrize("name", JOBS)
def test_their_pins_are_written_and_served(name, tmp_path):
    pin = tmp_path / "plan.json"
    plan, written, _ = run(name, tmp_path / "cache", pin=pin)
    assert plan == run(name, None)[0]
    # With so little memory the search would choose the other variant.
    assert (plan != run(name, None, 400 * GIB)[0]) == (name != "placeholders")
    for less in (0, 400 * GIB):
        found, served, _ = run(name, tmp_path / "no cache", less, pin=pin)
        assert (found, served.hit, served.key) == (plan, True, written.key)
        assert bool(served.reason) == bool(less)


def test_a_plan_that_is_put_is_held_to_the_contexts_own_shards(cli, tmp_path):
    job, context, plan = with_placeholders(), tmp_path / "context.json", tmp_path / "plan.json"
    key = CachedPlanner(job.inner).write_context(job.module, job.sharders, context)
    assert with_placeholders().run(tmp_path / "made").key == key
    stored = json.loads(cli("get", "--cache", tmp_path / "made", context).stdout)
    shard = stored["tables"][0]["shards"][0]
    for size, status in ([1, 2], 2), ([1, 1], 0):
        shard["size"] = size
        plan.write_text(json.dumps(stored))
        assert ("gap" in cli("put", context, plan, status=status).stderr) == bool(status)
    assert with_placeholders().run(tmp_path / "cache").hit


if __name__ == "__main__":
    print(json.dumps(restart(sys.argv[1])))
