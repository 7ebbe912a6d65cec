"""Object stores through fsspec: one bounded try at each operation. The library does the retries."""

import os
import queue
import re
import signal
import sys
import threading
import time
import weakref
from datetime import datetime
from typing import Any

from plankey import _core

# The result; or else why there is none, and what kind of failure that is.
_Answer = tuple[object, str | None, int]
_Page = tuple[list[tuple[str, int, int]], bytes]

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_EXTRAS |= {"abfs": "azure", "abfss": "azure", "az": "azure"}
_NAME = re.compile(r"[a-z0-9./-]{1,200}")
_TIMED_OUT = "timed out waiting for an answer"

# A read with a limit this large wants the whole object.
_WHOLE = 1 << 29

# The HTTP status for a range of an object that has no first byte.
_EMPTY = 416

# The first botocore that knows conditional writes. s3fs drops the condition in silence before it.
_BOTOCORE = (1, 35, 2)

# The first that adds checksum headers unasked, which some servers reject. Entries have their own.
_BOTOCORE_WITH_CHECKSUMS = (1, 36)


class _Refused(Exception):
    """Says why an operation cannot work, though the store is up and others may."""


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
    backends = {"s3": _S3Backend, "gcs": _GoogleBackend, "azure": _AzureBackend}
    return backends.get(_EXTRAS.get(scheme, ""), Backend)(kind, f"{scheme}://{rest}")


class Backend:
    """Any fsspec file system. The operations run under `attempt`, on a thread of their own."""

    def __init__(self, kind: Any, url: str) -> None:
        self._kind = kind
        self._url = url
        self._root = kind._strip_protocol(url).rstrip("/")
        self._system: Any = None
        self._connecting = threading.Lock()
        _backends.add(self)

    def attempt(self, seconds: float, operation: str, name: str, argument: object) -> _Answer:
        """Not every back end has a time-out, so the work runs where the caller can abandon it.

        What this raises came from one of the program's signal handlers, and not from the store.
        """
        deadline = time.monotonic() + seconds
        answers: queue.SimpleQueue[_Answer] = queue.SimpleQueue()

        def work() -> None:
            # The command lets SIGPIPE kill it. fsspec's thread starts here, and inherits the mask.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
            try:
                result = getattr(self, f"_{operation}")(self._connect(deadline), name, argument)
                answers.put((result, None, _core.PASSING))
            except Exception as error:
                # Clients quote URLs and headers in their errors.
                cause = _core.mask(self._describe(error).replace("\0", " "))
                answers.put((None, cause, _fault(error)))

        try:
            threading.Thread(target=work, name="plankey-store", daemon=True).start()
        except RuntimeError as error:
            return None, str(error), _core.LASTING
        try:
            return answers.get(timeout=min(max(seconds, 0), threading.TIMEOUT_MAX))
        except queue.Empty:
            return None, _TIMED_OUT, _core.PASSING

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
            return _TIMED_OUT
        return str(error) if isinstance(error, _Refused) else f"{type(error).__name__}: {error}"

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _check_missing(self, call: "_Calls", error: FileNotFoundError) -> None:
        """Raises if what is missing is the whole bucket, which is no miss."""

    def _get(self, call: "_Calls", name: str, limit: int) -> object:
        part = {"start": 0, "end": max(limit, 1)} if limit < _WHOLE else {}
        try:
            return call("cat_file", self._path(name), **part)
        except FileNotFoundError as error:
            self._check_missing(call, error)
            return None
        except Exception as error:
            if _answer(error)[0] == _EMPTY:
                return b""
            raise

    def _put(self, call: "_Calls", name: str, data: bytes) -> bool:
        path = self._path(name)
        try:
            try:
                call("pipe_file", path, data, mode="create")
            except FileNotFoundError:
                if self._url.partition(":")[0] in _EXTRAS:
                    raise  # on an object store, makedirs would create a bucket
                call("makedirs", path.rpartition("/")[0], exist_ok=True)
                call("pipe_file", path, data, mode="create")
        except FileExistsError:
            return False
        return True

    def _replace(self, call: "_Calls", name: str, change: tuple[int, bytes, bytes]) -> bool:
        limit, old, data = change
        if self._get(call, name, limit) != old:
            return False
        call("pipe_file", self._path(name), data)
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
        except FileNotFoundError as error:
            self._check_missing(call, error)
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


class _GoogleBackend(Backend):
    """gcsfs raises one error for a missing object and a missing bucket."""

    _bucket_exists = False

    def __init__(self, kind: Any, url: str) -> None:
        # The class that gcsfs offers first asks for a bucket's type over gRPC, and where that is
        # blocked keeps asking for a minute. The class it extends speaks only HTTP.
        from gcsfs.core import GCSFileSystem

        super().__init__(GCSFileSystem if kind.__module__.startswith("gcsfs.") else kind, url)

    def _check_missing(self, call: "_Calls", error: FileNotFoundError) -> None:
        bucket = self._root.partition("/")[0]
        try:
            if not self._bucket_exists:
                call("call", "GET", "b/{}/o", bucket, maxResults=1)
        except FileNotFoundError:
            raise _Refused(f"the bucket {bucket} does not exist") from None
        except OSError as refusal:
            if not _is_forbidden(refusal):  # an account may read objects that it cannot list
                raise
        self._bucket_exists = True


class _AzureBackend(Backend):
    """adlfs raises one error for a missing object and a missing container, and passes others on."""

    def _describe(self, error: Exception) -> str:
        status, code = _answer(error)
        if not status:
            return super()._describe(error)
        cause = str(error).partition("\n")[0]
        return f"the server refused: {code or status}: {cause}"

    def _check_missing(self, call: "_Calls", error: FileNotFoundError) -> None:
        if _answer(error)[1] == "ContainerNotFound":
            raise _Refused(f"the container {self._root.partition('/')[0]} does not exist")


