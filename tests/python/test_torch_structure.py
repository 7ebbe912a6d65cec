"""`structure` holds all that a planner can see of a model, and nothing of its weights."""

import collections
import dataclasses
import functools
import json
import operator
import os
import subprocess
import sys
import threading
import types

import pytest
import torch
import torch.nn.functional as F
import traced_models
from small_models import llama
from torch import fx, nn
from torch._subclasses import FakeTensorMode
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from traced_models import TRACERS, Net, exported, rows

import plankey
from plankey import InvalidError, Record
from plankey.torch import structure


def key(model):
    return plankey.key(structure(model))


def assert_distinct(models):
    seen = {}
    for index, model in enumerate(models):
        assert seen.setdefault(key(model), index) == index


def holding(**attributes):
    module = nn.Module()
    for name, item in attributes.items():
        setattr(module, name, item)
    return module


def calling(target, *args, **kwargs):
    graph = fx.Graph()
    x = graph.placeholder("x")
    graph.output(graph.create_node("call_function", target, (x, *args), kwargs, name="y"))
    return fx.GraphModule(nn.Module(), graph)


def test_the_format_is_frozen():
    model = holding(rate=0.5, weight=nn.Parameter(torch.ones(2, 3).t()))
    model.register_buffer("count", torch.tensor(0), persistent=False)
    model.graph = calling(torch.ops.aten.sum.dim_IntList, [0], dtype=torch.int8).eval()
    model.again, model.tied = model.graph, model.weight

    def node(op, target, args=(), **kwargs):
        return {"op": op, "target": target, "args": args, "kwargs": kwargs, "meta": {}}

    total = Record("torch.operator", "aten.sum.dim_IntList")
    nodes = {
        "x": node("placeholder", "x"),
        "y": node("call_function", total, [Record("node", "x"), [0]], dtype=torch.int8),
        "output": node("output", "output", [Record("node", "y")]),
    }
    expected = {
        "modules": {
            "": {
                "class": "torch.nn.modules.module.Module",
                "attributes": {"training": True, "rate": 0.5},
                "parameters": ["weight", "tied"],
                "buffers": ["count"],
                "not_persistent": ["count"],
                "children": ["graph", "again"],
            },
            "graph": {
                "class": "torch.fx.GraphModule(GraphModule)",
                "attributes": {"training": False},
                "graph": {"order": ["x", "y", "output"], "nodes": nodes},
            },
            "again": Record("same", "graph"),
        },
        "tensors": {
            "weight": {
                "dtype": "float32",
                "shape": [3, 2],
                "requires_grad": True,
                "strides": [1, 3],
            },
            "tied": Record("same", "weight"),
            "count": {"dtype": "int64", "shape": [], "requires_grad": False},
        },
    }
    assert not plankey.diff(structure(model), expected)
    assert key(model).hex() == "48c16392ab999e5aa9491179987fd2c2d09f4c30a0346ce4fbe6d7e93c3bac66"


def test_every_process_agrees_whatever_its_weights_and_history():
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    command = [sys.executable, traced_models.__file__]
    env = {**os.environ, "PYTHONHASHSEED": seed}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as other:
        traced_models.joint(Net(width=3))  # moves PyTorch's counters on
        ours = traced_models.keys()
        assert json.load(other.stdout) == ours
    assert len(set(ours.values())) == len(TRACERS)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_change_shows_under_every_tracer(tracer):
    changes = [{}, {"width": 6}, {"scale": 2}, {"constant": 4.0}, {"act": torch.tanh}, {"eps": 0.1}]
    assert_distinct(TRACERS[tracer](Net(**change)) for change in changes)


def test_weights_and_devices_do_not_count():
    def model():
        return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.LSTM(2, 2), Net())

    real = model()
    real[1](torch.randn(2, 2, 3, 3))
    with torch.device("meta"):
        empty = model()
    assert key(real) == key(empty)
    with FakeTensorMode():
        assert key(real[:2]) == key(nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)))


def test_tracing_leaves_the_models_structure_alone():
    model = Net()
    before = structure(model)
    traced_models.compiled(model)
    exported(model)
    assert not plankey.diff(before, structure(model))
    assert key(torch.compile(model)) == key(torch.compile(Net())) != key(torch.compile(Net(6)))


