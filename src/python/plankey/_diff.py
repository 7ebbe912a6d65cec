"""plankey.diff."""

from __future__ import annotations

from plankey import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

    from plankey._reports import Diff

    Context: TypeAlias = dict[str, Any] | bytes


def context_bytes(context: Context) -> bytes:
    return context if isinstance(context, bytes) else _core.encode(context)


def diff(a: object, b: object) -> Diff:
    """Each path at which two values differ. It is empty exactly when their keys are equal."""
    from plankey._reports import make_diff

    return make_diff(*_core.diff(_core.encode(a), _core.encode(b), False))


def diff_contexts(a: Context, b: Context) -> Diff:
    """What gives two planner contexts different keys, causes first.

    A context is the dict that its JSON file holds, or msgpack bytes.
    """
    from plankey._reports import make_diff

    return make_diff(*_core.diff(context_bytes(a), context_bytes(b), True))
