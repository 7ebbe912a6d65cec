"""Calls `install` once a program has imported TorchRec, and in the processes that it spawns."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from multiprocessing import spawn
from types import ModuleType
from typing import Any

from plankey._call import Call, log


class _AfterImport:
    """A finder that leaves the finding to the others, and runs `action` after the module."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name = name
        self._action = action
        self._finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._action)
        return spec  # type: ignore[no-any-return]


class _Loader:
    def __init__(self, loader: Any, action: Callable[[], object]) -> None:
        self._loader = loader
        self._action = action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action()


class _InChild:
    """Unpickling it calls `install_on_import`."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return install_on_import, (self._options,)


def install_on_import(options: dict[str, Any]) -> None:
    def install() -> None:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)
        try:
            sys.modules[__package__].install(**options)
        except Exception as error:
            if options.get("strict") or options.get("pin"):
                raise
            with Call(options.get("cache")) as call:
                call.refuse_if_required(str(error))
            log(f"plans are not cached: {error}", name=__package__)

    finder = _AfterImport("torchrec", install)
    if "torchrec" in sys.modules:
        install()
    else:
        sys.meta_path.insert(0, finder)

    # A spawned child unpickles this before it imports the script. A forked one needs nothing.
    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**prepare(name), "plankey": _InChild(options)}
