"""What code does with a value that it has loaded. Where that is unclear, it uses all of it."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from . import _logs
from ._instructions import (
    ATTRIBUTE,
    GLOBAL,
    LOCAL,
    Op,
    call_at,
    consumer,
    is_subscript,
    nested,
    ops_of,
)
from ._libraries import is_own_function


class Item(NamedTuple):
    key: Any


class Passed(NamedTuple):
    """Ends a path to an argument of a call of a variable."""

    is_global: bool
    callee: str
    position: int


Path = tuple[str | Item | Passed, ...]
"""The attributes and items that lead to what is used: `("plan", Item("kind"))`."""

CALLED = "()"
"""Ends a path to something that is called."""

WRITTEN = "="
"""Ends a path to something that a statement adds to or sets a part of, and does not read."""

LOGGED = "log line"
"""Ends a path to something that only goes into a line of a log."""

_ADDS = frozenset({"append", "appendleft", "add", "extend", "insert", "update", "clear"})
_CHANGES = _ADDS | {"pop", "popitem", "popleft", "remove", "discard", "setdefault", "sort", WRITTEN}
_FRAME = frozenset({"locals", "vars", "eval", "exec"})
_TURNS = ("SWAP", "ROT_TWO", "ROT_THREE")  # They come before the store of `a[k] += 1`.


def paths_from(code: CodeType, index: int, aliases: tuple[str, ...] = ()) -> set[Path]:
    """How the value that is on top of the stack before the instruction `index` is used."""
    ops, steps = ops_of(code), list[str | Item]()
    while True:
        name, _, value = ops[index]
        if _is_written(ops, index):
            return {(*steps, WRITTEN)}
        if name in ATTRIBUTE:
            call = call_at(ops, index + 1) if value == "get" else None
            if call and call.arguments and (key := call.arguments[0]) and key[0] == "LOAD_CONST":
                return {(*steps, Item(key[2]))}
            steps.append(value)
        elif name == "LOAD_CONST" and type(value) in (str, int) and is_subscript(ops[index + 1]):
            steps.append(Item(value))
            index += 1
        else:
            break
        index += 1
    if name == "LOAD_CONST" and any(op is ops[index] for op in _names_for_getattr(code)):
        return {(*steps, value)}
    is_local = name in ("STORE_FAST", "STORE_DEREF") and value not in code.co_freevars
    if is_local and value not in aliases:
        return {(*steps, *more) for more in _paths_of_local(code, value, (*aliases, value))}
    if (call := call_at(ops, index)) and call.is_certain:
        return {(*steps, CALLED)}
    if _logs.is_only_logged(code, index):
        return {(*steps, LOGGED)}
    passed = _arguments(code).get(index - 1)
    return {(*steps, passed) if passed else tuple(steps)}


@functools.lru_cache(maxsize=8192)
def _arguments(code: CodeType) -> dict[int, Passed]:
    """The positional arguments of calls of variables, by the index of what made each."""
    ops, found = ops_of(code), {}
    places = {id(op): index for index, op in enumerate(ops)}
    for index, (name, _, value) in enumerate(ops):
        is_outside = name in GLOBAL or (name in LOCAL and value in code.co_freevars)
        if not (is_outside and (call := call_at(ops, index + 1)) and call.is_certain):
            continue
        if not any("KW" in op[0] for op in ops[call.end - 3 : call.end]):
            for position, op in enumerate(call.arguments):
                found[places.get(id(op), -1)] = Passed(name in GLOBAL, value, position)
    return found


def through_calls(function: FunctionType, paths: Iterable[Path], depth: int = 0) -> set[Path]:
    """Follows each path that ends in an argument into the function that is called, if it can."""
    found = set[Path]()
    for path in paths:
        if not (path and isinstance(last := path[-1], Passed)):
            found.add(path)
            continue
        callee, more = _callee(function, last), set[Path]([()])
        is_users = type(callee) is FunctionType and not is_own_function(callee)
        if is_users and depth < 4 and last.position < (code := callee.__code__).co_argcount:
            inner = _paths_of_local(code, code.co_varnames[last.position], ())
            more = through_calls(callee, inner, depth + 1)
        found.update((*path[:-1], *rest) for rest in more)
    return found


def _callee(function: FunctionType, passed: Passed) -> Any:
    if passed.is_global:
        return function.__globals__.get(passed.callee)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    with contextlib.suppress(KeyError, ValueError):  # It is a local variable, or has no value yet.
        return cells[passed.callee].cell_contents
    return None


@functools.lru_cache(maxsize=8192)
def named_in_queries(code: CodeType) -> list[str]:
    """The variables that pandas takes from its caller's frame, for `query("n < @limit")`."""
    texts = [item for item in code.co_consts if type(item) is str]
    found = re.findall(r"@(\w+)", " ".join(texts)) if {"query", "eval"} & {*code.co_names} else []
    return found + [name for item in nested(code) for name in named_in_queries(item)]


