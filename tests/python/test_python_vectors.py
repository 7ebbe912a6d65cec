"""The frozen vectors, through the package."""

import json

import msgpack
import pytest

import plankey

SET, RECORD = msgpack.ExtType(1, b"\0"), msgpack.ExtType(2, b"\0")


class Inexpressible(Exception):
    """Python would merge two keys, or cannot hash one."""


class Pairs(list):
    pass


def to_python(item, frozen=False):
    """Builds the value from what Python's msgpack reads, without plankey.decode."""
    if isinstance(item, msgpack.ExtType):
        return int.from_bytes(item.data, "big") * (1 if item.code == 3 else -1)
    if isinstance(item, Pairs):
        value = {to_python(name, True): to_python(part) for name, part in item}
        if frozen or len(value) < len(item):
            raise Inexpressible
        return value
    if not isinstance(item, list):
        return item
    if item[:1] == [SET]:
        members = [to_python(part, True) for part in item[1:]]
        if len(set(members)) < len(set(map(repr, members))):
            raise Inexpressible
        return frozenset(members)
    if item[:1] == [RECORD]:
        return plankey.Record(item[1], to_python(item[2]))
    return tuple(to_python(part, frozen) for part in item)


@pytest.fixture
def vectors(root):
    return lambda name: json.loads((root / "tests/vectors" / name).read_text())


def test_values(vectors):
    replayed = 0
    for vector in vectors("values.json"):
        canonical, source = bytes.fromhex(vector["canonical"]), bytes.fromhex(vector["msgpack"])
        try:
            value = to_python(
                msgpack.unpackb(source, object_pairs_hook=Pairs, strict_map_key=False)
            )
        except Inexpressible:
            with pytest.raises(plankey.InvalidError, match="in Python"):
                plankey.decode(canonical)
            continue
        assert plankey.encode(value) == canonical, vector["name"]
        assert plankey.encode(plankey.decode(canonical)) == canonical, vector["name"]
        assert plankey.key(value).hex() == vector["key"]
        assert plankey.hash_sha256_to_int(value) == int(vector["key"], 16)
        replayed += 1
    assert replayed > len(vectors("values.json")) - 10


def test_long_values(vectors):
    makers = {
        "string": lambda n: "a" * n,
        "bytes": lambda n: b"a" * n,
        "array": lambda n: list(range(n)),
        "map": lambda n: dict.fromkeys(reversed(range(n))),
    }
    for vector in vectors("long-values.json"):
        assert plankey.key(makers[vector["type"]](vector["length"])).hex() == vector["key"]


def test_contexts_and_the_frozen_cache(vectors, root):
    stored = vectors("contexts.json")[0]
    context = json.loads((root / "tests" / stored["file"]).read_text())
    assert not plankey.diff_contexts(context, bytes.fromhex(stored["canonical"]))
    for secret in (None, "the-frozen-vectors-secret"):
        cache = plankey.Cache(root / "tests/vectors/cache-v1", mode="read-only", secret=secret)
        assert cache.explain(context).finding == "hit"
        assert plankey.decode(cache.get(stored["key"]))["format"] == "plan/1"
