"""Gives every rank of a process group the result of one call on rank 0, or its error."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

_T = TypeVar("_T")

# The shortest of PyTorch's defaults, which is NCCL's.
_DEFAULT_TIMEOUT_SECONDS = 600.0


def timeout_seconds(group: Any) -> float:
    """How long the other ranks wait in a collective. PyTorch has no public way to ask."""
    found = []
    for device in getattr(group, "_device_types", ()):
        try:
            found.append(group._get_backend(torch.device(device)).options._timeout.total_seconds())
        except (AttributeError, RuntimeError):
            found.append(_DEFAULT_TIMEOUT_SECONDS)
    return float(min(found, default=_DEFAULT_TIMEOUT_SECONDS))


def _pickled_error(error: Exception) -> tuple[bytes, str]:
    text = f"{type(error).__qualname__}: {error}"
    try:
        return pickle.dumps(error), text
    except Exception:
        return b"", text


def _unpickled_error(data: bytes, text: str) -> Exception:
    try:
        return cast(Exception, pickle.loads(data))
    except Exception:
        return RuntimeError(f"planning failed on rank 0: {text}")


def on_first_rank(group: Any, call: Callable[[], _T]) -> _T:
    """Pickles travel only between the ranks of one job, as in TorchRec's own `collective_plan`."""
    if group.size() == 1:
        return call()
    source = dist.get_global_rank(group, 0)
    if group.rank() != 0:
        message: list[Any] = [None, None]
        dist.broadcast_object_list(message, source, group=group)
        if message[1] is not None:
            raise _unpickled_error(*message)
        return cast(_T, pickle.loads(message[0]))
    try:
        result = call()
        # Here, so that the others hear of a result that cannot be pickled.
        data = pickle.dumps(result)
    except Exception as error:
        dist.broadcast_object_list(list(_pickled_error(error)), source, group=group)
        raise
    dist.broadcast_object_list([data, None], source, group=group)
    return result
