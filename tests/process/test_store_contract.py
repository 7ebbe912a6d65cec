"""What a cache promises, on every kind of store."""

import ctypes
import ctypes.util
import hashlib
import hmac
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import PASSWORD, S3Store

import plankey

KEY = plankey.key("contract")
SECRET = b"the first team's secret"
OTHER_SECRET = b"the second team's secret"


def test_the_first_writer_wins_until_the_key_is_removed(store):
    first, second = plankey.Cache(store.url), plankey.Cache(store.url)
    assert first.get(KEY) is None
    assert first.list() == []
    assert not first.remove(KEY)
    assert first.put(KEY, b"first")
    assert not second.put(KEY, b"second")
    assert second.get_or_compute(KEY, pytest.fail) == b"first"
    assert store.names() == [f"plankey-v1/{KEY.hex()[:2]}/{KEY.hex()}.0"]
    assert second.remove(KEY)
    assert first.get(KEY) is None
    assert store.names() == []


def test_payloads_come_back_whole(store):
    cache = plankey.Cache(store.url)
    for size in (0, 1, 4096, 6 << 20):
        payload = random.Random(size).randbytes(size)
        assert cache.put(plankey.key(size), payload)
        assert cache.get(plankey.key(size)) == payload


def test_damage_is_a_miss_and_the_next_slot_takes_over(store):
    cache = plankey.Cache(store.url)
    cache.put(KEY, b"plan" * 100)
    (name,) = store.names()
    whole = store.read(name)
    for damaged in (b"", whole[:-1], whole + b"\0", whole.replace(b"planplan", b"planflan")):
        store.write(name, damaged)
        assert cache.get(KEY) is None
    assert cache.get_or_compute(KEY, lambda: b"again") == b"again"
    assert cache.get(KEY) == b"again"
    assert store.read(name) == damaged


def test_listing_and_eviction_leave_others_objects_alone(store):
    cache = plankey.Cache(store.url)
    keys = sorted(plankey.key(i) for i in range(25))
    foreign = ["plankey-v1/ab/notes.txt", f"plankey-v2/{KEY.hex()[:2]}/{KEY.hex()}.0"]
    for key in keys:
        cache.put(key, bytes(key))
    sizes = [len(store.read(name)) for name in store.names()]
    for name in foreign:
        store.write(name, b"someone else's")

    entries = cache.list()
    assert [(entry.key, entry.size) for entry in entries] == list(zip(keys, sizes, strict=True))
    assert all(abs(entry.used - time.time()) < 600 for entry in entries)
    for prefix in (keys[7].hex()[:length] for length in (1, 2, 3, 64)):
        wanted = [key for key in keys if key.hex().startswith(prefix)]
        assert [entry.key for entry in cache.list(prefix)] == wanted
    assert cache.gc(max_age=7200).removed_entries == 0
    assert cache.gc(max_size=1).removed_entries == len(keys)
    assert store.names() == foreign


# Not "fsspec": its local file system has no conditional write.
@pytest.mark.parametrize("store", ["directory", "redis", "redis-socket", "s3"], indirect=True)
def test_threads_that_race_agree(store):
    cache = plankey.Cache(store.url)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda i: cache.get_or_compute(KEY, lambda: b"%d" % i), range(8))
        assert len(set(results)) == 1
    assert len(store.names()) == 1


def test_a_read_only_cache_writes_nothing(store):
    cache = plankey.Cache(store.url, mode="read-only")
    assert cache.get_or_compute(KEY, lambda: b"plan") == b"plan"
    assert store.names() == []


def split(entry):
    """An entry's header and payload."""
    header_size = int.from_bytes(entry[8:12], "big")
    return plankey.decode(entry[16 : 16 + header_size]), entry[16 + header_size : -16]


def assemble(header, payload):
    """An entry with a right checksum, such as anyone who can write to the store could make."""

    class Digest(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    xxh128 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_128bits
    xxh128.restype, xxh128.argtypes = Digest, (ctypes.c_char_p, ctypes.c_size_t)
    parts = (plankey.encode(header), payload)
    body = b"".join([b"PLANKEY\1", *(len(part).to_bytes(4, "big") for part in parts), *parts])
    digest = xxh128(body, len(body))
    return body + (digest.high << 64 | digest.low).to_bytes(16, "big")


def signed(header, payload, secret):
    blank = assemble(header | {"signature": bytes(32)}, payload)[:-16]
    end = len(blank) - len(payload)
    signature = hmac.digest(secret, blank[: end - 32] + blank[end:], hashlib.sha256)
    return assemble(header | {"signature": signature}, payload)


def test_only_entries_signed_with_the_secret_are_served(store):
    cache = plankey.Cache(store.url, secret=SECRET)
    cache.put(KEY, b"true plan")
    (name,) = store.names()
    header, payload = split(store.read(name))
    assert signed(header, payload, SECRET) == store.read(name)

    unsigned = {field: value for field, value in header.items() if field != "signature"}
    for_another_key = signed(header | {"key": bytes(32)}, b"false plan", SECRET)
    forgeries = [
        assemble(unsigned, b"false plan"),
        assemble(header, b"false plan"),
        assemble(header | {"label": "false label"}, payload),
        assemble(header | {"signature": b""}, b"false plan"),
        assemble(header | {"signature": header["signature"][:31]}, payload),
        signed(header, b"false plan", OTHER_SECRET),
        for_another_key,
        assemble(split(for_another_key)[0] | {"key": bytes(KEY)}, b"false plan"),
    ]
    for forgery in forgeries:
        store.write(name, forgery)
        assert cache.get(KEY) is None
    assert cache.get_or_compute(KEY, lambda: b"true plan") == b"true plan"
    assert cache.get(KEY) == b"true plan"


def test_teams_with_different_secrets_share_a_store(store, tmp_path, monkeypatch):
    (tmp_path / "secret").write_bytes(SECRET + b"\n")
    caches = [plankey.Cache(store.url, secret=secret) for secret in (None, SECRET, OTHER_SECRET)]
    for team, cache in enumerate(caches):
        assert cache.put(KEY, b"team %d" % team)
    stored = b"".join(name.encode() + store.read(name) for name in store.names())
    assert not any(word in stored for word in (SECRET, OTHER_SECRET, PASSWORD.encode()))

    assert caches[0].gc(max_size=1).removed_entries == 1
    monkeypatch.setenv("PLANKEY_SECRET", OTHER_SECRET.decode())
    assert plankey.Cache(store.url).get(KEY) == b"team 2"
    monkeypatch.setenv("PLANKEY_SECRET_FILE", os.fspath(tmp_path / "secret"))
    assert plankey.Cache(store.url).get(KEY) == b"team 1"


def test_an_asynchronous_back_end_works_without_the_code_for_s3(s3):
    """The path that gs:// takes."""
    import fsspec
    import s3fs

    fsspec.register_implementation(
        "bucket", type("Bucket", (s3fs.S3FileSystem,), {"protocol": "bucket"}), clobber=True
    )
    cache = plankey.Cache(S3Store(s3).url.replace("s3:", "bucket:"), timeout=60)
    assert cache.list() == []
    assert cache.get_or_compute(KEY, lambda: b"plan") == cache.get(KEY) == b"plan"
    assert [entry.key for entry in cache.list()] == [KEY]
    assert cache.remove(KEY)
    assert cache.get(KEY) is None
