"""plankey.diff."""

from __future__ import annotations

from plankey import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from plankey._core import Context, _Source
    from plankey._reports import Diff


def diff(a: object, b: object) -> Diff:
    """Each path at which two values differ. It is empty exactly when their keys are equal."""
    from plankey._reports import make_diff

    return make_diff(*_core.diff(_core.encode(a), _core.encode(b)))


def _named_context(name: str, source: Context | _Source) -> Context:
    try:
        return _core.Context(source)
    except _core.InvalidError as error:
        error.args = (f"context {name}: {error}",)
        raise


def diff_contexts(a: Context | _Source, b: Context | _Source) -> Diff:
    """What gives two planner contexts different keys, causes first.

    A context is a Context, the dict that its JSON file holds, or msgpack bytes.
    """
    from plankey._reports import make_diff

    return make_diff(*_core.diff_contexts(_named_context("a", a), _named_context("b", b)))
