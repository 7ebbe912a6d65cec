"""What S3, Google Cloud Storage and Azure each do in a way of their own."""

import http.server
import os
import subprocess
import sys
import threading

import boto3
import pytest
from servers import S3Store

import plankey


def test_an_old_botocore_reads_and_refuses_to_write(s3, monkeypatch):
    cache = plankey.Cache(S3Store(s3).url, timeout=60)
    cache.put(1, b"plan")
    monkeypatch.setattr("botocore.__version__", "1.34.162")
    with pytest.raises(plankey.StoreError, match=r"botocore 1\.34\.162 cannot .* 1\.35\.2"):
        cache.put(2, b"plan")
    assert (cache.get(1), cache.get(2)) == (b"plan", None)


def test_a_directory_bucket_is_listed_by_folder(s3, monkeypatch):
    monkeypatch.setenv("AWS_S3_DISABLE_EXPRESS_SESSION_AUTH", "true")  # the server has no sessions
    s3 = boto3.Session().client("s3")
    cache = plankey.Cache(S3Store(s3, ending="--use1-az4--x-s3").url, timeout=60)
    keys = [plankey.Key(start * 16) for start in ("abcd", "abef", "1234")]
    for key in keys:
        cache.put(key, b"plan")
    assert [[entry.key for entry in cache.list(start)] for start in ("a", "abc")] == [
        keys[:2],
        keys[:1],
    ]


def test_an_azure_container_is_no_credential():
    with pytest.raises(plankey.InvalidError, match=r"abfs:// needs `pip install"):
        plankey.Cache("abfs://plans@account.dfs.core.windows.net/cache")
    with pytest.raises(plankey.InvalidError, match="takes no credentials"):
        plankey.Cache("abfs://plans:secret@account.dfs.core.windows.net/cache")


class Google(http.server.BaseHTTPRequestHandler):
    """The bucket `reader` is empty and refuses writes and listings. There is no other."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length") or 0))
        denied = "/b/reader/" in self.path and "/o/" not in self.path
        self.send_response(403 if denied else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *_):
        pass


GOOGLE_JOB = """
import plankey, pytest

with pytest.raises(plankey.StoreError, match="the bucket absent does not exist"):
    plankey.Cache("gs://absent/plans", timeout=60).get(1)
cache = plankey.Cache("gs://reader/plans", timeout=60)
with pytest.raises(plankey.StoreError, match="Forbidden"):
    cache.put(1, b"plan")
assert cache.get(1) is None  # the refusal started no pause
"""


def test_gcsfs_tells_a_missing_bucket_and_a_refusal_apart(cloud):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Google) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        # Anonymous, and without the gRPC client, so that nothing but this server is contacted.
        env = {
            "STORAGE_EMULATOR_HOST": f"http://{address}",
            "FSSPEC_GS_TOKEN": "anon",
            "FSSPEC_GCS_TOKEN": "anon",
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": address,
            "GCE_METADATA_IP": address,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }
        subprocess.run([sys.executable, "-c", GOOGLE_JOB], env=os.environ | env, check=True)
        server.shutdown()
