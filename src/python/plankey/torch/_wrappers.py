"""The names that DDP, FSDP, torch.compile and activation checkpointing add."""

from collections.abc import Collection, Iterable
from typing import Any

import torch

from plankey._torch_reader.shards import is_instance

# Each wrapper's module, class, and the child in which it holds the model.
_WRAPPERS = (
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("torch.nn.parallel", "DataParallel", "module"),
    ("torch.distributed.fsdp", "FullyShardedDataParallel", "_fsdp_wrapped_module"),
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    (
        "torch.distributed.algorithms._checkpoint.checkpoint_wrapper",
        "ActivationWrapper",
        "_checkpoint_wrapped_module",
    ),
    ("torchrec.distributed.model_parallel", "DistributedModelParallel", "_dmp_wrapped_module"),
)
_ADDED = frozenset(child for _, _, child in _WRAPPERS)


def wrapped_child(module: torch.nn.Module) -> str | None:
    if _ADDED.isdisjoint(module._modules.keys()):
        return None
    return next((child for *cls, child in _WRAPPERS if is_instance(module, *cls)), None)


def unwrapped(root: torch.nn.Module, name: str) -> str:
    """Follows the name down the modules. Some wrappers already keep themselves out of it."""
    steps, kept = name.split("."), []
    if _ADDED.isdisjoint(steps):
        return name
    module: torch.nn.Module | None = root
    while module is not None and steps[1:]:
        child = wrapped_child(module)
        if child is None:
            kept.append(steps.pop(0))
            module = module._modules.get(kept[-1])
        elif child == steps[0]:
            module = module._modules.get(steps.pop(0))
        elif child == "_dmp_wrapped_module":  # which hides the DDP inside it too
            module = module.get_submodule("module")
        else:
            module = module._modules.get(child)
    return ".".join(kept + steps)


def without_wrappers(named: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """For a file or a state dict, where only the names tell. A model may have a child `module`."""
    pairs = list(named)
    if not pairs or not all(type(name) is str for name, _ in pairs):
        return pairs
    paths = [
        [*(step for step in steps[:-1] if step == "module" or step not in _ADDED), steps[-1]]
        for steps in (name.split(".") for name, _ in pairs)
    ]
    while all(steps[1:] and steps[0] == "module" for steps in paths):
        paths = [steps[1:] for steps in paths]
    return [(".".join(steps), item) for steps, (_, item) in zip(paths, pairs, strict=True)]


def wrapper_note(missing: Collection[str], extra: Collection[str]) -> str:
    """Says so if names that only one side has would match without a wrapper's part."""

    def bare(name: str) -> tuple[str, ...]:
        return tuple(step for step in name.split(".") if step not in _ADDED)

    others = {bare(name): name for name in extra}
    pairs = [(name, others[bare(name)]) for name in missing if bare(name) in others]
    if not pairs:
        return ""
    added = _ADDED.intersection(step for pair in pairs for step in ".".join(pair).split("."))
    which = "the" if len(pairs) == len(missing) == len(extra) else "some"
    parts = ", ".join(sorted(added))
    return f"{which} names differ only by what a wrapper adds ({parts}): pass unwrap=True"
