"""Identifies code by what would run. docs/code.md states the rules.

`code` is for users. An adapter uses two classes instead:

- `IdentityBuilder` takes several things, and reports what it cannot identify instead of raising.
  It is built in layers, a file each: `Worklist`, `Values` (data), `Classes`, and then functions.
- `ModuleCheck` tells whether a module of the adapter's framework has been patched.
"""

from ._builder import CACHED_RESULTS, IdentityBuilder
from ._bytecode import digest, next_attributes
from ._identity import Identity, Unidentified, Unknown
from ._libraries import is_from_module, without_install_wrapper
from ._module_check import ModuleCheck
from ._values import ATOMS, has_hook

__all__ = [
    "ATOMS",
    "CACHED_RESULTS",
    "Identity",
    "IdentityBuilder",
    "ModuleCheck",
    "Unidentified",
    "Unknown",
    "code",
    "digest",
    "has_hook",
    "is_from_module",
    "next_attributes",
    "without_install_wrapper",
]


def code(thing: object) -> dict[str, str]:
    """A value that identifies a function, class, method, partial or object by what would run.

    It maps the name of each function, class and setting that `thing` can reach to short text, so
    that `plankey.diff` names an edit. Raises InvalidError, with the place as its `path`, if the
    behaviour depends on something that cannot be bounded.
    """
    builder = IdentityBuilder()
    builder.add("self", thing)
    return builder.finish().value()
