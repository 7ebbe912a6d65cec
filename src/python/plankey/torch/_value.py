"""The forms of PyTorch's tensors, dtypes, devices and sizes."""

import torch

from plankey import InvalidError, _tensor
from plankey._forms import Encoded
from plankey._rules import Rule
from plankey.torch._contents import dtype_name, pieces
from plankey.torch._shards import held_of


def _encode(value: torch.Tensor) -> Encoded:
    held = held_of(value)
    if held.sharded:
        raise InvalidError("no rank holds all of a sharded tensor: use plankey.torch.fingerprint")
    [tensor] = held.local
    return Encoded(_tensor.encode(dtype_name(tensor.dtype), held.shape, pieces(tensor)))


_RULES: dict[type, Rule] = {
    torch.Tensor: Rule(None, _encode),
    torch.nn.Parameter: Rule(None, _encode),
    torch.Size: Rule(None, tuple),
    torch.dtype: Rule("torch.dtype", dtype_name),
    torch.device: Rule("torch.device", str),
}


def rule_for(cls: type) -> Rule | None:
    # Other subclasses have none, since they may hold more than their elements, such as scales.
    if cls.__module__.startswith("torch.distributed.") and issubclass(cls, torch.Tensor):
        return Rule(None, _encode)
    return _RULES.get(cls)
