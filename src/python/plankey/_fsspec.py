"""Object stores through fsspec: one bounded try at each operation. The library does the retries."""

import os
import re
import signal
import threading
import time
import weakref
from collections.abc import Callable
from datetime import datetime
from typing import Any

from plankey import _store

_Page = tuple[list[tuple[str, int, int]], bytes]

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_NAME = re.compile(r"[a-z0-9./-]{1,200}")

# A read with a limit this large wants the whole object.
_WHOLE = 1 << 29


def open_backend(url: str) -> "Backend":
    """Imports what the URL needs, and contacts nothing."""
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    try:
        import fsspec

        kind = fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        extra = _EXTRAS.get(scheme, "fsspec")
        raise ValueError(f"{scheme}:// needs `pip install 'plankey[{extra}]'`: {error}") from None
    except ValueError:
        raise ValueError(f"neither plankey nor fsspec knows the scheme {scheme}://") from None
    if scheme in _EXTRAS and not rest.partition("/")[0]:
        raise ValueError("the URL names no bucket")
    return (_S3Backend if _EXTRAS.get(scheme) == "s3" else Backend)(kind, f"{scheme}://{rest}")


class Backend:
    """Any fsspec file system. The operations run under `attempt`, on a thread of their own."""

    def __init__(self, kind: Any, url: str) -> None:
        self._kind = kind
        self._url = url
        self._root = kind._strip_protocol(url).rstrip("/")
        self._system: Any = None
        self._connecting = threading.Lock()
        _backends.add(self)

    def attempt(
        self, seconds: float, operation: str, name: str, argument: object
    ) -> tuple[object, str | None, int]:
        """Returns the result, or else why there is none and what kind of failure that is."""
        deadline = time.monotonic() + seconds

        def work() -> object:
            return getattr(self, f"_{operation}")(self._connect(deadline), name, argument)

        try:
            return _within(seconds, work), None, _store.PASSING
        except MemoryError:
            raise
        except Exception as error:
            return None, _without_secrets(self._describe(error)), _fault(error)

    def _connect(self, deadline: float) -> "_Calls":
        if not self._connecting.acquire(timeout=_time_left(deadline)):
            raise TimeoutError
        try:
            if self._system is None:
                self._system = self._make_system()
            return _Calls(self._system, deadline)
        finally:
            self._connecting.release()

    def _make_system(self) -> Any:
        options = self._kind._get_kwargs_from_urls(self._url)
        return self._kind(**options, use_listings_cache=False, skip_instance_cache=True)

    def _after_fork(self) -> None:
        # To finalize the parent's client here would close connections that the parent still uses.
        _inherited.append(self._system)
        self._system = None
        self._connecting = threading.Lock()

    def _describe(self, error: Exception) -> str:
        if isinstance(error, TimeoutError) or type(error).__name__ == "FSTimeoutError":
            return "timed out waiting for an answer"
        return f"{type(error).__name__}: {error}"

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _get(self, call: "_Calls", name: str, limit: int) -> object:
        try:
            end = max(limit, 1) if limit < _WHOLE else None
            return call("cat_file", self._path(name), start=0, end=end)
        except FileNotFoundError:
            return None

    def _put(self, call: "_Calls", name: str, data: bytes) -> bool:
        path = self._path(name)
        try:
            try:
                call("pipe_file", path, data, mode="create")
            except FileNotFoundError:
                if self._url.partition(":")[0] in _EXTRAS:
                    raise  # there, to make the directory would be to make a bucket
                call("makedirs", path.rpartition("/")[0], exist_ok=True)
                call("pipe_file", path, data, mode="create")
        except FileExistsError:
            return False
        return True

    def _remove(self, call: "_Calls", name: str, _: bytes) -> None:
        try:
            call("rm_file", self._path(name))
        except FileNotFoundError:
            return

    def _page(self, call: "_Calls", prefix: str, cursor: bytes) -> _Page:
        """A page is one directory, and the cursor names those that are left."""
        directory, *rest = cursor.decode().split(" ") if cursor else [prefix.rpartition("/")[0]]
        try:
            listing = call("ls", self._path(directory).rstrip("/") or "/", detail=True)
        except FileNotFoundError:
            listing = []
        objects = []
        for info in listing:
            name = f"{directory}/{info['name'].rstrip('/').rpartition('/')[2]}".lstrip("/")
            if not _NAME.fullmatch(name) or not name.startswith(prefix):
                continue
            if info["type"] != "directory":
                objects.append((name, info["size"] or 0, _written(info)))
            elif info["name"].strip("/") != self._path(directory).strip("/"):
                rest.append(name)
        return objects, " ".join(rest).encode()


