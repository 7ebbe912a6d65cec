"""Identifies code by what would run. docs/code.md states the rules.

`code` is for users, and sees no run. The rest is for those that watch one:

- `identify_call` and `code_only` serve the decorator and `Cache.plan`.
- `IdentityBuilder` takes several things, and reports what it cannot identify instead of raising.
  It is built in layers, a file each: `Worklist`, `Values` (data), `Objects`, `Classes`, `Reads`
  (configs), `Uses` (variables), and then functions.
- `ModuleCheck` tells whether a module of an adapter's framework has been patched.
"""

from collections.abc import Mapping

from plankey._watch import unwatched

from ._builder import IdentityBuilder
from ._bytecode import digest
from ._identity import Identity, UnidentifiedCode, Unknown
from ._libraries import layers
from ._module_check import ModuleCheck
from ._outline import code_only
from ._usage import hands_on
from ._values import ATOMS

__all__ = [
    "ARGUMENT",
    "ATOMS",
    "Identity",
    "IdentityBuilder",
    "ModuleCheck",
    "UnidentifiedCode",
    "Unknown",
    "code",
    "code_only",
    "digest",
    "identify_call",
]

ARGUMENT = "argument "
"""Begins the name of each entry, and the place of each unknown, that belongs to an argument."""


def code(thing: object) -> dict[str, str]:
    """A value that identifies a function, class, method, partial or object by what would run.

    It maps the name of each function, class and setting that `thing` can reach to short text, so
    that `plankey.diff` names an edit. Raises InvalidError, with the place as its `path`, if the
    behaviour depends on something that cannot be bounded.
    """
    builder = IdentityBuilder()
    builder.add("self", thing, is_called=True)
    return builder.finish().value()


def identify_call(
    function: object, arguments: Mapping[str, object], before: Identity | None = None
) -> Identity:
    """The identity of a call that `Watch(identity=...)` will see, and whose effects do not matter.

    Arguments count whole, but of `self` only what code reads. To learn what the call changed, take
    the identity again with the first as `before`. Raises UnidentifiedCode beyond a limit.
    """
    builder = IdentityBuilder(watched=True, before=before)
    builder.ignores_writes = True
    with unwatched():
        for name, argument in arguments.items():
            builder.add(ARGUMENT + name, argument, is_called=name == "self" and _keeps(function))
        builder.add("function", function, is_called=True)
        return builder.finish()


def _keeps(method: object) -> bool:
    """Whether a method uses only the attributes of its `self`."""
    code = getattr([*layers(method)][-1], "__code__", None)
    return code is not None and not hands_on(code, "self")
