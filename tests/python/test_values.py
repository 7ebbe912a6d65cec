"""Built-in values: their bytes, their keys and the way back."""

import hashlib
import math
import os
import pickle
import random
import subprocess
import sys
import textwrap

import msgpack
import pytest

import plankey
from plankey import InvalidError, Key, Record, decode, encode, key

SIZES = [0, 1, 2, 3, 4, 7, 8, 9, 12, 13, 15, 16, 17, 31, 32, 33, 70, 255, 256, 257]
PACKER, SINGLE_PACKER = msgpack.Packer(), msgpack.Packer(use_single_float=True)


def reference(value):
    """The canonical bytes by another road: Python's msgpack and Python's sort."""
    if isinstance(value, list | tuple):
        return PACKER.pack_array_header(len(value)) + b"".join(map(reference, value))
    if isinstance(value, dict):
        entries = sorted(reference(name) + reference(item) for name, item in value.items())
        return PACKER.pack_map_header(len(value)) + b"".join(entries)
    if isinstance(value, set | frozenset):
        items = b"".join(sorted(map(reference, value)))
        return PACKER.pack_array_header(len(value) + 1) + b"\xd4\x01\x00" + items
    if isinstance(value, float):
        single = SINGLE_PACKER.pack(0.0 if 2.0**128 <= abs(value) < math.inf else value)
        return single if msgpack.unpackb(single) == value else PACKER.pack(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        digits = abs(value).to_bytes((abs(value).bit_length() + 7) // 8, "big")
        return PACKER.pack(msgpack.ExtType(4 if value < 0 else 3, digits))
    return PACKER.pack(value)


def random_scalar(rng):
    return rng.choice(
        [
            rng.choice([None, True, False]),
            rng.choice([1, -1]) * (2 ** rng.randrange(2, 72) + rng.randrange(-1, 2)),
            rng.choice([rng.random(), rng.randrange(99) + 0.25]),
            "p" * rng.choice(SIZES) + rng.choice(["", "a", "b", "\0", "é", "😀"]),
            rng.randbytes(rng.choice(SIZES)),
        ]
    )


def random_value(rng, depth):
    size = rng.choice(SIZES[: 17 if depth == 1 else 6])
    kind = rng.randrange(5) if depth else 0
    if kind == 1:
        return [random_value(rng, depth - 1) for _ in range(size)]
    if kind == 2:
        names = rng.sample([sys.intern(f"n{i**4}") for i in range(70)], size)
        return {name: random_value(rng, depth - 1) for name in names}
    if kind == 3:
        return {random_scalar(rng): random_value(rng, depth - 1) for _ in range(size)}
    return {random_scalar(rng) for _ in range(size)} if kind else random_scalar(rng)


def test_random_values_match_the_reference_and_come_back():
    rng = random.Random(1)
    for _ in range(1500):
        value = random_value(rng, rng.randrange(5))
        data = encode(value)
        assert data == reference(value)
        assert decode(data) == value
        assert key(value).hex() == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("prefix", [0, 5, 6, 7, 14, 100, 253, 254, 400])
def test_keys_that_share_a_prefix_sort_by_all_their_bytes(prefix):
    rng = random.Random(prefix)
    value = {"x" * prefix + str(rng.randrange(10 ** rng.randrange(12))): i for i in range(3000)}
    assert encode(value) == reference(value)
    assert encode(set(value)) == reference(set(value))


def test_a_value_may_end_anywhere_in_the_writers_memory():
    class Inside:
        """The writer that is kept between calls is in use, so this call gets a new one."""

        def __plankey__(self):
            assert encode(value) == reference(value)
            return ()

    for size in range(1200):
        value = ["x" * size, {"b": [1.5, 2**40], "a": None}, {"k" * 20: 1, "j": {}}]
        encode(Inside())


def test_long_arrays_and_the_index_of_an_error_in_them():
    value = [*range(10**5), {1}, *([[0.1] * 99, "é"] * 999), "x" * 10**6, None]
    assert encode(value) == encode(tuple(value)) == reference(value)
    with pytest.raises(InvalidError) as caught:
        encode([*value, object()])
    assert caught.value.path == f"[{len(value)}]"


@pytest.mark.parametrize("size", [31, 32, 33, 1024, 1025, 65535, 65536])
def test_arrays_of_numbers_with_anything_among_them(size):
    class Float(float):
        def __plankey__(self):
            return "no float"

    rng = random.Random(size)
    edges = [sign * 2**bits + off for sign in (1, -1) for bits in range(66) for off in (-1, 0)]
    edges += [0.0, -0.0, 0.1, 0.25, 1e300, 5e-324, 2.0**-149, 2.0**-150, 2.0**128, math.inf]
    small = [number for number in edges if isinstance(number, float) or abs(number) < 2**63]
    for choices in small, edges, [*small, True, None, "a"]:
        value = rng.choices(choices, k=size)
        assert encode(value) == encode(tuple(value)) == reference(value)
    for odd in -math.nan, Float(0.5):
        assert encode([0.5, odd, *[0.5] * size]).count(encode(0.5) + encode(odd) + encode(0.5)) == 1
    assert encode(Float(0.5)) != encode(0.5)


@pytest.mark.parametrize(("before", "after"), [(3, 20), (20, 3), (20, 70000), (70000, 3)])
def test_a_hook_may_change_the_length_of_its_list(before, after):
    class Resize:
        def __plankey__(self):
            value[1:] = range(after)
            return ()

    value = [Resize(), *range(before)]
    changing = encode(value)
    assert changing == encode(value)
    assert decode(changing)[1:] == list(range(after))


def test_equal_in_python_is_not_always_one_value():
    values = [1, 1.0, True, "1", b"1", [1], {1}, {1: None}, 0, 0.0, -0.0, None, [], {}, set(), ""]
    assert len({key(value) for value in values}) == len(values)
    assert key((1, (2,))) == key([1, [2]])
    assert key(frozenset("ab")) == key({"b", "a"})
    assert key(bytearray(b"a")) == key(b"a")
    assert encode(float("nan")) == encode(-float("nan")) == bytes.fromhex("ca7fc00000")


def test_the_key_is_the_same_under_any_hash_seed():
    code = "import plankey; print(plankey.key({'a': {'x', 'y', b'z', ('w', 1)}, 'b': {None, 2}}))"
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": str(seed)}
        )
        for seed in range(12)
    }
    assert len(printed) == 1


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "wrap", [lambda x: [x], lambda x: {"k": x}, lambda x: frozenset([x]), lambda x: Record("r", x)]
)
def test_nesting_stops_at_32_levels(wrap):
    assert decode(encode(nested(32, wrap))) == nested(32, wrap)
    with pytest.raises(InvalidError, match="deeper than 32"):
        encode(nested(33, wrap))


