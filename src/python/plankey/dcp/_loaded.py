"""Torch's checkpoint code as this process has loaded it."""

import re
import sys
import threading
from typing import Any, NamedTuple

import torch

import plankey
from plankey._code import IdentityBuilder, ModuleCheck

PACKAGE = "torch.distributed.checkpoint"

# What the default planner runs, and what the default reader does. `protocol` came with torch 2.14.
_PLANNING = ["default_planner", "planner_helpers", "planner", "resharding", "metadata"]
_PLANNING += ["_nested_dict", "_traverse", "_version", "protocol"]
_READING = ["filesystem", "utils"]

_PLANNER_MEMBER = re.compile(r"\w+\.\w*Planner\.")
_SETTING = re.compile(r"\w+\.\w*LoadPlanner\.(?!__)\w+$")

_lock = threading.Lock()
_checks: dict[str, ModuleCheck] = {}
_files: dict[str, object] = {}


class LoadedModules(NamedTuple):
    modules: list[str]
    """The full names of the modules that plan."""

    names: frozenset[str]
    """Every attribute that their functions may read."""

    digest: plankey.Key
    """A digest of their files and their constants."""

    functions: dict[str, Any]
    """What stands in the place of their functions and classes."""

    methods: dict[str, Any]
    """What stands in the place of their planners' methods."""

    settings: dict[str, Any]
    """The attributes of their classes of load planner."""


def _check_modules(names: list[str]) -> list[ModuleCheck]:
    """An up-to-date check of each of these modules that is loaded. The caller holds the lock."""
    found = []
    for name in (f"{PACKAGE}.{name}" for name in names):
        if name in _checks and _checks[name].module is sys.modules.get(name):
            _checks[name].refresh()
        elif name in sys.modules:
            module = sys.modules[name]
            _checks[name] = ModuleCheck(module)
            try:
                _files[name] = plankey.checksum(module.__loader__.get_data(module.__file__))  # type: ignore[union-attr]
            except (AttributeError, OSError):  # Torch's version stands in for it.
                _files[name] = None
        else:
            continue
        found.append(_checks[name])
    return found


def _own(items: dict[str, Any]) -> dict[str, Any]:
    """Those in the package, by their names inside it."""
    prefix = PACKAGE + "."
    return {k.removeprefix(prefix): item for k, item in items.items() if k.startswith(prefix)}


def planning_code() -> LoadedModules:
    with _lock:
        checks = _check_modules(_PLANNING)
        patches = _own({k: item for check in checks for k, item in check.patches.items()})
        data = _own({k: item for check in checks for k, item in check.data.items()})
    modules = [check.module.__name__ for check in checks]
    builder = IdentityBuilder(modules)
    # A planner's settings count where the planner does, and the save planner keeps caches there.
    builder.add("constants", {k: item for k, item in data.items() if not _PLANNER_MEMBER.match(k)})
    return LoadedModules(
        modules,
        frozenset().union(*(check.names for check in checks)),
        plankey.key([[_files[name] for name in modules], builder.finish().entries]),
        {k: item for k, item in patches.items() if not _PLANNER_MEMBER.match(k)},
        {k: item for k, item in patches.items() if _PLANNER_MEMBER.match(k)},
        {k: item for k, item in data.items() if _SETTING.match(k)},
    )


def reading_patches() -> list[str]:
    """The names of what has been replaced in the default reader's modules."""
    with _lock:
        patches = {
            k: item for check in _check_modules(_READING) for k, item in check.patches.items()
        }
    return sorted([*_own(patches), *patches.keys() & {"torch.load"}])


def is_checked_release() -> bool:
    """Whether the key, and what stands in for parts of torch's reader, were tested against it."""
    return (2, 6) <= tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) <= (2, 14)


def is_shipped(function: Any) -> bool:
    """Whether a function that bears a name of torch's is the one that torch defines."""
    name = f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"
    return name.startswith("torch.") and IdentityBuilder().text(function, name) == name


def runs_own(instance: object, method: str, module: str, cls: str) -> bool:
    """Whether neither a subclass nor the instance replaces this method of a class of torch's."""
    bound = getattr(instance, method)
    base = getattr(sys.modules[f"{PACKAGE}.{module}"], cls)
    same = getattr(bound, "__func__", None) is getattr(base, method, bound)
    return same and bound.__self__ is instance
