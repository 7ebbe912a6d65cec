"""One model under each of PyTorch's tracers. As a program, it prints the key of each structure."""

import contextlib
import json
import logging

import torch
from torch import nn
from torch._functorch.aot_autograd import aot_export_joint_with_descriptors
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import plankey
from plankey.torch import structure


class Net(nn.Module):
    def __init__(self, width=8, scale=2.0, constant=3.0, act=torch.relu, eps=1e-5, saving=False):
        super().__init__()
        self.first = nn.Linear(8, width)
        self.norm = nn.LayerNorm(width, eps)
        self.scale, self.constant, self.act, self.saving = scale, constant, act, saving
        self.tags = {"a", "b", "c", ("d", 1)}
        self.log = logging.getLogger("net")

    def forward(self, x):
        x = checkpoint(self.first, x, use_reentrant=False) if self.saving else self.first(x)
        x = self.act(self.norm(x))[..., 1:] * self.scale
        return (x + torch.tensor([self.constant])).sum()


def rows(count=4):
    return torch.randn(count, 8)


def exported(model, count=4, most=64):
    batch = torch.export.Dim("batch", max=most)
    return torch.export.export(model, (rows(count),), dynamic_shapes=({0: batch},))


def joint(model):
    model.saving = True
    with contextlib.ExitStack() as stack:
        return aot_export_joint_with_descriptors(stack, model, (rows(),)).graph_module


def compiled(model):
    graphs = []
    torch.compiler.reset()
    torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)(rows())
    return graphs[0]


def functional(model):
    def call(weights, x):
        return torch.func.functional_call(model, weights, x)

    return make_fx(call, tracing_mode="symbolic")(dict(model.named_parameters()), rows())


TRACERS = {
    "eager": lambda model: model,
    "symbolic_trace": torch.fx.symbolic_trace,
    "make_fx": lambda model: make_fx(model)(rows()),
    "make_fx, symbolic": functional,
    "export": exported,
    "export, as a module": lambda model: exported(model).module(),
    "joint": joint,
    "compile": compiled,
}


def keys():
    return {name: plankey.key(structure(trace(Net()))).hex() for name, trace in TRACERS.items()}


if __name__ == "__main__":
    import traced_models  # a class counts by its module's name

    print(json.dumps(traced_models.keys()))
