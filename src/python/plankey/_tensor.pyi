from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

_Numbers: TypeAlias = tuple[int, ...]

# Bytes, or (dtype, shape, strides in bytes, address). The memory must stay valid until the next
# piece is asked for.
_Piece: TypeAlias = bytes | tuple[str, _Numbers, _Numbers, int]

# (names, dtype, whole shape, offset, size, contents)
_Box: TypeAlias = tuple[list[str], str, _Numbers, _Numbers, _Numbers, Iterable[_Piece]]

FORMAT: str

def encode(dtype: str, shape: _Numbers, contents: Iterable[_Piece], /) -> bytes:
    """The canonical bytes of a tensor."""

def xxh128(pieces: Iterable[_Piece], /) -> str: ...
def feed(pieces: Iterable[_Piece], update: Callable[[memoryview], None], /) -> None:
    """`update` must not keep the view that it is given."""

def same(address: int, other: int, size: int, /) -> bool: ...
def export(rank: int, boxes: Iterable[_Box], /) -> bytes: ...
def finish(exports: Iterable[bytes], /) -> bytes:
    """Encodes [[[name, ranks, message] for each divergence], the map of tensors or None]."""

def digest(tensors: object, /) -> str:
    """The one digest, from the map of tensors."""

def renames(a: bytes, b: bytes, /) -> bytes:
    """From two encoded maps of tensors, encodes [the report, a name, its partner, a name, ...]."""

def comparable(part: bytes, other: bytes, /) -> bytes:
    """Encodes the entries of one encoded unsaved part that can be compared with the other."""

def read_model(path: bytes, summed: bool, /) -> tuple[dict[str, Any], str]:
    """The tensors of a safetensors file, index or folder, and a warning or "".

    If `summed`, they are a fingerprint's map. If not, each is [dtype, shape, file, offset].
    """

def alike(
    template: tuple[Any, ...],
    module: object,
    roles: dict[str, int],
    ids: list[int],
    tensors: list[Any],
    /,
) -> bool:
    """Whether a module has the classes, settings and names of (class, __dict__, children).

    It appends the id of each module, and each tensor, for the caller to check.
    """

def place(name: str, /) -> str:
    """A name as the path in an error message, safe to print."""
