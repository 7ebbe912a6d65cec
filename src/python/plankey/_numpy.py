"""The forms of NumPy's scalars and arrays."""

import numpy as np

from plankey._rules import Rule

# By type code. Long doubles are left out, since they differ between machines, and so are dates.
_SCALARS = {np.dtype(code).type for code in "?bBhHiIlLqQefdFD"}


def rule_for(cls: type) -> Rule | None:
    if cls in _SCALARS:
        return Rule(None, np.generic.item)
    # Not by item(), which drops trailing NULs.
    if cls is np.str_:
        return Rule(None, str.__str__)
    if cls is np.bytes_:
        return Rule(None, lambda value: bytes.__getitem__(value, slice(None)))
    return None
