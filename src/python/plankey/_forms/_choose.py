"""Chooses the rule for a class.

The order decides keys, since a class may match twice. So a new form may serve only classes that
have none today.
"""

import argparse
import dataclasses
import enum
import sys
import types

from plankey._forms import _classes, _hooks, _libraries, _standard
from plankey._forms._record import Record
from plankey._rules import Rule, class_name, native_base, no_form, slots_of

_BY_NAME = _standard.BY_NAME | _libraries.BY_NAME


def _array_library_rule(cls: type) -> Rule | None:
    """Imports a module that needs NumPy or PyTorch only if the program has that library loaded."""
    libraries = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    if "numpy" in libraries and "numpy" in sys.modules:
        from plankey._forms import _numpy

        return _numpy.rule_for(cls)
    if "torch" in libraries and "torch" in sys.modules:
        from plankey._forms import _torch

        return _torch.rule_for(cls)
    return None


def _rule_by_name(cls: type) -> Rule | None:
    """For a class that a table names, or a subclass of one that adds no part written in C."""
    base = next((base for base in cls.__mro__ if class_name(base) in _BY_NAME), None)
    if base is None or native_base(cls) is not native_base(base):
        return None
    rule = _BY_NAME[class_name(base)]
    if base is cls:
        return rule

    def base_part(instance: object) -> object:
        form = rule.reduce(instance)
        return form if rule.name is None else Record(rule.name, form)

    internals = _libraries.INTERNALS.get(base.__module__.partition(".")[0], ())
    return _classes.subclass_rule(cls, base_part, [*slots_of(base), *internals])


def rule_for(cls: type) -> Rule:
    """Raises InvalidError for a class that has no form."""
    if any(base.__module__ == "torchrec.distributed.types" for base in cls.__mro__):
        from plankey._forms import _torchrec  # noqa: F401  (It registers the form of a plan.)
    owner = _hooks.owner_of_hook(cls)
    if cls in _standard.EXACT and not _hooks.is_registered(owner):
        return _standard.EXACT[cls]
    if owner is not None:
        return _hooks.rule_for(cls, owner)
    if issubclass(cls, enum.Enum):
        return _classes.enum_rule(cls)
    if rule := _array_library_rule(cls):
        return rule
    native = native_base(cls)
    if native is object and dataclasses.is_dataclass(cls):
        return _libraries.dataclass_rule(cls)
    if native is tuple and hasattr(cls, "_fields"):
        return _classes.named_tuple_rule(cls)
    if native is types.SimpleNamespace or (
        native is object and issubclass(cls, argparse.Namespace)
    ):
        return _classes.attributes_rule(cls)
    if native in _classes.BUILT_IN:
        return _classes.subclass_rule(cls, _classes.BUILT_IN[native])
    if issubclass(cls, type):
        return _classes.CLASS_RULE
    if rule := _rule_by_name(cls):
        return rule
    if native is object and (rule := _libraries.rule_for(cls)):
        return rule
    raise no_form(cls)
