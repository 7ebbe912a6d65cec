"""plankey.Context and Cache.plan: general contexts, room, slots and requests."""

import copy
import math
import multiprocessing
import os
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import plankey
from plankey import Cache, Context, InvalidError, StoreError, UnfitError

MIB, GIB = 1 << 20, 1 << 30
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


@pytest.fixture
def cache(tmp_path):
    with Cache(tmp_path / "cache") as opened:
        yield opened


def job(inputs="model", name="planner", **budgets):
    return {"planner": {"name": name, "version": "1"}, "inputs": inputs, "budgets": budgets}


def gives(value, **usage):
    return lambda: {"value": value, "usage": usage} if usage else {"value": value}


def never():
    pytest.fail("called on a hit")


def files(cache):
    return sorted(Path(cache.location).glob("*/??/*"))


def test_a_miss_and_a_hit_give_the_same_plan(cache, general, general_plan):
    def slowly():
        time.sleep(0.05)
        return general_plan

    miss, hit = cache.plan(general, slowly, label="note"), cache.plan(Context(general), never)
    assert (miss.hit, miss.shared, miss.reason, miss.seconds_saved) == (
        False,
        True,
        "the cache is empty",
        0,
    )
    assert (hit.hit, hit.shared, hit.reason, hit.error) == (True, True, "", None)
    assert miss.plan == hit.plan == general_plan and hit.seconds_saved >= 0.05
    assert miss.key == hit.key == Context(plankey.encode(general)).key()
    assert pickle.loads(pickle.dumps(hit)).plan == general_plan
    assert (cache.stats().hits, cache.stats().misses) == (1, 1)


def test_inputs_count_exactly_and_budgets_in_steps():
    keys = [Context(job(inputs)).key() for inputs in (1, 1.0, True, "1", [1], {1}, None)]
    assert len(set(keys)) == len(keys)
    same = [job(gpu=80 * GIB), job(gpu=80.0 * GIB), job(gpu=80 * GIB - 2 * MIB)]
    assert len({Context(source).key() for source in same}) == 1
    for other in (job(gpu=78 * GIB), job(gpu0=80 * GIB), job(gpu=80 * GIB, host=0), job()):
        assert Context(other).key() != Context(same[0]).key()


def test_a_context_gives_its_source_back(general, small):
    for source in (general, small):
        context = Context(source)
        assert pickle.loads(pickle.dumps(context)).key() == context.key()
        assert bytes(copy.copy(context)) == bytes(context)
    assert plankey.decode(bytes(Context(job(gpu=GIB + 1)))) == job(gpu=GIB + 1)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("source", "path", "cause"),
    [
        ({"inputs": 1}, "planner", "missing"),
        ({"planner": job()["planner"]}, "inputs", "missing"),
        ({"planner": job()["planner"], "input": 1}, "input", "unknown field"),
        (job() | {"planner": {"name": "p"}}, "planner.version", "missing"),
        (job() | {"tables": []}, "tables", "unknown field"),
        (job() | {"budgets": [1]}, "budgets", "must be a map"),
        (job() | {"budgets": {0: 1}}, "budgets", "keyed by strings"),
        (job(gpu=-1), "budgets.gpu", "negative"),
        (job(gpu=0.5), "budgets.gpu", "whole number"),
        (job(gpu=math.inf), "budgets.gpu", "out of range"),
        (job(gpu="80GiB"), "budgets.gpu", "must be an integer"),
        (job({"f": [object()]}), "inputs.f[0]", "no canonical form"),
        ([], "", "a context is a map"),
    ],
)
def test_a_malformed_context_is_named_and_nothing_is_stored(cache, source, path, cause):
    for arguments in (
        {"context": source},
        {"context": lambda: source},
        {"context": job(), "request": source},
    ):
        with pytest.raises(InvalidError, match=cause) as raised:
            cache.plan(make_plan=never, **arguments)
        assert raised.value.path == path
    assert files(cache) == []


@pytest.mark.parametrize(
    ("plan", "path", "cause"),
    [
        (None, "", "a plan is a map"),
        ({}, "value", "missing"),
        ({"gpu0": [1]}, "gpu0", "unknown field; the fields here are value"),
        ({"usage": {"gpu": 1}}, "value", "missing"),
        ({"value": 1, "usage": {"gpu": -1}}, "usage.gpu", "negative"),
        ({"value": 1, "usage": 5}, "usage", "must be a map"),
        ({"value": 1, "producer": 5}, "producer", "must be a string"),
        ({"value": [object()]}, "value[0]", "no canonical form"),
    ],
)
def test_a_malformed_plan_is_named_and_nothing_is_stored(cache, plan, path, cause):
    with pytest.raises(InvalidError, match=cause) as raised:
        cache.plan(job(gpu=9), lambda: plan)
    assert raised.value.path == path
    assert cache.list() == []