class _S3Backend(Backend):
    """s3fs folds several answers into one exception, and lists without pages: speak S3 instead."""

    _conditional = True

    def _make_system(self) -> Any:
        system = super()._make_system()
        system.retries = 1
        own = {"retries": {"total_max_attempts": 1}, "read_timeout": None}
        system.config_kwargs = {**own, **system.config_kwargs}
        return system

    def _describe(self, error: Exception) -> str:
        _, code = _s3_answer(error)
        if not code:
            return super()._describe(error)
        hint = " (a miss, too, is denied without s3:ListBucket)" if code == "AccessDenied" else ""
        return f"the server refused: {code}: {getattr(error, 'strerror', None) or error}{hint}"

    def _get(self, call: "_Calls", name: str, limit: int) -> object:
        try:
            # Without a range, s3fs would first ask for the size.
            return call("cat_file", self._path(name), start=0, end=min(max(limit, 1), 4 * _WHOLE))
        except OSError as error:
            status, code = _s3_answer(error)
            if status == 404 and code != "NoSuchBucket":
                return None
            if status == 416:  # an empty object has no first byte
                return b""
            raise

    def _put(self, call: "_Calls", name: str, data: bytes) -> bool:
        bucket, _, key = self._path(name).partition("/")
        if not self._conditional and self._get(call, name, 1) is not None:
            return False
        condition = {"IfNoneMatch": "*"} if self._conditional else {}
        try:
            call("call_s3", "put_object", Bucket=bucket, Key=key, Body=data, **condition)
        except OSError as error:
            status, _ = _s3_answer(error)
            if status == 501 and condition:
                self._conditional = False
                return self._put(call, name, data)
            if status != 412:
                raise
            return False
        return True

    def _page(self, call: "_Calls", prefix: str, cursor: bytes) -> _Page:
        bucket, _, root = self._path("").partition("/")
        resume = {"ContinuationToken": cursor.decode()} if cursor else {}
        page = call("call_s3", "list_objects_v2", Bucket=bucket, Prefix=root + prefix, **resume)
        named = ((info["Key"][len(root) :], info) for info in page.get("Contents", []))
        objects = [(name, o["Size"], _written(o)) for name, o in named if _NAME.fullmatch(name)]
        return objects, page["NextContinuationToken"].encode() if page.get("IsTruncated") else b""


class _Calls:
    """Calls a file system's methods, and where it can, has them cancelled at the deadline."""

    def __init__(self, system: Any, deadline: float) -> None:
        self._system = system
        self._deadline = deadline

    def __call__(self, method: str, *arguments: object, **options: object) -> Any:
        seconds = _time_left(self._deadline)
        if self._system.async_impl:
            options["timeout"] = seconds
        return getattr(self._system, method)(*arguments, **options)


def _time_left(deadline: float) -> float:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    return min(seconds, threading.TIMEOUT_MAX)


def _within(seconds: float, work: Callable[[], object]) -> object:
    """Not every back end has a time-out, so the work runs where the caller can abandon it."""
    results: list[object] = []
    errors: list[Exception] = []
    done = threading.Event()

    def run() -> None:
        # The command dies of SIGPIPE, as it should for its output. fsspec's thread inherits this.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)
        finally:
            done.set()

    threading.Thread(target=run, name="plankey-store", daemon=True).start()
    done.wait(min(seconds, threading.TIMEOUT_MAX))
    if results:
        return results[0]
    raise errors.pop() if errors else TimeoutError


def _written(info: dict[str, Any]) -> int:
    for field in ("LastModified", "mtime", "last_modified", "created"):
        when = info.get(field)
        if isinstance(when, datetime):
            return int(when.timestamp())
        if isinstance(when, int | float):
            return int(when)
    return 0


def _s3_answer(error: Exception) -> tuple[int, str]:
    """The HTTP status and S3's code behind an error of s3fs's, or (0, "")."""
    response = getattr(error.__cause__, "response", None)
    if not isinstance(response, dict):
        return 0, ""
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, response.get("Error", {}).get("Code") or ""


def _fault(error: Exception) -> int:
    status, code = _s3_answer(error)
    # 409 is what S3 tells the second of two conditional writes that overlap.
    if status in (408, 409, 429) or status >= 500 or code == "RequestTimeout":
        return _store.PASSING
    if status or isinstance(error, PermissionError):
        return _store.REQUEST
    return _store.LASTING if "Credential" in type(error).__name__ else _store.PASSING


def _without_secrets(message: str) -> str:
    """Clients quote URLs and headers in their errors."""
    for name, value in os.environ.items():
        if len(value.strip()) >= 8 and re.search("SECRET|TOKEN|PASSWORD|_KEY", name):
            message = message.replace(value.strip(), "***")
    message = message.replace("\0", " ").encode(errors="replace").decode()
    return re.sub(r"[a-zA-Z][a-zA-Z0-9+]*://[^\s\"']+", lambda m: _store.redact(m[0]), message)


_backends: "weakref.WeakSet[Backend]" = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    for backend in _backends:
        backend._after_fork()


os.register_at_fork(after_in_child=_after_fork)
