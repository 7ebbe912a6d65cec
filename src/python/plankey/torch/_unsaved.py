"""What a module holds and does not save, such as the frequencies of a rotary embedding."""

import argparse
import collections
import contextlib
import dataclasses
import functools
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from plankey._rules import attributes, class_name
from plankey._torch_reader.shards import refuse
from plankey.torch._describe import PLAIN
from plankey.torch._packed import compound_attributes, is_packed
from plankey.torch._ties import ties
from plankey.torch._wrappers import unwrapped, wrapped_child

_DEEPEST = 32
_MAPS = (dict, collections.UserDict, collections.ChainMap, types.MappingProxyType)
_SEQUENCES = (list, tuple, set, frozenset, collections.deque, collections.UserList)
_RECORDS = (types.SimpleNamespace, argparse.Namespace, torch.distributions.Distribution)
_FRAMEWORKS = frozenset({"torch", "torchrec", "fbgemm_gpu", *sys.stdlib_module_names})


@functools.lru_cache(maxsize=1024)
def _follows_the_plan(cls: type) -> bool:
    """Whether a module's state dict is all that it has in common under two sharding plans."""
    owners = ("torchrec.distributed.", "fbgemm_gpu.")
    return any(str(base.__module__).startswith(owners) for base in cls.__mro__)


def _is_helper(cls: type) -> bool:
    """Whether an object is the model's own, unlike a logger, an optimizer or a process group."""
    packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__[:-1])
    return _FRAMEWORKS.isdisjoint(packages)


def _is_derived(module: torch.nn.Module, name: str) -> bool:
    """weight_norm, spectral_norm and pruning work a weight out anew before each call."""
    hooks = module._forward_pre_hooks
    return bool(hooks) and any(
        name in (getattr(hook, "name", None), getattr(hook, "_tensor_name", None))
        for hook in hooks.values()
        if type(hook).__module__.startswith("torch.nn.utils.")
    )


class Unsaved:
    """Walks one module. Names never have a wrapper's part, as no checkpoint has to match them."""

    def __init__(self, root: torch.nn.Module, saved: Mapping[str, Any]) -> None:
        self.tensors: dict[str, Any] = {}
        self.covers = {"": True}
        self.flat_parameters: list[Any] = []  # FSDP1's
        self.modules: list[torch.nn.Module] = []
        self._root = root
        self._registered: dict[str, torch.Tensor] = {}  # those that `saved` lacks under that name
        self._met: dict[int, object] = {}
        self._attributes: list[tuple[str, torch.nn.Module]] = []
        self._saved = saved
        self._enter(root, "", "")

    def find(self) -> dict[str, Any]:
        """Each tensor, or packed weight, by name."""
        saved, registered = self._saved, self._registered
        if registered:
            saved = {unwrapped(self._root, name): item for name, item in saved.items()}
            # A hook may leave a tensor out of the state dict, or save it under another name.
            absent = [name for name in registered if name not in saved]
            renamed = ties({**registered, **saved}, absent, saved)
            self.tensors |= {name: registered[name] for name in absent if name not in renamed}
        flat = {
            (id(info.module), info.param_name)
            for whole in self.flat_parameters
            for info in (*whole._param_infos, *whole._shared_param_infos)
        }
        for prefix, module in self._attributes:  # which grows with each layer that is found
            for name in compound_attributes(module):
                if (id(module), name) not in flat and not _is_derived(module, name):
                    self._visit(vars(module)[name], prefix + name, 0, in_helper=False)
        return {name: item for name, item in self.tensors.items() if name not in saved}

    def _enter(self, module: torch.nn.Module, prefix: str, path: str | None) -> None:
        """`path` is the prefix with the wrappers' parts. A layer that is no child has none."""
        outside = path is None
        self._met[id(module)] = module
        if inner := wrapped_child(module):
            if (flat := getattr(vars(module).get("_handle"), "flat_param", None)) is not None:
                self.flat_parameters.append(flat)
            self._enter(getattr(module, inner), prefix, None if outside else f"{path}{inner}.")
            return
        cls: Any = type(module)
        if _follows_the_plan(cls):
            self.covers[prefix[:-1]] = False
            return
        self.modules.append(module)
        self._attributes.append((prefix, module))
        for tensors in module._parameters, module._buffers:
            for name, tensor in tensors.items():
                self._met[id(tensor)] = tensor
                if tensor is None or (not outside and f"{path}{name}" in self._saved):
                    continue
                if outside or name in module._non_persistent_buffers_set:
                    self.tensors[prefix + name] = tensor
                elif "_fsdp_flattened" not in vars(tensor):
                    self._registered[prefix + name] = tensor
        for name, child in module._modules.items():
            if child is not None and not (outside and id(child) in self._met):
                self._enter(child, f"{prefix}{name}.", None if outside else f"{path}{name}.")

    def _visit(self, item: Any, name: str, depth: int, in_helper: bool) -> None:
        """What is also a parameter, a buffer or a child counts there, and not again here."""
        if id(item) in self._met:
            return
        if class_name(type(item)) == "numpy.ndarray":
            with contextlib.suppress(TypeError, ValueError):  # it holds no numbers of PyTorch's
                item = torch.from_numpy(item if item.flags.carray else item.copy())
        if isinstance(item, torch.Tensor) or (type(item) is torch.ScriptObject and is_packed(item)):
            while name in self.tensors:  # as the keys 1 and "1" of one dict would have it
                name += "'"
            self.tensors[name] = item
            return
        self._met[id(item)] = item
        if isinstance(item, torch.nn.Module):
            if not any(module is self._root for module in item.modules()):  # or it is an owner
                self._enter(item, f"{name}.", None)
            return
        members: Iterable[Any] = ()
        if isinstance(item, _MAPS):
            members = dict.items(item) if isinstance(item, dict) else item.items()
        elif isinstance(item, _SEQUENCES):
            members = () if PLAIN.issuperset(map(type, item)) else enumerate(item)
        elif isinstance(item, functools.partial):
            members = [*enumerate(item.args), *item.keywords.items(), ("func", item.func)]
        elif isinstance(item, _RECORDS) or dataclasses.is_dataclass(type(item)):
            members = attributes(item).items()
        elif not in_helper and _is_helper(type(item)):
            # One object deep: a trainer, which a model may refer to, leads to the whole job.
            members, in_helper = attributes(item).items(), True
        for key, member in _named(members):
            if depth >= _DEEPEST:
                raise refuse(name, f"nested deeper than {_DEEPEST} levels")
            self._visit(member, f"{name}.{key}", depth + 1, in_helper)


def _named(members: Iterable[tuple[object, object]]) -> Iterator[tuple[object, object]]:
    """A key that may print an address gives way to its position."""
    for position, (key, member) in enumerate(members):
        if type(member) not in PLAIN:
            yield key if isinstance(key, str | int) else position, member
