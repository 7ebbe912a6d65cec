"""Compares two models, states or files, entry by entry."""

import contextlib
import dataclasses
import math
from typing import Any, Literal

import torch

import plankey
from plankey import InvalidError, _tensor
from plankey._torch_reader.shards import Held, held, refuse
from plankey.torch import _files
from plankey.torch._elements import is_numeric, worst_element
from plankey.torch._packed import dequantized
from plankey.torch._ranks import first_lines
from plankey.torch._state import Value, entries
from plankey.torch._ties import ties
from plankey.torch._wrappers import wrapper_note


@dataclasses.dataclass(frozen=True)
class Difference:
    """How two entries differ: `a` and `b` are their types, shapes, dtypes or worst elements.

    Of two entries that are not tensors they are the values, and there is no `index`.
    """

    __module__ = "plankey.torch"

    kind: Literal["type", "shape", "dtype", "value"]
    a: Any
    b: Any
    index: tuple[int, ...] | None = None  # of the worst element, in the whole tensor
    count: int = 0  # of the elements that differ
    error: float | None = dataclasses.field(default=None, compare=False)  # across dtypes

    def __str__(self) -> str:
        if self.index is not None:
            many = f"{self.count} elements differ, most"
            how_many = "1 element differs" if self.count == 1 else many
            return f"{how_many} at {list(self.index)}: {self.a} against {self.b}"
        if self.kind == "value":
            changes = (
                f"{change.path} {change.a or 'nothing'} against {change.b or 'nothing'}".lstrip()
                for change in plankey.diff(self.a, self.b)
            )
            return first_lines(changes, 4).replace("\n", "; ")
        error = f", with an error of up to {self.error:.3g}" if self.error else ""
        return f"{self.kind} {self.a} against {self.b}{error}"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` returns. It is true when the two agree."""

    __module__ = "plankey.torch"

    missing: list[str]  # only in `a`
    extra: list[str]  # only in `b`
    different: dict[str, Difference]
    # From each tied name that one side omits to the name that it kept.
    tied: dict[str, str] = dataclasses.field(default_factory=dict)
    _shared: int = dataclasses.field(default=0, repr=False, compare=False)
    _files: tuple[bool, bool] = dataclasses.field(default=(False, False), repr=False, compare=False)

    def __bool__(self) -> bool:
        return not (self.missing or self.extra or self.different)

    def __str__(self) -> str:
        a = "the file" if self._files == (True, False) else "a"
        b = "the file" if self._files == (False, True) else "b"
        named = [
            *((name, f"tied to {_tensor.place(kept)}") for name, kept in self.tied.items()),
            *((name, f"only in {a}") for name in self.missing),
            *((name, f"only in {b}") for name in self.extra),
            *self.different.items(),
        ]
        lines = [f"{_tensor.place(name)}: {what}" for name, what in named]
        if lines and self._shared and not self.different and (self.tied or any(self._files)):
            lines.insert(0, f"every shared tensor agrees ({self._shared} in all)")
        if note := wrapper_note(self.missing, self.extra):
            lines.append(note)
        return "\n".join(lines) or "equal"


def _held(name: str, item: Any) -> Held:
    try:
        item = item.mapped() if type(item) is _files.Stored else item
    except InvalidError as error:
        raise refuse(name, error) from None
    return held(name, item)


def _error(a: Held, b: Held) -> float | None:
    """The largest distance between two elements, where there is a way to tell."""
    if a.dtype and b.dtype and is_numeric(a.dtype) and is_numeric(b.dtype):
        with contextlib.suppress(InvalidError):  # they are sharded differently
            worst = worst_element(a, b, 0, 0)
            return worst.excess if worst else 0.0
    return None


def _tensor_difference(name: str, a: Held, b: Held, rtol: float, atol: float) -> Difference | None:
    if a.shape != b.shape:
        return Difference("shape", list(a.shape), list(b.shape))
    if a.dtype and b.dtype and a.dtype != b.dtype:
        return Difference("dtype", a.dtype, b.dtype, error=_error(a, b))
    try:
        worst = worst_element(a, b, rtol, atol)
    except InvalidError as error:
        raise refuse(name, error) from None
    return worst and Difference("value", worst.a, worst.b, worst.place, worst.faults)


def _packing(item: Any) -> object:
    """The class or dtype of a tensor that was taken apart, and None for any other entry."""
    if type(item) is Value and item.describes is not None:
        return item.value.get("class", item.describes.dtype)
    return None


def _packing_difference(name: str, a: Any, b: Any) -> Difference:
    """Of two tensors that are packed differently, such as before and after quantization."""

    def side(item: Any) -> tuple[object, list[int], Held | None]:
        if packing := _packing(item):
            plain = dequantized(item.describes)
            return packing, item.value["shape"], None if plain is None else held(name, plain)
        whole = _held(name, item)
        return whole.dtype, list(whole.shape), whole

    (kind, shape, first), (other_kind, other_shape, second) = side(a), side(b)
    if shape != other_shape:
        return Difference("shape", shape, other_shape)
    error = _error(first, second) if first and second and first.shape == second.shape else None
    return Difference("dtype", kind, other_kind, error=error)


def _difference(name: str, a: Any, b: Any, rtol: float, atol: float) -> Difference | None:
    tensors = [type(item) is not Value or item.describes is not None for item in (a, b)]
    if tensors[0] != tensors[1]:
        kinds = (
            "tensor" if tensor else type(item.value).__name__
            for item, tensor in zip((a, b), tensors, strict=True)
        )
        return Difference("type", next(kinds), next(kinds))
    if _packing(a) != _packing(b):
        return _packing_difference(name, a, b)
    if type(a) is Value:
        return None if a.encoded == b.encoded else Difference("value", a.value, b.value)
    return _tensor_difference(name, _held(name, a), _held(name, b), rtol, atol)


def _without_inner(state: dict[str, Any], wholes: set[str]) -> dict[str, Any]:
    """Drops the inner tensors of the packed ones named in `wholes`, which directly follow them."""
    kept, prefix = {}, None
    for name, item in state.items():
        if prefix is None or not name.startswith(prefix):
            kept[name] = item
            prefix = f"{name}." if name in wholes and _packing(item) else None
    return kept


def _may_leave_out_ties(saved: object, source: object) -> bool:
    """A file cannot hold a tie. A dict that is set beside a module may have come from a file."""
    is_module = isinstance(source, torch.nn.Module)
    return _files.is_path(saved) or (is_module and not isinstance(saved, torch.nn.Module))


def compare(
    a: object, b: object, rtol: float = 0, atol: float = 0, *, unwrap: bool = False
) -> Comparison:
    """Compares names, shapes, dtypes, elements and other values, and never broadcasts.

    It takes what `fingerprint` takes. Floats in tensors agree if `|a - b| <= atol + rtol * |b|` or
    both are NaN; all else only if it is equal. It sends nothing between ranks, so of a sharded
    tensor it covers what this rank holds.
    """
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise InvalidError(f"rtol and atol are finite and not negative, unlike {rtol} and {atol}")
    files = _files.is_path(a), _files.is_path(b)
    first = _files.stored(a) if files[0] else entries(a, unwrap)
    second = _files.stored(b) if files[1] else entries(b, unwrap)
    unlike = {n for n in first.keys() & second.keys() if _packing(first[n]) != _packing(second[n])}
    first, second = _without_inner(first, unlike), _without_inner(second, unlike)

    shared = [name for name in first if name in second]
    found = ((name, _difference(name, first[name], second[name], rtol, atol)) for name in shared)
    different = {name: difference for name, difference in found if difference}
    missing = [name for name in first if name not in second]
    extra = [name for name in second if name not in first]
    tied = ties(first, missing, shared) if _may_leave_out_ties(b, a) else {}
    tied |= ties(second, extra, shared) if _may_leave_out_ties(a, b) else {}
    missing, extra = ([name for name in names if name not in tied] for names in (missing, extra))
    return Comparison(missing, extra, different, tied, len(shared), files)
