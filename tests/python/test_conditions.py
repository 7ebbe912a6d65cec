"""The engine's conditions, through the call that every Python front end makes."""

import hashlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import plankey

CONTEXT = {"planner": {"name": "p", "version": "1"}, "inputs": 1}
REQUEST = {"planner": {"name": "p", "version": "1"}, "inputs": "quick"}


class World:
    """Named values, of which a planner reads `reads`, or all."""

    def __init__(self, reads=None, **values):
        self.values, self.reads, self.asked = values, reads or list(values), []

    def digest(self, name):
        self.asked.append(name)
        return plankey.key(self.values[name]) if name in self.values else None

    def recorded(self):
        return {name: plankey.key(self.values[name]) for name in self.reads}

    def made(self):
        return {"value": {name: self.values[name] for name in self.reads}}


def run(cache, world, **options):
    return cache._plan(lambda: CONTEXT, world.made, conditions=world, **options)


@pytest.fixture
def cache(tmp_path):
    return plankey.Cache(tmp_path / "cache")


@pytest.mark.parametrize("request_", [None, REQUEST])
def test_each_variant_gets_its_own_plan_and_the_miss_names_the_change(cache, request_):
    first = run(cache, World(a=1, b=1), request=request_)
    second = run(cache, World(a=1, b=2), request=request_)
    assert (second.hit, second.shared, second.key) == (False, True, first.key)
    assert second.reason.startswith("b changed")
    for b in 1, 2, 1:
        again = run(cache, World(a=1, b=b), request=request_)
        assert (again.hit, again.plan["value"], again.reason) == (True, {"a": 1, "b": b}, "")
    assert [entry.key for entry in cache.list()] == [first.key]


def test_a_name_is_worked_out_once_in_a_call(cache):
    run(cache, World(a=1, b=1), request=REQUEST)
    world = World(a=2, b=1)
    run(cache, world, request=REQUEST)
    assert world.asked == ["a", "b"]


def test_what_a_caller_cannot_work_out_goes_by_the_key(cache):
    run(cache, World(a=1, b=1))
    assert run(cache, World(a=1)).plan["value"] == {"a": 1, "b": 1}
    assert cache._plan(CONTEXT, pytest.fail).hit
    assert not run(cache, World(a=2)).hit
    assert run(cache, World(a=2)).hit


def test_an_entry_without_conditions_serves_everyone(cache):
    cache._plan(CONTEXT, lambda: {"value": "old"})
    assert run(cache, World(a=1)).plan["value"] == "old"


def test_a_request_keeps_what_building_its_context_read(cache):
    class Builder(World):
        def recorded(self):
            return {}

        def recorded_for_request(self):
            return super().recorded()

    for size, hit in (1, False), (2, False), (1, True), (2, True):
        built = []

        def build(size=size, built=built):
            built.append(size)
            return {**CONTEXT, "inputs": size}

        world = Builder(size=size)
        outcome = cache._plan(build, world.made, request=REQUEST, conditions=world)
        assert (outcome.hit, outcome.plan["value"], not built) == (hit, {"size": size}, hit)


def test_unfit_error_refuses_to_store_or_to_match(cache):
    class Blind(World):
        def digest(self, name):
            raise plankey.UnfitError("it is a pipe now")

        def recorded(self):
            raise plankey.UnfitError("it read a socket")

    run(cache, World(a=1))
    outcome = run(cache, Blind(a=2))
    assert (outcome.plan["value"], outcome.shared) == ({"a": 2}, False)
    assert "a changed" in outcome.reason
    assert "it read a socket" in outcome.reason


def test_other_errors_of_the_callbacks_reach_the_caller(cache):
    with pytest.raises(KeyError):
        cache._plan(CONTEXT, lambda: {"value": 1}, conditions=World(reads=["missing"]))
    assert not cache.list()
    run(cache, World(a=1))
    world = World(a=1)
    world.digest = lambda name: b"short"
    with pytest.raises(plankey.InvalidError):
        run(cache, world)


def test_many_names_and_odd_ones_are_kept(cache):
    values = {f"file /data/{i}\udcff\n": i for i in range(20_000)}

    def go():
        return cache._plan(CONTEXT, lambda: {"value": 1}, conditions=World(**values))

    assert [go().hit, go().hit] == [False, True]
    values["file /data/7\udcff\n"] = -1
    assert go().reason.isprintable()
    assert go().hit


