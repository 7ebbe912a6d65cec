"""Tells the user's own code from a library's, and gives a library's release.

A library is Python's own, plankey, or a package that was installed from an index. One that was
installed from a folder or a repository can change under the same version, so it is the user's.
"""

from __future__ import annotations

import functools
import os
import re
import sys

_STANDARD = os.path.dirname(os.__file__) + os.sep
_PLANKEY = os.path.dirname(__file__) + os.sep
_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^/.]+)")


@functools.lru_cache(maxsize=16384)
def is_users_file(file: str) -> bool:
    is_pythons = file.startswith((_STANDARD, "<frozen ")) and not _INSTALLED.match(file)
    return not (is_pythons or file.startswith(_PLANKEY) or release_of_file(file))


def release_of_file(file: str) -> str | None:
    """The version of the installed library that has this file, without a suffix such as `+cpu`."""
    if found := _INSTALLED.match(file):
        return _release(*found.groups())
    # `pip install --target` leaves its records in any folder on the path.
    folders = [path for path in sys.path if path and file.startswith(f"{path}/")]
    found = re.match(f"({re.escape(max(folders, key=len))})/([^/.]+)", file) if folders else None
    return _release(*found.groups()) if found else None


@functools.cache
def _release(folder: str, package: str) -> str | None:
    from plankey._watch import unwatched

    with unwatched():
        return _read_release(folder, package)


def _read_release(folder: str, package: str) -> str | None:
    # `importlib.metadata` would read the list of files of every package, which takes a second.
    records = _records(folder)
    owners = [name for name in records if name.partition("-")[0].lower() == package.lower()]
    owners = owners or [name for name in records if package in _packages(f"{folder}/{name}")]
    if not owners or any(_is_from_source(f"{folder}/{name}") for name in owners):
        return None
    return " ".join(re.split(r"[-+]", os.path.splitext(name)[0] + "-")[1] for name in owners)


@functools.cache
def _records(folder: str) -> list[str]:
    # A source tree has an `.egg-info` too.
    kinds = (".dist-info", ".egg-info") if _INSTALLED.match(f"{folder}/x") else ".dist-info"
    try:
        return sorted(name for name in os.listdir(folder) if name.endswith(kinds))
    except OSError:
        return []


@functools.cache
def _packages(record: str) -> frozenset[str]:
    text = _read(f"{record}/top_level.txt") or _read(f"{record}/RECORD")
    return frozenset(re.findall(r"^\w+", text, re.MULTILINE))


def _is_from_source(record: str) -> bool:
    # Conda, too, notes the folder that it built a package in.
    is_conda = _read(f"{record}/INSTALLER").strip() == "conda"
    return not is_conda and bool(re.search('"(dir|vcs)_info"', _read(f"{record}/direct_url.json")))


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


_users_modules: dict[str, tuple[object, bool]] = {}


def is_users_module(name: str) -> bool:
    """Whether the module of this name is the user's. One that is not loaded goes by its package."""
    module = sys.modules.get(name)
    if (known := _users_modules.get(name)) and known[0] is module:
        return known[1]
    file = vars(module).get("__file__") if isinstance(module, type(sys)) else None
    if isinstance(file, str):
        _users_modules[name] = module, is_users_file(file)
        return is_users_file(file)
    # Native modules make submodules that have no file.
    if parent := name.rpartition(".")[0]:
        return is_users_module(parent)
    return name not in sys.stdlib_module_names and name != "pybind11_builtins"
