"""One watch: the record of a run, and the check of stored conditions."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from . import _scope
from ._conditions import KINDS, PATHS, SYSTEM, digest_of, stamp
from ._scope import unwatched

if TYPE_CHECKING:
    from plankey._code import Identity

_Result = TypeVar("_Result")

_VARIABLE = "variable "
_UNREADABLE = digest_of("unreadable")


class Watch:
    """The conditions of one call, for `Cache.plan`.

    identity: of the code that will run. Through the libraries that it reaches, their settings
        become conditions, and so do the files that it names, which native code may open unseen.
    tensors: by name, those whose elements are in no key. One that the run reads is a condition.
    own: works out the conditions that the caller adds, given a name; None for one it does not know.
    only_files: records files and folders, and nothing else.
    """

    def __init__(
        self,
        *,
        identity: Identity | None = None,
        tensors: Mapping[str, Any] | None = None,
        own: Callable[[str], bytes | None] | None = None,
        only_files: bool = False,
    ) -> None:
        self.identity = identity
        self.tensors = tensors or {}
        self.only_files = only_files
        self.is_open = False
        self.unstable: list[str] = []
        self.changed: list[str] = []
        self.unseen: list[str] = []
        self.trusted: list[str] = []
        self.unchecked: list[str] = []
        self.imported: set[str] = set()  # The modules that were not loaded when it looked for them.
        self._own = own
        self._added: dict[str, bytes] = {}
        self._read: dict[str, bytes] = {}
        self._stamps: dict[str, object] = {}  # Of each file when it was first read.
        self._written: dict[str, object] = {}  # What each path or variable was before a write.
        self._replaced: set[str] = set()  # Those of which nothing older is left to read.

    def add(self, name: str, digest: bytes) -> None:
        """Adds a condition of the caller's own. Its name should read well in a miss's reason."""
        self._added[name] = digest

    def recorded(self) -> dict[str, bytes]:
        return self._added | self._read

    def digest(self, name: str) -> bytes | None:
        """What a stored condition comes to now, or None if it is of an unknown kind."""
        kind, _, subject = name.partition(" ")
        if kind not in KINDS and kind != "tensor":
            return self._own(name) if self._own else None
        if kind in KINDS:
            for outer in _scope.thread.watches:
                outer.read(kind, subject)
        return self._work_out(kind, subject) or _UNREADABLE

    def _work_out(self, kind: str, subject: str) -> bytes | None:
        with unwatched():
            if kind != "tensor":
                return KINDS[kind](subject)
            if subject not in self.tensors:
                return None
            from ._tensors import digest_of_elements

            return digest_of_elements(self.tensors[subject])

    def refusal(self, *, effects: bool = True, salted: bool = False) -> str:
        """Why the run's result must not be stored, or "".

        effects: whether what it changed matters, as it does if a hit must leave the job the same.
        salted: whether a salt stands for what cannot be seen.
        """
        if effects and self.changed:
            return (
                f"planning changes {self.changed[0]}, which a hit would not; "
                "do that before or after planning"
            )
        if self.unstable:
            return f"{self.unstable[0]} changed while planning read it; plan once it has settled"
        if self.unchecked:
            return f"no condition can hold {self.unchecked[0]}; pass in what planning needs of it"
        if self.unseen and not salted:
            return (
                f"planning uses {self.unseen[0]}, which cannot be checked; "
                "pass in what it gives, or stand for it with a salt or a __plankey__ method"
            )
        return ""

    def run(self, function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        """Calls the function, and records what it does."""
        from . import _events, _libraries

        with unwatched():
            reach = _libraries.Reach(self.identity)
        with _events.watching(self, reach.modules):
            self.is_open = True
            try:
                return inside((*_scope.thread.watches, self), function, *args, **kwargs)
            finally:
                self.is_open = False
                with unwatched():
                    self._settle()
                    for name, digest in reach.conditions().items():
                        self._read.setdefault(name, digest)

    # The rest is for the hooks.

    def note(self, notes: list[str], what: str) -> None:
        if what not in notes:
            notes.append(what)

    def note_unseen(self, what: str, *, is_running: bool = True) -> None:
        """is_running: the code that uses it is on the stack. If not, it may be any."""
        hooked = self.identity.hooked if self.identity else ()
        is_hooked = any(code in hooked for code in _scope.stack()) if is_running else hooked
        self.note(self.trusted if is_hooked else self.unseen, what)

    def read(self, kind: str, subject: str) -> None:
        name = f"{kind} {subject}"
        if name in self._read or not self.is_open:
            return
        if self.only_files and (kind not in PATHS or subject.startswith(SYSTEM)):
            return
        with unwatched():
            if self._is_own_work(os.path.abspath(subject) if kind in PATHS else name):
                return
            if kind == "file":
                self._stamps[name] = stamp(subject)
        if (digest := self._work_out(kind, subject)) is not None:
            self._read[name] = digest
        elif kind == "tensor":  # A write to it would show only in its digest, so no salt will do.
            self.note(self.unchecked, f"the tensor {subject}")
        else:
            self.note_unseen(f"the {kind} {subject} in {_scope.place()}")

    def _is_own_work(self, target: str) -> bool:
        while target not in self._replaced:
            if target == (target := os.path.dirname(target)) or not target.startswith(os.sep):
                return False
        return True

    def write(self, kind: str, subject: str, *, replaces: bool) -> None:
        """Notes a write that is about to happen to a `file`, a `folder` or a `variable`."""
        with unwatched():
            target = f"variable {subject}" if kind == "variable" else os.path.abspath(subject)
            before = self._written.setdefault(target, _state(target))
        if replaces or before is None:
            self._replaced.add(target)
        if kind == "folder" and before is None:
            # Code looks for a folder in order to make it.
            self._read.pop(f"path {subject}", None)

    def _settle(self) -> None:
        for name, digest in self._read.items():
            kind, _, subject = name.partition(" ")
            is_same = kind != "file" or self._stamps[name] == stamp(subject)
            if kind == "module" and subject in self.imported:
                continue
            if not is_same or self._work_out(kind, subject) != digest:
                notes = self.changed if kind == "tensor" else []
                self.note(notes, f"the tensor {subject}")
                self.note(self.unstable, name)
        for target, before in self._written.items():
            # Setting a variable to what it is already would matter in another process.
            if _state(target) != before or (target.startswith(_VARIABLE) and before is not None):
                self.note(
                    self.changed, f"the file {target}" if target[0] == os.sep else f"the {target}"
                )


def _state(target: str) -> object:
    return (
        os.environ.get(target.removeprefix(_VARIABLE))
        if target.startswith(_VARIABLE)
        else stamp(target)
    )


def inside(
    watches: tuple[Watch, ...], function: Callable[..., _Result], /, *args: Any, **kwargs: Any
) -> _Result:
    """Calls the function under these watches, in whatever thread this is."""
    outer, _scope.thread.watches = _scope.thread.watches, watches
    try:
        with contextlib.ExitStack() as stack:
            for watch in watches:
                if watch.tensors and watch not in outer:
                    from ._tensors import Elements

                    stack.enter_context(Elements(watch))
            return function(*args, **kwargs)
    finally:
        _scope.thread.watches = outer
