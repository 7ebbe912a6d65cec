"""Every field of a context counts, but for the stated equivalences."""

import json
import random

import pytest
import reference


def walk(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for step in list(value) if isinstance(value, dict) else range(len(value)):
            yield from walk(value[step], (*path, step))


def edited(context, path, change):
    context = json.loads(json.dumps(context))
    parent = context
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = change(parent[path[-1]])
    return context


def changed(context, path):
    """The context with the scalar at `path` changed, and whatever must change with it."""

    def other(value):
        if isinstance(value, bool) or value is None:
            return not value
        if isinstance(value, str):
            return value + "x"
        if path[-1] in ("hbm", "ddr", "ssd") and path[0] != "search_space":
            return value + value // 25 + 1  # just over a step
        return value + 1 if isinstance(value, int) else value * 1.000001 + 1e-30

    result = edited(context, path, other)
    if path == ("topology", "world_size"):
        for memories in (result["topology"]["devices"], result["reservation"]["available"]):
            memories.append(memories[0])
    elif path[0] == "tables" and path[-1] == "fqn":
        for option in result["search_space"]:
            option["fqn"] += "x" * (option["fqn"] == context["tables"][path[1]]["fqn"])
    elif path[0] == "search_space" and path[-1] == "fqn":
        was = context["search_space"][path[1]]["fqn"]
        others = (table["fqn"] for table in context["tables"] if table["fqn"] != was)
        result["search_space"][path[1]]["fqn"] = next(others)
    return result


@pytest.fixture
def key(cli):
    return lambda context: cli("key", "-", stdin=json.dumps(context)).stdout.strip()


def test_changing_any_field_changes_the_key_and_shows_in_the_diff(cli, key, save, small):
    original = save(small)
    paths = [path for path, value in walk(small) if not isinstance(value, dict | list)]
    keys = {key(small)}
    for path in paths:
        context = changed(small, path)
        keys.add(key(context))
        assert cli("diff", original, save(context), status=1).stdout, path
    assert len(keys) == len(paths) + 1 > 90


def test_each_kind_of_field_in_a_real_context_counts(key, samples):
    context = json.loads((samples / "criteo-8x80g.context.json").read_text())
    kinds = {
        tuple(step for step in path if isinstance(step, str) and "cat_" not in step): path
        for path, value in walk(context)
        if not isinstance(value, dict | list)
    }
    assert (
        len({key(context), *(key(changed(context, p)) for p in kinds.values())}) == len(kinds) + 1
    )


def test_an_unknown_field_counts_in_an_open_map_and_is_refused_elsewhere(cli, key, small):
    for path, value in walk({"root": small}):
        if path and isinstance(value, dict):
            extra = {} if path[-1] == "constraints" else None
            context = edited({"root": small}, path, lambda v, e=extra: {**v, "extra": e})["root"]
            if path[-1] in ("params", "perf", "planner", "constraints", "users"):
                assert key(context) != key(small), path
            else:
                error = cli("key", "-", stdin=json.dumps(context), status=2).stderr
                assert "extra: unknown field" in error


SHARD = ("search_space", 0, "shards", 1)
EQUAL = {
    "whole float for an integer": (("batch_size",), float),
    "integer for a whole float": (("constraints", "users", "pooling_factors", 0), int),
    "negative zero": (("search_space", 2, "shards", 0, "perf", "comms"), lambda _: -0.0),
    "perf beyond binary32": ((*SHARD, "perf", "compute"), lambda v: v + 1e-12),
    "order of options": (("search_space",), lambda v: v[::-1]),
    "repeated option": (("search_space",), lambda v: v + v[:1]),
    "14 MB of a device": (("topology", "devices", 1, "ddr"), lambda v: v - 14_000_000),
    "14 MB of available": (("reservation", "available", 0, "ddr"), lambda v: v + 14_000_000),
    "sharding types": (("constraints", "users", "sharding_types"), lambda v: v[::-1] + v),
    "compute kernels": (("constraints", "users", "compute_kernels"), lambda v: v * 2),
    "order of fields": (("topology",), lambda v: dict(reversed(v.items()))),
}
UNEQUAL = {
    "order of tables": (("tables",), lambda v: v[::-1]),
    "order of shards": (SHARD[:-1], lambda v: v[::-1]),
    "order of proposers": (("planner", "proposers"), lambda v: v[::-1]),
    "one more replica": (("search_space", 2, "shards"), lambda v: v + v[:1]),
    "params beyond binary32": (("reservation", "params", "percentage"), lambda v: v + 1e-12),
    "true for 1": (("search_space", 1, "shards", 0, "perf", "comms"), bool),
    "a string for a number": (("topology", "params", "multiplier"), lambda _: "2"),
    "no constraints": (("constraints",), lambda _: {}),
}


@pytest.mark.parametrize("name", [*EQUAL, *UNEQUAL])
def test_equivalences(cli, key, save, small, name):
    context = edited(small, *{**EQUAL, **UNEQUAL}[name])
    assert (key(context) == key(small)) == (name in EQUAL)
    diff = cli("diff", save(small), save(context), status=int(name in UNEQUAL))
    assert (diff.stdout == "") == (name in EQUAL)


def test_absent_maps_are_empty_ones(key, small):
    small["constraints"], small["topology"]["params"] = {}, {}
    empty = key(small)
    small["constraints"], small["topology"]["params"] = None, None
    assert key(small) == empty
    del small["constraints"], small["topology"]["params"]
    assert key(small) == empty


def test_by_default_order_counts_within_a_table_and_not_across_tables(cli, key, save, small):
    del small["planner"]["option_order_matters"]
    first, second, other_table = small["search_space"]
    assert key({**small, "search_space": [first, other_table, second]}) == key(small)
    swapped = {**small, "search_space": [second, first, other_table]}
    assert "another order" in cli("diff", save(small), save(swapped), status=1).stdout


def test_random_search_spaces_agree_with_the_reference_and_the_diff(cli, key, save, small):
    rng = random.Random(0)
    shard = small["search_space"][0]["shards"][0]

    def option():
        shards = [
            {
                **shard,
                "offset": [i * rng.choice([1, 1, 1, 2]), 0],
                "perf": {"t": rng.random() < 0.9},
            }
            for i in range(rng.choice([0, 1, 2, 8]))
        ]
        return {**rng.choice(small["search_space"]), "shards": shards}

    def context():
        planner = {**small["planner"], "option_order_matters": ordered}
        return {**small, "planner": planner, "search_space": rng.choices(pool, k=rng.randrange(4))}

    for round_ in range(100):
        ordered, pool = round_ % 2 == 0, [option() for _ in range(3)]
        a, b = context(), context()
        keys = [reference.key(reference.reduce_context(c)) for c in (a, b)]
        assert key(a) == keys[0]
        cli("diff", save(a), save(b), status=int(keys[0] != keys[1]))
