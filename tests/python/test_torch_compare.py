import math
import random

import pytest
import torch

import plankey
from plankey.torch import Difference, compare, fingerprint


def difference(a, b, dtype=None, **tolerances):
    a, b = (torch.as_tensor(side, dtype=dtype) for side in (a, b))
    return compare({"w": a}, {"w": b}, **tolerances).different.get("w")


def test_a_module_equals_its_own_state_dict():
    module = torch.nn.BatchNorm1d(3)
    result = compare(module, module.state_dict())
    assert result
    assert str(result) == "equal"


def test_everything_is_reported_at_once():
    ones = torch.ones(2, 3)
    a = {"gone": ones, "shape": ones, "dtype": ones, "layer.0": ones, "same": ones}
    b = {"new\n": ones, "shape": ones[:1], "dtype": ones.half(), "layer.0": ones + 0, "same": ones}
    b["layer.0"][0, 1], b["layer.0"][1, 2] = 2, -4
    result = compare(a, b)
    assert not result
    assert (result.missing, result.extra) == (["gone"], ["new\n"])
    assert result.different["layer.0"] == Difference("value", 1.0, -4.0, (1, 2), 2)
    assert str(result).splitlines() == [
        "gone: only in a",
        '["new\\n"]: only in b',
        "shape: shape [2, 3] against [1, 3]",
        "dtype: dtype torch.float32 against torch.float16",
        '["layer.0"]: 2 elements differ, most at [1, 2]: 1.0 against -4.0',
    ]


def test_a_scalar_is_not_broadcast():
    assert difference(1.0, [1.0]).kind == "shape"
    assert difference(1.0, 2.0) == Difference("value", 1.0, 2.0, (), 1)
    assert difference([], []) is None


def test_the_worst_element_is_furthest_past_its_tolerance():
    a, b = [1000.0, 1.0, 5.0], [1050.0, 2.0, 5.25]
    assert difference(a, b).index == (0,)
    assert difference(a, b, rtol=0.1) == Difference("value", 1.0, 2.0, (1,), 1)
    assert difference(a, b, rtol=0.1, atol=1) is None
    assert difference([1.0], [1.5], atol=0.5) is None