def test_tensors_count():
    def pair(change=lambda model: None):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        change(model)
        return model

    def weight(make):
        return pair(lambda model: setattr(model[1].weight, "data", make(model[0].weight.data)))

    ones = torch.ones(4, 4)
    assert_distinct(
        [
            pair(),
            pair(lambda model: model[1].half()),
            pair(lambda model: model[1].eval()),
            pair(lambda model: model[1].requires_grad_(False)),
            pair(lambda model: setattr(model[1], "weight", model[0].weight)),
            pair(lambda model: setattr(model[1], "bias", None)),
            pair(lambda model: setattr(model[1].weight, "partition_dim", 0)),
            pair(lambda model: setattr(model, "1", model[0])),
            pair(lambda model: setattr(model[1], "weight", nn.UninitializedParameter())),
            pair(lambda model: model[1].register_buffer("b", ones)),
            pair(lambda model: model[1].register_buffer("b", ones, persistent=False)),
            pair(lambda model: model[1].register_buffer("b", ones.to_sparse())),
            pair(lambda model: model[1].register_buffer("c", ones)),
            pair(lambda model: model[1].register_forward_hook(print)),
            pair(lambda model: model[1].register_forward_pre_hook(print)),
            pair(lambda model: nn.utils.parametrizations.weight_norm(model[1])),
            weight(lambda first: first),
            weight(lambda first: first[:2]),
            weight(lambda first: first[2:]),
            weight(lambda first: ones.t()),
            weight(lambda first: ones.view(2, 8)),
        ]
    )


def test_a_difference_is_named():
    a, b = Net(), Net()
    b.first.bias.data = b.first.bias.data.half()
    [change] = plankey.diff(structure(a), structure(b))
    assert "first.bias" in change.path and change.path.endswith("dtype")


def layers():
    def expert():
        return nn.Sequential(nn.Linear(4, 4, bias=False), nn.Dropout(0.0), nn.BatchNorm1d(4))

    def layer():
        return holding(gate=nn.Linear(4, 3), experts=nn.ModuleList(expert() for _ in range(3)))

    return holding(layers=nn.ModuleList(layer() for _ in range(3)))


def test_repeats_are_left_out_and_a_change_in_one_is_named():
    model = layers()
    before = structure(model)
    paths = [*before["modules"], *before["tensors"]]
    assert "layers.0.experts.0.0.weight" in paths
    assert not [path for path in paths if "layers.1" in path or "experts.1" in path]
    model.layers[2].experts[1][0].half()
    assert str(plankey.diff(before, structure(model))).splitlines() == [
        'tensors["layers.2.experts.1.0.weight"]: added '
        '{"dtype": "float16", "shape": [4, 4], "requires_grad": true}'
    ]
    assert key(layers()).hex() == "ae63336c56870639e978f335019ed90cc99d1e0cf8d5d1f4f93871858d869e89"


def expand(short):
    """Puts back the entries that a structure leaves out, as docs/spec-tensors.md says."""
    modules, tensors = dict(short["modules"]), dict(short["tensors"])

    def join(path, name):
        return f"{path}.{name}".lstrip(".")

    def names(path, *kinds):
        entry = modules.get(path)
        return (
            [name for kind in kinds for name in entry.get(kind, ())] if type(entry) is dict else []
        )

    def visit(path, precedent):
        modules.setdefault(path, modules.get(precedent))
        for name in names(path, "parameters", "buffers"):
            tensors.setdefault(join(path, name), tensors.get(join(precedent, name)))
        sibling = None
        for name in names(path, "children"):
            if name in names(precedent, "children"):
                visit(join(path, name), join(precedent, name))
            else:
                visit(join(path, name), sibling if name[-1].isdigit() else None)
            sibling = join(path, name)

    visit("", None)
    return {"modules": modules, "tensors": tensors}


