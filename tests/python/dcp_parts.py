"""Planners, patches, readers and state dicts as users write them, for comparing two loads."""

import contextlib
import dataclasses
import functools
import io
import logging
import os
import re
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from dcp_support import declare_chunk
from torch.distributed.checkpoint import (
    DefaultLoadPlanner,
    LoadPlan,
    _version,
    default_planner,
    filesystem,
    planner_helpers,
    state_dict_loader,
)
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard
from torch.distributed.tensor._shards_wrapper import LocalShardsWrapper

SETTINGS = {"skip": "a"}
SEEN = []
LAST = None


def saved(scale):
    whole = torch.arange(12.0).view(4, 3) + 1
    tensors = {name: whole * scale * (i + 1) for i, name in enumerate("abc")}
    return {**tensors, "step": scale, "groups": [{"lr": scale}]}


# Planners


def only(keep):
    """A planner whose plan has the reads for which `keep(planner, name)` is true."""

    class Only(DefaultLoadPlanner):
        def create_local_plan(self):
            items = super().create_local_plan().items
            return LoadPlan([item for item in items if keep(self, item.dest_index.fqn)])

    return Only


def only_tensors(keep):
    def judge(planner, name):
        value = planner.state_dict[name]
        return not isinstance(value, torch.Tensor) or keep(value)

    return only(judge)


def doing(act):
    """A planner that calls `act(planner)` and then plans as torch does."""

    class Doing(DefaultLoadPlanner):
        def create_local_plan(self):
            act(self)
            return super().create_local_plan()

        def finish_plan(self, plan):
            """Shows in the result what `act` did to the planner and the metadata."""
            sizes = len(self.metadata.state_dict_metadata), len(self.metadata.storage_data)
            self.original_state_dict["step"] = getattr(self, "mark", None), sizes, len(SEEN), LAST
            return LoadPlan(
                [item for item in plan.items if item.dest_index.fqn not in ("step", "c")]
            )

    return Doing


def changing(change):
    return doing(lambda planner: change(planner.state_dict["c"]))


def hooked(cls):
    return type("Hooked", (cls,), {"__plankey__": lambda self: 1})


def holding(cls, **attributes):
    def make(**settings):
        planner = cls(**settings)
        vars(planner).update(attributes)
        return planner

    return make


def set_mark(planner):
    planner.mark = True


def set_global(planner):
    global LAST
    LAST = 1


def set_tag(tensor):
    tensor.tag = True


def set_data(tensor):
    tensor.data = torch.full((4, 3), 9.0)


def clear_if_set(tensor):
    if tensor.any():
        tensor.zero_()


def clear_shards(tensor):
    for shard in tensor.local_shards() if isinstance(tensor, LocalShardsWrapper) else [tensor]:
        shard.data.fill_(2)


def replace_tensor(planner):
    planner.original_state_dict["c"] = torch.full((4, 3), 7.0)


def swap_places(planner):
    places = planner.metadata.storage_data
    a, b = MetadataIndex("a", (0, 0)), MetadataIndex("b", (0, 0))
    places[a], places[b] = places[b], places[a]


def on_the_instance(**settings):
    planner = DefaultLoadPlanner(**settings)
    plan = planner.create_local_plan
    planner.create_local_plan = lambda: LoadPlan(plan().items[1:])
    return planner


class Wrapping(dcp.LoadPlanner):
    def __init__(self, **settings):
        self.inner = DefaultLoadPlanner(**settings)

    def set_up_planner(self, *arguments):
        self.inner.set_up_planner(*arguments)

    def create_local_plan(self):
        return LoadPlan(self.inner.create_local_plan().items[::-1])

    def create_global_plan(self, plans):
        return plans

    def finish_plan(self, plan):
        return plan

    def load_bytes(self, item, value):
        self.inner.load_bytes(item, value)

    def resolve_tensor(self, item):
        return self.inner.resolve_tensor(item)

    def commit_tensor(self, item, tensor):
        pass


class Ordered(DefaultLoadPlanner):
    """Its result shows the order of the reads."""

    count = 0

    def commit_tensor(self, item, tensor):
        self.count += 1
        tensor.add_(self.count)

    def load_bytes(self, item, value):
        self.count += 10
        super().load_bytes(item, value)