def test_inputs_and_values_may_nest_31_levels(cache):
    assert cache.plan(job(nested(31)), gives(nested(31))).shared
    assert cache.plan(job(nested(31)), never).plan == {"value": nested(31)}
    assert "against stored" in cache.plan(job(nested(30)), gives(0)).reason
    with pytest.raises(InvalidError, match="32 levels"):
        Context(job(nested(32)))


def test_a_value_may_look_like_the_end_of_a_plan(cache):
    tail = plankey.encode({"format": "general-plan/1", "producer": "x"})[1:]
    for plan in ({"value": tail}, {"value": [tail], "producer": "¦format®general-plan/1"}):
        assert cache.plan(job(plan), plan.copy).plan == cache.plan(job(plan), never).plan == plan


def test_check(small, small_plan):
    context = Context(job(gpu=100, host=5))
    assert context.check({"value": 0, "usage": {"gpu": 100}}) is None
    assert Context(small).check(small_plan) is None
    for plan, message in (
        ({"value": 0, "usage": {"gpu": 101}}, "budgets.gpu: the plan does not fit by 1 B"),
        ({"value": 0, "usage": {"disk": 0}}, "usage.disk: the context has no budget"),
        (small_plan, "needs a general plan"),
    ):
        with pytest.raises(UnfitError, match=message):
            context.check(plan)
    with pytest.raises(UnfitError, match="needs a table plan"):
        Context(small).check({"value": 0})


def test_a_plan_serves_down_to_the_byte_that_it_uses(cache):
    used = 80 * GIB - 5 * MIB
    cache.plan(job(gpu=80 * GIB), gives("first", gpu=used))
    assert cache.plan(job(gpu=used), never).plan["value"] == "first"
    short = cache.plan(job(gpu=used - 1), gives("second", gpu=1))
    assert short.shared and "does not fit by 1 B" in short.reason
    assert cache.plan(job(gpu=used - 1), never).plan["value"] == "second"
    assert cache.plan(job(gpu=80 * GIB), never).plan["value"] == "first"


@pytest.mark.parametrize("by_request", [False, True])
def test_a_budget_that_a_plan_does_not_mention_is_wholly_used(cache, by_request):
    def run(host, make_plan):
        request = job("cheap", gpu=GIB, host=host) if by_request else None
        return cache.plan(job(gpu=GIB, host=host), make_plan, request=request)

    run(GIB, gives("first", gpu=1))
    assert run(GIB + 1, never).plan["value"] == "first"
    assert "budgets.host" in run(GIB - 1, gives("second", gpu=1)).reason
    assert run(GIB - 1, never).plan["value"] == "second"


@pytest.mark.parametrize("by_request", [False, True])
@pytest.mark.parametrize(("size", "room"), [(4 * GIB, 16 * MIB), (80 * GIB, 80 * MIB)])
def test_a_plan_is_passed_over_when_there_is_much_more_room(cache, size, room, by_request):
    def run(gpu, make_plan):
        request = job("cheap", cpu=9, gpu=gpu) if by_request else None
        return cache.plan(job(cpu=9, gpu=gpu), make_plan, request=request)

    first = run(size, gives("tight", gpu=1))
    assert run(size + room, never).plan["value"] == "tight"
    roomy = run(size + room + 1, gives("roomy", gpu=1))
    assert roomy.key == first.key and "budgets.gpu: there is" in roomy.reason
    assert [run(gpu, never).plan["value"] for gpu in (size, size + room + 1)] == ["tight", "roomy"]


@pytest.mark.parametrize("ranks", [2, 1000, 9000])
def test_room_counts_on_every_rank_however_many_differ(cache, small, small_plan, ranks):
    """At 1,000 the sizes make a long header, and at 9,000 they do not fit in one."""
    memory = [
        {"hbm": 64 * GIB + rank * 70001 % 999983, "ddr": 64 * GIB + rank % 2 * MIB, "ssd": 0}
        for rank in range(ranks)
    ]
    small["topology"] |= {"world_size": ranks, "devices": memory}
    small["reservation"]["available"] = copy.deepcopy(memory)
    cache.plan(small, lambda: small_plan)
    assert cache.plan(small, never).hit
    assert "batch_size" in cache.explain(small | {"batch_size": 1}).summary
    small["reservation"]["available"][-1]["ddr"] += 100 * MIB
    reason = cache.plan(small, lambda: small_plan).reason
    assert f"reservation.available[{ranks - 1}].ddr: there is 100 MiB more" in reason
    assert cache.plan(small, never).hit


