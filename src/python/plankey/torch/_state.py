"""Flattens models, optimizers and nested state into named tensors and values."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from plankey import InvalidError, Record, encode
from plankey._forms import rules
from plankey._torch_reader.shards import (
    awaited,
    gradient_of,
    is_checkpointable,
    is_instance,
    refuse,
)
from plankey.torch._packed import object_state, require_visible, unpack
from plankey.torch._wrappers import unwrapped

Named = Iterator[tuple[str, Any]]

_DEEPEST = 32
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class Value(NamedTuple):
    """An entry that counts by its canonical form."""

    value: Any
    encoded: bytes
    describes: torch.Tensor | None = None  # its inner tensors are the entries NAME.ATTRIBUTE


def _is_stateful(item: object) -> bool:
    return callable(getattr(type(item), "state_dict", None))


def _module_state(module: torch.nn.Module) -> dict[str, Any]:
    require_visible(module, in_state_dict=True)
    state = dict(module.state_dict())
    # A state dict holds detached tensors, without the attributes that make one a shard.
    for place, child in module.named_modules(remove_duplicate=False):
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
    if type(item) in _SCALARS or _is_omegaconf(item):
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


class _Flattener:
    def __init__(self, unwrap: bool, parameters: bool) -> None:
        """With `parameters`, a module gives its live parameters in place of its state dict."""
        self._unwrap, self._parameters = unwrap, parameters

    def leaves(self, item: Any, name: str | None, depth: int = 0) -> Named:
        """`name` is None for the outermost item."""
        if isinstance(item, torch.Tensor) or type(item) in _SCALARS:
            yield name or "", item
            return
        if depth >= _DEEPEST:
            raise refuse(name or "", f"nested deeper than {_DEEPEST} levels")
        if _is_omegaconf(item):
            item = _at(name or "", _resolved, item)
        if type(item) is torch.ScriptObject:
            yield from self.leaves(_at(name or "", object_state, item), name, depth + 1)
        elif _is_stateful(item) and not isinstance(item, torch.nn.Module | Mapping):
            if not self._parameters:
                yield from self.leaves(_optimizer_state(item), name, depth + 1)
        elif (children := self._children(item, depth)) is not None:
            for key, child in children:
                yield from self.leaves(
                    child, f"{key}" if name is None else f"{name}.{key}", depth + 1
                )
        elif name is None:
            raise InvalidError(
                "expected a module, an optimizer, a state dict with str or int keys, or a path, "
                f"not {type(item).__name__}"
            )
        else:
            yield name, item.getvalue() if isinstance(item, io.BytesIO) else item

    def _children(self, item: Any, depth: int) -> Iterable[Any] | None:
        """Pairs of a key and what it leads to, or None if the item counts as one value."""
        if isinstance(item, torch.nn.Module):
            named: Iterable[tuple[str, Any]] = (
                item.named_parameters(remove_duplicate=False)
                if self._parameters
                else _module_state(item).items()
            )
            return ((unwrapped(item, key) if self._unwrap else key, part) for key, part in named)
        if isinstance(item, Mapping):
            pairs = list(item.items())  # iterating a TensorDict gives its rows, and not its keys
            return pairs if all(isinstance(key, str | int) for key, _ in pairs) else None
        if type(item) not in (list, tuple) and (fields := _fields(item)) is not None:
            return fields.items() if _holds_state(fields, depth) else None
        if isinstance(item, list | tuple) and (
            _holds_maps(item, depth) or _holds_state(item, depth)
        ):
            return enumerate(item)
        return None


def _at(name: str, function: Any, item: object) -> Any:
    try:
        return function(item)
    except InvalidError as error:
        raise refuse(name, error) from None


def _taken_apart(name: str, item: Any) -> Named:
    if not isinstance(item, torch.Tensor):
        yield name, Value(item, _at(name, encode, item))
    elif found := _at(name, unpack, item := awaited(item)):
        about, inner = found
        yield name, Value(about, _at(name, encode, about), item)
        for key, part in inner.items():
            yield from _taken_apart(f"{name}.{key}", part)
    else:
        yield name, item


def gradients(parameters: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    every = ((f"{name}.grad", gradient_of(value)) for name, value in parameters)
    found = [(name, gradient) for name, gradient in every if gradient is not None]
    if not found:
        raise InvalidError("there are no gradients: call this between backward() and zero_grad()")
    return found


def entries(source: object, unwrap: bool, grads: bool = False) -> dict[str, Any]:
    """Each tensor and Value, by the keys and indexes that lead to it, joined with dots."""
    if isinstance(source, torch.Tensor) or type(source) in _SCALARS:
        raise InvalidError(f"expected a module or a state dict, not {type(source).__name__}")
    leaves: Iterable[tuple[str, Any]] = _Flattener(unwrap, grads).leaves(source, None)
    found: dict[str, Any] = {}
    for leaf in gradients(leaves) if grads else leaves:
        for name, item in _taken_apart(*leaf):
            if name in found:
                raise refuse(name, "two entries have this name")
            if not name.isascii() and name.encode(errors="ignore").decode() != name:
                raise refuse(name, "the name has a lone surrogate, which UTF-8 cannot hold")
            found[name] = item
    return found
