"""What code does with a value that it has loaded. Where that is unclear, it uses all of it."""

from __future__ import annotations

import functools
from types import CodeType
from typing import Any, NamedTuple

from ._instructions import (
    ATTRIBUTE,
    GLOBAL,
    LOCAL,
    Op,
    call_at,
    consumer,
    decode,
    is_subscript,
    nested,
)


class Item(NamedTuple):
    key: Any


Path = tuple[str | Item, ...]
"""The attributes and items that lead to what is used: `("plan", Item("kind"))`."""

CALLED = "()"
"""Ends a path to something that is called."""

WRITTEN = "="
"""Ends a path to something that a statement adds to or sets a part of, and does not read."""

_ADDS = frozenset({"append", "appendleft", "add", "extend", "insert", "update", "clear"})
_CHANGES = _ADDS | {"pop", "popitem", "popleft", "remove", "discard", "setdefault", "sort", WRITTEN}
_LOGS = frozenset({"debug", "info", "warning", "warn", "error", "exception", "critical", "log"})
_TURNS = ("SWAP", "ROT_TWO", "ROT_THREE")  # They come before the store of `a[k] += 1`.

ops_of = functools.lru_cache(maxsize=8192)(decode)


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
    call = call_at(ops, index)
    return {(*steps, CALLED) if call and call.is_certain else tuple(steps)}


def _paths_of_local(code: CodeType, variable: str, aliases: tuple[str, ...]) -> set[Path]:
    found = set[Path]()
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


@functools.lru_cache(maxsize=8192)
def is_in_log_line(code: CodeType, offset: int) -> bool:
    """Whether the instruction at an offset makes an argument of a statement that prints or logs."""
    return _is_logged(code, len(decode(code, offset)))


def _is_logged(code: CodeType, index: int) -> bool:
    ops = ops_of(code)
    for start, (name, _, value) in enumerate(ops[:index]):
        if (name in ATTRIBUTE and value in _LOGS) or (name in GLOBAL and value == "print"):
            call = call_at(ops, start + 1)
            if call and call.is_certain and index < call.end - 1 and ops[call.end][0] == "POP_TOP":
                return True
    return False


def is_timer(code: CodeType, index: int) -> bool:
    """Whether the clock that is on the stack before `index` is read for a duration or a log."""
    ops = ops_of(code)
    if (call := call_at(ops, index)) is None or not call.is_certain:
        return False
    after = ops[call.end : call.end + 4]
    if after[0][0] == "STORE_ATTR" or (len(after) > 1 and after[1][0] == "STORE_ATTR"):
        return True
    near = ops if after[0][0] in ("STORE_FAST", "STORE_DEREF") else after
    # BINARY_OP's 10 is a subtraction.
    is_duration = any(op[0] == "BINARY_SUBTRACT" or op[:2] == ("BINARY_OP", 10) for op in near)
    return is_duration or _is_logged(code, index)


def is_only_a_timer(code: CodeType, attribute: str) -> bool:
    """As `is_timer`, for each use of an attribute such as `now`."""
    ops = enumerate(ops_of(code))
    uses = [at + 1 for at, (name, _, value) in ops if name in ATTRIBUTE and value == attribute]
    inner = [is_only_a_timer(item, attribute) for item in nested(code)]
    return all(is_timer(code, use) for use in uses) and all(inner)
