"""What code that nobody has audited may read of a model."""

from __future__ import annotations

import dataclasses
import enum
import functools
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from plankey._code import ATOMS, IdentityBuilder, digest
from plankey._rules import attributes, class_name

# Children, tensors and hooks.
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}

_DEVICE = re.compile(r"(cuda|xpu|mtia|hpu|npu):\d+")

# It runs only when the model is built, and draws random numbers.
INITIALISER = "init_fn"


class _Deferred(NamedTuple):
    """Something that counts only if code names it."""

    name: str
    place: str
    thing: Any


class _Group(NamedTuple):
    """A module, with those of PyTorch's own classes below it."""

    entries: dict[str, str]
    parameter_data: list[_Deferred]
    deferred: list[_Deferred]
    classes: dict[type, None]


def _is_torchs(cls: type) -> bool:
    return cls.__module__.startswith("torch.")


def without_index(thing: Any) -> Any:
    """Each rank holds its own device, or the name of it. All count as the first."""
    if type(thing) is torch.device:
        return torch.device(thing.type, 0) if thing.index else thing
    found = type(thing) is str and ":" in thing and _DEVICE.fullmatch(thing)
    return f"{found[1]}:0" if found else thing


class Model:
    def __init__(self, root: nn.Module) -> None:
        self.root = root
        self.places: dict[int, str] = {}
        """Where each module, parameter and buffer is first met, by its id."""

        self.tensors: dict[str, torch.Tensor] = {}
        """Those that have elements, by place. Code that reads those is seen to do so."""

        self.modules: list[nn.Module] = []
        self._groups: dict[int, _Group] = {}
        pending = [("model", root)]
        while pending:
            place, module = pending.pop()
            if module is None or id(module) in self.places:
                continue
            self.places[id(module)] = place
            self.modules.append(module)
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None and id(tensor) not in self.places:
                    self.places[id(tensor)] = f"{place}.{name}"
                    if not tensor.is_meta:
                        self.tensors[f"{place}.{name}"] = tensor
            children: Any = module._modules.items()
            pending += [(f"{place}.{name}", child) for name, child in reversed(children)]
        self.classes = {type(module) for module in self.modules}

    def outline(self) -> list[object]:
        """Differs once anything in the model is replaced or added to, such as a hook."""
        holders: list[Any] = []
        for module in self.modules:
            holders += module, *module._parameters.values(), *module._buffers.values()
        return [
            (id(holder), name, id(item), len(item) if isinstance(item, dict | list | set) else 0)
            for holder in holders
            for name, item in {"": None, **getattr(holder, "__dict__", {})}.items()
        ]

    def add(
        self, builder: IdentityBuilder, tops: Collection[nn.Module], *, optimizers: bool
    ) -> None:
        """Adds all plain data in and below `tops`. The rest counts if code names it.

        optimizers: whether the attributes of parameters count too, such as a learning rate.
        """
        for group in self._groups_below(tops):
            builder.entries |= group.entries
            for cls in group.classes:
                builder.class_text(cls, "model")
            for name, place, thing in {id(item): item for item in group.deferred}.values():
                builder.when_named(name, functools.partial(builder.add, place, thing))
            if optimizers and group.parameter_data:
                texts = [self._plain(item.thing, item, [], {}) for item in group.parameter_data]
                places = [item.place for item in group.parameter_data]
                builder.entries[f"the attributes of {places[0]}"] = digest(repr((places, texts)))
            for name, place, thing in group.parameter_data:
                builder.when_named(name, functools.partial(builder.add, place, thing))

    def add_others_when_named(self, builder: IdentityBuilder, tops: Collection[nn.Module]) -> None:
        """Has each attribute of the modules outside `tops` count if code names it."""
        below = {id(module) for top in tops for module in nn.Module.modules(top)}
        for module in self.modules:
            if id(module) not in below and not _is_torchs(type(module)):
                for name in sorted(vars(module).keys() - _MODULE_INTERNALS):
                    place = f"{self.places[id(module)]}.{name}"
                    builder.when_named(
                        name, functools.partial(builder.add, place, vars(module)[name])
                    )

    def _groups_below(self, tops: Collection[nn.Module]) -> Iterator[_Group]:
        pending, seen = list(tops)[::-1], set()
        while pending:
            module = pending.pop()
            if id(module) not in seen:
                seen.add(id(module))
                members, heads = _members(module)
                if id(module) not in self._groups:
                    self._groups[id(module)] = self._group(members)
                pending += heads
                yield self._groups[id(module)]

    def _group(self, members: list[nn.Module]) -> _Group:
        group = _Group({}, [], [], {})
        top = self.places.get(id(members[0]), "module")
        facts: list[object] = []
        for module in members:
            cls, place = type(module), self.places.get(id(module), top)
            held = {
                name: item for name, item in vars(module).items() if name not in _MODULE_INTERNALS
            }
            if cls.__module__.startswith("fbgemm_gpu."):
                held.pop("uuid", None)  # It is random, and only names the module in logs.
            children = [(name, self.places.get(id(item))) for name, item in module._modules.items()]
            facts.append((place, cls.__qualname__, children, self._tensors(module, place, group)))
            if _is_torchs(cls) and ATOMS.issuperset(map(type, held.values())):
                facts.append({name: without_index(item) for name, item in held.items()})
                continue
            if not _is_torchs(cls):
                group.classes[cls] = None
            for name, item in held.items():
                origin = _Deferred(name, f"{place}.{name}", item)
                text = self._plain(item, origin, group.deferred, group.classes)
                is_readable = type(item) in (bool, int, float) and len(text) <= 64
                group.entries[origin.place] = text if is_readable else digest(text)
        group.entries[top] = digest(repr(facts))
        return group

    def _tensors(self, module: nn.Module, place: str, group: _Group) -> list[object]:
        facts: list[object] = []
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is None:
                continue
            kind = type(tensor).__qualname__, tensor.dtype, tensor.requires_grad, tensor.device.type
            shape = None if nn.parameter.is_lazy(tensor) else tuple(tensor.shape)
            facts.append((name, self.places.get(id(tensor)), shape, kind))
            for key, item in vars(tensor).items():
                group.parameter_data.append(_Deferred(key, f"{place}.{name}.{key}", item))
        return facts

    def _plain(
        self,
        thing: Any,
        origin: _Deferred,
        deferred: list[_Deferred],
        classes: dict[type, None],
        depth: int = 0,
    ) -> str:
        """Text for the data in `thing`. If it holds more, `origin` goes into `deferred`."""
        cls = type(thing)
        if cls in ATOMS or cls in (torch.dtype, torch.Size, torch.device):
            return repr(without_index(thing))
        if id(thing) in self.places:
            deferred.append(origin)  # It may lead from a sharded module to the rest of the model.
            return self.places[id(thing)]
        if isinstance(thing, enum.Enum) and type(thing._value_) in ATOMS:
            classes[cls] = None
            return f"{cls.__qualname__}.{thing._name_}={thing._value_!r}"
        if depth < 8 and cls in (list, tuple, dict, set, frozenset):
            if cls in (list, tuple) and ATOMS.issuperset(map(type, thing)):
                return repr(cls(map(without_index, thing)))
            items = thing.items() if cls is dict else thing
            pieces = [self._plain(item, origin, deferred, classes, depth + 1) for item in items]
            return (
                f"{cls.__name__}({','.join(sorted(pieces) if cls in (set, frozenset) else pieces)})"
            )
        if depth < 8 and dataclasses.is_dataclass(cls) and cls.__module__.startswith("torchrec."):
            classes[cls] = None
            fields = attributes(thing)
            fields.pop(INITIALISER, None)
            for name, item in fields.items():
                if type(item) is str:
                    fields[name] = without_index(item)
                elif type(item) not in ATOMS:
                    field = _Deferred(name, f"{origin.place}.{name}", item)
                    fields[name] = [self._plain(item, field, deferred, classes, depth + 1)]
            return f"{cls.__qualname__}{fields!r}"
        deferred.append(origin)
        return class_name(thing) if isinstance(thing, type) else f"<{cls.__qualname__}>"


def _members(top: nn.Module) -> tuple[list[nn.Module], list[nn.Module]]:
    """A module's group, and the modules below it that head groups of their own."""
    members, seen = [top], {id(top)}
    heads: list[nn.Module] = []
    for module in members:
        for child in module._modules.values():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                (members if _is_torchs(type(child)) else heads).append(child)
    return members, heads
