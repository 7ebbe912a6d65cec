"""plankey.code on code that uses NumPy, SciPy, PyTorch and config libraries."""

import importlib

import attrs
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import torch
import transformers
from omegaconf import DictConfig, OmegaConf

import plankey
from plankey import code
from plankey._code import ModuleCheck


def test_arithmetic_counts_by_the_librarys_release():
    @torch.no_grad()
    def cost(x):
        table = np.full((2, 2), np.inf, dtype=np.float32)
        best = np.minimum.accumulate(np.argsort(table)) + np.random.default_rng(0).random()
        if isinstance(x, (torch.Tensor, torch.nn.Linear)) and x.dtype == torch.bfloat16:
            return torch.nn.functional.relu(torch.ceil(torch.tensor(best))).to(torch.device("cpu"))
        return torch.optim.Adam, torch.Size([1]), torch.finfo(x).bits, np.linalg.norm(best)

    found = code(cost)
    assert found["(numpy)"] == np.__version__
    assert found["(torch)"] == torch.__version__.partition("+")[0]
    torch.set_default_dtype(torch.float64)
    try:
        assert code(cost) != found
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda: np.random.rand(),
        lambda: np.random.default_rng().random(),
        lambda: np.load("f"),
        lambda: np.loadtxt("f"),
        lambda: np.fromfile("f"),
        lambda: torch.rand(1),
        lambda: torch.randperm(3),
        lambda: torch.empty(1).uniform_(),
        lambda: torch.load("f"),
        lambda: torch.nn.Linear(1, 1),
        lambda x: torch.nn.init.normal_(x),
        lambda x: torch.nn.functional.dropout(x),
        lambda: torch.get_num_threads(),
        lambda: torch.cuda.mem_get_info(),
        lambda: torch.cuda.device_count(),
        lambda x: torch.distributed.all_reduce(x),
        lambda x: torch.ops.aten.rand(x),
        lambda: torch.classes.absent.Thing(),
        lambda: OmegaConf.load("f"),
        lambda load=OmegaConf.load: load("f"),
        torch.zeros(1).uniform_,
        lambda: DictConfig({"a": "${oc.env:A}"}).a,
        lambda f: scipy.optimize.differential_evolution(f),
        lambda: scipy.sparse.load_npz("f"),
        np.frompyfunc(lambda n: n, 1, 1),
    ],
)
def test_state_behind_a_call_is_refused(function):
    with pytest.raises(plankey.InvalidError, match="cannot identify"):
        code(function)


def test_scipys_solvers_count_by_its_release():
    def solve(costs):
        limits = scipy.optimize.LinearConstraint(scipy.sparse.csr_matrix(costs), 0, 1)
        best = scipy.optimize.milp(costs[0], constraints=limits)
        return best, scipy.optimize.linear_sum_assignment(costs)

    assert code(solve)["(scipy)"] == scipy.__version__


def linear(weight):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(model.weight, weight)
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.array([n]),
        lambda n: np.array([n], dtype=object),
        lambda n: np.float32(n),
        lambda n: np.dtype(f"i{n}"),
        lambda n: torch.tensor([n]),
        lambda n: torch.empty(n, device="meta"),
        lambda n: torch.device("cuda", n),
        lambda n: (None, torch.half, torch.bfloat16)[n],
        lambda n: torch.distributed.ReduceOp.RedOpType(n),
        lambda n: OmegaConf.create({"a": [n], "b": "${a}"}),
        linear,
        lambda n: [(t := torch.empty(1, device="meta")), t if n == 1 else t.clone()],
        attrs.make_class("Settings", ["n"]),
    ],
)
def test_data_counts_by_its_contents(make):
    assert code(make(1)) == code(make(1))
    assert code(make(1)) != code(make(2))


def test_a_method_that_a_package_adds_counts_only_where_code_names_it():
    model = linear(1)
    before = code(lambda: model)
    transformers.GPT2Model(transformers.GPT2Config(n_layer=1, n_embd=4, n_head=1, vocab_size=4))
    assert hasattr(model, "smart_apply")
    assert code(lambda: model) == before
    with pytest.raises(plankey.InvalidError, match="cannot identify"):
        code(lambda: model.smart_apply(print))


@pytest.mark.parametrize("name", ["train", "reset_parameters", "__len__"])
def test_a_method_that_the_class_may_call_counts_whoever_adds_it(name, monkeypatch):
    model = linear(1)
    monkeypatch.setattr(torch.nn.Module, name, attrs.has, raising=False)
    assert f"torch.nn.modules.module.Module.{name}" in code(lambda: model)


def test_the_process_group_is_read():
    def size():
        return torch.distributed.get_world_size() if torch.distributed.is_initialized() else 0

    alone = code(size)
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        assert code(size) != alone
    finally:
        torch.distributed.destroy_process_group()


def test_a_config_may_have_holes_and_only_the_items_that_are_read_count():
    def parts(bins, folder):
        items = {"plan": {"bins": "${bins}"}, "bins": bins, "folder": folder}
        config = OmegaConf.create({**items, "data": "???", "run": "${hydra:run.dir}"})
        return (lambda: config.plan.bins), (lambda: OmegaConf.to_container(config))

    base, moved, edited = ([*map(code, parts(*given))] for given in [(1, "a"), (1, "b"), (2, "a")])
    assert moved[0] == base[0] != edited[0]
    assert moved[1] != base[1] != edited[1]


CHECKPOINT = ["default_planner", "planner", "planner_helpers", "filesystem", "utils", "stateful"]


@pytest.mark.parametrize("name", CHECKPOINT)
def test_pytorchs_checkpoint_code_is_as_shipped(name):
    assert (
        ModuleCheck(importlib.import_module(f"torch.distributed.checkpoint.{name}")).patches == {}
    )


def test_a_class_that_its_package_renames_is_no_patch(monkeypatch):
    module = importlib.import_module("torch.distributed.tensor._api")
    check = ModuleCheck(module)
    before = set(check.patches)
    assert f"{module.__name__}.DTensor" not in before
    monkeypatch.setattr(module.DTensor, "__create_chunk_list__", lambda self: [])
    check.refresh()
    assert set(check.patches) - before == {f"{module.__name__}.DTensor.__create_chunk_list__"}
