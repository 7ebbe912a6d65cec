"""Which stored context explains a miss."""

import random
import shutil
from pathlib import Path

import pytest

import plankey


@pytest.fixture
def cache(tmp_path):
    return plankey.Cache(tmp_path / "cache")


def job(inputs):
    return {"planner": {"name": "p", "version": "1"}, "inputs": inputs}


def plan(cache, inputs, **options):
    return cache._plan(job(inputs), lambda: {"value": 1}, **options)


def cards(cache):
    return list(Path(cache.location).glob("*/near-*/*"))


def test_a_context_that_differs_in_one_field_is_found_among_many_like_it(cache):
    draw = random.Random(1)

    def changed(model):
        layers = [dict(layer) for layer in model["config"]["layers"]]
        draw.choice(layers)[draw.choice("ab")] = draw.getrandbits(40)
        return {"config": {"layers": layers, "name": "m"}, "seed": 0}

    base = {"config": {"layers": [{"a": 0, "b": 0}] * 20}}
    models = [changed(changed(base)) for _ in range(150)]
    for model in models:
        plan(cache, model)
    reasons = [plan(cache, changed(model)).reason for model in draw.sample(models, 30)]
    assert sum(" -> " in reason and ";" not in reason for reason in reasons) >= 29


def test_another_model_is_called_new(cache, small, small_plan):
    plan(cache, {f"block{i}": {"size": i} for i in range(6)})
    assert plan(cache, {f"tower{i}": {"size": i} for i in range(6)}).reason.startswith("it is new")
    assert plan(cache, {f"block{i}": {"size": i + i % 2} for i in range(6)}).reason[:7] == "inputs."

    cache._plan(small, lambda: small_plan)
    other = small | {"tables": [{"fqn": "ads", "shape": [8, 8]}], "search_space": []}
    explanation = cache.explain(other)
    assert (explanation.finding, explanation.nearest) == ("empty", None)
    assert explanation.summary.startswith("it is new")


def test_entries_without_cards_are_found_and_a_partial_search_is_no_cause(cache):
    near = plan(cache, {"a": 1, "b": 1, "c": 0}).key
    shutil.rmtree(cards(cache)[0].parent)
    assert cache.explain(job({"a": 1, "b": 2, "c": 0})).nearest == near
    for n in range(2, 12):
        plan(cache, {"a": n, "b": n, "c": 0})
    shutil.rmtree(cards(cache)[0].parent)
    assert plan(cache, {"a": 0, "b": 0, "c": 0}).reason.startswith("the cause is not known")


def test_a_card_goes_with_its_entry(cache):
    keys = [plan(cache, n).key for n in range(3)]
    cache.remove(keys[0])
    assert len(cards(cache)) == 2
    for path in Path(cache.location).glob(f"*/??/{keys[1].hex()}*"):
        path.unlink()
    cache.remove(keys[2])
    assert plan(cache, 9).reason == "the cache is empty" and len(cards(cache)) == 1
    cache.gc(max_size=0)
    assert not cards(cache)


def test_a_key_is_explained_by_its_request(cache, cli):
    plan(cache, 1, request=job({"optimizer": "SGD"}))
    miss = plan(cache, 2, request=job({"optimizer": "Adam"}))
    assert miss.reason.startswith('inputs.optimizer: "SGD" -> "Adam"')
    assert '\ninputs.optimizer: "SGD" -> "Adam"' in cli("explain", miss.key, status=1).stdout
    assert "nothing is stored" in cli("explain", plankey.key(1), status=1).stderr