def test_hosts_that_each_have_less_plan_once_and_then_hit(cache):
    sizes = [80 * GIB - host * MIB for host in range(30)]
    for size in sizes:
        assert cache.plan(
            job(gpu=size), gives(size, gpu=size), request=job("cheap", gpu=size)
        ).shared
    for size in sizes:
        assert cache.plan(never, never, request=job("cheap", gpu=size)).plan["value"] == size
    (entry,) = cache.list()
    assert cache.remove(entry.key) and not [
        path for path in files(cache) if entry.key.hex() in path.name
    ]


def test_damaged_slots_never_fill_a_key(cache):
    for slot in range(12):
        outcome = cache.plan(job(), gives(slot))
        assert outcome.shared and cache.plan(job(), never).plan == {"value": slot}
        next(path for path in files(cache) if path.name == f"{outcome.key}.{slot}").write_text(
            "junk"
        )


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [(False, "accept returned False"), (None, "accept returned None"), ("too slow", "too slow")],
)
def test_accept_refuses_fresh_and_stored_plans(cache, verdict, reason):
    def accept(plan):
        return plan.pop("value") == "good" or verdict

    refused = cache.plan(job(), gives("bad"), accept=accept, request=job("cheap"))
    assert (refused.plan, refused.shared) == ({"value": "bad"}, False)
    assert refused.reason == f"the cache is empty; not stored: {reason}"
    assert not [path for path in files(cache) if path.suffix != ".lock"]
    cache.plan(job(), gives("bad"), request=job("cheap"))
    assert reason in cache.plan(job(), gives("good"), accept=accept, request=job("cheap")).reason
    assert cache.plan(never, never, accept=accept, request=job("cheap")).plan == {"value": "good"}


@pytest.mark.parametrize("verdict", [(False, "why"), ["too slow"], ValueError("no")])
def test_accept_takes_no_answer_that_is_true_by_accident(cache, verdict):
    with pytest.raises(InvalidError, match="accept: expected True, False or a reason"):
        cache.plan(job(), gives(1), accept=lambda _: verdict)
    assert cache.list() == []


def test_an_unfit_fresh_plan_is_returned_and_not_stored(cache):
    outcome = cache.plan(job(gpu=1), gives("large", gpu=2))
    assert (outcome.plan["value"], outcome.shared, cache.list()) == ("large", False, [])
    assert "not stored: budgets.gpu" in outcome.reason


def test_what_a_callback_raises_comes_out_and_nothing_is_stored(cache):
    def fail(*_):
        raise KeyError("mine")

    for arguments in ((fail, never, None), (job(), fail, None), (job(), gives(1), fail)):
        with pytest.raises(KeyError, match="mine"):
            cache.plan(*arguments[:2], accept=arguments[2], request=job("cheap"))
    assert cache.stats().bytes == 0


def test_a_plan_that_python_cannot_hold_is_passed_over(cache):
    cache.put(Context(job()).key(), b"\x81\xa5value\x82\x01\xc0\xc3\xc0")  # {1: null, true: null}
    assert "equal in Python" in cache.plan(job(), gives(1)).reason
    assert cache.plan(job(), never).plan == {"value": 1}


def test_a_store_failure_costs_only_planning_unless_strict(tmp_path):
    (tmp_path / "file").write_text("not a directory")
    broken = Cache(tmp_path / "file/cache")
    for request in (None, job("cheap")):
        outcome = broken.plan(job(), gives(1), request=request)
        assert (outcome.plan, outcome.shared) == ({"value": 1}, False)
        assert isinstance(outcome.error, StoreError) and outcome.reason.startswith(
            "the store failed"
        )
        with pytest.raises(StoreError):
            broken.plan(job(), gives(1), request=request, strict=True)


def race(location, log, results):
    def make_plan():
        with open(log, "a") as file:
            file.write("x")
        time.sleep(0.3)
        return {"value": time.time()}

    results.put(Cache(location).plan(job, make_plan, request=job("cheap")).plan["value"])


