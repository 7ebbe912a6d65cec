"""Flattens models, optimizers and nested state into named tensors and values."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from plankey import InvalidError, Record, encode
from plankey._forms import rules
from plankey._torch_reader.contents import TENSORS
from plankey._torch_reader.shards import (
    Share,
    awaited,
    gradient_of,
    held,
    is_checkpointable,
    is_instance,
    refuse,
)
from plankey.torch._describe import PLAIN
from plankey.torch._flat import Flats, is_flattened, placed_shards
from plankey.torch._packed import object_state, require_visible, unpack
from plankey.torch._unsaved import Unsaved
from plankey.torch._wrappers import unwrapped, without_wrappers

Named = Iterator[tuple[str, Any]]

_DEEPEST = 32


class Value(NamedTuple):
    """An entry that counts by its canonical form."""

    value: Any
    encoded: bytes
    describes: torch.Tensor | None = None  # its inner tensors are the entries NAME.ATTRIBUTE
    unread: bool = False  # it only names the kind of an unsaved tensor that cannot be read


class State(NamedTuple):
    """Each tensor and Value, by the keys and indexes that lead to it, joined with dots."""

    saved: dict[str, Any]
    unsaved: dict[str, Any]
    covers: dict[str, bool]  # whether `unsaved` is known at and below each of these paths


def _is_stateful(item: object) -> bool:
    return callable(getattr(type(item), "state_dict", None))


def _module_state(module: torch.nn.Module) -> dict[str, Any]:
    modules = dict(module.named_modules(remove_duplicate=False))
    require_visible(modules, in_state_dict=True)
    with placed_shards(module, modules.values()):
        state = dict(module.state_dict())
    # A state dict holds detached tensors, without the attributes that make one a shard.
    for place, child in modules.items():
        for name, tensor in (*child._parameters.items(), *child._buffers.items()):
            if is_checkpointable(tensor) and (path := f"{place}.{name}".lstrip(".")) in state:
                state[path] = tensor
    return state


def _optimizer_state(stateful: Any) -> object:
    state = stateful.state_dict()
    if is_instance(stateful, "torchrec.optim.keyed", "KeyedOptimizer") and "param_groups" in state:
        # Its groups follow the plan and differ between ranks, unlike each parameter's settings.
        groups = [dict(group) for group in state["param_groups"]]
        by_parameter = {name: group for group in groups for name in group.pop("params")}
        return {**state, "param_groups": by_parameter}
    return state


def _is_omegaconf(item: object) -> bool:
    return is_instance(item, "omegaconf", "Container")


def _resolved(config: object) -> object:
    """One level of an OmegaConf config, whose own `items()` raises at a value that is not set."""
    form = rules[type(config)].reduce(config)
    return form.value if type(form) is Record and type(form.value) is dict else form


def _fields(item: object) -> dict[str, Any] | None:
    """The fields of a dataclass, a namespace or any other object whose form is a map of them."""
    try:
        rule = rules[type(item)]
        form = rule.name and rule.reduce(item)
    except InvalidError:  # which comes again, with the entry's name, when it is encoded
        return None
    return form if type(form) is dict and all(type(name) is str for name in form) else None


def _holds_state(item: Any, depth: int) -> bool:
    """Whether there is more in it than plain values, such as a tensor or an optimizer."""
    if type(item) in PLAIN or _is_omegaconf(item):
        return False
    if isinstance(item, torch.Tensor | io.BytesIO | torch.ScriptObject) or _is_stateful(item):
        return True
    if not isinstance(item, list | tuple):
        item = (item if isinstance(item, Mapping) else _fields(item) or {}).values()
    return depth >= _DEEPEST or any(_holds_state(member, depth + 1) for member in item)


def _holds_maps(item: object, depth: int) -> bool:
    if isinstance(item, list | tuple):
        return depth >= _DEEPEST or any(_holds_maps(member, depth + 1) for member in item)
    return isinstance(item, Mapping) and len(item) > 0


def _has_flat_shards(item: object) -> bool:
    return (
        isinstance(item, torch.optim.Optimizer)
        and not is_instance(item, "torchrec.optim.keyed", "KeyedOptimizer")
        and any(is_flattened(one) for group in item.param_groups for one in group["params"])
    )


def _join(name: str | None, key: object) -> str:
    return f"{key}" if name is None else f"{name}.{key}"


class _Flattener:
    def __init__(self, unwrap: bool, parameters: bool) -> None:
        """With `parameters`, a module gives its live parameters in place of its state dict."""
        self._unwrap, self._parameters = unwrap, parameters
        self.unsaved: list[tuple[str, Any]] = []
        self.covers: dict[str, bool] = {}
        self._flats = Flats()
        self._flat_optimizers: list[tuple[str | None, Any]] = []

    def flatten(self, source: object) -> Named:
        """FSDP1's shards wait until all the models that might explain them have been met."""
        for name, item in list(self._leaves(source, None)):
            tensor = gradient_of(item) if self._parameters else item
            if not is_flattened(item) or tensor is None:
                yield name, tensor
            else:
                yield from _at(name, list, self._flats.placed(name, item, tensor))
        for place, optimizer in self._flat_optimizers:
            state = _at(place or "optimizer", self._flats.optimizer_state, optimizer)
            yield from self._leaves(state, place)

    def _leaves(self, item: Any, name: str | None, depth: int = 0) -> Named:
        """`name` is None for the outermost item."""
        if isinstance(item, torch.Tensor) or type(item) in PLAIN or type(item) is Share:
            yield name or "", item
            return
        if depth >= _DEEPEST:
            raise refuse(name or "", f"nested deeper than {_DEEPEST} levels")
        if _is_omegaconf(item):
            item = _at(name or "", _resolved, item)
        if type(item) is torch.ScriptObject:
            yield from self._leaves(_at(name or "", object_state, item), name, depth + 1)
        elif _is_stateful(item) and not isinstance(item, torch.nn.Module | Mapping):
            if self._parameters:
                return
            if _has_flat_shards(item):
                self._flat_optimizers.append((name, item))
            else:
                yield from self._leaves(_optimizer_state(item), name, depth + 1)
        elif (children := self._children(item, name, depth)) is not None:
            for key, child in children:
                yield from self._leaves(child, _join(name, key), depth + 1)
        elif name is None:
            raise InvalidError(
                "expected a module, an optimizer, a state dict with str or int keys, or a path, "
                f"not {type(item).__name__}"
            )
        else:
            yield name, item.getvalue() if isinstance(item, io.BytesIO) else item

    def _module(self, module: torch.nn.Module, name: str | None) -> Iterable[tuple[str, Any]]:
        saved = {} if self._parameters else _module_state(module)
        rest = Unsaved(module, saved)
        named: Iterable[tuple[str, Any]] = saved.items()
        self._flats.add(rest.flat_parameters, rest.modules)
        if self._parameters:
            named = module.named_parameters(remove_duplicate=False)
        else:
            self.unsaved += ((_join(name, key), item) for key, item in rest.find().items())
            for path, covered in rest.covers.items():
                self.covers[_join(name, path) if path else name or ""] = covered
        return ((unwrapped(module, key), item) for key, item in named) if self._unwrap else named

    def _children(self, item: Any, name: str | None, depth: int) -> Iterable[Any] | None:
        """Pairs of a key and what it leads to, or None if the item counts as one value."""
        if isinstance(item, torch.nn.Module):
            return self._module(item, name)
        if isinstance(item, Mapping):
            pairs = list(item.items())  # iterating a TensorDict gives its rows, and not its keys
            if not all(isinstance(key, str | int) for key, _ in pairs):
                return None
            return without_wrappers(pairs) if self._unwrap else pairs
        if type(item) not in (list, tuple) and (fields := _fields(item)) is not None:
            return fields.items() if _holds_state(fields, depth) else None
        if isinstance(item, list | tuple) and (
            _holds_maps(item, depth) or _holds_state(item, depth)
        ):
            return enumerate(item)
        return None

    def readable(self, name: str, item: Any) -> list[tuple[str, Any]]:
        """The entries of an unsaved tensor. It may be mere scratch, so it fails no call."""
        name = name.encode(errors="backslashreplace").decode()
        try:
            found = [entry for leaf in self._leaves(item, name) for entry in _taken_apart(*leaf)]
            return [(key, part if type(part) is Value else held(key, part)) for key, part in found]
        except InvalidError:
            kind = "meta tensor" if getattr(item, "is_meta", False) else "unreadable tensor"
            return [(name, Value(kind, encode(kind), unread=True))]