class _S3Backend(Backend):
    """s3fs folds several answers into one exception, and lists without pages: speak S3 instead."""

    _conditional = True

    def _make_system(self) -> Any:
        system = super()._make_system()
        system.retries = 1
        own: dict[str, object] = {"retries": {"total_max_attempts": 1}, "read_timeout": None}
        if _botocore() >= _BOTOCORE_WITH_CHECKSUMS:
            for setting in ("request_checksum_calculation", "response_checksum_validation"):
                own[setting] = os.environ.get(f"AWS_{setting.upper()}", "when_required")
        system.config_kwargs = {**own, **system.config_kwargs}
        return system

    def _describe(self, error: Exception) -> str:
        _, code = _answer(error)
        if not code:
            return super()._describe(error)
        hint = " (a miss, too, is denied without s3:ListBucket)" if code == "AccessDenied" else ""
        return f"the server refused: {code}: {getattr(error, 'strerror', None) or error}{hint}"

    def _get(self, call: "_Calls", name: str, limit: int) -> object:
        try:
            # Without a range, s3fs would first ask for the size.
            return call("cat_file", self._path(name), start=0, end=min(max(limit, 1), 4 * _WHOLE))
        except OSError as error:
            status, code = _answer(error)
            if status == 404 and code != "NoSuchBucket":
                return None
            if status == _EMPTY:
                return b""
            raise

    def _put(self, call: "_Calls", name: str, data: bytes) -> bool:
        if _botocore() < _BOTOCORE:
            version, needed = (".".join(map(str, parts)) for parts in (_botocore(), _BOTOCORE))
            raise _Refused(
                f"botocore {version} cannot write only if a name is free, so racing processes "
                f"would get different plans: install {needed} or later"
            )
        bucket, _, key = self._path(name).partition("/")
        if not self._conditional and self._get(call, name, 1) is not None:
            return False
        condition = {"IfNoneMatch": "*"} if self._conditional else {}
        try:
            call("call_s3", "put_object", Bucket=bucket, Key=key, Body=data, **condition)
        except OSError as error:
            status, _ = _answer(error)
            if status == 501 and condition:
                self._conditional = False
                return self._put(call, name, data)
            if status != 412:
                raise
            return False
        return True

    def _replace(self, call: "_Calls", name: str, change: tuple[int, bytes, bytes]) -> bool:
        limit, old, data = change
        bucket, _, key = self._path(name).partition("/")
        try:
            tag = call("call_s3", "head_object", Bucket=bucket, Key=key)["ETag"]
            if self._get(call, name, limit) != old:
                return False
            condition = {"IfMatch": tag} if self._conditional else {}
            call("call_s3", "put_object", Bucket=bucket, Key=key, Body=data, **condition)
        except OSError as error:
            status, _ = _answer(error)
            if status == 501:
                return super()._replace(call, name, change)
            if status not in (404, 412):
                raise
            return False
        return True

    def _page(self, call: "_Calls", prefix: str, cursor: bytes) -> _Page:
        bucket, _, root = self._path("").partition("/")
        # A directory bucket lists only prefixes that end in a slash.
        start = prefix[: prefix.rfind("/") + 1] if bucket.endswith("--x-s3") else prefix
        resume = {"ContinuationToken": cursor.decode()} if cursor else {}
        page = call("call_s3", "list_objects_v2", Bucket=bucket, Prefix=root + start, **resume)
        named = ((info["Key"][len(root) :], info) for info in page.get("Contents", []))
        objects = [
            (name, info["Size"], _written(info))
            for name, info in named
            if _NAME.fullmatch(name) and name.startswith(prefix)
        ]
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


def _written(info: dict[str, Any]) -> int:
    for field in ("LastModified", "mtime", "last_modified", "created"):
        when = info.get(field)
        if isinstance(when, datetime):
            return int(when.timestamp())
        if isinstance(when, int | float):
            return int(when)
    return 0


def _botocore() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", sys.modules["botocore"].__version__)[:3]))


def _answer(error: Exception) -> tuple[int, str]:
    """The HTTP status and the service's own code behind an error, or (0, "")."""
    # adlfs's listings raise in a handler, without naming the cause.
    handled = error.__context__ if isinstance(error, FileNotFoundError) else None
    for link in (error, error.__cause__ or handled):
        response = getattr(link, "response", None)
        if isinstance(response, dict):  # botocore
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return status, response.get("Error", {}).get("Code") or ""
        status = getattr(link, "status_code", None) or getattr(link, "code", None)  # Azure, gcsfs
        if isinstance(status, int):
            code = getattr(link, "error_code", None)
            return status, getattr(code, "value", code) or ""
    return 0, ""


def _is_forbidden(error: Exception) -> bool:
    """gcsfs gives a 403 as a plain OSError, which only its text tells from others."""
    return isinstance(error, PermissionError) or (
        type(error) is OSError and str(error).startswith("Forbidden: ")
    )


def _fault(error: Exception) -> int:
    status, code = _answer(error)
    # 409 is what S3 tells the second of two conditional writes that overlap.
    if status in (408, 409, 429) or status >= 500 or code == "RequestTimeout":
        return _core.PASSING
    if status or isinstance(error, _Refused) or _is_forbidden(error):
        return _core.REQUEST
    return _core.LASTING if "Credential" in type(error).__name__ else _core.PASSING


_backends: "weakref.WeakSet[Backend]" = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    for backend in _backends:
        backend._after_fork()


os.register_at_fork(after_in_child=_after_fork)
