"""What installed libraries may read with no event to show it: their globals, and files in C."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from ._conditions import KINDS, stamp

if TYPE_CHECKING:
    from plankey._code import Identity

_MAX_TEXTS = 10_000
_MAX_FOLDERS = 16

# Beside other libraries' functions, these methods of PyTorch's open a file in C.
_NATIVE_READERS = ("from_file", "jit", "load_library", "PyTorchFileReader")


class Reach:
    """Notes them before a run, and gives conditions for them after it."""

    def __init__(self, identity: Identity | None) -> None:
        self._files: dict[str, object] = {}
        self._settings: dict[str, dict[str, str]] = {}
        if identity is None:
            return
        from plankey._code import _settings
        from plankey._code._settings_text import setting_text

        for module, paths in _settings.Survey(identity.reached, identity.names).settings.items():
            self._settings[module] = {path: setting_text(module, path) for path in paths}
        if identity.reached or any(name in identity.names for name in _NATIVE_READERS):
            self._files = {path: stamp(path) for path in _files_named(identity.texts)}

    @property
    def modules(self) -> Collection[str]:
        return self._settings.keys()

    def conditions(self) -> dict[str, bytes]:
        found = {}
        for path, before in self._files.items():
            if stamp(path) == before:
                kind = "file" if (digest := KINDS["file"](path)) else "status"
                found[f"{kind} {path}"] = digest or KINDS[kind](path)
        for module, texts in self._settings.items():
            subject = " ".join([module, *_inputs(module, texts)])
            found[f"settings {subject}"] = KINDS["settings"](subject)
        return {name: digest for name, digest in found.items() if digest}


def _inputs(module: str, before: dict[str, str]) -> Iterator[str]:
    """A table or a counter that the run has changed is a memo or a log, and no input.

    Anything else that it changed has been set up on first use, and may be as it was or as it is.
    """
    from plankey._code._settings import value_at
    from plankey._code._settings_text import setting_text

    for path, text in sorted(before.items()):
        if (after := setting_text(module, path)) == text:
            yield path
        elif not isinstance(value_at(module, path), Collection | int | float):
            yield f"{path}={text},{after}"


def _files_named(texts: Collection[str]) -> list[str]:
    """The files that one of these texts names, alone or inside a folder that another does."""
    names = sorted(text for text in texts if 1 < len(text) < 1024)[:_MAX_TEXTS]
    folders = [name for name in names if os.path.isdir(name)][:_MAX_FOLDERS]
    inside = [os.path.join(folder, name.lstrip("/")) for folder in folders for name in names]
    return [path for path in (*names, *inside) if os.path.isfile(path)]
