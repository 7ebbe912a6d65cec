"""Users' planners, patches and unusual tensors: a cached load always gives what torch's does."""

import collections
import dataclasses
import functools
import io
import logging
import os
import random
import sys
import time
from pathlib import Path
from unittest import mock

import dcp_parts as parts
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from dcp_support import cached_load, check_miss_then_hit, contents, since
from torch.distributed.checkpoint import DefaultLoadPlanner, _version
from torch.distributed.tensor import DTensor

import plankey
import plankey.dcp

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STEPS = int(os.environ.get("PLANKEY_DCP_STEPS", "160"))


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Under a process group of one rank, which DTensors need."""
    root = tmp_path_factory.mktemp("checkpoints")
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dcp.save(parts.saved(1), checkpoint_id=root / "first")
    dcp.save({"A": torch.ones(99), **parts.saved(2)}, checkpoint_id=root / "second")
    with mock.patch.object(_version, "_derived_version", "2_3"):
        dcp.save(parts.saved(3), checkpoint_id=root / "old")
    yield root
    dist.destroy_process_group()


@pytest.fixture
def cache(tmp_path):
    return plankey.Cache(tmp_path / "cache")


CHOICES = {
    "checkpoint": ["first", "second", "old"],
    "planner": list(parts.PLANNERS),
    "partial": [False, True],
    "patch": ["none", *parts.PATCHES],
    "surroundings": list(parts.SURROUNDINGS),
    "reader": list(parts.READERS),
    **{name: list(parts.TENSORS) for name in "abc"},
    "extra": list(parts.EXTRAS),
}
PLAIN = {name: choices[0] for name, choices in CHOICES.items()}


def seen(value):
    if isinstance(value, parts.LocalShardsWrapper):
        return contents(value.local_shards())
    if isinstance(value, parts.Box):
        value = value.tensor
    if isinstance(value, torch.Tensor):
        return contents(value), value.requires_grad, getattr(value, "tag", None)
    return value.getvalue() if isinstance(value, io.BytesIO) else contents(value)


def run(root, job, cache=None):
    """Returns all that the load left behind, and the cache's outcome if it has one."""
    state = {name: parts.TENSORS[job[name]]() for name in "abc"} | {"step": 0}
    state |= parts.EXTRAS[job["extra"]](state)
    planner = parts.PLANNERS[job["planner"]](allow_partial_load=job["partial"])
    if job["planner"] == "default" and not job["partial"]:
        planner = None
    parts.SEEN.clear()
    parts.LAST = failure = None
    patch = parts.PATCHES.get(job["patch"], parts.SURROUNDINGS["none"])
    with patch(), parts.SURROUNDINGS[job["surroundings"]]():
        reader = parts.READERS[job["reader"]](root / job["checkpoint"])
        if cache:
            planner = plankey.dcp.CachedLoadPlanner(planner, cache=cache)
        try:
            (plankey.dcp.load if cache else dcp.load)(state, storage_reader=reader, planner=planner)
        except dcp.CheckpointException as caught:
            error, _ = caught.failures[0]
            failure = type(error), str(error)
        except Exception as error:
            failure = type(error)
    result = failure, {name: seen(value) for name, value in state.items()}
    return result, planner.last if cache else None


def check(root, cache, **changes):
    """Loads twice through the cache, and returns the second outcome."""
    job = PLAIN | changes
    expected, _ = run(root, job)
    for _ in range(2):
        result, outcome = run(root, job, cache)
        assert result == expected, (changes, outcome)
    return outcome


def test_jobs_that_differ_in_one_thing_share_a_cache_safely(checkpoints, cache, caplog):
    caplog.set_level(logging.ERROR, "plankey")
    rng, job, counts = random.Random(STEPS), PLAIN, collections.Counter()
    for step in range(STEPS):
        if step % 8 == 0:
            job = PLAIN | {"planner": rng.choice(CHOICES["planner"])}
        else:
            name = rng.choice([*CHOICES, "a", "c"])
            job = job | {name: rng.choice(CHOICES[name])}
        outcome = check(checkpoints, cache, **job)
        counts["error" if outcome is None else "hit" if outcome.hit else "uncached"] += 1
    print(dict(counts))
    assert counts["hit"] > STEPS // 5 and counts["uncached"] > STEPS // 5


