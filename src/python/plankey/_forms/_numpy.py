"""The forms of NumPy's scalars, arrays and dtypes."""

from typing import Any

import numpy as np

from plankey._core import InvalidError, encode_array
from plankey._forms._record import Encoded
from plankey._rules import Rule

# Long doubles are left out, since they differ between machines, and so are dates.
_SCALARS = {np.dtype(code).type for code in "?bBhHiIlLqQefdFD"}


def _tensor(array: "np.ndarray[Any, Any]") -> Encoded:
    if array.dtype.type not in _SCALARS:
        raise InvalidError(f"an array of {array.dtype} has no canonical form: use its tolist()")
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    address = array.__array_interface__["data"][0]
    return Encoded(encode_array(array.dtype.name, array.shape, array.strides, address))


def _dtype(dtype: "np.dtype[Any]") -> object:
    # Newer kinds, such as StringDType, have parameters that no name shows.
    is_classic = dtype.kind in "biufcmMOSUV" and 0 <= dtype.num <= np.dtype("e").num
    is_added = dtype.isbuiltin == 2  # by another package, as bfloat16 is
    if not (is_classic or is_added) or dtype.char in "gG":
        raise InvalidError(f"the dtype {dtype} has no canonical form: pass a name for it")
    form: dict[str, object] = {"name": dtype.name}
    if dtype.str[0] == ">":
        form["big_endian"] = True
    if dtype.subdtype:
        form["base"], form["shape"] = dtype.subdtype
    if dtype.names is not None and dtype.fields is not None:
        form["fields"] = [(name, *dtype.fields[name]) for name in dtype.names]
    if dtype.isalignedstruct:
        form["aligned"] = True
    if dtype.metadata:
        form["metadata"] = dict(dtype.metadata)
    return form


def rule_for(cls: type) -> Rule | None:
    if issubclass(cls, np.dtype):
        return Rule("dtype", _dtype)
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