def test_of_several_processes_one_plans(cache, tmp_path):
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    racers = [
        fork.Process(target=race, args=(cache.location, tmp_path / "log", results))
        for _ in range(6)
    ]
    for racer in racers:
        racer.start()
    assert len({results.get(timeout=60) for _ in racers}) == 1
    for racer in racers:
        racer.join()
    assert (tmp_path / "log").read_text() == "x"
    assert not [path for path in files(cache) if path.suffix == ".1"]


def test_threads_may_share_a_context(tmp_path, small, small_plan):
    context = Context(small)

    def run(index):
        cache = Cache(tmp_path / str(index))
        cache.plan(small | {"batch_size": 1}, lambda: small_plan)
        return cache.plan(context, lambda: small_plan, request=context).reason

    with ThreadPoolExecutor(8) as pool:
        assert all("batch_size: 1 -> 512" in reason for reason in pool.map(run, range(32)))


def test_a_request_skips_building_the_context(cache):
    def build():
        time.sleep(0.05)
        return job("dear", gpu=GIB)

    miss = cache.plan(build, gives(1, gpu=5), request=job("cheap", gpu=GIB))
    hit = cache.plan(never, never, request=job("cheap", gpu=GIB - 2 * MIB))
    assert hit.key == miss.key == Context(build()).key() and hit.seconds_saved >= 0.05
    # Another request for the same context builds it once, and plans never.
    assert cache.plan(build, never, request=job("other", gpu=GIB)).hit
    assert cache.plan(never, never, request=job("other", gpu=GIB)).hit
    stats = cache.stats()
    assert (stats.entries, stats.hits, stats.misses) == (1, 3, 1)
    assert [entry.key for entry in cache.list()] == [hit.key]

    cache.remove(hit.key)
    assert not cache.plan(build, gives(2, gpu=5), request=job("cheap", gpu=GIB)).hit
    assert cache.plan(never, never, request=job("other", gpu=GIB)).plan["value"] == 2


def test_a_request_and_a_context_of_equal_bytes_are_kept_apart(cache):
    cache.plan(job("dear"), gives("of dear"), request=job("cheap"))
    assert cache.plan(job("cheap"), gives("of cheap")).plan == {"value": "of cheap"}
    assert cache.plan(never, never, request=job("cheap")).plan == {"value": "of dear"}


def test_a_request_never_evicts_its_plan(tmp_path):
    cache = Cache(tmp_path, max_size=4096)
    for inputs in range(3):
        assert cache.plan(job(inputs), gives(inputs), request=job([inputs])).shared
        assert cache.plan(never, never, request=job([inputs])).plan == {"value": inputs}
        assert cache.stats().entries == 1


def test_a_request_with_other_sizes_than_its_context_never_serves_a_plan_that_is_too_large(cache):
    def run(total, build=None):
        left = total - 10 * GIB
        return cache.plan(
            build or job(gpu=left), gives(left, gpu=left), request=job("cheap", gpu=total)
        )

    for total in (80 * GIB, 80 * GIB - 1):
        assert not run(total).hit
        assert run(total, never).plan["value"] == total - 10 * GIB
    assert run(80 * GIB + 1, never).plan["value"] == 70 * GIB


def test_a_request_may_be_of_the_other_kind(cache, small, small_plan):
    outcome = cache.plan(small, lambda: small_plan, request=job("cheap"))
    assert "the request was not stored: budgets" in outcome.reason
    cache.plan(small, never, request=job("cheap", hbm=GIB))
    assert cache.plan(never, never, request=job("cheap", hbm=GIB)).plan == small_plan
    with pytest.raises(ZeroDivisionError):
        cache.plan(lambda: 1 / 0, never, request=job("cheap", hbm=GIB - 1))
    cache.plan(job(gpu=1), gives(1, gpu=1), request=small)
    assert cache.plan(never, never, request=small).plan["value"] == 1


def test_a_request_that_lacks_a_budget_is_not_stored_and_the_reason_says_so(cache):
    for _ in range(2):
        outcome = cache.plan(job(gpu=GIB), gives(1), request=job("cheap"))
        assert outcome.shared and "the request was not stored: budgets.gpu" in outcome.reason
    assert outcome.hit