@pytest.mark.parametrize("planner", parts.PURE)
def test_a_planner_that_only_plans_hits_with_no_hook(checkpoints, cache, planner):
    outcome = check(checkpoints, cache, planner=planner)
    assert (outcome.hit, outcome.reason) == (True, "")


@pytest.mark.parametrize(
    ("planner", "one", "other"),
    [
        ("global", {}, {"surroundings": "global"}),
        ("step", {}, {"extra": "step"}),
        ("ties", {}, {"extra": "tied"}),
        ("looked up", {}, {"a": "double"}),
        ("dtype", {}, {"a": "double"}),
        ("strides", {}, {"a": "transposed"}),
        ("requires_grad", {}, {"a": "parameter"}),
        ("tag", {"a": "thawed"}, {"a": "frozen"}),
        ("placements", {"a": "sharded"}, {"a": "replicated"}),
        ("attribute a", {}, {"planner": "attribute b"}),
        ("hooked attribute a", {}, {"planner": "hooked attribute b"}),
        ("wrapping", {"a": "top box"}, {"a": "bottom box"}),
        ("default", {"a": "top chunk", "b": "top chunk"}, {"a": "top chunk", "b": "bottom chunk"}),
        ("default", {"a": "one row"}, {"a": "two rows"}),
        ("default", {"patch": "setting 1"}, {"patch": "setting 2"}),
        ("lenient", {}, {"a": "too small"}),
        ("default", {"patch": "plan function 1"}, {"patch": "plan function 2"}),
    ],
)
def test_all_that_planning_can_read_counts(checkpoints, cache, planner, one, other):
    outcomes = [check(checkpoints, cache, **{"planner": planner} | job) for job in (one, other)]
    assert outcomes[0].hit and outcomes[1].hit and outcomes[0].key != outcomes[1].key


@pytest.mark.parametrize(
    ("planner", "other"),
    [
        ("environment", {"surroundings": "environment"}),
        ("mask 01", {"planner": "mask 10"}),
        ("elements", {"a": "ones"}),
    ],
)
def test_what_planning_was_seen_to_read_is_a_condition(checkpoints, cache, planner, other):
    one, two = (check(checkpoints, cache, **{"planner": planner} | job) for job in ({}, other))
    assert one.hit and two.hit and one.key == two.key


def test_a_patched_dtensor_may_tell_like_tensors_apart(checkpoints, cache):
    original = DTensor.__create_chunk_list__

    @functools.wraps(original)
    def chunks(self):
        return parts.top_rows(original(self)) if self.dtype == torch.float64 else original(self)

    def make(dtype):
        return {"a": parts.TENSORS["sharded"](), "b": parts.TENSORS["sharded"]().to(dtype)}

    with mock.patch.object(DTensor, "__create_chunk_list__", chunks):
        for dtype in (torch.float64, torch.float32):
            state = functools.partial(make, dtype)
            check_miss_then_hit(state, cache, checkpoint_id=checkpoints / "first")


def test_the_elements_of_a_target_never_count(checkpoints, cache):
    assert (
        len({check(checkpoints, cache, planner="dtype", a=a).key for a in ("zeros", "ones")}) == 1
    )


@pytest.mark.parametrize("planner", parts.IMPURE)
def test_a_planner_that_does_more_than_plan_is_never_skipped(checkpoints, cache, planner):
    for tensor in ("zeros", "ones"):
        outcome = check(checkpoints, cache, planner=planner, c=tensor)
        assert not outcome.hit and outcome.reason
    assert cache.list() == []


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"planner": "attribute already set"}, {"planner": "new attribute"}),
        ({"planner": "computed attribute already set"}, {"planner": "computed attribute"}),
        ({"planner": "new tag", "c": "already tagged"}, {"planner": "new tag"}),
        ({"a": "top box"}, {"a": "box sized by a list"}),
    ],
)
def test_a_stored_plan_hides_no_effect_or_error(checkpoints, cache, first, then):
    assert check(checkpoints, cache, **first).hit
    check(checkpoints, cache, **then)