def test_nan_and_infinity():
    odd = [math.nan, math.inf, -math.inf]
    assert difference([*odd, 0.0], [*odd, -0.0]) is None
    for a in odd:
        for b in [1.0, *(other for other in odd if other is not a)]:
            assert difference([9.0, a], [0.0, b], rtol=2).index == (1,)
            assert difference([0.0, b], [9.0, a], atol=1).index == (1,)
    assert difference([1e308], [-1e308], torch.float64, atol=1e300).count == 1
    nan = complex(math.nan, 1)
    assert difference([nan], [nan]) is None
    assert difference([nan], [complex(math.nan, 2)]).count == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_are_exact_whatever_the_tolerance(dtype):
    dtype = getattr(torch, dtype)
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    assert difference([high], [high - 1], dtype, rtol=1, atol=9).b == high - 1
    draw = random.Random(1)
    for _ in range(20):
        a, b = ([draw.choice([low, high, draw.randint(low, high)]) for _ in range(9)] for _ in "ab")
        at = max(range(9), key=lambda i: abs(a[i] - b[i]))
        count = sum(x != y for x, y in zip(a, b, strict=True))
        assert difference(a, b, dtype) == Difference("value", a[at], b[at], (at,), count)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize(
    "dtype", ["bool", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex32", "complex128"]
)
def test_other_dtypes(dtype):
    a, b = (torch.tensor(side).to(getattr(torch, dtype)) for side in ([1.0, 0.0], [1.0, 1.0]))
    assert difference(a, a.clone()) is None
    assert difference(a, b) == Difference("value", 0, 1, (1,), 1)


@pytest.mark.applies(hasattr(torch, "float4_e2m1fn_x2"))
def test_packed_floats_are_compared_as_bytes():
    a, b = (torch.tensor([n], dtype=torch.uint8).view(torch.float4_e2m1fn_x2) for n in (1, 2))
    assert difference(a, b, atol=9) == Difference("value", 1, 2, (0,), 1)


def test_large_tensors_in_any_layout():
    a = torch.zeros(700, 301)
    b = torch.zeros(301, 700).t()
    b[5, 5], b[699, 17], b[400, 300] = 1, 2, 3
    expected = Difference("value", 0.0, 3.0, (400, 300), 3)
    assert difference(a, b) == difference(a, b.to_sparse()) == expected
    assert difference(b.to_sparse(1), b.to_sparse()) is None


@pytest.mark.parametrize("tolerance", [-1, math.nan, math.inf])
def test_a_bad_tolerance(tolerance):
    with pytest.raises(plankey.InvalidError, match="rtol and atol"):
        compare({}, {}, atol=tolerance)


def test_a_meta_tensor_is_refused_by_name():
    with pytest.raises(plankey.InvalidError, match=r"^w: a meta tensor"):
        compare({"w": torch.ones(1)}, {"w": torch.ones(1, device="meta")})


def test_a_comparison_of_nothing_is_not_equal():
    for nothing in {}, torch.nn.ReLU(), {"model": {}}:
        result = compare(nothing, nothing)
        assert not result and str(result).startswith("nothing was compared")


def test_equal_tensors_under_other_names_are_paired_by_pattern():
    """The biases are all equal, so only the weights tell which is which."""
    torch.manual_seed(0)
    a, b, expected = {}, {}, {}
    for layer in range(40):
        for old, new in ("q", "self.query"), ("k", "self.key"), ("o", "output"):
            for kind, tensor in ("weight", torch.randn(4)), ("bias", torch.zeros(4)):
                first, second = f"h.{layer}.{old}.{kind}", f"h.{layer}.{new}.{kind}"
                a[first], b[second], expected[first] = tensor, tensor.clone(), second
    a |= {"cls": torch.randn(16), "one": torch.ones(1), "lost.w": torch.randn(4)}
    b |= {"embed.token": a["cls"], "other": torch.ones(1), "found.w": torch.randn(4)}
    result = compare(a, b)
    assert not result and (result.missing, result.extra) == ([*a], [*b])
    assert result.renamed == expected | {"cls": "embed.token"}
    patterns = {
        "1 is equal under another name: cls -> embed.token",
        "80 are equal under other names: *.q.* -> *.self.query.*",
        "80 are equal under other names: *.k.* -> *.self.key.*",
        "80 are equal under other names: *.o.* -> *.output.*",
    }
    diff = fingerprint(a).diff(fingerprint(b))
    assert len(diff) == len(a) + len(b)
    for lines in str(result).splitlines(), str(diff).splitlines():
        assert len(lines) == 8 and {*lines[4:]} == patterns


def test_hundreds_of_equal_tensors_are_paired_under_a_numbered_prefix():
    state = {f"h.{i}.experts.{j}.w": torch.zeros(1) for i in range(3) for j in range(120)}
    result = compare(state, {f"0.{name}": tensor for name, tensor in state.items()})
    assert str(result) == "360 are equal under other names: * -> 0.*"


def test_any_names_are_paired_once_and_printed_safely():
    draw, steps = random.Random(0), ["", "a", "b", "0", "1", "\x1b", "\0", "é", "*"]
    for _ in range(50):
        names = {".".join(draw.choices(steps, k=draw.choice([1, 2, 3, 40]))) for _ in range(30)}
        state = {name: torch.full((16,), draw.randrange(3)) for name in sorted(names)}
        result = compare(state, {f"model.{name}": tensor for name, tensor in state.items()})
        assert result.renamed == {name: f"model.{name}" for name in state}
        assert str(result).replace("\n", "").isprintable()
