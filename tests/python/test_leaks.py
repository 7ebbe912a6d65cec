"""No call into the extension keeps or loses a reference, or keeps memory, even when it fails."""

import contextlib
import ctypes
import dataclasses
import enum
import gc
import json
import sys

import numpy as np
import pytest

import plankey
from plankey import Cache, Key, Record

ROUNDS = 100


@dataclasses.dataclass
class Pair:
    first: object
    second: object = None


@dataclasses.dataclass(slots=True)
class Slotted:
    first: object


class Side(enum.Enum):
    LEFT = 1


class Failing:
    def __plankey__(self):
        raise KeyError


class Heap(ctypes.Structure):
    """glibc's struct mallinfo2, in which the eighth number is the bytes in use."""

    _fields_ = (("numbers", ctypes.c_size_t * 10),)


def measure(watched):
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    gc.collect()
    return sys.getallocatedblocks(), mallinfo().numbers[7], *map(sys.getrefcount, watched)


def check(calls, watched, rounds=ROUNDS):
    def run():
        for _ in range(rounds):
            for call in calls:
                with contextlib.suppress(plankey.Error, KeyError, TypeError):
                    call()

    watched = [*watched, None, True, False, Key, Record, plankey.InvalidError]
    gc.freeze()  # spares each collection the objects of other tests
    try:
        # Caches and free lists fill at first, while a leak grows in every run.
        for _ in range(6):
            before = measure(watched)
            run()
            changes = [new - old for new, old in zip(measure(watched), before, strict=True)]
            blocks, heap, *references = changes
            if heap < rounds * 16 and max(blocks, *map(abs, references)) < rounds / 2:
                return
    finally:
        gc.unfreeze()
    pytest.fail(f"{rounds} rounds took {blocks} blocks, {heap} bytes and references {references}")


TEXT, NUMBER, LIST = "some text", 2**80, [1.5]
ARRAY, EXTRA = np.arange(6).reshape(2, 3).T, Pair(LIST)
EXTRA.third = TEXT
CYCLE = [LIST]
CYCLE.append(CYCLE)
GOOD = [
    {TEXT: LIST, "b": (None, True, False)},
    {1: NUMBER, (TEXT,): -NUMBER, frozenset([TEXT]): {b"x", 2}},
    [Pair(LIST, TEXT), Pair(NUMBER, Slotted(LIST)), EXTRA, Side.LEFT, Record(TEXT, LIST)],
    [ARRAY, np.float32(1), Key(1), bytearray(2), 1j],
]
BAD = [
    [TEXT, Pair(LIST, object())],
    {"\ud800": LIST},
    [Failing(), LIST],
    CYCLE,
    Record("\ud800", LIST),
]
WATCHED = [
    TEXT,
    NUMBER,
    LIST,
    ARRAY,
    EXTRA,
    CYCLE,
    Pair,
    Slotted,
    Pair.__dataclass_fields__["first"].name,
    *GOOD,
    *BAD,
]


def test_the_check_sees_a_leak():
    kept, malloc = [], ctypes.CDLL(None).malloc
    for leak in (lambda: kept.append(LIST), lambda: kept.append({}), lambda: malloc(16)):
        with pytest.raises(pytest.fail.Exception):
            check([leak], [LIST], rounds=1000)


@pytest.mark.parametrize("function", [plankey.encode, plankey.key, plankey.hash_sha256_to_int])
def test_writing(function):
    calls = [lambda value=value: function(value) for value in GOOD + BAD]
    check([*calls, lambda: function({str(object()): 1})], WATCHED)


def test_reading_and_keys():
    inputs = [*map(plankey.encode, GOOD), *map(bytes.fromhex, ["8201c0c3c0", "918180c0", "cc01"])]
    one = Key(NUMBER)
    calls = [lambda data=data: plankey.decode(memoryview(data)) for data in inputs]
    calls += [lambda form=form: Key(form) for form in (one, NUMBER, -1, TEXT, b"", LIST)]
    calls += [lambda: (repr(one), int(one), one.u64(), one.__reduce__(), one < one, one == 1)]
    calls += [lambda: plankey.checksum(inputs[0]), lambda: plankey.diff(GOOD[0], GOOD[1])]
    check(calls, [*inputs, one, NUMBER, NotImplemented])


def test_the_cache(tmp_path):
    cache, data = Cache(tmp_path), bytes(100)

    def compute():
        return data

    calls = [
        lambda: cache.get(1),
        lambda: cache.get_or_compute(1, Failing().__plankey__),
        lambda: cache.get_or_compute(1, lambda: TEXT),
        lambda: cache.get_or_compute(1, compute, label=TEXT),
        lambda: (cache.put(1, data), cache.get(1)),
        lambda: (cache.list(), cache.stats(), cache.gc(), cache.remove(1)),
        lambda: Cache(tmp_path).get(TEXT),
        lambda: Cache(tmp_path, secret=b"short"),
    ]
    check(calls, [data, TEXT, compute, cache, cache._handle])


def test_contexts(samples, cli, tmp_path):
    files = [samples / f"criteo-8x80g.{part}.json" for part in ("context", "plan")]
    cli("put", *files)
    cache, context = Cache(tmp_path / "cache"), json.loads(files[0].read_text())
    a, b = plankey.encode(context), plankey.encode(context | {"batch_size": 1})
    calls = [lambda: cache.explain(b), lambda: cache.explain(b"\x80")]
    calls += [lambda: plankey.diff_contexts(a, b), lambda: plankey.diff_contexts(a, b"\x80")]
    check(calls, [a, b], rounds=200)


def test_plans(tmp_path, caplog):
    caplog.set_level("ERROR", "plankey")  # pytest keeps the records
    cache = Cache(tmp_path)
    source = {"planner": {"name": "p", "version": "1"}, "inputs": TEXT, "budgets": {"gpu": 8}}
    context, plan = plankey.Context(source), {"value": [TEXT], "usage": {"gpu": 1}}
    calls = [
        lambda: cache.plan(lambda: context, lambda: plan, request=source).plan,
        lambda: cache.plan(context, lambda: plan, accept=lambda _: TEXT),
        lambda: cache.plan(context, lambda: plan, accept=lambda _: {}[0]),
        lambda: cache.plan(source | {"inputs": 1}, lambda: TEXT),
        lambda: cache.plan(lambda: TEXT, lambda: plan),
        lambda: (context.key(), bytes(context), context.check(plan), context.check({})),
    ]
    check(calls, [source, context, plan, TEXT, cache, cache._handle], rounds=200)