class Lenient(DefaultLoadPlanner):
    """Lets sizes differ by editing the metadata while it plans, and then puts it back."""

    @contextlib.contextmanager
    def sizes_of_the_targets(self):
        entries = self.metadata.state_dict_metadata
        sizes = {}
        for name, value in self.state_dict.items():
            if isinstance(entries.get(name), dcp.TensorStorageMetadata) and torch.is_tensor(value):
                sizes[name], entries[name].size = entries[name].size, value.size()
        try:
            yield
        finally:
            for name, size in sizes.items():
                entries[name].size = size

    def create_local_plan(self):
        with self.sizes_of_the_targets():
            return super().create_local_plan()


class Mapped(DefaultLoadPlanner):
    """Builds its own reads, from other names."""

    pattern = re.compile("^a$")

    def create_local_plan(self):
        items = []
        for name, value in self.state_dict.items():
            source = self.pattern.sub("b", name)
            entry = self.metadata.state_dict_metadata.get(source)
            if entry is None:
                logging.getLogger(__name__).info(f"rank {dist.get_rank()} lacks {name}")
                continue
            for item in planner_helpers._create_read_items(source, entry, value):
                target = MetadataIndex(name, item.dest_index.offset, item.dest_index.index)
                items.append(dataclasses.replace(item, dest_index=target))
        return LoadPlan(items)


by_attribute = only(lambda planner, name: name != planner.skip)
by_mask = only(lambda planner, name: bool(planner.mask[len(name) % 2]))
by_environment = only(lambda planner, name: name != os.environ.get("DCP_TEST_SKIP"))


def looked_up(planner, name):
    return name != "a" or planner.lookup_tensor(MetadataIndex("a", (0, 0))).dtype == torch.float32


# These are cached with no hook.
PURE = {
    "default": DefaultLoadPlanner,
    "ordered": Ordered,
    "wrapping": Wrapping,
    "lenient": Lenient,
    "mapped": Mapped,
    "on the instance": on_the_instance,
    "constant a": only(lambda planner, name: name != "a"),
    "constant b": only(lambda planner, name: name != "b"),
    "attribute a": holding(by_attribute, skip="a"),
    "attribute b": holding(by_attribute, skip="b"),
    "hooked attribute a": holding(hooked(by_attribute), skip="a"),
    "hooked attribute b": holding(hooked(by_attribute), skip="b"),
    "mask 01": holding(by_mask, mask=torch.tensor([0, 1])),
    "mask 10": holding(by_mask, mask=torch.tensor([1, 0])),
    "global": only(lambda planner, name: name != SETTINGS["skip"]),
    "environment": by_environment,
    "step": only(lambda planner, name: name != "a" or planner.state_dict["step"] == 0),
    "ties": only(lambda planner, name: planner.state_dict["a"] is not planner.state_dict["b"]),
    "looked up": only(looked_up),
    "elements": only_tensors(lambda tensor: bool(tensor.sum() == 0)),
    "if set": changing(clear_if_set),
    "dtype": only_tensors(lambda tensor: tensor.dtype == torch.float32),
    "strides": only_tensors(lambda tensor: tensor.is_contiguous()),
    "requires_grad": only_tensors(lambda tensor: not tensor.requires_grad),
    "tag": only_tensors(lambda tensor: not getattr(tensor, "frozen", False)),
    "class": only_tensors(lambda tensor: type(tensor) is torch.Tensor),
    "placements": only_tensors(lambda t: not isinstance(t, DTensor) or t.placements[0].is_shard()),
}

# A hit would lose what these do.
IMPURE = {
    "zero_": changing(lambda tensor: tensor.zero_()),
    "hooked zero_": hooked(changing(lambda tensor: tensor.zero_())),
    "through data": changing(lambda tensor: tensor.data.fill_(5)),
    "through numpy": changing(lambda tensor: tensor.detach().numpy().fill(6)),
    "through out": changing(lambda tensor: torch.ones(4, 3, out=tensor)),
    "through a list": changing(lambda tensor: torch._foreach_zero_([tensor])),
    "through a local": changing(
        lambda t: (t.to_local() if isinstance(t, DTensor) else t).data.fill_(3)
    ),
    "through shards": changing(clear_shards),
    "new data": changing(set_data),
    "new tag": changing(set_tag),
    "new flag": changing(lambda tensor: tensor.requires_grad_()),
    "new tensor": doing(replace_tensor),
    "new attribute": doing(set_mark),
    "computed attribute": doing(lambda planner: setattr(planner, "kram"[::-1], True)),
    "new global": doing(set_global),
    "longer list": doing(lambda planner: SEEN.append(1)),
    "new metadata": doing(lambda planner: planner.metadata.state_dict_metadata.update(z=None)),
    "new places": doing(swap_places),
}

