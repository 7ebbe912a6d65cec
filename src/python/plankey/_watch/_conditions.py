"""Works out a condition from its name, which is `kind:subject`, as in `file:costs.json`."""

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


def digest_of(value: object) -> bytes:
    return bytes.fromhex(_core.key(ascii(value)).hex())


def _file(path: str) -> bytes | None:
    import hashlib

    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return digest_of("folder") if os.path.isdir(path) else None
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).digest()
    except OSError as error:
        return digest_of(error.errno)


def _folder(path: str) -> bytes | None:
    try:
        return digest_of(sorted(os.listdir(path)))
    except OSError as error:
        return digest_of(error.errno)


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
    "file": _file,
    "folder": _folder,
    "exists": _status(),
    "size": _status("st_size"),
    "status": _status("st_size", "st_mtime_ns", "st_mode"),
    "env": lambda name: digest_of(sorted(os.environ.items()) if name == "*" else os.getenv(name)),
    "call": _fact,
}

PATHS = frozenset({"file", "folder", "exists", "size", "status"})
"""The kinds whose subject is a path. A relative one is kept so, and follows the working folder."""


def stamp(path: str) -> object:
    """Differs after any write to a file, even one that was undone. None if there is no file."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.S_ISDIR(found.st_mode) or (found.st_ino, found.st_size, found.st_ctime_ns)
