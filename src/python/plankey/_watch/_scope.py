"""Which watches an event belongs to: those of its thread, unless it is only housekeeping."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import TYPE_CHECKING

from plankey._origin import is_users_file

if TYPE_CHECKING:
    from ._watch import Watch

# What these do on the planner's behalf neither decides a plan nor is missed after a hit.
_HOUSEKEEPING = frozenset(
    {"logging", "warnings", "_py_warnings", "linecache", "traceback", "tempfile", "tqdm", "rich"}
    | {"absl.logging", "loguru", "structlog", "plankey._fsspec", "zipimport"}
    | {"importlib._bootstrap", "_frozen_importlib", "importlib.metadata"}
    | {"copy"}  # It makes a generator without a seed, and then sets its state.
)


class _Thread(threading.local):
    watches: tuple[Watch, ...] = ()


thread = _Thread()


class unwatched:
    """A block that no watch sees, for plankey's own work."""

    def __enter__(self) -> None:
        self._watches, thread.watches = thread.watches, ()

    def __exit__(self, *error: object) -> None:
        thread.watches = self._watches


def watches() -> list[Watch]:
    """The open watches that the caller's event counts for."""
    found = [watch for watch in thread.watches if watch.is_open]
    frame: FrameType | None = sys._getframe(1) if found else None
    while frame is not None and not is_users(frame):
        module = str(frame.f_globals.get("__name__"))
        is_housekeeping = module in _HOUSEKEEPING or module.partition(".")[0] in _HOUSEKEEPING
        if is_housekeeping and not _runs_work(module, frame.f_code.co_name):
            return []
        if module == "plankey._watch._watch" and frame.f_code.co_name == "inside":
            break
        frame = frame.f_back
    return found


def _runs_work(module: str, function: str) -> bool:
    """Whether this is where a progress bar runs the work that it shows, as in `tqdm(glob(...))`."""
    is_loop = function in ("__iter__", "track", "inner", "wrapper") or ".contrib" in module
    return is_loop and module.startswith(("tqdm", "rich"))


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_globals.get("__file__") or frame.f_code.co_filename)


def caller() -> FrameType:
    """The innermost frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def is_for_a_log_line() -> bool:
    """Whether the caller is working out an argument of a statement that prints or logs."""
    from plankey._code import _instructions, _logs

    frame = caller()
    if not (thread.watches and _instructions.KNOWN_PYTHON and is_users(frame)):
        return False
    return _logs.is_in_log_line(frame.f_code, frame.f_lasti)


def stack() -> Iterator[CodeType]:
    frame: FrameType | None = caller()
    while frame is not None:
        yield frame.f_code
        frame = frame.f_back


def place() -> str:
    """The user's function that is running, or else the innermost one, for a message."""
    frame: FrameType | None = caller()
    while frame is not None and frame.f_globals.get("__package__") != __package__:
        if is_users(frame):
            break
        frame = frame.f_back
    code = (frame if frame is not None and is_users(frame) else caller()).f_code
    return str(getattr(code, "co_qualname", code.co_name))


def note_unseen(what: str) -> None:
    for watch in watches():
        watch.note_unseen(f"{what} in {place()}")


def note_changed(what: str) -> None:
    for watch in watches():
        watch.note(watch.changed, f"{what} in {place()}")