def test_passing_over_repeats_misses_nothing(monkeypatch):
    def data(change):
        return lambda _, expert: setattr(expert[0].weight, "data", change(expert[0].weight.data))

    def setting(item):
        return lambda _, expert: setattr(expert[1], "p", item)

    def first(model):
        return model.layers[0].gate

    changes = [setting(item) for item in (0, False, -0.0, 0.5, None, (0.0,), [0.0, 1], "0.0")]
    changes += [data(torch.t), data(torch.Tensor.half), data(lambda weight: weight.view(2, 8))]
    changes += [
        data(lambda _: torch.ones(5, 4)[1:]),
        lambda _, expert: expert.eval(),
        lambda _, expert: expert.append(nn.ReLU()),
        lambda _, expert: expert.requires_grad_(False),
        lambda _, expert: expert[2].register_forward_hook(print),
        lambda _, expert: expert[2]._non_persistent_buffers_set.add("running_var"),
        lambda _, expert: expert[2].register_buffer("running_var", torch.ones(4).to_sparse()),
        lambda _, expert: setattr(expert, "1", nn.AlphaDropout(0.0)),
        lambda _, expert: setattr(expert, "1", None),
        lambda _, expert: setattr(expert[0], "more", 1),
        lambda _, expert: setattr(expert[0], "bias", nn.Parameter(torch.ones(4))),
        lambda _, expert: setattr(expert[2], "bias", None),
        lambda _, expert: setattr(expert[2], "bias", expert[2].weight),
        lambda _, expert: setattr(expert[2].bias, "data", expert[2].weight.data),
        lambda _, expert: setattr(expert[0].weight, "partition_dim", 0),
        lambda model, expert: setattr(model, "head", expert[0]),
        lambda model, expert: setattr(model, "chosen", {expert}),
        lambda model, expert: setattr(model, "chosen", {expert[0].weight}),
        lambda model, expert: setattr(first(model), "weight", expert[0].weight),
        lambda model, expert: setattr(first(model), "peer", [expert[0].weight.data]),
    ]
    models = [layers()]
    for change in changes:
        for layer, expert in (0, 0), (0, 1), (1, 0), (2, 2):
            models.append(model := layers())
            change(model, model.layers[layer].experts[expert])
    assert_distinct(models)
    quick = list(map(structure, models))
    monkeypatch.setattr("plankey.torch._repeats.Repeats.passes_over", lambda *_: False)
    assert not plankey.diff(list(map(structure, models)), quick)
    monkeypatch.setattr("plankey.torch._structure._ModuleDescriber.drop_repeats", lambda _: None)
    assert not plankey.diff(list(map(structure, models)), list(map(expand, quick)))


@dataclasses.dataclass
class Settings:
    heads: int


class Config:
    def __init__(self, heads):
        self.heads, self.itself, self.lock = heads, self, threading.Lock()


def scaling(factor):
    return lambda x: x * factor


def test_settings_count_beside_a_similar_module():
    def settings():
        yield from [1, True, 1.0, 0.0, -0.0, "1", b"1", None, (1,), (1, 2), {1}, {1: 2}, {(1,): 2}]
        yield from [Settings(1), Settings(2), Config(1), Config(2), Config, torch.int8]
        yield from [F.relu, F.max_pool1d, F.max_pool2d, torch.relu, torch.Tensor.relu]
        yield from [scaling(1), scaling(2), lambda x: x + 1, lambda x: x + 2, lambda x: x - 1]
        yield from [functools.partial(F.gelu, approximate=how) for how in ("none", "tanh")]
        yield from [torch.rand(2), torch.rand(3), [nn.ReLU()], [nn.Tanh()], [nn.Linear(1, 2)]]

    def models():
        yield from (nn.Sequential(holding(a=1), holding(a=item)) for item in settings())
        yield from (nn.Sequential(holding(a=1), holding(b=item)) for item in (1, 2))
        yield from (holding(_private=item) for item in (1, 2, Settings(1), Settings(2)))
        yield from (holding(_config=Config(Config(heads))) for heads in (1, 2))
        yield from (holding(a=dict.fromkeys(keys)) for keys in ("ab", "ba", [(1,), 2], [2, (1,)]))
        yield from (nn.ModuleDict({name: nn.ReLU() for name in names}) for names in ("ab", "ba"))

    assert_distinct(models())
    assert list(map(key, models())) == list(map(key, models()))


@dataclasses.dataclass(eq=False)
class Box:
    item: object


def local_list(item):
    class Items(list):
        def first(self):
            return self[0]

    return Items([item])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda item: {item},
        lambda item: {frozenset([(item, 1)]), frozenset([2])},
        lambda item: {(0, 1): item, (0, 2): None},
        lambda item: {torch.float16: item, torch.int8: 1},
        lambda item: {item: 1, (): 2},
        lambda item: collections.OrderedDict(a=item),
        lambda item: collections.defaultdict(lambda: item),
        lambda item: collections.deque([item]),
        lambda item: collections.UserDict(a=item),
        lambda item: collections.ChainMap({}, {"a": item}),
        lambda item: types.MappingProxyType({"a": item}),
        lambda item: Record("mine", [item]),
        local_list,
        Box,
    ],
)
def test_what_a_container_holds_counts_but_for_weights(wrap):
    def models():
        items = [Config(1), Config(2), scaling(1), scaling(2), torch.rand(1), torch.rand(2)]
        return [holding(a=wrap(item)) for item in (*items, nn.Linear(1, 1), nn.Linear(1, 2))]

    assert_distinct(models())
    assert list(map(key, models())) == list(map(key, models()))


