"""Identifies the TorchRec that runs: its release, its source, its constants and any patches."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import torchrec
import torchrec.distributed.planner
import torchrec.distributed.sharding_plan

import plankey

from ._describe import Describer

VERSION = str(getattr(torchrec, "__version__", "unknown"))

# The releases for which the request covers all that the enumerator reads.
KNOWN_RELEASE = re.match(r"1\.[789]\.", VERSION) is not None

_PREFIX = "torchrec.distributed."

# A search space shows what the first group does. Nothing shows what the second does.
_ESTIMATING = (
    "types",
    "sharding_plan",
    "planner.constants",
    "planner.enumerators",
    "planner.shard_estimators",
    "planner.estimator.annotations",
    "planner.estimator.config",
    "planner.estimator.estimator",
    "planner.estimator.types",
)
_SEARCHING = (
    "planner.partitioners",
    "planner.perf_models",
    "planner.planners",
    "planner.proposers",
    "planner.types",
    "planner.utils",
)

_DATA = frozenset({type(None), bool, int, float, str, tuple, list, dict, frozenset})
_LIBRARIES = frozenset(
    {"torchrec", "torch", "fbgemm_gpu", "numpy", "pyre_extensions", "typing_extensions"}
    | (sys.stdlib_module_names - {"unittest"})
)


def _namespaces(names: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in names:
        module = sys.modules.get(_PREFIX + name)
        if module is not None:
            yield name, vars(module)


def _source_key() -> str:
    """Tells apart checkouts that share a version number."""
    sources = {}
    for name, namespace in _namespaces(_ESTIMATING + _SEARCHING):
        try:
            sources[name] = Path(namespace.get("__file__") or "").read_bytes()
        except OSError:
            sources[name] = b""  # Run from an archive, which nobody edits.
    return plankey.key(sources).hex()


# Read now, because files may be upgraded under a process that still runs the old code.
SOURCE_KEY = _source_key()


def constants(describer: Describer) -> dict[str, Any]:
    """By module, since `from constants import X` gives each its own X to patch."""
    described = {}
    for module, namespace in _namespaces(_ESTIMATING + _SEARCHING):
        found = {
            name: item
            for name, item in namespace.items()
            if name.isupper() and not callable(item) and not isinstance(item, TypeVar)
        }
        described[module] = describer.fields(found, _PREFIX + module)
    return described


def _is_foreign(item: Any) -> bool:
    if isinstance(item, FunctionType):
        # Unlike __module__, this survives functools.wraps.
        origin = item.__globals__.get("__name__", "")
    elif isinstance(item, type):
        origin = item.__module__
    elif isinstance(item, (staticmethod, classmethod)):
        return _is_foreign(item.__func__)
    elif isinstance(item, property):
        return _is_foreign(item.fget)
    elif isinstance(item, (functools.partial, functools.partialmethod)):
        return True
    elif not callable(item):
        return False
    elif hasattr(item, "__func__"):
        return _is_foreign(item.__func__)
    else:
        origin = type(item).__module__
    return origin.partition(".")[0] not in _LIBRARIES


def _patches_in(modules: tuple[str, ...]) -> list[str]:
    """The functions, classes and methods in `modules` that other code has replaced."""
    found = []
    for module, namespace in _namespaces(modules):
        for name, item in namespace.items():
            if name.startswith("__"):
                continue
            if _is_foreign(item):
                found.append(f"{_PREFIX}{module}.{name}")
            elif isinstance(item, type) and item.__module__ == _PREFIX + module:
                found += [
                    f"{_PREFIX}{module}.{name}.{member}"
                    for member, method in vars(item).items()
                    if type(method) not in _DATA
                    and _is_foreign(method)
                    and not _is_generated(member, method)
                ]
    return found


def _is_generated(name: str, method: Any) -> bool:
    """Named tuples make their constructor in a namespace of its own."""
    function = getattr(method, "__func__", None)
    origin = getattr(function, "__globals__", {}).get("__name__", "")
    return name == "__new__" and bool(origin.startswith("namedtuple_"))


class Patches(NamedTuple):
    estimating: list[str]
    searching: list[str]


def patches() -> Patches:
    return Patches(_patches_in(_ESTIMATING), _patches_in(_SEARCHING))
