"""Caches the plans of TorchRec's sharding planner."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._install import install
    from ._lookup import Outcome
    from ._planner import CachedPlanner
    from .key import hash_planner_context_inputs

__all__ = ["CachedPlanner", "Outcome", "hash_planner_context_inputs", "install"]

# Imported on first use, so that `python -m plankey.torchrec` does not import PyTorch before the
# script has set up its environment and its logging.
_HOMES = {
    "CachedPlanner": "._planner",
    "Outcome": "._lookup",
    "hash_planner_context_inputs": ".key",
    "install": "._install",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        # First, since under the runner this imports our modules, and none may be half imported.
        importlib.import_module("torchrec")
        importlib.import_module("plankey._forms._torchrec")
        module_of = importlib.import_module(_HOMES[name], __name__)
    except AttributeError as error:  # Python would hide it, and say that `name` does not exist.
        raise ImportError(f"{__name__} cannot load with this TorchRec: {error!r}") from error
    globals()[name] = getattr(module_of, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
