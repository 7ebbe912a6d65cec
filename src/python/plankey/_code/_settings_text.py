"""Digests of the settings that `_settings` finds in libraries' globals."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from . import _libraries, _settings
from ._builder import IdentityBuilder
from ._bytecode import digest
from ._identity import UnidentifiedCode
from ._outline import code_only
from ._values import rough_order


class _SettingsBuilder(IdentityBuilder):
    """Describes a library's globals as far as it can. It is refused nothing."""

    max_values = 20_000
    is_registry = False

    def function(self, function: FunctionType, place: str) -> str:
        if _libraries.is_own_function(function):
            return function.__qualname__
        return repr(code_only(function)) if self.is_registry else super().function(function, place)

    def class_text(self, cls: type, place: str, **how: bool) -> str:
        if cls.__module__ in _libraries.ALL:
            return cls.__qualname__
        return repr(code_only(cls)) if self.is_registry else super().class_text(cls, place, **how)


def setting_text(module: str, path: str) -> str:
    """A short digest of the data at a path in a library's module."""
    return _text_of({path: _settings.value_at(module, path)})[:12]


def settings_text(module: str, paths: Iterable[str]) -> str:
    """A digest of several, with the library's release and the user's patches to the module.

    A path may end in `=A,B`. Then all that counts is whether its `setting_text` is one of those.
    """
    found: dict[str, object] = {"(release)": _libraries.release(module)}
    for path, _, allowed in (path.partition("=") for path in paths):
        is_allowed = allowed and setting_text(module, path) in allowed.split(",")
        found[path] = is_allowed or _settings.value_at(module, path)
    return _text_of(found | _settings.patches(module))


def _text_of(settings: dict[str, object]) -> str:
    builder = _SettingsBuilder(watched=True)
    for path, item in settings.items():
        # A registry lists all of the job's code, so the data that this reaches is left out.
        builder.is_registry, builder._count = "registry" in path.lower(), 0
        with contextlib.suppress(UnidentifiedCode):
            builder.add(path, _without_chance(item))
    builder.is_registry = False
    with contextlib.suppress(UnidentifiedCode):
        builder.finish()
    return digest(repr([item for item in builder.entries.items() if item[0][:10] != "(the state"]))


def _without_chance(table: Any) -> object:
    """A library's table may have been filled from a set, or be keyed by `id`."""
    if type(table) in (tuple, list) and all(isinstance(item, type) for item in table):
        return sorted(table, key=rough_order)
    if type(table) not in (dict, defaultdict):
        return table
    items = [(None if _is_address(key) else key, item) for key, item in table.copy().items()]
    return sorted(items, key=rough_order)


def _is_address(key: object) -> bool:
    return type(key) is int and key > 1 << 20 and key % 8 == 0 and key % (1 << 20) != 0
