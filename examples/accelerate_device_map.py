"""Caches accelerate's `infer_auto_device_map`, which spreads a model over GPUs, host and disk.

It needs `pip install accelerate==1.15.0`, and no GPU. Plans go to PLANKEY_CACHE, or
~/.cache/plankey.
"""

import logging
from collections import OrderedDict
from operator import attrgetter
from typing import Any

import accelerate
import torch
from accelerate.utils import compute_module_sizes, get_max_layer_size, get_max_memory
from torch import nn

import plankey
from plankey.torch import structure


def cached_device_map(
    cache: plankey.Cache, model: nn.Module, max_memory: dict | None = None, **options: Any
) -> tuple[OrderedDict, plankey.Outcome]:
    """Takes the arguments of `infer_auto_device_map`."""
    memory = get_max_memory(max_memory and dict(max_memory))
    context = {
        "planner": {"name": "accelerate", "version": accelerate.__version__},
        "inputs": {"model": structure(model), "options": options},
        "budgets": {str(device): size for device, size in memory.items()},
    }

    def make_plan() -> dict:
        device_map = accelerate.infer_auto_device_map(model, memory, **options)
        sizes = compute_module_sizes(model, options.get("dtype"), options.get("special_dtypes"))
        whole, rest, usage = options.get("no_split_module_classes") or [], dict(device_map), {}
        for index, (device, budget) in enumerate(memory.items()):
            used = sum(sizes[name] for name, place in rest.items() if place == device)
            rest = {name: place for name, place in rest.items() if place != device}
            # The first GPU and the host keep room to bring in the largest of the later layers.
            if used and (index == 0 or device in ("cpu", "mps")):
                later = [(name, attrgetter(name)(model)) for name in rest]
                used += get_max_layer_size(later, sizes, whole)[0]
            usage[str(device)] = min(int(used), budget)
        return {"value": dict(device_map), "usage": usage}

    outcome = cache.plan(context, make_plan)
    return OrderedDict(outcome.plan["value"]), outcome


class Expert(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)


class Layer(nn.Module):
    def __init__(self, width: int, experts: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width)
        self.attention = nn.MultiheadAttention(width, 16, bias=False)
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(Expert(width, 768) for _ in range(experts))


def mixture_of_experts(layers: int, experts: int) -> nn.Module:
    """The shapes of a language model, without its weights."""
    with torch.device("meta"):
        model = nn.Module()
        model.embedding = nn.Embedding(150_000, 2048)
        model.layers = nn.ModuleList(Layer(2048, experts) for _ in range(layers))
        model.head = nn.Linear(2048, 150_000, bias=False)
    model.head.weight = model.embedding.weight
    return model.bfloat16()


if __name__ == "__main__":
    logging.getLogger("accelerate").setLevel(logging.ERROR)  # it warns of absent GPUs
    model = mixture_of_experts(layers=12, experts=32)
    with plankey.Cache() as cache:
        for what, free, dtype in [
            ("a first run", 2000 << 20, torch.bfloat16),
            ("2 MiB less free memory", 1998 << 20, torch.bfloat16),
            ("another dtype", 2000 << 20, torch.float16),
        ]:
            memory = {0: free, 1: free, "cpu": 64 << 30}
            _, outcome = cached_device_map(
                cache, model.to(dtype), memory, no_split_module_classes=["Layer"]
            )
            print(f"{what}: {'hit' if outcome.hit else f'planned ({outcome.reason})'}")
