"""The names that DDP, FSDP, torch.compile and activation checkpointing add."""

from collections.abc import Collection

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


def _wrapped_child(module: object) -> str | None:
    return next((child for *cls, child in _WRAPPERS if is_instance(module, *cls)), None)


def unwrapped(root: torch.nn.Module, name: str) -> str:
    """Follows the name down the modules. Some wrappers already keep themselves out of it."""
    steps, kept = name.split("."), []
    if _ADDED.isdisjoint(steps):
        return name
    module: torch.nn.Module | None = root
    while module is not None and steps[1:]:
        child = _wrapped_child(module)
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
    return (
        f"{which} names differ only by what a wrapper adds ({', '.join(sorted(added))}): "
        "pass the wrapped module itself, with unwrap=True"
    )
