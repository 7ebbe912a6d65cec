"""docs/spec-tensors.md as a program. It shares no code with the library."""

import ctypes
import hashlib

import msgpack

FORMAT = "fingerprint/1"
H = int.from_bytes(hashlib.sha256(FORMAT.encode()).digest()[:16], "little")


def multiply(a, b):
    product = 0
    while b:
        product ^= a * (b & 1)
        a, b = a << 1 ^ (a >> 127) * (1 << 128 | 0x87), b >> 1
    return product


def block_sum(contents):
    total = 0
    for start in reversed(range(0, len(contents), 16)):
        total = multiply(total ^ int.from_bytes(contents[start : start + 16], "little"), H)
    return total.to_bytes(16, "little")


def in_order(entries):
    return dict(sorted(entries.items(), key=lambda entry: msgpack.packb(entry[0])))


def sha256(data):
    return hashlib.sha256(data).digest()


def xxh3_128(data):
    class Halves(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = Halves
    halves = function(data, ctypes.c_size_t(len(data)))
    return (halves.high << 64 | halves.low).to_bytes(16, "big")


def record_digest(dtype, shape, contents, algorithm):
    """With sha256 it is the tensor's key."""
    fields = in_order({"dtype": dtype, "shape": shape, algorithm.__name__: algorithm(contents)})
    return algorithm(msgpack.packb([msgpack.ExtType(2, b"\0"), "tensor", fields])).hex()


def digest(dtype, shape, total):
    return sha256(msgpack.packb([FORMAT, dtype, shape, total])).hex()


def fingerprint(named):
    """Of a dict from names to (dtype, shape, sum)."""
    tensors = {
        name: in_order({"dtype": dtype, "shape": shape, "digest": digest(dtype, shape, total)})
        for name, (dtype, shape, total) in named.items()
    }
    return sha256(msgpack.packb([FORMAT, in_order(tensors)])).hex()
