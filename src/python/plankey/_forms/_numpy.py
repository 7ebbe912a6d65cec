"""The forms of NumPy's scalars and arrays."""

from typing import Any

import numpy as np

from plankey._core import InvalidError, encode_array
from plankey._forms import Encoded
from plankey._rules import Rule

# Long doubles are left out, since they differ between machines, and so are dates.
_SCALARS = {np.dtype(code).type for code in "?bBhHiIlLqQefdFD"}


def _tensor(array: "np.ndarray[Any, Any]") -> Encoded:
    if array.dtype.type not in _SCALARS:
        raise InvalidError(f"an array of {array.dtype} has no canonical form: use its tolist()")
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    address = array.__array_interface__["data"][0]
    return Encoded(encode_array(array.dtype.name, array.shape, array.strides, address))


def rule_for(cls: type) -> Rule | None:
    # No other subclass, since a mask or a unit would be lost.
    if cls in (np.ndarray, np.memmap):
        return Rule(None, _tensor)
    if cls in _SCALARS:
        return Rule(None, np.generic.item)
    # Not by item(), which drops trailing NULs.
    if cls is np.str_:
        return Rule(None, str.__str__)
    if cls is np.bytes_:
        return Rule(None, lambda value: bytes.__getitem__(value, slice(None)))
    return None
