"""Real servers on loopback, and the `store` fixture, which is each kind of store in turn.

To try other servers, put another redis-server first on PATH, or set TESTS_S3_ENDPOINT to
http://127.0.0.1:PORT.
"""

import itertools
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

PASSWORD = "hunter2-is-secret"
serial = itertools.count()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Redis:
    """A server with a password, on a port and a Unix socket."""

    def __init__(self, *settings):
        self._settings = settings

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="plankey-", dir="/tmp")  # a short path
        self._socket = f"{self._folder.name}/redis.sock"
        for _ in range(5):  # another process may take the port first
            self.port = free_port()
            if self._start():
                self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
                self.unix_url = f"redis+unix://:{PASSWORD}@{self._socket}"
                return self
        raise RuntimeError("redis-server does not start")

    def _start(self):
        settings = ["--bind", "127.0.0.1", "--port", str(self.port), "--unixsocket", self._socket]
        self.process = subprocess.Popen(
            ["redis-server", *settings, "--requirepass", PASSWORD, "--save", "", *self._settings],
            cwd=self._folder.name,
            stdout=subprocess.DEVNULL,
        )
        while self.process.poll() is None:
            try:
                return self.ask("PING") == b"PONG"
            except OSError:
                time.sleep(0.005)
        return False

    def __exit__(self, *exception):
        self.kill()
        self._folder.cleanup()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ask(self, *command):
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
            connection.connect(self._socket)
            for words in (("AUTH", PASSWORD), command):
                words = [w if isinstance(w, bytes) else str(w).encode() for w in words]
                request = b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)
                connection.sendall(b"*%d\r\n%s" % (len(words), request))
                reply = self._read(replies)
            return reply

    def _read(self, replies):
        kind, text = replies.read(1), replies.readline().strip()
        assert kind != b"-", text
        if kind == b"$":
            return None if text == b"-1" else replies.read(int(text) + 2)[:-2]
        return [self._read(replies) for _ in range(int(text))] if kind == b"*" else text


# Each kind of store has a `url`, and reaches its objects behind the cache's back.


class DirectoryStore:
    def __init__(self, root, scheme=""):
        self.root = root
        self.url = f"{scheme}{root}"

    def names(self):
        files = self.root.glob("plankey-v*/*/*")
        return sorted(str(file.relative_to(self.root)) for file in files)

    def read(self, name):
        return (self.root / name).read_bytes()

    def write(self, name, data):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(data)


class RedisStore:
    def __init__(self, server, url):
        self.server = server
        self.prefix = f"test{next(serial)}:"
        self.url = f"{url}?prefix={self.prefix}"

    def names(self):
        keys = self.server.ask("KEYS", f"{self.prefix}*")
        names = (key.decode().removeprefix(self.prefix) for key in keys)
        return sorted(name for name in names if ":" not in name)

    def read(self, name):
        return self.server.ask("GET", self.prefix + name)

    def write(self, name, data):
        self.server.ask("SET", self.prefix + name, data)


class S3Store:
    ROOT = "team a/plans/"

    def __init__(self, client, fault="plain", ending=""):
        self.client = client
        self.bucket = f"{fault}-{os.getpid()}-{next(serial)}{ending}"
        self.url = f"s3://{self.bucket}/{self.ROOT}"
        client.create_bucket(Bucket=self.bucket)

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        keys = (found["Key"] for page in pages for found in page.get("Contents", []))
        return sorted(key.removeprefix(self.ROOT) for key in keys)

    def read(self, name):
        return self.client.get_object(Bucket=self.bucket, Key=self.ROOT + name)["Body"].read()

    def write(self, name, data):
        self.client.put_object(Bucket=self.bucket, Key=self.ROOT + name, Body=data)


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3_endpoint():
    if endpoint := os.environ.get("TESTS_S3_ENDPOINT"):
        yield endpoint
        return
    python = Path(sys.prefix, "bin/python")  # never the sanitized one
    command = [python, Path(__file__).with_name("s3_server.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=cloud_environment(free_port())
    ) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


def cloud_environment(port):
    """This process's environment, but for its cloud settings, which lead only to that port."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "FSSPEC_")) and not name.lower().endswith("_proxy")
    }
    return kept | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_CONFIG_DIR": "/nonexistent",
    }


@pytest.fixture
def cloud(monkeypatch):
    """Points cloud clients, here and in children, at a loopback port: at first, a closed one."""

    def point_at(port):
        wanted = cloud_environment(port)
        for name in os.environ.keys() - wanted.keys():
            monkeypatch.delenv(name)
        for name in wanted.items() - os.environ.items():
            monkeypatch.setenv(*name)

    # These stay after the test, since a try that timed out may still be running then.
    os.environ.update(
        (name, value) for name, value in cloud_environment(free_port()).items() if "AWS_" in name
    )
    point_at(free_port())
    import fsspec.config

    monkeypatch.setattr(fsspec.config, "conf", {})
    return point_at


@pytest.fixture
def s3(s3_endpoint, cloud):
    """A boto3 client of the S3 server, which plankey now uses too."""
    import boto3

    cloud(s3_endpoint.rpartition(":")[2])
    return boto3.client("s3")


@pytest.fixture(params=["directory", "redis", "redis-socket", "s3", "fsspec"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANKEY_TIMEOUT", "60")
    if request.param == "s3":
        return S3Store(request.getfixturevalue("s3"))
    if request.param.startswith("redis"):
        server = request.getfixturevalue("redis")
        return RedisStore(server, server.url if request.param == "redis" else server.unix_url)
    # fsspec's own local file system stands for every back end that is not S3.
    return DirectoryStore(tmp_path / "store", "local://" if request.param == "fsspec" else "")
