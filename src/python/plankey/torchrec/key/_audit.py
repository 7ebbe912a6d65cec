"""Tells whether the TorchRec that is loaded is an audited release, exactly as it was shipped."""

from __future__ import annotations

import enum
import logging
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import torchrec
import torchrec.distributed.planner
import torchrec.distributed.sharding_plan
from torchrec.distributed.planner import planners

import plankey
from plankey._code import ModuleCheck

from ._audited import RELEASES, Release

FULL_VERSION = str(getattr(torchrec, "__version__", "unknown"))
VERSION = FULL_VERSION.partition("+")[0]

_PREFIX = "torchrec.distributed."

# Their source and their constants are part of every context's key, so this list never changes.
_KEYED = (
    *("types", "sharding_plan", "planner.constants", "planner.enumerators"),
    *("planner.shard_estimators", "planner.estimator.annotations", "planner.estimator.config"),
    *("planner.estimator.estimator", "planner.estimator.types", "planner.partitioners"),
    *("planner.perf_models", "planner.planners", "planner.proposers", "planner.types"),
    "planner.utils",
)

MODULES = frozenset(
    {_PREFIX + name for name in (*_KEYED, "embedding_types")}
    | {"torchrec.modules.embedding_configs", "torchrec.types"}
)
"""The modules that an audit covers: all that the stock search runs, and no request describes."""

AROUND = re.compile(
    r"to_sharding_plan|validate_\w+|_module_in_device_group|log_\w+|detect_technique|placement"
    r"|EmbeddingStats|\w+StorageReservation|\w*ShardingPlan|ParameterSharding|ShardMetadata"
    r"|EnumerableShardingSpec|get_default_sharders|invoke_on_rank_and_broadcast_result"
    r"|\w+\.(plan|collective_plan|__init__)|HeteroEmbeddingShardingPlanner"
)
"""What the module `planners` uses only before or after the search. A patch to it is in no key."""

# Users add hardware to this, and only a constructor reads it.
_REGISTRY = f"{_PREFIX}planner.estimator.estimator.EmbeddingPerfEstimatorFactory._registry"

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})

# Finds comments, and strings so that a `#` in one is passed over.
_STRING_OR_COMMENT = re.compile(
    rb'''("""(?:\\.|[^\\])*?"""|\'\'\'(?:\\.|[^\\])*?\'\'\'|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')'''
    rb"|(?:[ \t\r]*(?:\#[^\n]*)?\n)+",
    re.DOTALL,
)


_MAJOR_AND_MINOR = re.compile(r"(\d+)\.(\d+)\.")


def require_supported() -> None:
    release = _MAJOR_AND_MINOR.match(VERSION)
    if release and (int(release[1]), int(release[2])) < (1, 2):
        raise plankey.InvalidError(f"caching needs TorchRec 1.2 or later, and this is {VERSION}")


def _is_around(place: str) -> bool:
    name = place.removeprefix(f"{planners.__name__}.")
    steps = name.split(".")
    return name != place and any(AROUND.fullmatch(".".join(steps[:count])) for count in (1, 2))


def _plan_in_file() -> CodeType | None:
    found: Any = planners.__spec__.loader.get_code(planners.__name__)
    for name in ("EmbeddingShardingPlanner", "plan"):
        inner = [code for code in found.co_consts if getattr(code, "co_name", "") == name]
        if not inner:
            return None
        found = inner[-1]
    return found  # type: ignore[no-any-return]


def _source(module: ModuleType) -> bytes:
    try:
        return Path(module.__file__ or "").read_bytes()
    except OSError:
        return b""  # Run from an archive.


def _without_comments(source: bytes) -> bytes:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or b"\n", b"\n" + source + b"\n")


def _is_keyed_constant(name: str, item: Any) -> bool:
    return name.isupper() and not callable(item) and not isinstance(item, TypeVar)


def _text(item: Any, depth: int = 0) -> str:
    """A class's attribute or a default, in words that no release of Python or PyTorch changes."""
    cls = type(item)
    if cls in _ATOMS:
        return repr(item)
    if isinstance(item, (type, FunctionType)):
        is_torchrecs = item.__module__.startswith("torchrec.")
        return f"{item.__module__}.{item.__qualname__}" if is_torchrecs else item.__name__
    if isinstance(item, enum.Enum):
        return f"{cls.__name__}.{item.name}"
    if isinstance(item, logging.Logger):
        return "log"
    if depth > 8:
        return "deep"
    if cls in (tuple, list, set, frozenset):
        pieces = [_text(piece, depth + 1) for piece in item]
        return f"{cls.__name__}{pieces if cls in (tuple, list) else sorted(pieces)}"
    if cls is dict:
        return f"dict{_text(list(item.items()), depth + 1)}"
    if cls.__module__ == "torch":
        return str(item)
    return _text(cls) + _text(dict(getattr(item, "__dict__", {})), depth + 1)


