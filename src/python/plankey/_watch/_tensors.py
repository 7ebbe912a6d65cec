"""Sees which tensors a run reads the elements of. PyTorch reports each call on a tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode

from plankey import _core

from . import _scope
from ._conditions import digest_of

if TYPE_CHECKING:
    from ._watch import Watch

# These give what a key has of any tensor, or another tensor over the same elements.
_FACTS = frozenset(
    """shape size ndim dim ndimension numel nelement __len__ __hash__ dtype element_size itemsize
    nbytes is_floating_point is_complex device is_cpu is_cuda is_meta requires_grad layout is_sparse
    stride is_contiguous""".split()  # noqa: SIM905
)
_VIEWS = frozenset({"detach", "data", "view", "view_as"})

# These change or give something beside the elements, which no condition holds.
_BESIDE = frozenset(
    """grad data_ptr untyped_storage storage requires_grad_ register_hook backward share_memory_
    """.split()  # noqa: SIM905
)


def digest_of_elements(tensor: torch.Tensor) -> bytes | None:
    """None for a tensor whose elements are not all here, such as a sharded one."""
    with torch._C.DisableTorchFunction():
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return None
        try:
            return digest_of(tensor.is_meta or _core.key(tensor.detach()).hex())
        except _core.Error:
            return None


def versions(watch: Watch) -> dict[str, object]:
    """These show a write through a view that was made before the watch began."""
    with torch._C.DisableTorchFunction():
        return {name: t.is_inference() or t._version for name, t in watch.tensors.items()}


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    else:
        yield value


def _is_printed_by_the_user() -> bool:
    """TorchRec prints the arguments of its methods for its log, tensors among them."""
    frame = _scope.caller()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("torch."):
        frame = frame.f_back
    return _scope.is_users(frame)


class Elements(TorchFunctionMode):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch
        self._names = {id(tensor): name for name, tensor in watch.tensors.items()}
        self._views: list[object] = []  # Holding them keeps their ids in use.

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        verb = name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
        if name in _FACTS and verb != "__set__":
            return func(*args, **(kwargs or {}))
        if name == "__repr__" and not _is_printed_by_the_user():
            return func(*args, **(kwargs or {}))
        given = _flat([args, [*kwargs.values()]] if kwargs else args)
        used = [self._names[key] for key in map(id, given) if key in self._names]
        watch, is_view = self._watch, name in _VIEWS and verb != "__set__"
        for tensor in () if is_view else used:
            if verb == "__set__":
                watch.note(watch.changed, f"the {name} of the tensor {tensor}")
            elif name in _BESIDE:
                watch.note(watch.unchecked, f"what {name} does with the tensor {tensor}")
            watch.read("tensor", tensor)
        result = func(*args, **(kwargs or {}))
        if is_view and id(args[0]) in self._names:
            self._names[id(result)] = used[0]
            self._views.append(result)
        return result