PLANNERS = PURE | IMPURE
PLANNERS["attribute already set"] = holding(IMPURE["new attribute"], mark=True)
PLANNERS["computed attribute already set"] = holding(IMPURE["computed attribute"], mark=True)


# Patches


def after(owner, name, change):
    """Patches a function, as a decorator would, to return `change(result)`."""

    def patch():
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments, **keywords):
            return change(original(*arguments, **keywords))

        return mock.patch.object(owner, name, wrapper)

    return patch


def first(count):
    return lambda plan: LoadPlan(plan.items[:count])


def swapped(metadata):
    swap_places(mock.Mock(metadata=metadata))
    return metadata


def top_rows(chunks):
    return [dataclasses.replace(c, sizes=torch.Size([1, *c.sizes[1:]])) for c in chunks]


def doubled(value):
    return value * 2 if isinstance(value, torch.Tensor) else value


def plan_nothing(state_dict, metadata, strict=True):
    return type("Plan", (), {"items": [], "storage_data": None, "planner_data": None})()


@contextlib.contextmanager
def other_code():
    function = default_planner.create_default_local_load_plan
    code, function.__code__ = function.__code__, plan_nothing.__code__
    try:
        yield
    finally:
        function.__code__ = code


def halved_items():
    original = planner_helpers._create_read_item_for_tensor

    def create(**fields):
        return original(**{**fields, "lengths": [n // 2 for n in fields["lengths"]]})

    return mock.patch.object(planner_helpers, "_create_read_item_for_tensor", create)


def with_setting(count):
    original = DefaultLoadPlanner.create_local_plan

    def create_local_plan(self):
        return LoadPlan(original(self).items[: self.most])

    members = {"create_local_plan": create_local_plan, "most": count}
    return lambda: mock.patch.multiple(DefaultLoadPlanner, create=True, **members)


def reading_backwards():
    original = dcp.FileSystemReader.read_data

    def read_data(self, plan, planner):
        return original(self, LoadPlan(plan.items[:0:-1]), planner)

    return mock.patch.object(dcp.FileSystemReader, "read_data", read_data)


PATCHES = {
    "create_local_plan 1": after(DefaultLoadPlanner, "create_local_plan", first(1)),
    "create_local_plan 2": after(DefaultLoadPlanner, "create_local_plan", first(2)),
    "setting 1": with_setting(1),
    "setting 2": with_setting(2),
    "finish_plan": after(DefaultLoadPlanner, "finish_plan", first(1)),
    "plan function 1": after(default_planner, "create_default_local_load_plan", first(1)),
    "plan function 2": after(default_planner, "create_default_local_load_plan", first(2)),
    "read items": after(default_planner, "_create_read_items", lambda items: []),
    "chunk reads": after(planner_helpers, "create_read_items_for_chunk_list", lambda items: []),
    "overlap": after(planner_helpers, "_check_shard_metadata_pair_overlap", lambda _: False),
    "chunk list": after(planner_helpers, "_create_chunk_list", top_rows),
    "one item": halved_items,
    "code": other_code,
    "mock": lambda: mock.patch.object(default_planner, "_create_read_items", return_value=[]),
    "read_metadata": after(dcp.FileSystemReader, "read_metadata", swapped),
    "prepare_local_plan": after(dcp.FileSystemReader, "prepare_local_plan", first(1)),
    "read_data": reading_backwards,
    "narrow": after(filesystem, "narrow_tensor_by_index", doubled),
    "torch.load": after(torch, "load", doubled),
}

# Other things that a job may set.
SURROUNDINGS = {
    "none": contextlib.nullcontext,
    "global": lambda: mock.patch.dict(SETTINGS, skip="b"),
    "environment": lambda: mock.patch.dict(os.environ, DCP_TEST_SKIP="b"),
    "old names": lambda: mock.patch.object(_version, "_derived_version", "2_3"),
    "dtensor chunks": after(DTensor, "__create_chunk_list__", top_rows),
    "default class": lambda: mock.patch.object(state_dict_loader, "DefaultLoadPlanner", Ordered),
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
}


# Readers


class Shifting(dcp.FileSystemReader):
    """Changes a place that it was given, and then looks at all of them."""

    def prepare_local_plan(self, plan):
        if len(plan.items) > 1:
            one, other = (self.storage_data[item.storage_index] for item in plan.items[:2])
            vars(one).update(vars(other))
        assert isinstance(self.storage_data, dict) and len(self.storage_data | {}) > 1
        return plan


def reader_patched_on(method, change):
    def make(path):
        reader = dcp.FileSystemReader(path)
        original = getattr(reader, method)
        setattr(reader, method, lambda *arguments: change(original(*arguments)))
        return reader

    return make


def reader_of_nothing(path):
    reader = dcp.FileSystemReader(path)
    read = reader.read_data
    reader.read_data = lambda plan, planner: read(LoadPlan([]), planner)
    return reader


def nines(_):
    stream = io.BytesIO()
    torch.save(torch.full((4, 3), 9.0), stream)
    return io.BytesIO(stream.getvalue())


READERS = {
    "default": dcp.FileSystemReader,
    "shifting": Shifting,
    "own metadata": reader_patched_on("read_metadata", swapped),
    "own slices": reader_patched_on("_slice_file", nines),
    "own data": reader_of_nothing,
}


# Tensors


def tagged(tensor, /, **tags):
    vars(tensor).update(tags)
    return tensor


class Rows(torch.Tensor):
    """Loads only its first `rows` rows."""

    def __create_chunk_list__(self):
        return [ChunkStorageMetadata(torch.Size([0, 0]), torch.Size([self.rows, 3]))]


class Box(torch.Tensor):
    """Holds a part of a larger tensor, and knows where that lies."""

    def __new__(cls, row, size=(4, 3)):
        return tagged(
            torch.zeros(0).as_subclass(cls), row=row, whole=size, tensor=torch.zeros(2, 3)
        )

    def size(self):
        return self.whole

    def __create_chunk_list__(self):
        return [ChunkStorageMetadata(torch.Size([self.row, 0]), self.tensor.shape)]

    def __get_tensor_shard__(self, index):
        return self.tensor


def dtensor(placement, rows=4):
    mesh = DeviceMesh("cpu", [0])
    return DTensor.from_local(torch.zeros(rows, 3), mesh, [placement], shape=(4, 3), stride=(3, 1))


def checkpointable(global_rows, row, rows=2):
    """To torch before 2.14 this is a plain tensor."""
    places = {"global_offsets": ((row, 0),), "local_offsets": ((0, 0),)}
    tensor = tagged(torch.zeros(rows, 3), global_shape=(global_rows, 3), **places)
    return tagged(tensor, local_sizes=((rows, 3),))


TENSORS = {
    "zeros": lambda: torch.zeros(4, 3),
    "ones": lambda: torch.ones(4, 3),
    "double": lambda: torch.zeros(4, 3).double(),
    "transposed": lambda: torch.zeros(3, 4).T,
    "parameter": lambda: torch.nn.Parameter(torch.zeros(4, 3)),
    "frozen": lambda: tagged(torch.zeros(4, 3), frozen=True),
    "thawed": lambda: tagged(torch.zeros(4, 3), frozen=False),
    "already tagged": lambda: tagged(torch.zeros(4, 3), tag=True),
    "too small": lambda: torch.zeros(2, 3),
    "number": lambda: 0,
    "one row": lambda: tagged(torch.zeros(4, 3).as_subclass(Rows), rows=1),
    "two rows": lambda: tagged(torch.zeros(4, 3).as_subclass(Rows), rows=2),
    "top box": lambda: Box(0),
    "bottom box": lambda: Box(2),
    "box sized by a list": lambda: Box(0, [4, 3]),
    "shards": lambda: LocalShardsWrapper([torch.ones(4, 2), torch.ones(4, 1)], [(0, 0), (0, 2)]),
    "sharded": lambda: dtensor(Shard(0)),
    "replicated": lambda: dtensor(Replicate()),
    "top chunk": lambda: declare_chunk(dtensor(Shard(0), 2), 0, 2),
    "bottom chunk": lambda: declare_chunk(dtensor(Shard(0), 2), 2, 2),
    "top of 4": lambda: checkpointable(4, 0),
    "bottom of 4": lambda: checkpointable(4, 2),
    "top of 6": lambda: checkpointable(6, 0),
    "all of 6": lambda: checkpointable(6, 0, rows=4),
}

# The rest of the state dict, given its tensors.
EXTRAS = {
    "none": lambda state: {},
    "step": lambda state: {"step": 5},
    "tied": lambda state: {"b": state["a"]},
    "absent": lambda state: {"absent": torch.ones(1)},
    "groups": lambda state: {"groups": [{"lr": 0}]},
    "stream": lambda state: {"step": io.BytesIO(b"1")},
}
