"""Tells quickly that a module, with all below it, repeats one that is already described."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch

from plankey import _tensor
from plankey._torch_reader.contents import TENSORS
from plankey.torch._describe import BOOKKEEPING, without_marks

HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")

# All that describes a usual tensor: one that is contiguous, tied to none and has no attributes.
_kind_of = operator.attrgetter("dtype", "shape", "requires_grad")

# What each entry of a module's `__dict__` is, as the enum `role` in ext/tensor/modules.c has it.
_ROLES = dict.fromkeys(BOOKKEEPING, 5) | dict.fromkeys(HOOKS, 4)
_ROLES |= {"_parameters": 0, "_buffers": 1, "_modules": 2, "_non_persistent_buffers_set": 3}


class Tree:
    """The entries of a module and of all below it."""

    def __init__(self, module: Any, entry: object = None, plain: bool = False) -> None:
        self.module, self.entry = module, entry
        self.tensors: dict[str, object] = {}
        self.children: dict[str, Tree] = {}
        self.plain = plain  # whether all in it has only plain settings and usual tensors

    @functools.cached_property
    def template(self) -> tuple[Any, ...]:
        below = tuple(child.template for child in self.children.values())
        return type(self.module), vars(self.module), below

    @functools.cached_property
    def kinds(self) -> list[object]:
        own = (*self.module._parameters.values(), *self.module._buffers.values())
        below = (kind for child in self.children.values() for kind in child.kinds)
        return [*(_kind_of(tensor) for tensor in own if tensor is not None), *below]


class Repeats:
    """Skips repeated modules. It does not look for ties, so ask `are_apart` afterwards."""

    def __init__(self) -> None:
        self._ids: list[int] = []  # of the modules and storages that were passed over
        self._alive: list[object] = []

    def passes_over(self, module: torch.nn.Module, tree: Tree) -> bool:
        """True if the module would be described just as `tree` is. False means "look closer"."""
        ids: list[int] = []
        tensors: list[torch.Tensor] = []
        if not (tree.plain and _tensor.alike(tree.template, module, _ROLES, ids, tensors)):
            return False
        try:
            if (
                not TENSORS.issuperset(map(type, tensors))
                or any(without_marks(held) for held in map(vars, tensors) if held)
                or not all(map(operator.eq, map(_kind_of, tensors), tree.kinds))
                or not all(map(torch.Tensor.is_contiguous, tensors))
                or any(map(torch.Tensor.storage_offset, tensors))
            ):
                return False
            storages = list(map(torch.Tensor.untyped_storage, tensors))
        except RuntimeError:  # one is sparse or nested
            return False
        self._alive += storages
        self._ids += ids
        self._ids += map(id, storages)
        return True

    def are_apart(self, others: Iterable[object]) -> bool:
        """Whether nothing that was passed over is held twice, or is among these ids."""
        ids = set(self._ids)
        return len(ids) == len(self._ids) and ids.isdisjoint(others)
