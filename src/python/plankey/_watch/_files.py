"""What a run does to files and folders. Python's audit events show most of it."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from plankey._origin import is_users_file

from . import _scope

_SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty")
_TESTS = """exists lexists isfile isdir islink is_file is_dir is_symlink realpath _joinrealpath
    resolve readlink"""

# The kind of condition for a function that uses only a part of a file's status.
_ASKS = dict.fromkeys(_TESTS.split(), "path") | {"getsize": "size", "access": "mode"}


def _text(path: Any) -> str | None:
    """None for a descriptor, which was seen when it was opened."""
    return os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else None


def read(kind: str, path: Any) -> None:
    name = _text("." if path is None else path)
    if name is None or name in _SINKS or not (watches := _scope.watches()):
        return
    with _scope.unwatched():
        is_librarys = not is_users_file(name)  # Its release stands for it.
    for watch in () if is_librarys else watches:
        watch.read(kind, name)


def write(path: Any, kind: str = "file", *, replaces: bool = True) -> None:
    if (name := _text(path)) is not None and name not in _SINKS:
        for watch in _scope.watches():
            watch.write(kind, name, replaces=replaces)


def opened(path: Any, mode: object, flags: int) -> None:
    access, replaces = flags & os.O_ACCMODE, bool(flags & os.O_TRUNC)
    if access != os.O_WRONLY and not replaces:
        read("file", path)
    if access != os.O_RDONLY:
        write(path, replaces=replaces)


def made_folder(path: Any, *more: object) -> None:
    write(path, "folder", replaces=False)
    read("path", path)  # Where it is not there yet, the same call has an effect.


def made_temporary(path: Any) -> None:
    """What `tempfile` does is otherwise housekeeping. But all that lies here is the run's own."""
    for watch in _scope.thread.watches:
        watch.write("file", os.fsdecode(path), replaces=True)


def removed(path: Any, *more: object) -> None:
    read("path", path)
    write(path)


def moved(source: Any, target: Any, *more: object) -> None:
    read("file", source)
    write(source, replaces=False)
    write(target)


def examined(real: Any, /, path: Any, *args: Any, **kwargs: Any) -> Any:
    """For `os.stat` and its like. Who asks shows how much of the answer is used."""
    if _scope.thread.watches:
        frame = _scope.caller()
        if frame.f_code.co_name in ("stat", "lstat") and frame.f_back:  # A method of a path.
            frame = frame.f_back
        asker = "" if _scope.is_users(frame) else frame.f_code.co_name
        kind = _ASKS.get(real.__name__) or _ASKS.get(asker, "status")
        read(kind, path if asker else _by_descriptor(path, kwargs.get("dir_fd")))
    return real(path, *args, **kwargs)


def _by_descriptor(path: Any, folder: int | None) -> Any:
    """The path that the user's code means by a descriptor, or by a name inside one."""
    with _scope.unwatched(), contextlib.suppress(OSError, TypeError):
        if type(path) is int and path > 2:
            return os.readlink(f"/proc/self/fd/{path}")
        if folder is not None:
            return os.path.join(os.readlink(f"/proc/self/fd/{folder}"), os.fsdecode(path))
    return path


def opened_inside(real: Any, /, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    """For `os.open`, whose audit event leaves out `dir_fd`."""
    if _scope.thread.watches and "dir_fd" in kwargs and _scope.is_users(_scope.caller()):
        opened(_by_descriptor(path, kwargs["dir_fd"]), None, flags)
    return real(path, flags, *args, **kwargs)


def scanned(path: Any) -> None:
    """An entry from `os.scandir` gives its size and times with no further event."""
    read("folder", path)
    if _scope.is_users(_scope.caller()) and (folder := _text("." if path is None else path)):
        with _scope.unwatched():
            names = os.listdir(folder) if os.path.isdir(folder) else []
        for watch in _scope.watches():
            for name in names if not watch.identity or "stat" in watch.identity.names else ():
                watch.read("status", os.path.join(folder, name))


def connected(path: Any) -> None:
    """SQLite may also attach other files and write, so this is only a part of what it uses."""
    _scope.note_unseen("a database")
    if name := _text(path):
        read("file", name)
        read("file", f"{name}-wal")