def test_the_digests_of_files_and_folders(tmp_path):
    path = tmp_path / "f"
    absent = plankey.digest_file(path)
    listings = [plankey.digest_folder(tmp_path)]
    for data in b"", b"x" * (32 << 10), b"y" * 100_000:
        path.write_bytes(data)
        assert bytes(plankey.digest_file(path)) == hashlib.sha256(data).digest() != bytes(absent)
    assert plankey.digest_file(path / "below") == absent != plankey.digest_file(tmp_path)
    assert plankey.digest_folder(tmp_path / "none") == absent != plankey.digest_folder(path)
    listings.append(plankey.digest_folder(tmp_path))
    assert bytes(listings[-1]) == hashlib.sha256(b"f\0").digest()
    os.truncate(path, (256 << 20) + 1)
    with pytest.raises(plankey.UnfitError, match="over the 256 MiB"):
        plankey.digest_file(path)
    path.unlink()
    path.mkdir()
    listings.append(plankey.digest_folder(tmp_path))
    assert len(set(listings)) == 3
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(plankey.UnfitError, match="not a regular file"):
        plankey.digest_file(tmp_path / "pipe")


def test_a_call_inside_the_planner_of_its_own_key_plans_at_once(cache):
    def outer():
        inner = cache._plan(CONTEXT, lambda: {"value": 1})
        assert not inner.shared
        assert "inside the planner of its own key" in inner.reason
        return {"value": inner.plan["value"] + 1}

    assert cache._plan(CONTEXT, outer).plan["value"] == 2
    assert cache._plan(CONTEXT, pytest.fail).plan["value"] == 2


def test_a_hit_reads_no_more_after_300_edits_than_after_3(cache):
    def objects_read(edit):
        """A hit records a use of each entry that it goes through."""
        entries = list(Path(cache.location).glob("*/??/*.0"))
        for path in entries:
            os.utime(path, (1, 1))
        assert run(cache, World(planner=edit // 2, helper=edit)).hit
        return sum(path.stat().st_mtime > 1 for path in entries)

    for edit in range(300):
        assert not run(cache, World(planner=edit // 2, helper=edit)).hit
    assert objects_read(3) == objects_read(299) == objects_read(150) == 2


def test_a_path_that_grows_with_each_edit_starts_afresh(cache):
    for edit in range(30):
        values = {f"helper{i}": i < edit for i in range(edit + 1)}
        assert not run(cache, World(**values)).hit
        assert run(cache, World(**values)).plan["value"] == values
        assert len(list(Path(cache.location).glob("*/??/*.0"))) <= 9


def test_a_miss_names_what_changed_since_the_last_variant(cache, cli):
    run(cache, World(a=1, b=1))
    run(cache, World(a=2, b=1))
    miss = run(cache, World(a=2, b=2))
    assert miss.reason == "b changed"
    assert cli("explain", miss.key.hex()[:12], status=1).stdout.endswith(": b changed\n")


def test_get_rm_and_copy_reach_the_variants(cache, cli, tmp_path):
    key, *_ = [run(cache, World(a=a), request=REQUEST).key for a in range(4)]
    assert plankey.decode(cache.get(key))["value"] == {"a": 3}
    cli("verify")
    target = plankey.Cache(tmp_path / "target")
    run(target, World(a=9))
    cli("copy", cache.location, target.location, key)
    for a in 0, 1, 2, 3, 9:
        outcome = run(target, World(a=a), request=REQUEST)
        assert outcome.hit and outcome.plan["value"] == {"a": a}
    assert cache.remove(key)
    assert not list(Path(cache.location).glob(f"*/??/{key.hex()[:32]}*"))


def test_racers_with_equal_conditions_plan_once_and_others_do_not_wait(cache):
    run(cache, World(a=0))
    planning, planned = threading.Barrier(2, timeout=30), []

    class Racer(World):
        def made(self):
            planning.wait()
            planned.append(self.values["a"])
            return super().made()

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda a: run(cache, Racer(a=a)), [1, 2] * 3))
    assert [outcome.plan["value"]["a"] for outcome in outcomes] == [1, 2] * 3
    assert sorted(planned) == [1, 2]


def test_show_and_pins_say_that_a_key_has_variants(cache, cli):
    key = run(cache, World(profile=1)).key
    assert "needs     profile\n" in cli("show", key).stdout
    assert not cli("get", "--pin", key).stderr
    run(cache, World(profile=2))
    (slot,) = json.loads(cli("show", "--json", key).stdout)["slots"]
    assert slot["conditions"] == [{"name": "profile", "digest": plankey.key(2).hex()}]
    done = cli("get", "--pin", key)
    assert key.hex() in done.stdout and "this is the newest" in done.stderr
    with pytest.raises(plankey.UnfitError, match="names no one plan"):
        plankey.Pin.fetch(cache, key)
