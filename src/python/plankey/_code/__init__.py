"""Identifies code by what would run. docs/code.md states the rules.

`code` is for users. An adapter uses a `Walk`, which takes several things and reports what it could
not identify instead of raising, and a `Survey` of each module of the library that it stands on.
"""

from ._bytecode import digest, next_attributes
from ._identity import Identity, Unidentified, Unknown
from ._libraries import is_from_module, unrouted
from ._survey import Survey
from ._values import ATOMS, has_hook
from ._walk import REMEMBERED, Walk

__all__ = [
    "ATOMS",
    "REMEMBERED",
    "Identity",
    "Survey",
    "Unidentified",
    "Unknown",
    "Walk",
    "code",
    "digest",
    "has_hook",
    "is_from_module",
    "next_attributes",
    "unrouted",
]


def code(thing: object) -> dict[str, str]:
    """A value that identifies a function, class, method, partial or object by what would run.

    It maps the name of each function, class and setting that `thing` can reach to short text, so
    that `plankey.diff` names an edit. Raises InvalidError, with the place as its `path`, if the
    behaviour depends on something that cannot be bounded.
    """
    walk = Walk()
    walk.add("self", thing)
    return walk.finish().value()