def _is_fixed(item: Any) -> bool:
    if type(item) in (tuple, frozenset):
        return all(map(_is_fixed, item))
    return type(item) in _ATOMS or isinstance(item, (type, FunctionType, enum.Enum, logging.Logger))


def _constants() -> dict[str, dict[str, Any]]:
    """TorchRec's constants by module, since `from constants import X` gives each an X to patch."""
    return {
        name: {k: v for k, v in vars(module).items() if k.isupper() and _is_keyed_constant(k, v)}
        for name in _KEYED
        if (module := sys.modules.get(_PREFIX + name)) is not None
    }


class Loaded(NamedTuple):
    release: Release | None
    """None for code that nobody has audited: a fork, a patch or a later release."""

    patches: list[str]
    """What the search runs, and is not as TorchRec's own files define it."""

    is_patched_around: bool
    """Whether a function that `plan` calls before or after the search has been replaced."""


class _Audit:
    def __init__(self) -> None:
        modules = [sys.modules[name] for name in sorted(MODULES) if name in sys.modules]
        self._checks = [ModuleCheck(module) for module in modules]
        self._sources = {module.__name__: _source(module) for module in modules}
        self.names = frozenset().union(*(check.names for check in self._checks))
        """Every attribute that the audited modules may look up."""

        self._lock = threading.Lock()
        files = plankey.key(self._sources).hex()[:32]
        found = [release for release in RELEASES if release.files == files]
        if not found:
            text = self._text_key()
            found = [release for release in RELEASES if release.text == text]
        self._release = found[0] if found else None
        self.plan_code = _plan_in_file() if found else None
        """The code of `plan`, if the files are those of an audited release."""

        self._read()

    def _text_key(self) -> str:
        texts = {name: _without_comments(source) for name, source in self._sources.items()}
        return plankey.key(texts).hex()[:32]

    def _data(self) -> Iterator[tuple[str, Any]]:
        for check in self._checks:
            module = check.module.__name__
            is_keyed = module.removeprefix(_PREFIX) in _KEYED
            for place, item in check.data.items():
                name = place[len(module) + 1 :]
                if is_keyed and "." not in name and _is_keyed_constant(name, item):
                    continue
                if place != _REGISTRY and not _is_around(place):
                    yield place, item

    def _read(self) -> None:
        patches = {name for check in self._checks for name in check.patches}
        self._patches = sorted(name for name in patches if not _is_around(name))
        # The planner's own methods are replaced by `install`, and a call sees which one it has.
        self._is_patched_around = any(
            _is_around(name) and "." not in name[len(planners.__name__) + 1 :] for name in patches
        )
        self.constants = _constants()
        data = dict(self._data())
        self._texts = {place: _text(item) for place, item in data.items()}
        self._mutable = {place: item for place, item in data.items() if not _is_fixed(item)}
        self._data_key = plankey.key(self._texts).hex()[:32]

    def loaded(self, plan: CodeType) -> Loaded:
        """`plan` is the code that runs the search."""
        with self._lock:
            rebound = [check.refresh() for check in self._checks]
            texts = self._texts
            if any(rebound) or any(_text(v) != texts[k] for k, v in self._mutable.items()):
                self._read()
            release = self._release
            is_shipped = release and release.data == self._data_key and not self._patches
            if not is_shipped or plan != self.plan_code:
                release = None
            return Loaded(release, self._patches, self._is_patched_around)

    def record(self) -> Release:
        """The line for `_audited.py`, once someone has read what this release's planner reads."""
        sources = {name: self._sources.get(_PREFIX + name) for name in _KEYED}
        keyed = plankey.key({name: text for name, text in sources.items() if text is not None})
        files = plankey.key(self._sources).hex()[:32]
        return Release(VERSION, False, keyed.hex(), files, self._text_key(), self._data_key)


# The files are read now, because they may be upgraded under a process that runs the old code.
AUDIT = _Audit()


def is_shipped_plan(code: CodeType | None) -> bool:
    return code is not None and code == AUDIT.plan_code
