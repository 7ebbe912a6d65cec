"""The user's modules that a run finds by itself, and that are therefore in no key.

One that is loaded counts as it is in memory. Any other counts by the file that its name leads to,
or by there being none.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from types import CodeType
from typing import Any

from plankey import _core
from plankey._origin import is_users_file, is_users_module
from plankey._rules import find_loaded, names_in

from . import _scope
from ._conditions import KINDS, digest_of

_LIBRARY = digest_of("a library")


def _file_of(name: str) -> str | None:
    """Where an import would find a module. It runs none, as `find_spec` would a parent."""
    spec, parts = None, name.split(".")
    for count in range(1, len(parts) + 1):
        full = ".".join(parts[:count])
        if full in sys.modules:
            spec = getattr(sys.modules[full], "__spec__", None)
        elif count == 1:
            spec = importlib.util.find_spec(full)
        else:
            folders = getattr(sys.modules.get(full.rpartition(".")[0]), "__path__", None)
            folders = folders or (spec and spec.submodule_search_locations) or []
            spec = importlib.machinery.PathFinder.find_spec(full, list(folders))
        if spec is None:
            return None
        if spec.origin and not (spec.has_location and is_users_file(spec.origin)):
            return ""
    return (spec and spec.origin) or os.curdir  # A folder with no `__init__.py` has no file.


def digest_of_module(name: str, member: str = "") -> bytes | None:
    from plankey._code import IdentityBuilder

    try:
        if sys.modules.get(name) is None:
            if (file := _file_of(name)) in (None, os.curdir):
                return digest_of(file)
            return KINDS["file"](file) if file else _LIBRARY
        if not is_users_module(name):
            return _LIBRARY
        builder = IdentityBuilder(watched=True)
        builder.computes_names = name
        builder.add(name, find_loaded(name, member) if member else sys.modules[name])
        return digest_of(sorted(builder.finish().value().items()))
    except (_core.Error, ImportError, ValueError):
        return None


def looked_for(name: str, member: str = "") -> None:
    """member: the one thing that is taken from the module, as by pickle."""
    if name[:1] in ("", ".") or not (watches := _scope.watches()):
        return
    is_loaded = name in sys.modules
    with _scope.unwatched():
        if not is_users_module(name) if is_loaded else _file_of(name) == "":
            return
    _read(watches, name, member)


def _is_keyed(watch: Any, name: str) -> bool:
    return bool(watch.identity) and f"the module {name}" in watch.identity.entries


def _read(watches: Any, name: str, member: str = "") -> None:
    for watch in watches:
        if name not in sys.modules:
            watch.read("module", name)
            watch.imported.add(name)
        elif not (_is_keyed(watch, name) or name in watch.imported):
            watch.read("module", f"{name} {member}".strip())


def by_name(real: Any, /, name: str, package: str | None = None) -> Any:
    """For `importlib.import_module`. A library that no bytecode names has no release in a key."""
    if not _scope.thread.watches or (name.startswith(".") and not package):
        return real(name, package)
    looked_for(full := importlib.util.resolve_name(name, package))
    module = real(name, package)
    if _scope.is_users(_scope.caller()) and not is_users_module(full):
        for watch in _scope.watches():
            if not _is_keyed(watch, full):
                watch.note_unseen(f"a computed import of {full} in {_scope.place()}")
    return module


def executed(code: object) -> None:
    """A module that runs now counts by its file, and with the loaded ones that it names."""
    if type(code) is not CodeType or code.co_name != "<module>":
        return
    file, watches = code.co_filename, _scope.thread.watches
    with _scope.unwatched():
        if not (is_users_file(file) and os.path.isfile(file)):
            return
        names = set(names_in(code))
        older = [
            name
            for name, module in list(sys.modules.items())
            if (name in names or name.rpartition(".")[2] in names)
            and is_users_module(name)
            and getattr(module, "__file__", None) not in (None, file)
        ]
    for watch in watches:
        watch.read("file", file)
    for name in older:
        _read(watches, name)