def test_a_containers_own_settings_count():
    items = [collections.deque(maxlen=1), collections.deque(maxlen=2), {(1,): 2}, {((1,), 2)}]
    items += [collections.defaultdict(int), collections.defaultdict(list)]
    assert_distinct(holding(a=item) for item in items)


def test_the_order_of_a_set_does_not_count_though_its_members_share_and_refer_back():
    def model(last=5):
        shared, members = Config(0), [Config(heads) for heads in (0, 1, 2, 3, 4, last)]
        for member in members:
            member.shared, member.peers = shared, set(members[:3])
        return holding(members=set(members))

    models = [model() for _ in range(20)]  # all alive, so that their addresses differ
    assert len(set(map(key, models))) == 1
    assert key(model(6)) != key(models[0])


def test_data_on_classes_counts():
    def models(top_k):
        base = type("Base", (nn.Module,), {"top_k": top_k})
        config = type("Config", (), {"top_k": top_k})
        yield type("Router", (base,), {})()
        yield nn.Sequential(type("Base", (nn.Module,), {"top_k": 0})(), base())
        yield from (holding(config=config()), holding(config=config))

    assert_distinct([*models(1), *models(2)])
    assert list(map(key, models(1))) == list(map(key, models(1)))


def test_how_a_model_was_loaded_does_not_count(tmp_path):
    built = llama()
    before = structure(built)
    for name in "ab":
        built.save_pretrained(tmp_path / name)
        assert not plankey.diff(before, structure(type(built).from_pretrained(tmp_path / name)))
    assert key(llama(rope_theta=5e5)) != key(built) == plankey.key(before)


SAVED = []


def policy(_, operator, *args, **kwargs):
    return CheckpointPolicy.MUST_SAVE if operator in SAVED else CheckpointPolicy.PREFER_RECOMPUTE


class Policy:
    def __call__(self, *args, **kwargs):
        return policy(*args, **kwargs)


class Delegating:
    def __init__(self):
        self._policy = policy

    def __call__(self, *args, **kwargs):
        return self._policy(*args, **kwargs)


@pytest.mark.parametrize("decide", [policy, Policy(), Delegating()])
def test_a_checkpoint_policy_counts(decide):
    context = functools.partial(create_selective_checkpoint_contexts, decide)
    graph = traced_models.compiled(
        lambda x: checkpoint(torch.sin, x, use_reentrant=False, context_fn=context)
    )
    keys = []
    for saved in torch.ops.aten.mm.default, torch.ops.aten.sin.default:
        SAVED[:] = [saved]
        keys += [key(graph), key(checkpoint_wrapper(nn.ReLU(), context_fn=context))]
    assert len(set(keys)) == 4


def test_a_custom_operators_schema_counts():
    keys = []
    for schema in "(Tensor x) -> Tensor", "(Tensor(a!) x) -> Tensor", "(Tensor x) -> Tensor":
        with torch.library._scoped_library("plankey_test", "FRAGMENT") as library:
            library.define(f"scale{schema}")
            packet = torch.ops.plankey_test.scale
            keys.append((key(calling(packet)), key(calling(packet.default))))
    assert keys[0] == keys[2] and not {*keys[0]} & {*keys[1]}


class Returning(nn.Module):
    def __init__(self, arrange):
        super().__init__()
        self.arrange = arrange

    def forward(self, x):
        return self.arrange(x.sin())


def test_how_a_graph_arranges_its_inputs_and_results_counts():
    ways = [lambda y: {"a": y}, lambda y: {"b": y}, lambda y: [y], lambda y: (y,), lambda y: y]
    programs = [torch.export.export(Returning(way), (rows(),)) for way in ways]
    assert_distinct(programs)
    assert_distinct(program.module() for program in programs)
    assert_distinct(make_fx(Returning(way))(rows()) for way in ways)
    assert_distinct(make_fx(lambda named: [*named.values()])({name: rows()}) for name in "ab")


class Ranked(nn.Module):
    def __init__(self, rank, heads):
        super().__init__()
        self.rank, self.heads = rank, heads

    def __plankey__(self):
        return {"heads": self.heads}


