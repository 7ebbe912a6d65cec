"""plankey.dcp against torch's own load, on real checkpoints."""

import copy
import dataclasses
import gc
import logging
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed.checkpoint as dcp
from dcp_support import cached_load, check_miss_then_hit, contents, since
from torch.distributed.checkpoint import DefaultLoadPlanner, _version
from torch.distributed.checkpoint.default_planner import create_default_local_load_plan
from torch.distributed.checkpoint.metadata import Metadata

import plankey
import plankey.dcp
from plankey.dcp import CachedLoadPlanner, CachedReader, _entry, _planner

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def make_state(scale=0):
    return {
        "weight": torch.arange(12.0).reshape(3, 4) * scale,
        "nested": {"list": [torch.full((2,), scale), {"x": torch.tensor(scale)}], "lr": scale / 4},
        "step": scale,
    }


@pytest.fixture
def cache(tmp_path):
    return plankey.Cache(tmp_path / "cache")


@pytest.fixture
def saved(tmp_path):
    dcp.save(make_state(2), checkpoint_id=tmp_path / "saved")
    return tmp_path / "saved"


def logged(caplog):
    return [record for record in caplog.records if record.name == "plankey.dcp"]


def test_three_gloo_ranks(tmp_path):
    script = Path(__file__).with_name("dcp_ranks.py")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    options["env"] = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, script, tmp_path, r], **options) for r in "012"]
    printed = [rank.communicate()[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0, 0], "\n".join(printed)
    assert all("done" in text.split() for text in printed)


def test_the_one_call_uses_the_default_cache_and_logs_a_line(saved, monkeypatch, cache, caplog):
    monkeypatch.setenv("PLANKEY_CACHE", cache.location)
    with caplog.at_level(logging.INFO, "plankey"):
        for _ in range(2):
            state = make_state()
            assert plankey.dcp.load(state, checkpoint_id=str(saved)) is None
            assert contents(state) == contents(make_state(2))
    (entry,) = cache.list()
    assert [re.sub(r"[\d.]+ s", "T", record.message) for record in logged(caplog)] == [
        f"load plan: miss {entry.key}, planned in T: the cache is empty",
        f"load plan: hit {entry.key} in T",
    ]
    assert gc.isenabled()
    with pytest.raises(RuntimeError, match="`checkpoint_id` must be specifi"):
        plankey.dcp.load(state)


def test_the_planner_and_reader_work_in_torchs_load_and_again(saved, cache):
    planner, reader = CachedLoadPlanner(cache=cache), CachedReader(saved)
    for hit in (False, True, True):
        state = make_state()
        dcp.load(state, storage_reader=reader, planner=planner)
        assert planner.last.hit == hit
        assert contents(state) == contents(make_state(2))
    assert reader.checkpoint_id == saved and planner.allow_partial_load is False

    # Each alone is as good as torch's.
    for alone in ({"storage_reader": reader}, {"checkpoint_id": saved, "planner": planner}):
        state = make_state()
        dcp.load(state, **alone)
        assert contents(state) == contents(make_state(2))
    assert planner.last.key is None and "CachedReader" in planner.last.reason


def test_strides_dtypes_and_meta_tensors_share_a_plan(saved, cache):
    targets = [torch.zeros(4, 3).T, torch.zeros(6, 8)[::2, 1::2], torch.zeros(3, 4).double()]
    for i, target in enumerate([*targets, torch.empty(3, 4, device="meta")]):
        state = {"weight": target}
        with pytest.MonkeyPatch.context() as patch:
            if target.is_meta:  # torch asks the process group where to put it
                patch.setattr(
                    "torch.distributed.distributed_c10d._get_pg_default_device",
                    lambda: torch.device("cpu"),
                )
            outcome, _ = cached_load(state, cache, checkpoint_id=saved)
        assert outcome.hit == (i > 0)
        assert state["weight"].tolist() == make_state(2)["weight"].tolist()


@pytest.mark.parametrize(
    "make",
    [
        *(
            lambda x, dtype=dtype: x.to(dtype)
            for dtype in (torch.bool, torch.int16, torch.bfloat16)
        ),
        lambda x: x.to(torch.float8_e4m3fn),
        lambda x: x.T,
        lambda x: x[1:],
        lambda x: x[0, 1],
        lambda x: x[:0],
        lambda x: (x * 1j).conj(),
        lambda x: torch.nn.Parameter(x),
        lambda x: x.repeat(1, 8000),
    ],
)
def test_chunks_of_one_kind_keep_their_own_elements(tmp_path, cache, make):
    def state(scale=0):
        return {f"t{i}": make((torch.arange(12.0).view(3, 4) + i) % 5 * scale) for i in range(4)}

    dcp.save(state(2), checkpoint_id=tmp_path / "saved")
    loaded, _ = check_miss_then_hit(state, cache, checkpoint_id=tmp_path / "saved")
    assert contents(loaded) == contents(state(2))


def test_torch_loads_one_small_chunk_of_a_kind_and_reports_damage(tmp_path, cache):
    state = {f"t{i}": torch.full((3,), i) for i in range(5)}
    dcp.save(state, checkpoint_id=tmp_path / "saved")
    with mock.patch.object(torch, "frombuffer", wraps=torch.frombuffer) as follow:
        cached_load(state, cache, checkpoint_id=tmp_path / "saved")
    assert follow.call_count == 4
    (data,) = tmp_path.glob("saved/*.distcp")
    data.write_bytes(data.read_bytes()[:-200])
    for load in (dcp.load, plankey.dcp.load):
        with pytest.raises(dcp.CheckpointException, match="PytorchStreamReader"):
            load(state, checkpoint_id=tmp_path / "saved")


def test_an_unchecked_release_of_torch_does_all_its_own_reading(tmp_path, cache, monkeypatch):
    state = {f"t{i}": torch.full((3,), i) for i in range(5)}
    dcp.save(state, checkpoint_id=tmp_path / "saved")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.15.0"))
    loaded = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    with mock.patch.object(torch, "frombuffer", side_effect=AssertionError):
        last, unpickled = cached_load(loaded, cache, checkpoint_id=tmp_path / "saved")
    assert unpickled and last.key is None and "this release of torch" in last.reason
    assert contents(loaded) == contents(state)


def test_stateful_objects_are_loaded_in_place(tmp_path, cache):
    def make(steps=1):
        torch.manual_seed(steps)
        model = torch.nn.Linear(3, 2)
        optimizer = torch.optim.Adam(model.parameters(), lr=steps)
        for _ in range(steps):
            model(torch.ones(3)).sum().backward()
            optimizer.step()
        return {"model": model, "optimizer": optimizer}

    dcp.save(make(3), checkpoint_id=tmp_path / "saved")
    state, _ = check_miss_then_hit(make, cache, checkpoint_id=tmp_path / "saved")
    assert contents(state) == contents(make(3))


def test_every_setting_and_layout_has_its_own_key(saved, cache):
    def flat():
        return {"weight": torch.zeros(3, 4), "step": 0}

    cases = [
        (make_state, {}),
        (flat, {}),
        (lambda: dict(flat(), step=torch.zeros(())), {}),
        (flat, {"flatten_state_dict": False}),
        (flat, {"flatten_sharded_tensors": False}),
        (flat, {"allow_partial_load": True}),
        (lambda: dict(flat(), absent=torch.ones(1)), {"allow_partial_load": True}),
        (lambda: {"nested": {"lr": 0}}, {}),
        (lambda: {"nested.lr": 0}, {}),
        (dict, {}),
    ]
    for make, settings in cases:
        check_miss_then_hit(
            make, cache, lambda s=settings: DefaultLoadPlanner(**s), checkpoint_id=saved
        )
    assert len(cache.list()) == len(cases)


def test_a_checkpoint_with_the_names_of_torch_2_3(tmp_path, cache, monkeypatch):
    def make(scale=0):
        return {"weight": torch.full((2,), scale), "groups": [{"lr": scale}]}

    with monkeypatch.context() as patch:
        patch.setattr(_version, "_derived_version", "2_3")
        dcp.save(make(2), checkpoint_id=tmp_path / "old")
    assert "groups" in dcp.FileSystemReader(tmp_path / "old").read_metadata().state_dict_metadata
    state, _ = check_miss_then_hit(make, cache, checkpoint_id=tmp_path / "old")
    assert contents(state) == contents(make(2))


@pytest.mark.parametrize(
    "change", [{"absent": torch.zeros(1)}, {"weight": torch.zeros(4, 3)}, {"weight": 5}]
)
def test_errors_are_torchs_own_every_time(saved, cache, change):
    def failure(load, **options):
        with pytest.raises(dcp.CheckpointException) as caught:
            load(make_state() | change, checkpoint_id=saved, **options)
        error, _ = caught.value.failures[0]
        return type(error), str(error)

    plankey.dcp.load(make_state(), checkpoint_id=saved, cache=cache)
    expected = failure(dcp.load)
    assert [failure(plankey.dcp.load, cache=cache) for _ in range(2)] == [expected] * 2
    assert len(cache.list()) == 1 and gc.isenabled()


def test_missing_or_broken_metadata_is_an_error(saved, cache):
    cached_load(make_state(), cache, checkpoint_id=saved)
    (saved / ".metadata").write_bytes((saved / ".metadata").read_bytes()[:-9])
    with pytest.raises(dcp.CheckpointException, match="truncated"):
        cached_load(make_state(), cache, checkpoint_id=saved)
    (saved / ".metadata").unlink()
    with pytest.raises(dcp.CheckpointException, match=r"metadata is None|No such file"):
        cached_load(make_state(), cache, checkpoint_id=saved)


def test_an_overwritten_checkpoint_is_never_read_by_the_old_plan(saved, cache):
    check_miss_then_hit(make_state, cache, checkpoint_id=saved)
    before = (saved / ".metadata").stat()
    with pytest.warns(UserWarning, match="existing checkpoint"):
        dcp.save({"a": torch.ones(999), **make_state(3)}, checkpoint_id=saved)
    os.utime(saved / ".metadata", ns=(before.st_atime_ns, before.st_mtime_ns))
    state, _ = check_miss_then_hit(make_state, cache, checkpoint_id=saved)
    assert contents(state) == contents(make_state(3))
    assert cached_load(state, cache, checkpoint_id=saved.rename(saved.with_name("moved")))[0].hit


class Renaming(DefaultLoadPlanner):
    """Changes everything but create_local_plan."""

    def __init__(self, name="weight"):
        super().__init__()
        self.name = name

    def set_up_planner(self, state_dict, metadata=None, is_coordinator=False):
        super().set_up_planner({self.name: state_dict["w"]}, metadata, is_coordinator)

    def resolve_tensor(self, read_item):
        return torch.empty_like(super().resolve_tensor(read_item))

    def commit_tensor(self, read_item, tensor):
        super().resolve_tensor(read_item).copy_(-tensor)


class Picking(DefaultLoadPlanner):
    def __init__(self, name="weight", data=None):
        super().__init__()
        self.name, self.data = name, data

    def create_local_plan(self):
        plan = create_default_local_load_plan(
            {self.name: self.state_dict[self.name]}, self.metadata
        )
        return dataclasses.replace(plan, planner_data=self.data, storage_data=("s", 1))


class Remembering(Picking):
    def create_local_plan(self):
        self.data["planned"] = True
        return super().create_local_plan()


class Inspecting(DefaultLoadPlanner):
    def set_up_planner(self, state_dict, metadata=None, is_coordinator=False):
        assert "weight" in metadata.state_dict_metadata
        super().set_up_planner(state_dict, metadata, is_coordinator)


class Extending(Picking):
    def create_global_plan(self, plans):
        return [DefaultLoadPlanner.create_local_plan(self)]


def test_a_subclass_that_keeps_the_default_plan_is_cached(saved, cache):
    def make():
        return {"w": torch.zeros(3, 4)}

    state, _ = check_miss_then_hit(make, cache, Renaming, checkpoint_id=saved)
    assert torch.equal(state["w"], -make_state(2)["weight"])
    with pytest.raises(dcp.CheckpointException, match="Missing key"):
        cached_load(make(), cache, Renaming("other"), checkpoint_id=saved)


def test_a_subclass_is_cached_by_its_settings_with_its_data(saved, cache):
    data = {"z": (1, [2.0, -0.0, None]), "a": torch.Size([3]), (1, b"k"): True}
    for name in ("weight", "step"):
        check_miss_then_hit(make_state, cache, lambda n=name: Picking(n, data), checkpoint_id=saved)


def test_a_global_step_may_ask_for_more_than_the_entry_holds(saved, cache):
    for hit in (False, True):
        state = make_state()
        outcome, unpickled = cached_load(state, cache, Extending(), checkpoint_id=saved)
        assert (outcome.hit, unpickled) == (hit, True)
        assert contents(state) == contents(make_state(2))


@pytest.mark.parametrize(
    ("make_planner", "reason", "level"),
    [
        (lambda: Picking(data=re.compile("w")), "not plain data", "WARNING"),
        (lambda: Remembering(data={}), "changes planner.data", "WARNING"),
        (Inspecting, "read the metadata already", "INFO"),
    ],
)
def test_other_planners_work_uncached(saved, cache, caplog, make_planner, reason, level):
    expected = make_state()
    dcp.load(expected, checkpoint_id=saved, planner=make_planner())
    for _ in range(2):
        state = make_state()
        with caplog.at_level(logging.INFO, "plankey"):
            outcome, _ = cached_load(state, cache, make_planner(), checkpoint_id=saved)
        assert not outcome.hit and reason in outcome.reason
        assert contents(state) == contents(expected)
    assert [record.levelname for record in logged(caplog)] == [level] * 2
    assert cache.list() == []


@since(2, 8)
def test_a_reader_with_its_own_metadata_works_uncached(tmp_path, cache):
    state = {"weight": torch.zeros(3)}
    dcp.save({"weight": torch.ones(3)}, storage_writer=dcp.HuggingFaceStorageWriter(str(tmp_path)))
    outcome, _ = cached_load(
        state, cache, storage_reader=dcp.HuggingFaceStorageReader(str(tmp_path))
    )
    assert outcome.key is None and state["weight"].tolist() == [1, 1, 1]


@since(2, 7)
def test_a_hit_keeps_stream_transforms(tmp_path, cache):
    from torch.distributed.checkpoint._extension import ExtensionRegistry, StreamTransformExtension

    class Identity(StreamTransformExtension):
        reads = 0

        @staticmethod
        def registry_name():
            return "stream.identity"

        @staticmethod
        def from_descriptor(version):
            return Identity()

        def get_descriptor(self):
            return "stream.identity/1"

        def transform_to(self, output):
            return output

        def transform_from(self, stream):
            Identity.reads += 1
            return stream

    writer = dcp.FileSystemWriter(tmp_path / "saved", _extensions=[Identity()])
    dcp.save({"step": 2}, storage_writer=writer)
    registry = ExtensionRegistry()
    registry.register(Identity)
    reader = dcp.FileSystemReader(tmp_path / "saved", _extension_registry=registry)
    check_miss_then_hit(lambda: {"step": 0}, cache, storage_reader=reader)
    assert Identity.reads == 3


def test_a_checkpoint_behind_fsspec(saved, cache):
    state, _ = check_miss_then_hit(make_state, cache, checkpoint_id=f"file://{saved}")
    assert contents(state) == contents(make_state(2))


def test_lazy_metadata_passes_for_the_real_one(saved):
    real = dcp.FileSystemReader(saved).read_metadata()
    for use in (copy.deepcopy, dataclasses.replace, lambda m: pickle.loads(pickle.dumps(m))):
        reader = CachedReader(saved)
        lazy = reader.read_metadata()
        assert isinstance(lazy, Metadata)
        assert dict(reader.read_metadata().storage_data) == real.storage_data
        real.storage_meta.load_id = reader.load_id
        made = use(lazy)
        assert type(made) is Metadata and made == real


def test_a_plan_that_reads_most_of_a_large_checkpoint_is_not_stored(saved, cache, monkeypatch):
    monkeypatch.setattr(_planner, "_SMALL_PLAN_READS", 0)
    assert "would not pay" in cached_load(make_state(), cache, checkpoint_id=saved)[0].reason
    assert cache.list() == []
    check_miss_then_hit(lambda: {"step": 0}, cache, checkpoint_id=saved)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"junk",
        lambda data: plankey.encode({"producer": _entry.FORMAT, "value": {"reads": [[1]]}}),
        lambda data: data.replace(b"__0_0.distcp", b"../0_0.distc"),
    ],
)
def test_a_bad_entry_is_passed_over(saved, cache, spoil):
    key = cached_load(make_state(), cache, checkpoint_id=saved)[0].key
    data = cache.get(key)
    cache.remove(key)
    cache.put(key, spoil(data))
    for hit in (False, True):
        state = make_state()
        assert cached_load(state, cache, checkpoint_id=saved)[0].hit == hit
        assert contents(state) == contents(make_state(2))


