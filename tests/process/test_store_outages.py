"""Servers that fail, as the Python package and its command meet them."""

import signal
import socket
import subprocess
import sys
import threading
import time

import pytest
from servers import PASSWORD, Redis, S3Store, free_port

import plankey

KEY = plankey.key("outage")
TIMEOUT = 1
SLACK = 5  # for a busy machine


def assert_outage(url, cause, caplog, timeout=60):
    """A put fails for that cause, and a computation still gives its result."""
    cache = plankey.Cache(url, timeout=timeout)
    start = time.monotonic()
    with pytest.raises(plankey.StoreError, match=cause) as failure:
        cache.put(KEY, b"plan")
    assert time.monotonic() - start < timeout + SLACK
    assert str(failure.value).startswith(cache.location.partition("?")[0] + ": ")
    assert cache.get_or_compute(KEY, lambda: b"plan") == b"plan"
    assert "not cached" in caplog.text
    assert PASSWORD not in f"{failure.value}{caplog.text}{cache!r}"
    return cache


def test_redis_is_down(caplog):
    assert_outage(f"redis://:{PASSWORD}@127.0.0.1:{free_port()}", "Connection refused", caplog)


def test_redis_rejects_the_password(redis, caplog):
    assert_outage(redis.url.replace("@", "-not@"), "rejected the user name or password", caplog)


def test_redis_is_out_of_memory(caplog):
    with Redis() as server:
        server.ask("CONFIG", "SET", "maxmemory", 1)
        assert assert_outage(server.url, "OOM", caplog).get(KEY) is None


def test_redis_dies_during_the_computation():
    with Redis() as server:
        cache = plankey.Cache(server.url + "?lease=100ms")
        assert cache.get_or_compute(KEY, lambda: server.kill() or time.sleep(0.2) or b"p") == b"p"


@pytest.fixture
def silent(cloud):
    """A port that accepts and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cloud(listener.getsockname()[1])
        yield listener


@pytest.mark.parametrize("url", ["redis://127.0.0.1:{}", "s3://bucket/plans"])
def test_a_server_never_answers(url, silent, caplog):
    assert_outage(url.format(silent.getsockname()[1]), "timed out", caplog, TIMEOUT)
    assert "not tried again" in caplog.text


@pytest.mark.parametrize("exception", [KeyboardInterrupt, TimeoutError])
def test_a_signal_handlers_exception_ends_a_wait_for_an_object_store(exception, silent):
    def handler(*_):
        raise exception("the program's own")

    def interrupt():
        with silent.accept()[0]:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            finished.wait()

    finished = threading.Event()
    before = signal.signal(signal.SIGUSR1, handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(exception, match="program's own"):
            plankey.Cache("s3://bucket", timeout=300).get_or_compute(KEY, pytest.fail)
    finally:
        finished.set()
        signal.signal(signal.SIGUSR1, before)


def test_s3_is_down(cloud, caplog):
    assert_outage("s3://bucket", "Could not connect", caplog)


def test_s3_lacks_the_bucket(s3, caplog):
    assert_outage("s3://no-such-bucket", "NoSuchBucket", caplog)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("broken", "InternalError"), ("denied", "s3:ListBucket"), ("full", "QuotaExceeded")],
)
def test_s3_refuses(s3, fault, cause, caplog):
    assert_outage(S3Store(s3, fault).url, cause, caplog)
    assert "as arranged for *** at http://ann:***@127.0.0.1/" in caplog.text
    assert ("not tried again" in caplog.text) == (fault == "broken")


@pytest.mark.parametrize("fault", ["conflict", "busy", "unconditional"])
def test_s3_gets_there_in_the_end(s3, fault):
    cache = plankey.Cache(S3Store(s3, fault).url, timeout=60)
    assert cache.put(KEY, b"first")
    assert not cache.put(KEY, b"second")
    assert cache.get(KEY) == b"first"


def hang_up_on_writes(listener):
    """Says that nothing is stored, and closes the connection on an upload without reading it."""
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            return
        with connection:
            if connection.recv(4096).startswith(b"GET"):
                connection.sendall(b"HTTP/1.1 404 x\r\nContent-Length: 0\r\n\r\n")
            else:
                connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                connection.recv(4096)


def test_s3_hangs_up_in_mid_write_where_sigpipe_is_fatal(silent):
    threading.Thread(target=hang_up_on_writes, args=(silent,), daemon=True).start()
    script = """if True:
        import signal, plankey
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            plankey.Cache("s3://bucket", timeout=60).put(plankey.key(1), bytes(32 << 20))
        except plankey.StoreError:
            print("store failure")
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "store failure\n", "")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"s3://key:{PASSWORD}@bucket", "takes no credentials"),
        (f"s3://key:{PASSWORD}/x@bucket", "ambiguous"),
        (f"s3://bucket?secret={PASSWORD}", "takes no credentials"),
        ("s3:///plans", "names no bucket"),
        ("s3:/bucket/plans", "mistyped URL"),
        ("s3://bucket/%ff", "utf-8"),
        ("nonesuch://bucket", "neither plankey nor fsspec knows"),
    ],
)
def test_bad_urls_are_refused(url, cause, cloud):
    with pytest.raises(plankey.InvalidError, match=cause) as failure:
        plankey.Cache(url)
    assert PASSWORD not in str(failure.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(plankey.InvalidError, match=r"pip install 'plankey\[gcs\]'"):
        plankey.Cache("gs://bucket")