def _is_read_unseen(code: CodeType, variable: str) -> bool:
    """Whether code may get at a variable of its frame with no instruction that loads it."""
    ops = ops_of(code)
    return variable in named_in_queries(code) or any(
        value != "vars" or not ((call := call_at(ops, index + 1)) and call.arguments)
        for index, (name, _, value) in enumerate(ops if _FRAME & {*code.co_names} else ())
        if name in GLOBAL and value in _FRAME
    )


def _paths_of_local(code: CodeType, variable: str, aliases: tuple[str, ...]) -> set[Path]:
    found: set[Path] = {()} if _is_read_unseen(code, variable) else set()
    for index, (name, _, value) in enumerate(ops_of(code)):
        if name in LOCAL and value == variable:
            found |= paths_from(code, index + 1, aliases) if len(aliases) < 4 else {()}
    inner = [item for item in nested(code) if variable in item.co_freevars]
    return found.union(*[_paths_of_local(item, variable, aliases) for item in inner])


@functools.lru_cache(maxsize=8192)
def paths_of_attribute(code: CodeType, attribute: str) -> frozenset[Path]:
    """How code uses the attribute of this name, of whatever object."""
    found = [paths_of_attribute(item, attribute) for item in nested(code)]
    for index, (name, _, value) in enumerate(ops := ops_of(code)):
        is_load = value == attribute and (name in ATTRIBUTE or name == "LOAD_SUPER_ATTR")
        if is_load and ops[index - 1][2] != "torch":  # `torch.tensor` is no object's attribute.
            found.append(frozenset(paths_from(code, index + 1)))
    return frozenset().union(*found)


@functools.lru_cache(maxsize=8192)
def paths_of_variable(code: CodeType, index: int) -> frozenset[Path]:
    """How code uses the variable that the instruction `index` loads."""
    ops = ops_of(code)
    if _is_read_unseen(code, ops[index][2]):
        return frozenset({()})
    name, _, value = ops[consumer(ops, index + 1)[0]]
    is_tally = name in ("STORE_GLOBAL", "STORE_DEREF") and value == ops[index][2]
    if is_tally and ops[index + 1][0] not in ATTRIBUTE:  # `count += 1`
        return frozenset({(WRITTEN,)})
    return frozenset(paths_from(code, index + 1))


def may_change(paths: set[Path]) -> bool:
    return any(step in _CHANGES for path in paths for step in path)


def _is_written(ops: list[Op], index: int) -> bool:
    name, _, value = ops[index]
    if name in ATTRIBUTE:
        call = call_at(ops, index + 1) if value in _ADDS else None
        return call is not None and call.is_certain and ops[call.end][0] == "POP_TOP"
    if name == "STORE_ATTR":
        return True
    end, below = consumer(ops, index)
    is_update = below == 0 and ops[end - 1][0] in _TURNS
    # Only a key lies between the value and the store, so that this is its own item that is set.
    is_direct = not any(is_subscript(op) for op in ops[index : end - 1]) or is_update
    if ops[end][0] == "STORE_SUBSCR":
        return is_direct and (below == 1 or is_update)
    return ops[end][0] == "STORE_ATTR" and is_update and name in ("COPY", "DUP_TOP")


@functools.lru_cache(maxsize=8192)
def _names_for_getattr(code: CodeType) -> list[Op | None]:
    """The instructions that make the second argument of a `getattr` or a `hasattr`."""
    ops = ops_of(code)
    starts = [
        at for at, op in enumerate(ops) if op[0] in GLOBAL and op[2] in ("getattr", "hasattr")
    ]
    calls = [call_at(ops, start + 1) for start in starts]
    return [call.arguments[1] for call in calls if call and len(call.arguments) > 1]


@functools.lru_cache(maxsize=8192)
def hands_on(code: CodeType, variable: str) -> bool:
    """Whether a method does more with its `self` than use its attributes or its class."""
    ops = ops_of(code)
    for index, (name, _, value) in enumerate(ops):
        if name in LOCAL and value == variable:
            after = ops[index + 1 + (ops[index + 1][0] in ("COPY", "DUP_TOP"))]
            before = [op[2] for op in ops[max(index - 2, 0) : index] if op[0] in GLOBAL]
            is_inspected = before[-1:] == ["type"] or before[:1] == ["super"]
            is_named = any(op is after for op in _names_for_getattr(code))
            if not (
                after[0] in ATTRIBUTE or after[0].endswith("_ATTR") or is_inspected or is_named
            ):
                return True
    return any(hands_on(item, variable) for item in nested(code) if variable in item.co_freevars)
