"""The one-pass reader of table plans agrees with the general one."""

import sys

import msgpack
import pytest

import plankey
from plankey import _placed


class Metadata:
    __slots__ = ("placement", "shard_offsets", "shard_sizes")


class Device:
    pass


def read(data, device_state=lambda rank: {"rank": rank}):
    return _placed.read_tables(data, "replicated", Metadata, Device, device_state)


@pytest.fixture
def data(small, small_plan, tmp_path):
    small_plan["params"] = {"note": [1.5]}
    small_plan["tables"][0]["params"] = {"é": None}
    with plankey.Cache(tmp_path) as cache:
        return cache.plan(small, lambda: small_plan).data


def variants(data):
    yield data
    for at, byte in enumerate(data):
        yield data[:at]
        for other in {0, 0x80, 0x91, 0xCF, 0xDC, 0xFF, byte ^ 1} - {byte}:
            yield data[:at] + bytes([other]) + data[at + 1 :]


def test_every_changed_byte_and_every_cut(small, data):
    context, valid = plankey.Context(small), 0
    for variant in variants(data):
        try:
            context.check(variant)
        except plankey.UnfitError:
            pass
        except plankey.InvalidError:
            with pytest.raises(plankey.InvalidError):
                read(variant)
            continue
        valid += 1
        expected = msgpack.unpackb(variant, strict_map_key=False)
        producer, _, tables = read(variant)
        assert producer == expected.get("producer")
        for table, (fqn, kind, kernel, _, ranks, shards) in zip(
            expected["tables"], tables, strict=True
        ):
            assert [fqn, kind, kernel] == [
                table[k] for k in ("fqn", "sharding_type", "compute_kernel")
            ]
            assert ranks == [shard["rank"] for shard in table["shards"]]
            found = [(s.placement.rank, s.shard_offsets, s.shard_sizes) for s in shards]
            assert found == [(s["rank"], s["offset"], s["size"]) for s in table["shards"]]
    assert valid > 100


def test_nothing_leaks_when_it_succeeds_or_fails(data):
    held = object()

    def failing(rank):
        return {"held": held, "share": 1 / (1 - rank)}

    before = sys.getrefcount(held), sys.getrefcount(Metadata), sys.getrefcount(Device)
    read(data, lambda rank: {"held": held})
    with pytest.raises(ZeroDivisionError):
        read(data, failing)
    assert (sys.getrefcount(held), sys.getrefcount(Metadata), sys.getrefcount(Device)) == before
