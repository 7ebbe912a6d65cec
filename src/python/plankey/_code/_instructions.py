"""Decodes bytecode into a list that reads much the same on each release of Python."""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType
from typing import Any, NamedTuple

# A later Python may reach a name by an instruction that this module does not know.
LATEST_PYTHON = (3, 15)
KNOWN_PYTHON = sys.version_info[:2] <= LATEST_PYTHON

_NEW = sys.version_info >= (3, 11)

# By how many bits of flags an instruction's argument is shifted from the index of its name.
_SHIFTED = {"LOAD_GLOBAL": 1} if _NEW else {}
if sys.version_info >= (3, 12):
    _SHIFTED |= {"LOAD_ATTR": 1, "LOAD_SUPER_ATTR": 2}
if sys.version_info >= (3, 15):
    _SHIFTED["IMPORT_NAME"] = 2

_CONSTS, _NAMES = frozenset(dis.hasconst), frozenset(dis.hasname)
_LOCALS, _CELLS = frozenset(dis.haslocal), frozenset(dis.hasfree)
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_FAST = ("LOAD_FAST", "LOAD_FAST_BORROW", "STORE_FAST")
_PAIRS = {f"{first}_{second}": (first, second) for first in _FAST for second in _FAST}

ATTRIBUTE = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
GLOBAL = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
LOCAL = frozenset(
    {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK"}
    | {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
)
STORE = frozenset({"STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL"})
WRITES = frozenset(
    f"{verb}_{kind}" for verb in ("STORE", "DELETE") for kind in ("GLOBAL", "DEREF", "ATTR")
)

# Instructions that may take a class, but neither call it nor keep it.
_INSPECTS = ("IS_OP", "COMPARE_OP", "CONTAINS_OP", "FORMAT_", "CONVERT_VALUE", "BINARY_")

# How many values each kind of call takes beside its arguments.
_CALLS = {"CALL_FUNCTION": 0, "CALL_METHOD": 0, "CALL_FUNCTION_KW": 1, "CALL_KW": 1}
_CALLS["PRECALL" if "PRECALL" in dis.opmap else "CALL"] = 0

Op = tuple[str, int, Any]
"""An instruction's name, its raw argument, and the constant or name that this stands for."""


def decode(code: CodeType, end: int | None = None) -> list[Op]:
    """The instructions before the offset `end`.

    `dis.get_instructions` is nine times as slow, which would add a quarter to a first hit.
    """
    if not KNOWN_PYTHON:  # This still gives a ModuleCheck the names that a module imports and uses.
        return [(step.opname, step.arg or 0, step.argval) for step in dis.get_instructions(code)]
    cells = code.co_cellvars + code.co_freevars
    variables = code.co_varnames
    if _NEW:
        own = tuple(name for name in code.co_cellvars if name not in variables)
        variables = cells = variables + own + code.co_freevars
    ops: list[Op] = []
    high, raw, opname = 0, code.co_code[:end], dis.opname
    for number, arg in zip(raw[::2], raw[1::2], strict=True):
        if not number:  # An inline cache, which is no instruction.
            continue
        name = opname[number]
        arg, high = arg | high, 0
        if number in _NAMES:
            ops.append((name, arg, code.co_names[arg >> _SHIFTED.get(name, 0)]))
        elif name in _PAIRS:
            first, second = _PAIRS[name]
            ops += (first, 0, variables[arg >> 4]), (second, 0, variables[arg & 15])
        elif number in _LOCALS:
            ops.append((name, arg, variables[arg]))
        elif number in _CONSTS:
            ops.append((name, 0, code.co_consts[arg]))
        elif name == "LOAD_SMALL_INT":
            ops.append(("LOAD_CONST", 0, arg))
        elif number in _CELLS:
            ops.append((name, arg, cells[arg]))
        elif name == "EXTENDED_ARG":
            high = arg << 8
        else:
            ops.append((name, arg, None))
    return ops


ops_of = functools.lru_cache(maxsize=8192)(decode)


def _stack_effect(op: Op) -> int:
    number = dis.opmap[op[0]]
    return dis.stack_effect(number, op[1] if number >= dis.HAVE_ARGUMENT else None)


def is_subscript(op: Op) -> bool:
    return op[0] == "BINARY_SUBSCR" or op[:2] == ("BINARY_OP", 26)  # The second is from 3.14.


class CallSite(NamedTuple):
    arguments: list[Op | None]
    """The instruction that made each argument, where that is certain."""

    end: int
    """The index of the instruction after the call."""

    is_certain: bool = True


def call_at(ops: list[Op], start: int) -> CallSite | None:
    """The call, if there may be one, of the value that the instruction before `start` loaded."""
    made: list[Op | None] = []
    if ops[start][0] == "PUSH_NULL" and sys.version_info >= (3, 13):
        start += 1
    for index in range(start, len(ops)):
        name, arg, _ = op = ops[index]
        if name in _CALLS and len(made) == arg + _CALLS[name]:
            has_names = name.endswith("_KW") or ops[index - 1][0] == "KW_NAMES"
            # Arguments with keywords may come in any order, unless there is only one.
            in_order = arg - len(ops[index - 1][2]) if has_names and arg > 1 else arg
            return CallSite(made[:in_order], index + (2 if name == "PRECALL" else 1))
        has_keywords = arg & 1 or sys.version_info >= (3, 14)
        if name == "CALL_FUNCTION_EX" and len(made) == 1 + has_keywords:
            return CallSite([None], index + 1)
        if dis.opmap[name] in _JUMPS:
            return None if not made and name.startswith("POP_") else CallSite([None], index, False)
        depth = len(made) + _stack_effect(op)
        if depth <= 0:
            break
        made = [*(made + [None] * depth)[: depth - 1], op]
    return None


def attributes_after(ops: list[Op], index: int) -> tuple[str, ...]:
    """The attributes that are loaded straight after an instruction."""
    end = index + 1
    while ops[end][0] in ATTRIBUTE:
        end += 1
    return tuple([op[2] for op in ops[index + 1 : end]])


def may_call_class(ops: list[Op], index: int, instance: list[Op | None]) -> bool:
    """Whether the class that was loaded before `index` is called or kept.

    instance: the instruction that loaded the object whose class it is. The class of `self` also
    counts if it is passed on or returned. Code passes on the classes of other objects to name them.
    """
    if ops[index][0] in STORE or call_at(ops, index) is not None:
        return True
    if not any(op and op[2] == "self" for op in instance) or ops[index][0] in ATTRIBUTE:
        return False
    depth = 0
    for op in ops[index:]:
        depth += _stack_effect(op)
        if depth <= 0:
            return not op[0].startswith(_INSPECTS)
    return True


def consumer(ops: list[Op], index: int) -> tuple[int, int]:
    """The instruction that uses up the value that is on top of the stack before `index`.

    Returns its index, or that of an earlier jump, and how many values it takes from below.
    """
    depth = 1
    while dis.opmap[ops[index][0]] not in _JUMPS and index < len(ops) - 1:
        if (depth := depth + _stack_effect(ops[index])) <= 0:
            break
        index += 1
    return index, -depth


def nested(code: CodeType) -> list[CodeType]:
    return [item for item in code.co_consts if type(item) is CodeType]
