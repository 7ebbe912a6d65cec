"""The forms of PyTorch's tensors, their properties, and operators."""

import torch

from plankey._core import InvalidError
from plankey._forms import _torch_distributed
from plankey._forms._record import Encoded
from plankey._rules import Rule
from plankey._tensor import encode as encode_tensor
from plankey._torch_reader.contents import dtype_name, pieces
from plankey._torch_reader.shards import held_of


def _encode(value: torch.Tensor) -> Encoded:
    held = held_of(value)
    if held.sharded:
        raise InvalidError("no rank holds all of a sharded tensor: use plankey.torch.fingerprint")
    [tensor] = held.local
    return Encoded(encode_tensor(dtype_name(tensor.dtype), held.shape, pieces(tensor)))


def _constant_name(constant: object) -> str:
    return str(constant).removeprefix("torch.")


OPERATOR = "torch.operator"

_RULES: dict[type, Rule] = {
    torch.Tensor: Rule(None, _encode),
    torch.nn.Parameter: Rule(None, _encode),
    torch.Size: Rule(None, tuple),
    torch.dtype: Rule("torch.dtype", dtype_name),
    torch.device: Rule("torch.device", str),
    torch.layout: Rule("torch.layout", _constant_name),
    torch.memory_format: Rule("torch.memory_format", _constant_name),
}


def rule_for(cls: type) -> Rule | None:
    # Other subclasses have none, since they may hold more than their elements, such as scales.
    if cls.__module__.startswith("torch.distributed.") and issubclass(cls, torch.Tensor):
        return Rule(None, _encode)
    # An operator is its path below `torch.ops`.
    if issubclass(cls, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return Rule(OPERATOR, str)
    if issubclass(cls, torch._ops.HigherOrderOperator):
        return Rule(OPERATOR, lambda operator: f"{operator.namespace}.{operator.name()}")
    if issubclass(cls, torch._library.custom_ops.CustomOpDef):
        return Rule(OPERATOR, lambda custom: str(custom._opoverload))
    return _RULES.get(cls) or _torch_distributed.rule_for(cls)
