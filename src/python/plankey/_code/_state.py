"""The state of the process that code can see through the libraries that all code uses."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any


def _torch(torch: Any) -> object:
    devices = [
        str(mode.device)
        for mode in torch.overrides._get_current_function_mode_stack()
        if type(mode).__name__ == "DeviceContext"
    ]
    kinds = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
    return (
        torch.get_default_dtype(),
        [device.partition(":")[0] for device in devices[-1:]],
        [(kind, torch.get_autocast_dtype(kind)) for kind in kinds],
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.are_deterministic_algorithms_enabled(),
    )


IMPLICIT: dict[str, Callable[[Any], object]] = {
    "torch": _torch,
    "numpy": lambda numpy: numpy.geterr(),
    "decimal": lambda decimal: (decimal.getcontext().prec, decimal.getcontext().rounding),
}
"""What any use of these packages depends on."""


def _group(read: Callable[[Any], object]) -> Callable[[], object]:
    def reader() -> object:
        dist = sys.modules["torch.distributed"]
        return dist.is_initialized() and read(dist)

    return reader


_C10D = "torch.distributed.distributed_c10d."
READERS: dict[str, Callable[[], object]] = {
    _C10D + "get_rank": _group(lambda dist: (dist.get_rank(), dist.get_world_size())),
    _C10D + "get_world_size": _group(lambda dist: dist.get_world_size()),
    _C10D + "is_initialized": _group(lambda dist: True),
    "torch.distributed.is_available": lambda: sys.modules["torch.distributed"].is_available(),
}
"""Calls whose results count in their place, where no watcher sees them made."""

_SWITCH = re.compile(r"(torch(\._C)?|numpy(\._core\.\w+)?|sys|absl\.logging)\.[gs]et(\w+)$")


def switch(name: str) -> object:
    """The plain setting that a library's `get_x()` reads or `set_x(...)` sets, or None."""
    if not (found := _SWITCH.match(name)) or "allocated" in name or "rng" in name:
        return None
    try:
        return getattr(sys.modules[found[1].removesuffix("._C")], f"get{found[4]}")()
    except (AttributeError, KeyError, TypeError):  # There is none, or it takes arguments.
        return None


TESTS_LEVEL = ("isEnabledFor", "getEffectiveLevel", "level", "setLevel", "level_debug")


def levels(names: Iterable[str]) -> object:
    """All that decides the levels of the loggers that have these names."""
    loggers, found = logging.root.manager.loggerDict, {}
    for name in names:
        while name:
            if level := getattr(loggers.get(name), "level", 0):
                found[name] = level
            name = name.rpartition(".")[0]
    return logging.root.level, logging.root.manager.disable, sorted(found.items())
