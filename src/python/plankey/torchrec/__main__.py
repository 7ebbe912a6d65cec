"""Runs an unchanged script with TorchRec's sharding plans cached."""

from __future__ import annotations

import argparse
import builtins
import dataclasses
import importlib.machinery
import importlib.util
import os
import pkgutil
import re
import sys
from types import CodeType, ModuleType
from typing import Any

import plankey

from ._on_import import install_on_import
from ._settings import Settings

_PROGRAM = "python -m plankey.torchrec"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM,
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]",
        description=__doc__,
        allow_abbrev=False,
    )
    for field in dataclasses.fields(Settings):
        parser.add_argument(f"--{field.name}", default=argparse.SUPPRESS, **field.metadata)
    parser.add_argument("-m", action="store_true", help="run a module, as python -m does")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _run(code: CodeType, **names: Any) -> None:
    """Unlike runpy, it leaves the program as `__main__`, for its threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    if "__mp_main__" in sys.modules:
        # Workers send the program's classes back under this name, which is still the runner's.
        sys.modules["__mp_main__"] = main
    vars(main).update(names, __builtins__=builtins)
    exec(code, vars(main))


def _run_spec(spec: Any, name: str) -> None:
    code = spec and spec.loader and spec.loader.get_code(spec.name)
    if not code:
        sys.exit(f"{_PROGRAM}: found no module to run for {name!r}")
    names = {"__file__": spec.origin, "__cached__": spec.cached, "__package__": spec.parent}
    _run(code, **names, __loader__=spec.loader, __spec__=spec)


def _run_module(name: str) -> None:
    try:
        spec = importlib.util.find_spec(name)
        if spec and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{name}.__main__")
    except (ImportError, ValueError) as error:
        sys.exit(f"{_PROGRAM}: cannot find {name!r}: {error}")
    if spec and spec.origin:
        sys.argv[0] = spec.origin
    _run_spec(spec, name)


def _run_script(path: str) -> None:
    file = os.path.join(os.getcwd(), path)
    importer = pkgutil.get_importer(file)  # for a directory or a zip file
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        # In place of the current directory, which `python -m` put there.
        sys.path[0] = file if importer else os.path.dirname(os.path.realpath(file))
    if importer:
        _run_spec(importer.find_spec("__main__"), path)
        return
    loader = importlib.machinery.SourceFileLoader("__main__", file)
    try:
        source = loader.get_data(file)
    except OSError as error:
        print(f"{_PROGRAM}: cannot open {path!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    _run(loader.source_to_code(source, file), __file__=file, __cached__=None, __loader__=loader)


def main() -> None:
    parser = _parser()
    arguments = sys.argv[1:]
    # torch.distributed.launch and DeepSpeed put this before all others, and it is the script's.
    from_launcher = [first for first in arguments[:1] if re.match(r"--local[-_]rank=", first)]
    options = vars(parser.parse_args(arguments[len(from_launcher) :]))
    command, is_module = options.pop("command"), options.pop("m")
    if command[:1] == ["--"]:
        del command[0]
    if not command:
        parser.error("expected a script, or -m and a module")
    try:
        settings = Settings(**options)
    except plankey.Error as error:
        parser.error(str(error))
    # Relative paths are from the directory that the runner started in.
    install_on_import(options | {"cache": settings.cache, "pin": settings.pin})
    sys.argv[:] = [command[0], *from_launcher, *command[1:]]
    (_run_module if is_module else _run_script)(command[0])


if __name__ == "__main__":
    main()
