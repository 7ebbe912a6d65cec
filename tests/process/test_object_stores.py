"""What S3, Google Cloud Storage and Azure each do in a way of their own."""

import os
import subprocess
import sys

import boto3
import pytest
from servers import S3Store
from stand_ins import Azure, Google, SignIn, serving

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


def test_an_s3_server_may_reject_checksum_headers(s3):
    cache = plankey.Cache(S3Store(s3, "nochecksums").url, timeout=60)
    assert cache.put(1, b"plan") and cache.get(1) == b"plan"


def test_a_server_that_answers_everything_is_given_up_at_once(cloud):
    context = {"planner": {"name": "planner", "version": "1"}, "inputs": 1}
    with serving(SignIn) as server:
        cloud(server.server_port)
        cache = plankey.Cache("s3://plans/cache", timeout=60)
        outcome = cache.plan(context, lambda: {"value": 1})
        assert outcome.plan == {"value": 1} and "an answer for every name" in outcome.reason
        for call in (cache.get, cache.remove, lambda key: cache.put(key, b"plan")):
            with pytest.raises(plankey.StoreError, match="an answer for every name"):
                call(1)
        assert set(server.requests) == {"GET"} and len(server.requests) < 12


def test_an_azure_container_is_no_credential():
    url = "abfs://plans@account.dfs.core.windows.net/cache"
    assert plankey.Cache(url).location.endswith("/cache")  # opening contacts nothing
    with pytest.raises(plankey.InvalidError, match="takes no credentials"):
        plankey.Cache(url.replace("@", ":secret@"))


# gRPC does not follow the emulator's address, so no channel may be made at all.
JOB = """
import os, sys
import grpc, grpc.aio, plankey, pytest

def no_channel(*arguments, **options):
    os._exit(7)

for module in (grpc, grpc.aio):
    module.secure_channel = module.insecure_channel = no_channel

def cache(bucket):
    return plankey.Cache(f"{sys.argv[1]}://{bucket}/team", timeout=60)

plans, context = cache("plans"), {"planner": {"name": "planner", "version": "1"}, "inputs": 1}
assert plans.get(1) is None and plans.put(1, b"plan") and not plans.put(1, b"another")
assert [plans.plan(context, lambda: {"value": 1}).hit for _ in range(2)] == [False, True]
assert len(plans.list()) == 3 and plans.remove(1) and plans.get(1) is None
assert plans.get(2) is None and plans.remove(2)  # an empty object is damage
with pytest.raises(plankey.StoreError, match="records no uses"):
    plans.gc(max_age=3600)
assert plans.gc(max_size=1).removed_entries == 1

for call in (lambda: cache("absent").get(1), cache("absent").list):
    with pytest.raises(plankey.StoreError, match=" absent does not exist"):
        call()
reader = cache("reader")
with pytest.raises(plankey.StoreError, match="Forbidden|refused: AuthorizationPermissionMismatch"):
    reader.put(1, b"plan")
assert reader.get(1) is None  # the refusal started no pause
"""


@pytest.mark.parametrize(("scheme", "handler"), [("gs", Google), ("az", Azure)])
def test_the_client_that_users_get(cloud, scheme, handler):
    with serving(handler) as server:
        server.objects[f"team/plankey-v1/00/{plankey.Key(2).hex()}.0"] = b""
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AZURE_", "GCSFS_", "GOOGLE_"))
        }
        env |= {
            "STORAGE_EMULATOR_HOST": f"http://{server.address}",
            "FSSPEC_GS_TOKEN": "anon",
            "FSSPEC_GCS_TOKEN": "anon",
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": server.address,
            "GCE_METADATA_IP": server.address,
            "grpc_proxy": f"http://{server.address}",
            "AZURE_STORAGE_CONNECTION_STRING": "AccountName=account;AccountKey=ZHVtbXk=;"
            f"BlobEndpoint=http://{server.address}/account",
        }
        subprocess.run([sys.executable, "-c", JOB, scheme], env=env, check=True)
        assert server.objects == {}
