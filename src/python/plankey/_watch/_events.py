"""All that is watched, in two tables: Python's audit events, and the functions that get a hook."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

from plankey import _core

from . import _clock, _files, _generators, _imports, _scope
from ._conditions import ALL_VARIABLES, FACTS
from ._hooks import Handler, Hooks
from ._scope import note_changed, note_unseen, thread
from ._watch import Watch, inside

_UNSEEDED = "a generator without a seed"


def _uses(what: str) -> Callable[..., None]:
    return lambda *args: note_unseen(what)


def _set_variable(name: bytes, *value: object) -> None:
    for watch in _scope.watches():
        watch.write("variable", os.fsdecode(name), replaces=True)


def _moved_away(path: object) -> None:
    note_changed("the working folder")
    note_unseen("another working folder")


_AUDITED: dict[str, Callable[..., None]] = {
    "open": _files.opened,
    "os.listdir": functools.partial(_files.read, "folder"),
    "os.scandir": _files.scanned,
    "os.mkdir": _files.made_folder,
    "tempfile.mkdtemp": _files.made_temporary,
    "tempfile.mkstemp": _files.made_temporary,
    "os.remove": _files.removed,
    "os.rmdir": _files.removed,
    "os.rename": _files.moved,
    "os.link": _files.moved,
    "os.symlink": lambda source, path, folder: _files.write(path),
    **dict.fromkeys(
        ("os.truncate", "os.chmod", "os.chown", "os.utime"),
        lambda path, *more: _files.write(path, replaces=False),
    ),
    "os.putenv": _set_variable,
    "os.unsetenv": _set_variable,
    "os.chdir": _moved_away,
    "exec": _imports.executed,
    "pickle.find_class": lambda module, name: _imports.looked_for(module, name),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec"),
        _uses("a child process"),
    ),
    **dict.fromkeys(
        [
            f"socket.{verb}"
            for verb in ("connect", "bind", "sendto", "getaddrinfo", "gethostbyname")
        ],
        _uses("a socket"),
    ),
    "sqlite3.connect": _files.connected,
    "ctypes.dlopen": _uses("a native library"),
    "builtins.input": _uses("the terminal's input"),
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _AUDITED and thread.watches:
        try:
            _AUDITED[event](*args)
        except (OSError, TypeError, ValueError):  # Raising here would stop the planner's own call.
            for watch in thread.watches:
                watch.note(watch.unchecked, f"what {event} was given")


def _before(note: Callable[..., None]) -> Handler:
    """A handler that calls `note` with the arguments, in a watched thread."""

    def handler(real: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread.watches:
            note(*args, *kwargs.values())
        return real(*args, **kwargs)

    return handler


def _read(kind: str, subject: str) -> None:
    for watch in _scope.watches():
        watch.read(kind, subject)


def _fact(name: str) -> Handler:
    def note(*args: object) -> None:
        if any(item is not None for item in args):
            note_unseen(name)
        elif not _scope.is_for_a_log_line():
            _read("call", name)

    return _before(note)


def _by_user(what: str) -> Handler:
    """For a call that libraries make for their own housekeeping."""

    def note(*args: object) -> None:
        if _scope.is_users(_scope.caller()) and not _scope.is_for_a_log_line():
            note_unseen(what)

    return _before(note)


def _wants_times() -> bool:
    return any(watch.is_open and not watch.only_files for watch in thread.watches)


def _timed(real: Any, /, *args: Any) -> Any:
    is_users = _wants_times() and _scope.is_users(_scope.caller())
    return _clock.reading(real(*args)) if is_users else real(*args)


def _measured(real: Any, /, *args: Any, **kwargs: Any) -> Any:
    seconds = real(*args, **kwargs)
    return _clock.reading(seconds, 0) if _wants_times() else seconds


def _waited(real: Any, waited: Any, /, timeout: float | None = None) -> Any:
    """For a thread, or for the condition behind a future, an event, a queue or a timer."""
    result = real(waited, timeout)
    is_thread = isinstance(waited, threading.Thread)
    if thread.watches and timeout and (waited.is_alive() if is_thread else not result):
        note_unseen("the clock, in a wait that timed out")
    return result


def _entropy(*args: object) -> None:
    if not _generators.is_making_a_seeded_one():
        note_unseen(_UNSEEDED)


def _seeded(generator: object, seed: object = None, *more: object) -> None:
    is_time = _clock.plain(seed) is not seed
    if (seed is None or is_time) and type(generator).__name__ != "SystemRandom":
        note_unseen(_UNSEEDED)


def _collective(*args: object) -> None:
    note_unseen("other ranks")
    note_changed("the state of a process group")


def _started(real: Any, worker: threading.Thread, /) -> Any:
    # A pool's worker outlives the run, and is watched for each piece of work that it is handed.
    is_pool = _scope.caller().f_globals.get("__name__") == "concurrent.futures.thread"
    if thread.watches and not is_pool and (watches := tuple(_scope.watches())):
        worker.run = functools.partial(inside, watches, worker.run)  # type: ignore[method-assign]
    return real(worker)


def _submitted(real: Any, pool: object, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if thread.watches and (watches := tuple(_scope.watches())):
        function = functools.partial(inside, watches, function)
    return real(pool, function, *args, **kwargs)


def _file_system(cls: type, *args: object) -> None:
    if cls.__name__ != "LocalFileSystem":
        note_unseen(f"fsspec's {cls.__name__}")


def _imported(real: Any, name: str, /, *args: Any) -> Any:
    """A library that loads during the run gets its hooks before the run can call it."""
    is_new = name in _HOOKED_MODULES and name not in sys.modules
    if thread.watches and name not in sys.modules:
        _imports.looked_for(name)
    module = real(name, *args)
    if is_new:
        with _lock, _scope.unwatched():
            if _open:
                _hooks.place(handlers())
                _generators.note_loaded()
    return module


_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time", "clock_gettime")
_SAFETENSORS = ("safetensors", "safetensors.torch", "safetensors.numpy")
_DATES = ("localtime", "gmtime", "ctime", "strftime")
_COLLECTIVES = """all_gather all_gather_into_tensor all_gather_object all_reduce all_to_all barrier
    all_to_all_single broadcast broadcast_object_list gather gather_object irecv isend new_group
    recv reduce reduce_scatter reduce_scatter_tensor scatter scatter_object_list send"""

# The functions of `os` that other entries cover, or that work on what those have seen.
_PLAIN_OS = frozenset(
    """open close read write lseek fstat fsync fspath isatty strerror listdir scandir mkdir remove
    unlink rmdir rename replace link symlink truncate ftruncate chmod chown utime putenv unsetenv
    get_terminal_size sched_yield dup""".split()  # noqa: SIM905
)

_HANDLERS: dict[str, Handler] = {
    **{
        f"os:{name}": _by_user(f"os.{name}")
        for name, item in vars(os).items()
        if type(item) is types.BuiltinFunctionType and name not in _PLAIN_OS and name[0] != "_"
    },
    **{f"os:{name}": _files.examined for name in ("stat", "lstat", "fstat", "access", "readlink")},
    "os:open": _files.opened_inside,
    # Some releases of Python hold those in a class.
    **dict.fromkeys(("pathlib:_NormalAccessor.stat", "glob:_StringGlobber.lstat"), _files.examined),
    "os:_Environ.__getitem__": _before(lambda _, name: _read("variable", os.fsdecode(name))),
    **dict.fromkeys(
        [f"os:_Environ.__{verb}__" for verb in ("iter", "len", "repr")],
        _before(lambda _: _read("variable", ALL_VARIABLES)),
    ),
    **{":".join(name.rsplit(".", 1)): _fact(name) for name in FACTS},
    **{f"time:{name}{unit}": _timed for name in _CLOCKS for unit in ("", "_ns")},
    "timeit:default_timer": _timed,
    "timeit:Timer.timeit": _measured,
    **dict.fromkeys(("threading:Condition.wait", "threading:Thread.join"), _waited),
    **{f"time:{name}": _by_user("the date") for name in _DATES},
    **dict.fromkeys(("os:urandom", "random:_urandom"), _before(_entropy)),
    "random:Random.seed": _before(_seeded),
    "os:statvfs": _before(_uses("a disk's free space")),
    "resource:getrusage": _by_user("resource.getrusage"),
    "socket:socket.makefile": _before(_uses("a socket")),  # As a connection that is kept open.
    "multiprocessing.process:BaseProcess.start": _before(_uses("a child process")),
    **{
        f"{module}:ProcessPoolExecutor.submit": _before(_uses("a child process"))
        for module in ("concurrent.futures.process", "joblib.externals.loky.process_executor")
    },
    "torch.cuda:_lazy_init": _before(_uses("a GPU")),
    **{f"torch.distributed:{name}": _before(_collective) for name in _COLLECTIVES.split()},
    # These open a file outside Python.
    **dict.fromkeys(
        [f"{module}:safe_open" for module in _SAFETENSORS],
        _before(lambda path, *more: _files.read("file", path)),
    ),
    **dict.fromkeys(
        [f"{module}:serialize_file" for module in _SAFETENSORS]
        + ["torch.serialization:_open_zipfile_writer_file.__init__"],
        _before(lambda _, path, *more: _files.write(path)),
    ),
    "threading:Thread.start": _started,
    "concurrent.futures.thread:ThreadPoolExecutor.submit": _submitted,
    "asyncio:run_coroutine_threadsafe": _before(_uses("another thread's event loop")),
    "fsspec.spec:_Cached.__call__": _before(_file_system),
    "importlib:import_module": _imports.by_name,
    "importlib.util:find_spec": _before(lambda name, *more: _imports.looked_for(name)),
    "pydoc:safeimport": _before(lambda name, *more: _imports.looked_for(name)),
    "importlib._bootstrap:_find_and_load": _imported,
}
_HOOKED_MODULES = {"numpy.random", *[path.partition(":")[0] for path in _HANDLERS]}


def handlers() -> dict[str, Handler]:
    return _HANDLERS | _generators.handlers()


_lock = threading.RLock()
_hooks = Hooks()
_open: list[Watch] = []


@contextlib.contextmanager
def watching(watch: Watch, libraries: Collection[str]) -> Iterator[None]:
    """libraries: the modules of installed libraries that the run may call."""
    with _lock, _scope.unwatched():
        _core.audit(_audit)
        draws = _generators.Draws(watch)
        _open.append(watch)
        _hooks.place(handlers(), libraries)
    try:
        if watch.tensors:
            from ._tensors import versions

            before = versions(watch)
        yield
        for name, version in versions(watch).items() if watch.tensors else ():
            if version != before[name]:
                watch.note(watch.changed, f"the tensor {name}")
    finally:
        with _lock, _scope.unwatched():
            _open.remove(watch)
            draws.close()
            if not _open:
                _core.audit(None)
                _hooks.remove()
