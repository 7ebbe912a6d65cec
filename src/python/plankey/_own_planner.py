"""`Cache.plan`: a user's planner, with a condition for all that it is seen to depend on."""

from __future__ import annotations

import dataclasses
import dis
import functools
import os
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from plankey._cache import Cache
from plankey._call import Call
from plankey._code import code_only
from plankey._codec import loaded_class
from plankey._core import Context, Key, UnfitError, key
from plankey._origin import is_users_module
from plankey._plans import plan_of, stored_form, whole_plan_of
from plankey._reports import Outcome
from plankey._rules import class_name
from plankey._watch import Watch, unwatched

_ORDER = "the order of dicts in inputs"
_CODE = "code of "
_PLANNER = "the planner"
_REACH = "all that is reached"

# Bytecode differs between versions of Python, so each has its own names and knows no other's.
_PYTHON = f" ({sys.implementation.cache_tag})"


def plan(
    cache: Cache,
    context: Any,
    make_plan: Callable[[], Any],
    *,
    request: Any,
    accept: Callable[[Any], bool | str] | None,
    decode: Callable[[bytes], Any] | None,
    pin: str | os.PathLike[str] | None,
    **options: Any,
) -> Outcome:
    with Call(cache) as call:
        conditions = _Conditions(context, make_plan, request)
        outcome = call.plan(
            conditions.build,
            conditions.run,
            request=conditions.request,
            accept=accept,
            decode=decode or whole_plan_of,
            conditions=conditions,
            pin=pin,
            **options,
        )
        path = None if pin is None else os.fsdecode(pin)
        call.report(
            outcome,
            served_pin=path if outcome.pinned else None,
            wrote_pin=None if outcome.pinned else path,
        )
    if outcome.plan is None and decode is None:  # The planner itself gave an array's hash.
        return dataclasses.replace(outcome, plan=plan_of(outcome.data, []))
    return outcome


class _Conditions:
    """Those of one call. Code is named by the root that reaches it: the planner, or a class."""

    def __init__(self, context: Any, make_plan: Callable[[], Any], request: Any) -> None:
        self._source, self._make_plan = context, make_plan
        self._watch = Watch(own=self._work_out, only_files=True)
        self._classes: dict[str, type] = {}
        self._code: dict[str, dict[str, bytes]] = {}
        self._context: Context | None = None
        self._order: Key | None = None
        self.request = None if request is None else Context(request)
        self._request_order = self.request and self._survey(self.request)
        if not callable(context):
            self.build()

    def build(self) -> Context:
        if self._context is None:
            self._context = Context(self._source() if callable(self._source) else self._source)
            self._order = self._survey(self._context)
        return self._context

    def _survey(self, context: Context) -> Key | None:
        """Notes the user's classes in its inputs, and gives the digest of their dicts' order."""
        orders, classes = context._survey() or ((), ())
        users = (cls for cls in classes if is_users_module(str(cls.__module__)))
        self._classes |= {class_name(cls): cls for cls in users}
        return key(orders) if orders else None

    def run(self) -> Any:
        # Code is identified first, since planning may change the data of its classes.
        for root in (_PLANNER, *self._classes):
            for name, digest in self._code_of(root).items():
                self._watch.add(name, digest)
        if self._order:
            self._watch.add(_ORDER, bytes(self._order))
        return stored_form(self._watch.run(self._make_plan))

    def _code_of(self, root: str) -> dict[str, bytes]:
        """The conditions for what a root reaches. Empty if this caller has no such code."""
        if root not in self._code:
            thing: Any = self._make_plan
            if root != _PLANNER:
                thing = self._classes.get(root) or loaded_class(root)
            elif type(thing) is FunctionType and _returns_nothing(thing.__code__):
                thing = None  # The caller only looks a plan up.
            with unwatched():
                reached = {} if thing is None else code_only(thing)
            found: dict[str, str] = {}
            for place, text in reached.items():
                name = place.rpartition("<locals>.")[2]  # Equal lambdas are one planner anywhere.
                found[name] = found.get(name, "") + text
            if found:
                found[_REACH] = "\n".join(sorted(found))
            self._code[root] = {
                f"{_CODE}{name} via {root}{_PYTHON}": bytes(key(text))
                for name, text in found.items()
            }
        return self._code[root]

    def _work_out(self, name: str) -> bytes | None:
        if name.startswith(_CODE) and name.endswith(_PYTHON):
            code = self._code_of(name.removesuffix(_PYTHON).rpartition(" via ")[2])
            return code.get(name, bytes(32)) if code else None
        if name == _ORDER:
            return self._order and bytes(self._order)
        if name.startswith(self._lead()):
            self._order = self._order or Key(name.removeprefix(self._lead()))
            return bytes(key(name))
        if name.startswith(_ORDER):
            raise UnfitError(name)
        return None

    def digest(self, name: str) -> bytes | None:
        return self._code.get(_PLANNER, {}).get(name) or self._watch.digest(name)

    def recorded(self) -> dict[str, bytes]:
        if self._watch.unstable:
            raise UnfitError(self._watch.refusal(effects=False))
        return self._watch.recorded()

    def recorded_for_request(self) -> dict[str, bytes]:
        """A request that hits builds no context, so its entry names the context's order."""
        name = f"{self._lead()}{self._order}"
        return {name: bytes(key(name))} if self._order else {}

    def _lead(self) -> str:
        return f"{_ORDER}, where the request's is {self._request_order}: "


@functools.lru_cache(maxsize=256)
def _returns_nothing(code: CodeType) -> bool:
    last = None
    for now in dis.get_instructions(code):
        if now.opname == "RETURN_CONST" and now.argval is not None:
            return False
        is_none = last is not None and last.opname == "LOAD_CONST" and last.argval is None
        if now.opname == "RETURN_VALUE" and (now.is_jump_target or not is_none):
            return False
        last = now
    return True
