"""plankey's formats as docs/spec.md states them, with nothing but the standard library."""

import hashlib
import math
import struct
from typing import Any, NamedTuple


class Set(NamedTuple):
    items: list


class Record(NamedTuple):
    name: str
    value: Any


class Map(NamedTuple):
    """For keys that a dict cannot hold."""

    pairs: list


def head(size, fix, fix_count, tags):
    if size < fix_count:
        return bytes([fix + size])
    width, tag = next((w, t) for w, t in zip((1, 2, 4), tags, strict=True) if t and size < 256**w)
    return bytes([tag]) + size.to_bytes(width, "big")


def array(parts):
    return head(len(parts), 0x90, 16, (0, 0xDC, 0xDD)) + b"".join(parts)


def integer(n):
    if -32 <= n < 128:
        return n.to_bytes(1, "big", signed=True)
    for i, width in enumerate((1, 2, 4, 8)):
        if -(256**width) // 2 <= n < 256**width:
            return bytes([(0xD0 if n < 0 else 0xCC) + i]) + n.to_bytes(width, "big", signed=n < 0)
    digits = abs(n).to_bytes((abs(n).bit_length() + 7) // 8, "big")
    fixed = {8: b"\xd7", 16: b"\xd8"}.get(len(digits))
    return (fixed or head(len(digits), 0, 0, (0xC7, 0xC8, 0xC9))) + bytes([3 + (n < 0)]) + digits


def single(x):
    try:
        return struct.unpack(">f", struct.pack(">f", x))[0]
    except OverflowError:
        return math.copysign(math.inf, x)


def encode(v):
    if v is None or isinstance(v, bool):
        return {None: b"\xc0", False: b"\xc2", True: b"\xc3"}[v]
    if isinstance(v, int):
        return integer(v)
    if isinstance(v, float):
        if math.isnan(v):
            return b"\xca\x7f\xc0\x00\x00"
        return b"\xca" + struct.pack(">f", v) if single(v) == v else b"\xcb" + struct.pack(">d", v)
    if isinstance(v, str):
        return head(len(v.encode()), 0xA0, 32, (0xD9, 0xDA, 0xDB)) + v.encode()
    if isinstance(v, bytes):
        return head(len(v), 0, 0, (0xC4, 0xC5, 0xC6)) + v
    if isinstance(v, Set):
        return array([b"\xd4\x01\x00", *sorted({encode(item) for item in v.items})])
    if isinstance(v, Record):
        return array([b"\xd4\x02\x00", encode(v.name), encode(v.value)])
    if isinstance(v, list):
        return array([encode(item) for item in v])
    pairs = sorted(encode(k) + encode(x) for k, x in (v.pairs if isinstance(v, Map) else v.items()))
    return head(len(pairs), 0x80, 16, (0, 0xDE, 0xDF)) + b"".join(pairs)


def key(value):
    return hashlib.sha256(encode(value)).hexdigest()


def by_value(v, perf=False):
    """The number rules, on what JSON has."""
    if isinstance(v, dict):
        return {name: by_value(item, perf) for name, item in v.items()}
    if isinstance(v, list):
        return [by_value(item, perf) for item in v]
    if isinstance(v, bool) or not isinstance(v, int | float):
        return v
    if isinstance(v, int) and not -(2**63) <= v < 2**64:
        if abs(v) >= 2**1024 - 2**970 or float(v) != v:
            return v
        v = float(v)
    if perf:
        v = single(float(v))
    whole = isinstance(v, float) and v.is_integer() and -(2**63) <= v < 2**64
    return int(v) if whole else v


def step(x):
    if x < 64:
        return x
    s = 1 << (x.bit_length() - 6)
    return (3 * x + s) // (3 * s) * s


def fold(shards):
    runs, last = [], None
    for shard in shards:
        size, offset = shard["size"], shard["offset"]
        storage = [shard["storage"][tier] for tier in ("hbm", "ddr", "ssd")]
        perf = by_value(shard.get("perf") or {}, perf=True)
        run = runs[-1] if runs else None
        alike = run and encode([run[1], run[4], run[5]]) == encode([size, storage, perf])
        delta = alike and [a - b for a, b in zip(offset, last, strict=True)]
        if alike and (run[0] == 1 or run[3] == delta):
            run[0], run[3] = run[0] + 1, delta
        else:
            runs.append([1, size, offset, [0] * len(size), storage, perf])
        last = offset
    return runs


def reduce_general_context(source):
    budgets = by_value(source.get("budgets") or {})
    return {
        "format": "general-context/1",
        "planner": by_value(source["planner"]),
        "inputs": source["inputs"],
        "budgets": {name: step(size) for name, size in budgets.items()},
    }


def reduce_context(source):
    if "inputs" in source:
        return reduce_general_context(source)
    c = by_value(source)
    for part, memories in (("topology", "devices"), ("reservation", "available")):
        c[part]["params"] = c[part].get("params") or {}
        c[part][memories] = [{t: step(x) for t, x in m.items()} for m in c[part][memories]]
    c["constraints"] = c.get("constraints") or {}
    for fields in c["constraints"].values():
        for name in ("sharding_types", "compute_kernels"):
            if isinstance(fields.get(name), list):
                fields[name] = Set(fields[name])
    options = {table["fqn"]: [] for table in c["tables"]}
    for option in c["search_space"]:
        options[option["fqn"]].append(
            {
                "sharding_type": option["sharding_type"],
                "compute_kernel": option["compute_kernel"],
                "params": option.get("params") or {},
                "runs": fold(option["shards"]),
            }
        )
    ordered = c["planner"].get("option_order_matters", True)
    c["search_space"] = [items if ordered else Set(items) for items in options.values()]
    return {**c, "format": "context/1"}