def test_a_cycle_is_named_and_sharing_is_not_one():
    shared = [1]
    assert key([shared, shared]) == key([[1], [1]])
    value = {"a": [0, {}]}
    value["a"][1]["back"] = value
    with pytest.raises(InvalidError, match="cycle") as caught:
        key(value)
    assert caught.value.path == "a[1].back"


@pytest.mark.parametrize(
    ("value", "path", "cause"),
    [
        (object(), "", "object has no canonical form"),
        ({"user id": [1, len]}, '["user id"][1]', "builtin_function_or_method has no"),
        ({"a": {"b": ...}}, "a.b", "ellipsis has no"),
        ({"ranks": {7: None, 512: print}}, "ranks[512]", "has no"),
        ([iter([])], "[0]", "list_iterator has no"),
        ({"a": "\ud800"}, "a", "lone surrogate"),
        ({"a": {"\udc80": 1}}, "a", "lone surrogate"),
        ({"m": {float("nan"): 1, float("nan"): 2}}, "m", "repeated key"),
        ({"s": {float("nan"), float("nan")}}, "s", "same form"),
        ({"\x1b[2J": object()}, '["\\u001b[2J"]', "has no"),
    ],
)
def test_a_value_with_no_form_raises_with_its_path(value, path, cause):
    for function in (encode, key, plankey.hash_sha256_to_int):
        with pytest.raises(InvalidError, match=cause) as caught:
            function(value)
        assert caught.value.path == path
    assert isinstance(caught.value, TypeError) and isinstance(caught.value, ValueError)
    assert pickle.loads(pickle.dumps(caught.value)).path == path
    assert encode([1]) == b"\x91\x01"