def test_the_tensors_inside_a_wrapper_are_watched(checkpoints, cache):
    assert "the tensor" in check(checkpoints, cache, planner="through shards", c="shards").reason


def test_a_hit_does_not_skip_setting_a_new_tensor_to_zero(checkpoints, cache):
    class ZeroMissing(DefaultLoadPlanner):
        def create_local_plan(self):
            for name, tensor in self.state_dict.items():
                if name not in self.metadata.state_dict_metadata:
                    tensor.zero_()
            return super().create_local_plan()

        def __plankey__(self):
            return {"version": 1}

    for _ in range(2):
        state = {"a": torch.zeros(4, 3), "new": torch.ones(2)}
        planner = ZeroMissing(allow_partial_load=True)
        outcome, _ = cached_load(state, cache, planner, checkpoint_id=checkpoints / "first")
        assert state["new"].tolist() == [0, 0] and "changes the tensor" in outcome.reason
    check_miss_then_hit(
        lambda: {"a": torch.zeros(4, 3)}, cache, ZeroMissing, checkpoint_id=checkpoints / "first"
    )


@pytest.mark.parametrize("patch", parts.PATCHES)
def test_a_patch_runs_and_shares_no_entry(checkpoints, cache, patch):
    assert run(checkpoints, PLAIN | {"patch": patch})[0] != run(checkpoints, PLAIN)[0]
    keys = [
        getattr(check(checkpoints, cache, patch=name), "key", None)
        for name in (patch, "none", patch)
    ]
    assert keys[0] == keys[2] != keys[1]
    assert (keys[0] is None) == (patch in ("mock", "read_metadata"))


@pytest.mark.parametrize("reader", parts.READERS)
def test_a_readers_own_code_runs(checkpoints, cache, reader):
    check(checkpoints, cache)
    assert check(checkpoints, cache, reader=reader).hit == (reader != "own metadata")


def test_a_patched_read_metadata_may_rename_everything(checkpoints, cache):
    def prefixed(metadata):
        entries, places = metadata.state_dict_metadata.items(), metadata.storage_data.items()
        metadata.state_dict_metadata = {f"m.{name}": entry for name, entry in entries}
        metadata.storage_data = {dataclasses.replace(k, fqn=f"m.{k.fqn}"): v for k, v in places}
        return metadata

    state, planner = {"m.a": torch.zeros(4, 3)}, DefaultLoadPlanner(allow_partial_load=True)
    with parts.after(dcp.FileSystemReader, "read_metadata", prefixed)():
        cached_load(state, cache, planner, checkpoint_id=checkpoints / "first")
    assert torch.equal(state["m.a"], parts.saved(1)["a"])


def test_targets_that_share_memory_are_written_in_torchs_order(tmp_path, cache):
    def make():
        buffer = torch.zeros(100_000)
        return {"large": buffer, "small": buffer[:4]}

    dcp.save({"large": torch.ones(100_000), "small": torch.ones(4) * 2}, checkpoint_id=tmp_path)
    check_miss_then_hit(make, cache, checkpoint_id=tmp_path)


@since(2, 14)
def test_a_checkpointable_tensor_counts_by_its_global_shape_and_offsets(checkpoints, cache):
    top, bottom = (check(checkpoints, cache, a=a) for a in ("top of 4", "bottom of 4"))
    assert top.hit and bottom.hit and top.key != bottom.key
    check(checkpoints, cache)
    for tensor in ("top of 6", "all of 6"):
        (failure, _), _ = run(checkpoints, PLAIN | {"a": tensor}, cache)
        assert "Size mismatch" in failure[1]