def test_a_hook_chooses_the_settings():
    assert key(Ranked(0, 8)) == key(Ranked(1, 8)) != key(Ranked(0, 4))


def test_a_registered_function_chooses_them_too():
    class Placed(nn.Linear):
        pass

    def model(rank, width):
        layer = Placed(1, width)
        layer.rank = rank
        return layer

    assert key(model(0, 1)) != key(model(1, 1))
    plankey.register(Placed, lambda layer: layer.out_features)
    assert key(model(0, 1)) == key(model(1, 1)) != key(model(0, 2))


def test_operators_and_arguments_count():
    add = torch.ops.aten.add
    targets = [add, add.Tensor, add.Scalar, torch.add, operator.neg, F.max_pool1d, F.max_pool2d]
    arguments = [1, 1.0, True, None, ..., [0, 1], (0, 1), slice(0, 1), slice(0, 1, 2), "cpu"]
    arguments += [torch.device("cuda:0"), torch.device("cuda:1"), torch.channels_last, 1j]
    arguments += [{"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert_distinct(
        [calling(target) for target in [*targets, scaling(1), scaling(2)]]
        + [calling(add, argument) for argument in arguments]
        + [calling(add, alpha=1), calling(add, alpha=2), calling(add, other=1)]
    )


def test_a_graph_as_an_attribute_counts_beside_the_others():
    sin, cos = calling(torch.sin).graph, calling(torch.cos).graph
    assert_distinct([holding(graph=sin, a=1), holding(graph=cos, a=1), holding(graph=sin, a=2)])


def test_inputs_and_annotations_count():
    def traced(x, y, **notes):
        module = make_fx(lambda a, b: a + b, tracing_mode="fake")(x, y)
        list(module.graph.nodes)[2].meta.update(notes)
        return module

    x, y = torch.rand(2, 2), torch.rand(2, 2)
    pairs = [(x, y), (x, y.t()), (x, y[0]), (x, y.half()), (x, x.view(2, 2)), (x[:1], y)]
    assert_distinct([*(traced(*pair) for pair in pairs), traced(x, y, cost=1)])
    assert key(traced(x, y, stack_trace="elsewhere")) == key(traced(y, x))


class Branching(nn.Module):
    def __init__(self, otherwise):
        super().__init__()
        self.otherwise = otherwise

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: self.otherwise(x), (x,))


def test_subgraphs_count():
    assert_distinct(exported(Branching(function)) for function in (torch.cos, torch.tan))


def test_symbolic_sizes_count_and_gain_no_guard():
    programs = [exported(Net()), exported(Net(), count=5), exported(Net(), most=32)]
    assert_distinct([*programs, torch.export.export(Net(), (rows(),))])
    module = make_fx(lambda x: x.t().reshape(-1, 2), tracing_mode="symbolic")(rows())
    environment = next(iter(module.graph.nodes)).meta["val"].fake_mode.shape_env
    guards = len(environment.guards)
    assert structure(module)["guards"] and len(environment.guards) == guards


def test_ranks_agree_though_each_traces_on_its_own_device():
    def traced(home, other):
        module = calling(torch.ops.aten._to_copy.default, device=torch.device("cuda", other))
        with FakeTensorMode():
            next(iter(module.graph.nodes)).meta["val"] = torch.empty(2, device=f"cuda:{home}")
        return module

    assert key(traced(0, 0)) == key(traced(3, 3)) != key(traced(3, 0))


def test_constants_are_read_under_a_fake_mode():
    module = fx.symbolic_trace(Net())
    outside = key(module)
    with FakeTensorMode():
        assert key(module) == outside


def test_what_cannot_be_described_is_refused():
    endless = []
    endless.append(endless)
    opaque = calling(torch.rand)
    list(opaque.graph.nodes)[1].kwargs = {"generator": torch.Generator()}
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged)
    for model, message in [
        (fx.Graph(), "not torch.fx.graph.Graph"),
        (holding(part=torch.jit.script(nn.ReLU())), "part is TorchScript"),
        (holding(part=holding(loop=endless)), r"part.loop\[0\].*contains itself"),
        (holding(ragged=nested), "ragged: a nested tensor"),
        (opaque, "graph.y.kwargs.generator: torch._C.Generator has no canonical form"),
    ]:
        with pytest.raises(InvalidError, match=message):
            structure(model)