def test_a_value_one_byte_over_the_limit_is_refused():
    with pytest.raises(InvalidError, match="512 MiB"):
        key(bytes(2**29 - 4))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "ends too soon"),
        ("cc01", "not canonical"),
        ("0101", "more data"),
        ("82a16201a16101", "not canonical"),
        ("ddffffffff", "declares more"),
        ("d40900", "extension 9"),
        ("8201c0c3c0", "equal in Python"),
        ("93d4010001ca3f800000", "equal in Python"),
        ("8180c0", "a map cannot be in a key"),
    ],
)
def test_decode_refuses(data, cause):
    with pytest.raises(InvalidError, match=cause):
        decode(bytes.fromhex(data))


def test_decode_makes_keys_hashable_and_takes_any_buffer():
    value = {(1, (2,)): 1, frozenset([(3,)]): 2, Record("a.B", {"x": [1]}): 3}
    data = encode(value)
    assert decode(data) == decode(bytearray(data)) == decode(memoryview(data)) == value
    assert Record("r", 1) != Record("r", True)
    with pytest.raises(TypeError):
        decode([1])


def test_the_forms_of_a_key():
    digest = hashlib.sha256(b"\x01")
    one = key(1)
    assert one.hex() == str(one) == digest.hexdigest()
    assert bytes(one) == digest.digest()
    assert int(one) == plankey.hash_sha256_to_int(1) == int(digest.hexdigest(), 16)
    assert one.u64() == int(one) >> 192
    assert repr(one) == f"Key('{one}')"
    copies = [Key(form) for form in (one, one.hex().upper(), bytes(one), int(one))]
    assert {*copies, pickle.loads(pickle.dumps(one))} == {one}
    assert one != one.hex()
    assert sorted([Key(256), Key(2), Key(1)]) == [Key(1), Key(2), Key(256)]


@pytest.mark.parametrize(
    "bad", ["ab", "g" * 64, "a" * 64 + "\0", "\ud800", b"short", -1, 2**256, True, 1.0, None]
)
def test_what_is_not_a_key(bad):
    with pytest.raises(InvalidError, match="a key is"):
        Key(bad)


def test_the_checksum_is_xxh3_128():
    assert plankey.checksum(b"").hex() == "99aa06d3014798d86001c324468d497f"
    assert plankey.checksum(bytearray(2**20)) != plankey.checksum(bytes(2**20 - 1) + b"\1")


def test_importing_and_hashing_load_nothing_heavy():
    code = """
        import sys
        before = set(sys.modules)
        import plankey
        plankey.key({"a": [1]})
        plankey.key({1})
        print(*(name for name in set(sys.modules) - before if not name.startswith("plankey")))
    """
    loaded = subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True)
    assert set(loaded.split()) <= sys.stdlib_module_names - {"dataclasses", "logging", "typing"}


def test_ctrl_c_ends_a_long_walk():
    code = """
        import plankey, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        value = []
        for _ in range(27):
            value = [value, value]
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            plankey.key([value, object()])
        except KeyboardInterrupt:
            print("interrupted")
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)])
    assert printed == b"interrupted\n"