def test_a_hook_covers_only_what_cannot_be_seen(checkpoints, cache, tmp_path):
    listing = tmp_path / "skipped"
    listing.write_text("a")

    class Listed(DefaultLoadPlanner):
        limit = 9

        def create_local_plan(self):
            skipped = Path(self.listing).read_text() if time.time() > 0 else ""
            items = super().create_local_plan().items[: self.limit]
            return dcp.LoadPlan([item for item in items if item.dest_index.fqn != skipped])

        def finish_plan(self, plan):
            self.finished = time.time()  # It always runs, so it needs no hook.
            return plan

    def load():
        state = {name: torch.zeros(4, 3) for name in "abc"}
        planner = parts.holding(Listed, listing=str(listing))()
        outcome, _ = cached_load(state, cache, planner, checkpoint_id=checkpoints / "first")
        return outcome, "".join(name for name, tensor in state.items() if tensor.any())

    outcome, _ = load()
    assert "the clock" in outcome.reason and "__plankey__" in outcome.reason
    Listed.__plankey__ = lambda self: 1
    for skipped, Listed.limit, expected in [("a", 9, "bc"), ("b", 9, "ac"), ("b", 1, "a")]:
        listing.write_text(skipped)
        for hit in (False, True):
            outcome, loaded = load()
            assert (outcome.hit, loaded) == (hit, expected)
            assert hit or outcome.reason.startswith("taken on trust: the clock")


@pytest.mark.parametrize("job", [{}, {"patch": "mock"}, {"reader": "own metadata"}])
def test_the_mode_require_neither_plans_nor_bypasses(checkpoints, tmp_path, job):
    required = plankey.Cache(tmp_path / "cache", mode="require")
    ((kind, message), state), _ = run(checkpoints, PLAIN | job, required)
    assert kind is plankey.MissError
    assert ("the cache cannot be used" in message) == bool(job)
    assert state["a"] == seen(parts.TENSORS[PLAIN["a"]]())


def test_a_helper_may_remember_its_results(checkpoints, cache):
    def planner():
        skipped = "b"
        is_wanted = functools.cache(lambda name: name != skipped)

        class Filtered(DefaultLoadPlanner):
            def create_local_plan(self):
                items = super().create_local_plan().items
                return dcp.LoadPlan([item for item in items if is_wanted(item.dest_index.fqn)])

        return Filtered()

    def state():
        return {name: torch.zeros(4, 3) for name in "ab"}

    check_miss_then_hit(state, cache, planner, checkpoint_id=checkpoints / "first")


def test_a_write_to_a_remembered_result_is_an_effect(checkpoints, cache):
    names = functools.cache(lambda: [])

    class Noting(DefaultLoadPlanner):
        def create_local_plan(self):
            names().extend(self.state_dict)
            return super().create_local_plan()

    for _ in range(2):
        names.cache_clear()
        state = {"a": torch.zeros(4, 3)}
        outcome, _ = cached_load(state, cache, Noting(), checkpoint_id=checkpoints / "first")
        assert names() == ["a"] and "planning changes" in outcome.reason


def test_the_miss_names_an_edit(checkpoints, cache, caplog, monkeypatch):
    check(checkpoints, cache, planner="attribute a")
    check(checkpoints, cache, planner="looked up")
    with caplog.at_level(logging.INFO, "plankey"):
        check(checkpoints, cache, planner="attribute b")
        assert "planner.skip" in caplog.text and "looked_up" not in caplog.text
        monkeypatch.setattr(parts.looked_up, "__defaults__", ("a",))
        check(checkpoints, cache, planner="looked up")
        assert "looked_up" in caplog.text


def test_no_step_runs_twice(checkpoints, cache):
    steps = ["set_up_planner", "create_local_plan", "create_global_plan", "finish_plan"]
    steps += ["resolve_tensor", "commit_tensor", "load_bytes"]

    def calls(name, cache):
        made = []

        def profile(frame, event, _):
            is_torchs = frame.f_globals["__name__"].endswith(".default_planner")
            if event == "call" and is_torchs and frame.f_code.co_name in steps:
                made.append(frame.f_code.co_name)

        sys.setprofile(profile)
        try:
            run(checkpoints, PLAIN | {"planner": name}, cache)
        finally:
            sys.setprofile(None)
        return made

    for name in (
        "default",
        "dtype",
        "zero_",
        "new global",
    ):  # The last two are not stored.
        assert calls(name, cache) == calls(name, None) != []
