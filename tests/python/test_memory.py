"""Which sizes of memory a stored plan serves."""

import copy
import random
from pathlib import Path

import pytest

import plankey

MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def cache(tmp_path):
    return plankey.Cache(tmp_path / "cache")


def job(**budgets):
    return {"planner": {"name": "p", "version": "1"}, "inputs": 1, "budgets": budgets}


def with_more(context, tier, extra):
    context = copy.deepcopy(context)
    context["reservation"]["available"][0][tier] += extra
    return context


@pytest.mark.parametrize("by_request", [False, True])
@pytest.mark.parametrize(
    ("slowest", "tight"), [("hbm", []), ("ddr", ["hbm"]), ("ssd", ["hbm", "ddr"])]
)
def test_a_plan_that_offloads_leaves_no_room_in_a_faster_tier(
    cache, small, small_plan, slowest, tight, by_request
):
    for table in small_plan["tables"]:
        for shard in table["shards"]:
            shard["storage"] |= {"ddr": 0, "ssd": 0}
    small_plan["tables"][0]["shards"][0]["storage"][slowest] = 64

    def hits(context):
        request = context | {"batch_size": 1} if by_request else None
        outcome = cache.plan(context, lambda: small_plan, request=request)
        assert outcome.shared
        return outcome.hit

    assert not hits(small)
    assert [tier for tier in ("hbm", "ddr", "ssd") if not hits(with_more(small, tier, 1))] == tight
    assert hits(with_more(small, "hbm", -1))


def test_an_offloading_plan_that_comes_again_gains_no_fast_memory(cache, small, small_plan):
    small_plan["tables"][0]["shards"][0]["storage"]["ddr"] = 64
    draw, planned_for = random.Random(1), []
    rising = [(n, 200 - n) for n in range(0, 200, 10)]
    for extra in [(200, 0), (0, 200), *rising, *(draw.sample(range(200), 2) for _ in range(40))]:
        context = copy.deepcopy(small)
        for rank, less in zip(context["reservation"]["available"], extra, strict=True):
            rank["hbm"] -= less * 1024
        covered = any(a <= extra[0] and b <= extra[1] for a, b in planned_for)
        assert cache.plan(context, lambda: small_plan).hit == covered
        planned_for += [] if covered else [extra]
    assert len(planned_for) > 9


def test_a_request_with_other_sizes_leaves_no_room_for_an_offloading_plan(cache, small, small_plan):
    small_plan["tables"][0]["shards"][0]["storage"]["ddr"] = 64
    built = []
    for budget in 80 * GIB, 80 * GIB, 80 * GIB + 1:

        def build(budget=budget):
            built.append(budget)
            return small

        cache.plan(build, lambda: small_plan, request=job(gpu=budget))
    assert built == [80 * GIB, 80 * GIB + 1]


@pytest.mark.parametrize(("size", "mentioned"), [(79, True), (16, True), (79, False)])
def test_a_job_whose_64_budgets_jitter_plans_at_most_20_times(cache, size, mentioned):
    draw, plans = random.Random(size), 0
    for _ in range(300):
        budgets = {f"gpu{n}": size * GIB + draw.randrange(200 * 10**6) for n in range(64)}
        plan = {"value": 1, "usage": dict.fromkeys(budgets if mentioned else [], GIB)}
        plans += not cache.plan(job(**budgets), lambda plan=plan: plan).hit
    # A plan that does not say what it uses is made again for each budget that is a new least.
    assert plans <= 20 or not mentioned
    assert len(list(Path(cache.location).glob("*/??/*[0-9]"))) <= 64 + 8


def test_a_plan_that_comes_again_serves_between_its_sizes_and_no_further(cache):
    def run(a, b, value=1):
        context = job(a=79 * GIB + a * MIB, b=79 * GIB + b * MIB)
        return cache.plan(context, lambda: {"value": value}).hit

    assert not any([run(200, 0), run(0, 200)])
    assert all([run(200, 200), run(0, 0), run(100, 100)])
    assert not any([run(400, 0, value=2), run(0, 400, value=3), run(-1, 0, value=4)])
    assert not run(400, 400, value=5)


def test_a_size_that_never_varied_gets_no_room_from_those_that_do(cache):
    draw = random.Random(1)

    def run(fixed):
        budgets = {f"gpu{n}": 78 * GIB + draw.randrange(800 * MIB) for n in range(64)}
        budgets["fixed"] = 78 * GIB + fixed
        plan = {"value": 1, "usage": dict.fromkeys(budgets, 1)}
        return cache.plan(job(**budgets), lambda: plan).hit

    assert [run(400 * MIB) for _ in range(40)][-1]
    assert not run(600 * MIB)
