"""NumPy's arrays, scalars and dtypes, with their elements."""

from typing import Any

import numpy as np

from plankey._codec._kinds import Kind, Unstorable


def _code(dtype: "np.dtype[Any]") -> str:
    """Such as `<f4`. Objects are addresses, and long doubles differ between machines."""
    if dtype.kind not in "biufcmMSU" or dtype.char in "gG" or dtype.metadata:
        raise Unstorable(f"it holds NumPy's {dtype}, which is not plain data")
    return dtype.str


def _dtype(code: str) -> "np.dtype[Any]":
    return np.dtype(_code(np.dtype(code)))


def _parts(array: Any) -> list[Any]:
    return [_code(array.dtype), list(array.shape), np.asarray(array).tobytes()]


def _array(parts: list[Any]) -> "np.ndarray[Any, Any]":
    code, shape, elements = parts
    if (dtype := _dtype(code)).itemsize == 0:  # an empty string
        return np.zeros((), dtype)
    return np.frombuffer(elements, dtype).reshape(shape).copy()


def elements(array: Any) -> dict[str, Any]:
    """As a general plan holds it, for any language to read."""
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return {"data": data, "dtype": array.dtype.name, "shape": array.shape}


def from_elements(dtype: str, shape: list[int], data: bytes) -> Any:
    return _array([np.dtype(dtype).newbyteorder("<").str, shape, data])


KINDS = {
    "ndarray": Kind(_parts, _array),
    "generic": Kind(_parts, lambda parts: _array(parts)[()]),
    "dtype": Kind(lambda dtype: [_code(dtype)], lambda parts: _dtype(*parts)),
}