def test_a_miss_is_explained_by_the_nearest_request_and_else_the_nearest_context(cache):
    def effects(n):
        return job({"estimates": [n] * 50})

    first = cache.plan(effects(1), gives(1))
    assert (
        "inputs.estimates[0]: 1 -> 2"
        in cache.plan(effects(2), gives(2), request=job({"optimizer": "SGD"})).reason
    )
    second = cache.plan(effects(3), gives(3), request=job({"optimizer": "Adam"}))
    nearest = Context(effects(2)).key().hex()[:12]
    assert second.reason == f'inputs.optimizer: "SGD" -> "Adam" (against stored {nearest})'
    assert cache.explain(effects(1) | {"budgets": {"gpu": GIB}}).nearest == first.key


def test_the_nearest_context_has_the_fewest_differences(cache):
    def settings(**changed):
        return job({"config": dict.fromkeys("abcdefgh", 0) | changed, "model": "large"}, gpu=GIB)

    near = cache.plan(settings(a=1), gives(1)).key
    for changed in ({"b": 1, "c": 1}, {"a": 1, "d": 1}, {"e": 1, "f": 1, "g": 1}):
        cache.plan(settings(**changed), gives(1))
    assert cache.explain(settings()).nearest == near


def test_another_planner_is_never_the_nearest(cache, small, small_plan):
    cache.plan(job(name="other"), gives(1), request=job("cheap", name="other"))
    cache.plan(small, lambda: small_plan)
    renamed = small | {"planner": small["planner"] | {"name": "other"}}
    for source in (job(), job(name=small["planner"]["name"]), renamed):
        assert cache.explain(source).finding == "empty"
    assert "no context of this planner" in cache.plan(job(), gives(1), request=job("cheap")).reason
    newer = job() | {"planner": {"name": "planner", "version": "2"}}
    assert 'planner.version: "1" -> "2"' in cache.explain(newer).summary


def test_diff_of_general_contexts(small):
    a, b = job({"x": 1}, gpu=80 * GIB, host=GIB), job({"x": 1.0}, gpu=40 * GIB, disk=GIB)
    assert str(plankey.diff_contexts(a, Context(b))).splitlines() == [
        "inputs.x: 1 -> 1.0",
        "budgets.gpu: 80 GiB -> 40 GiB",
        "budgets.disk: added 1 GiB",
        "budgets.host: removed 1 GiB",
    ]
    assert not plankey.diff_contexts(a, job({"x": 1}, host=GIB, gpu=80 * GIB - 1))
    assert plankey.diff_contexts(a, small)[0].b == "a table context"


def test_decode_takes_the_place_of_the_dict(cache):
    def decode(data):
        value = plankey.decode(data)["value"]
        if value == "bad":
            raise InvalidError("cannot use it")
        return value

    refused = cache.plan(job(), gives("bad"), decode=decode)
    assert (refused.plan, refused.shared) == (None, False) and "cannot use it" in refused.reason
    assert cache.plan(job(), gives("good"), decode=decode, accept=str.isalpha).plan == "good"


def test_the_mode_require_serves_hits_and_explains_what_it_refuses(cache, tmp_path, monkeypatch):
    cache.plan(job("dear", gpu=GIB), gives(1, gpu=GIB), request=job("SGD", gpu=GIB))
    monkeypatch.setenv("PLANKEY_MODE", "require")
    required = Cache(cache.location)
    assert (cache.mode, required.mode) == ("read-write", "require")
    assert required.plan(job("dear", gpu=GIB), never, request=job("new", gpu=GIB)).hit
    assert required.plan(never, never, request=job("new", gpu=GIB)).hit
    with pytest.raises(plankey.MissError, match=r'"require".*inputs: "\w+" -> "Adam"'):
        required.plan(job("other", gpu=GIB), never, request=job("Adam", gpu=GIB))
    with pytest.raises(plankey.MissError, match="does not fit by 1 B"):
        required.plan(job("dear", gpu=GIB - 1), never)
    with pytest.raises(plankey.MissError, match="nothing is stored"):
        required.get_or_compute(1, never)
    assert required.get(1) is None
    (tmp_path / "file").write_text("not a directory")
    with pytest.raises(StoreError):
        Cache(tmp_path / "file/cache").plan(job(), never, request=job("cheap"))


def test_a_wait_says_for_whom(cache, caplog):
    def until_logged():
        started.set()
        deadline = time.monotonic() + 60
        while not caplog.records and time.monotonic() < deadline:
            time.sleep(0.01)
        return {"value": 1}

    started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(cache.plan, job(), until_logged)
        started.wait()
        key = cache.plan(job(), never).key
    (record,) = caplog.records
    holder = f"{socket.gethostname()} pid {os.getpid()}"
    assert record.message.startswith(f"waiting for {holder}, which is working on {key.hex()[:12]}")
