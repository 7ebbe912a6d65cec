"""Reduces objects to the built-in values that the extension writes. docs/forms.md is the contract.

The extension takes `Record`, `Encoded` and `rules` from here. The modules that make rules are
imported when the first object needs one, so that `import plankey` stays quick.
"""

from __future__ import annotations

from plankey._forms._record import Encoded, Record

TYPE_CHECKING = False  # importing typing would double the time that importing plankey takes
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from plankey._rules import Rule

    T = TypeVar("T")

__all__ = ["Encoded", "Record", "register", "rules"]


class _Rules(dict[type, "Rule"]):
    """The rule for each class met so far. Looking up a class with no form raises InvalidError."""

    registrations = 0

    def __missing__(self, cls: type) -> Rule:
        from plankey._forms._choose import rule_for

        before = self.registrations
        rule = rule_for(cls)
        if len(self) >= 1024:  # a program may make classes without end
            self.clear()
        self[cls] = rule
        if self.registrations != before:  # another thread may have made this rule out of date
            self.pop(cls, None)
        return rule


rules = _Rules()


def register(cls: type[T], function: Callable[[T], Any]) -> None:
    """Gives a form to a class that cannot take a `__plankey__` method, as if `function` were one.

    From now on, an instance of `cls` or of a subclass counts by its class's name and by what
    `function(instance)` returns. Every process that is to agree on a key must make the same call.
    """
    from plankey._forms import _hooks

    _hooks.add(cls, function)
    rules.registrations += 1
    rules.clear()