def _at(name: str, function: Any, item: object) -> Any:
    try:
        return function(item)
    except InvalidError as error:
        raise refuse(name, error) from None


def _taken_apart(name: str, item: Any) -> Named:
    if type(item) is Share or (type(item) in TENSORS and not item.is_quantized):
        yield name, item
    elif not isinstance(item, torch.Tensor):
        yield name, Value(item, _at(name, encode, item))
    elif found := _at(name, unpack, item := awaited(item)):
        about, inner = found
        yield name, Value(about, _at(name, encode, about), item)
        for key, part in inner.items():
            yield from _taken_apart(f"{name}.{key}", part)
    else:
        yield name, item


def gradients(named: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Names the gradients that are not None."""
    found = [(f"{name}.grad", gradient) for name, gradient in named if gradient is not None]
    if not found:
        raise InvalidError("there are no gradients: call this between backward() and zero_grad()")
    return found


def state_of(source: object, unwrap: bool, grads: bool = False) -> State:
    if isinstance(source, torch.Tensor) or type(source) in PLAIN:
        raise InvalidError(f"expected a module or a state dict, not {type(source).__name__}")
    flattener = _Flattener(unwrap, grads)
    leaves = flattener.flatten(source)
    saved: dict[str, Any] = {}
    for leaf in gradients(leaves) if grads else leaves:
        for name, item in _taken_apart(*leaf):
            if name in saved:
                raise refuse(name, "two entries have this name")
            if not name.isascii() and name.encode(errors="ignore").decode() != name:
                raise refuse(name, "the name has a lone surrogate, which UTF-8 cannot hold")
            saved[name] = item
    unsaved = dict(entry for leaf in flattener.unsaved for entry in flattener.readable(*leaf))
    return State(saved, unsaved, flattener.covers)
