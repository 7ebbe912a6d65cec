"""Works out a condition from its name, which is a kind and a subject, as in `file costs.json`."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable

from plankey import _core

FACTS = frozenset(
    {"os.cpu_count", "os.getcwd", "os.getuid", "os.geteuid", "os.uname", "socket.gethostname"}
    | {"torch.cuda.is_available", "torch.cuda.device_count", "torch.get_num_threads"}
    | {f"torch.distributed.{name}" for name in ("is_initialized", "get_rank", "get_world_size")}
)
"""The only functions that a stored condition can have called. They take no arguments."""


ALL_VARIABLES = "* (planning lists them all; read each by its name)"


def digest_of(value: object) -> bytes:
    return bytes(_core.key(ascii(value)))


def _by_engine(function: Callable[[str], _core.Key]) -> Callable[[str], bytes | None]:
    def work_out(path: str) -> bytes | None:
        try:
            return bytes(function(path))
        except (_core.Error, ValueError):  # A pipe, a device, or a file over the limit.
            return None

    return work_out


def _settings(subject: str) -> bytes:
    from plankey._code._settings_text import settings_text

    module, *paths = subject.split()
    return digest_of(settings_text(module, paths))


def _module(subject: str) -> bytes | None:
    from ._imports import digest_of_module

    return digest_of_module(*subject.split(" ", 1))


def _status(*fields: str) -> Callable[[str], bytes]:
    def work_out(path: str) -> bytes:
        link = os.path.islink(path) and os.readlink(path)
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return digest_of(link)
        kind = stat.S_IFMT(found.st_mode)
        return digest_of([link, kind, *(getattr(found, name) for name in fields)])

    return work_out


def _fact(name: str) -> bytes | None:
    if name not in FACTS:
        return None
    module, _, function = name.rpartition(".")
    try:
        return digest_of(getattr(sys.modules[module], function)())
    except Exception as error:  # As `get_rank` raises where there is no group.
        return digest_of(type(error).__name__)


KINDS: dict[str, Callable[[str], bytes | None]] = {
    "file": _by_engine(_core.digest_file),
    "folder": _by_engine(_core.digest_folder),
    "path": _status(),
    "mode": _status("st_mode", "st_uid", "st_gid"),
    "size": _status("st_size"),
    "status": _status("st_size", "st_mtime_ns", "st_mode"),
    "variable": lambda name: digest_of(
        sorted(os.environ.items()) if name == ALL_VARIABLES else os.getenv(name)
    ),
    "module": _module,
    "call": _fact,
    "settings": _settings,
}

PATHS = frozenset({"file", "folder", "path", "mode", "size", "status"})
"""The kinds whose subject is a path. A relative one is kept so, and follows the working folder."""

SYSTEM = ("/proc/", "/sys/", "/dev/")


def stamp(path: str) -> object:
    """Differs after any write to a file, even one that was undone. None if there is no file."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.S_ISDIR(found.st_mode) or (found.st_ino, found.st_size, found.st_ctime_ns)