def first_format_key(version, checksum):
    """The key under which the format dcp-load/1 kept the plan for `{"step": 0}`."""
    package = "torch.distributed.checkpoint"
    return plankey.key(
        {
            "format": "dcp-load/1",
            "torch": version,
            "planner": f"{package}.default_planner.DefaultLoadPlanner",
            "reader": f"{package}.filesystem.FileSystemReader",
            "rank": 0,
            "metadata": checksum,
            "values": [("step", None)],
            "nesting": [(("step",), None)],
            "flatten_sharded_tensors": True,
            "allow_partial_load": False,
        }
    )


def test_plans_of_the_first_format_are_never_served(saved, cache):
    """A patched planner could store one for everybody, such as this plan that reads nothing."""
    empty = {"reads": [], "storage_data": None, "planner_data": None, "old_names": False}
    stored = plankey.encode({"format": "dcp-load/1", **empty})
    checksum = plankey.checksum((saved / ".metadata").read_bytes())
    old = first_format_key(str(torch.__version__), checksum)
    cache.put(old, stored)
    state, new = check_miss_then_hit(lambda: {"step": 0}, cache, checkpoint_id=saved)
    assert state == {"step": 2} and new != old and cache.get(old) == stored

    cache.remove(new)
    cache.put(new, stored)
    check_miss_then_hit(lambda: {"step": 0}, cache, checkpoint_id=saved)


def test_the_stored_form_is_frozen():
    value = {
        "reads": [
            ["TENSOR", ["w", [4], 0], ["w", [2], 1], [0], [2], [3], ["f.distcp", 7, 9, None]]
        ],
        "storage_data": None,
        "planner_data": plankey.Record("dict", ["k", plankey.Record("tuple", [1])]),
        "old_names": False,
    }
    stored = {"producer": "dcp-load/2", "value": value}
    entry = _entry.decode(stored)
    (item,) = entry.plan.items
    assert (item.dest_index.offset, item.storage_index.index, item.lengths) == ((4,), 1, (3,))
    assert (item.dest_offsets, item.storage_offsets) == ((0,), (2,))
    assert dataclasses.astuple(entry.places[item.storage_index])[:3] == ("f.distcp", 7, 9)
    assert entry.plan.planner_data == {"k": (1,)}
    value["planner_data"] = {"dict": [["k", {"tuple": [1]}]]}  # as it is written since 1.2
    assert plankey.encode(_entry.encode(entry)) == plankey.encode(stored)
    assert _entry.decode(stored) == entry
