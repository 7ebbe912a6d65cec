"""Reads a code object: what it does, without positions, and which outside names it uses."""

from __future__ import annotations

import dis
import functools
import hashlib
import sys
from collections.abc import Container, Iterator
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

_ATTRIBUTE = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_GLOBAL = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_LOCAL = frozenset(
    {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK"}
    | {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
)
_STORE = frozenset({"STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL"})
_WRITES = frozenset(
    f"{verb}_{kind}" for verb in ("STORE", "DELETE") for kind in ("GLOBAL", "DEREF", "ATTR")
)

# Instructions that may take a class, but neither call it nor keep it.
_INSPECTS = ("IS_OP", "COMPARE_OP", "CONTAINS_OP", "FORMAT_", "CONVERT_VALUE", "BINARY_")

# How many values each kind of call takes beside its arguments.
_CALLS = {"CALL_FUNCTION": 0, "CALL_METHOD": 0, "CALL_FUNCTION_KW": 1, "CALL_KW": 1}
_CALLS["PRECALL" if "PRECALL" in dis.opmap else "CALL"] = 0

# The flags for *args, **kwargs, generators and coroutines.
_FLAGS = 0x3AC

Op = tuple[str, int, Any]
"""An instruction's name, its raw argument, and the constant or name that this stands for."""


def _decode(code: CodeType) -> list[Op]:
    """As `dis.get_instructions`, which is ten times as slow."""
    if not KNOWN_PYTHON:  # This still gives a ModuleCheck the names that a module imports and uses.
        return [(step.opname, step.arg or 0, step.argval) for step in dis.get_instructions(code)]
    cells = code.co_cellvars + code.co_freevars
    variables = code.co_varnames
    if _NEW:
        own = tuple(name for name in code.co_cellvars if name not in variables)
        variables = cells = variables + own + code.co_freevars
    ops: list[Op] = []
    high, raw, opname = 0, code.co_code, dis.opname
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


def _stack_effect(op: Op) -> int:
    number = dis.opmap[op[0]]
    return dis.stack_effect(number, op[1] if number >= dis.HAVE_ARGUMENT else None)


def _is_subscript(op: Op) -> bool:
    return op[0] == "BINARY_SUBSCR" or op[:2] == ("BINARY_OP", 26)  # The second is from 3.14.


class Call(NamedTuple):
    arguments: list[Op | None]
    """The instruction that made each argument, where that is certain."""

    end: int
    """The index of the instruction after the call."""


def _call_at(ops: list[Op], start: int) -> Call | None:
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
            return Call(made[:in_order], index + (2 if name == "PRECALL" else 1))
        has_keywords = arg & 1 or sys.version_info >= (3, 14)
        if name == "CALL_FUNCTION_EX" and len(made) == 1 + has_keywords:
            return Call([None], index + 1)
        if dis.opmap[name] in _JUMPS:
            return None if not made and name.startswith("POP_") else Call([None], index)
        depth = len(made) + _stack_effect(op)
        if depth <= 0:
            break
        made = [*(made + [None] * depth)[: depth - 1], op]
    return None


class Use(NamedTuple):
    """A load of a variable, and of the attributes that follow it: `os.environ.get`."""

    is_global: bool
    name: str
    attributes: tuple[str, ...]
    ops: list[Op]
    start: int
    end: int

    def call(self) -> Call | None:
        return _call_at(self.ops, self.end)

    def key(self) -> Op | None:
        """The instruction that made the `key` of `variable[key]` or `key in variable`, if any."""
        after = self.ops[self.end : self.end + 2]
        if _is_subscript(after[-1]):
            return after[0]
        if after[0][0] == "CONTAINS_OP":
            names = [op[0] for op in self.ops[: self.start] if op[0] not in ("NOP", "NOT_TAKEN")]
            *earlier, before, _ = ["", "", *names[-3:]]
            # After a jump, the constant is only one branch of a conditional, and not the key.
            if not (before.startswith("JUMP") or (before == "POP_TOP" and "JUMP" in earlier[-1])):
                return self.ops[self.start - 1]
        return None

    def makes_a_callee(self) -> bool:
        """Of a use of `type`: whether it is called, and the class that it gives may be called."""
        call = self.call()
        return call is not None and _may_call_class(self.ops, call.end, call.arguments[:1])


def _may_call_class(ops: list[Op], index: int, instance: list[Op | None]) -> bool:
    """Whether the class that was loaded before `index` is called or kept.

    instance: the instruction that loaded the object whose class it is. The class of `self` also
    counts if it is passed on or returned. Code passes on the classes of other objects to name them.
    """
    if ops[index][0] in _STORE or _call_at(ops, index) is not None:
        return True
    if not any(op and op[2] == "self" for op in instance) or ops[index][0] in _ATTRIBUTE:
        return False
    depth = 0
    for op in ops[index:]:
        depth += _stack_effect(op)
        if depth <= 0:
            return not op[0].startswith(_INSPECTS)
    return True


class Import(NamedTuple):
    variable: str
    module: str
    level: int
    is_from: bool
    attributes: tuple[str, ...]
    is_global: bool


def _imports(ops: list[Op]) -> Iterator[Import]:
    module, level, is_from = "", 0, False
    path: list[str] | None = None
    for index, (name, _, value) in enumerate(ops):
        if name == "IMPORT_NAME":
            module, path = value, []
            level, is_from = ops[index - 2][2] or 0, ops[index - 1][2] is not None
        elif name == "IMPORT_FROM":
            path = [*(path or ()), value]
        elif name in _STORE and path is not None:
            yield Import(value, module, level, is_from, tuple(path), name == "STORE_GLOBAL")
            path = None


def imports(code: CodeType) -> list[Import]:
    """The variables that this code binds by importing, apart from code nested in it."""
    return list(_imports(_decode(code)))


def _path(ops: list[Op], index: int) -> tuple[str, ...]:
    """The attributes that are loaded straight after an instruction."""
    end = index + 1
    while ops[end][0] in _ATTRIBUTE:
        end += 1
    return tuple([op[2] for op in ops[index + 1 : end]])


def paths(code: CodeType, variables: Container[str]) -> set[tuple[str, ...]]:
    """Each use of one of these globals, with its attributes, apart from nested code."""
    ops = _decode(code)
    return {
        (value, *_path(ops, index))
        for index, (name, _, value) in enumerate(ops)
        if name in _GLOBAL and value in variables
    }


@functools.lru_cache(maxsize=1024)
def next_attributes(code: CodeType, name: str) -> frozenset[str]:
    """What code reads of the attribute `name` of any object: `shape` for `option.tensor.shape`.

    It holds "" if the value is used in any other way. A local variable is seen through.
    """
    ops = _decode(code)
    ends = []
    for index, (kind, _, value) in enumerate(ops):
        if kind in _ATTRIBUTE and value == name and ops[index - 1][2] != "torch":
            after, _, local = ops[index + 1]
            loads = [at for at, op in enumerate(ops) if op[0] in _LOCAL and op[2] == local]
            ends += loads if after == "STORE_FAST" else [index]
    found = frozenset((*_path(ops, end), "")[0] for end in ends)
    return found.union(*[next_attributes(item, name) for item in nested(code)])


def nested(code: CodeType) -> list[CodeType]:
    return [item for item in code.co_consts if type(item) is CodeType]


class Scan(NamedTuple):
    """What a code object and all code nested in it hold."""

    digest: str
    uses: list[Use]
    imports: list[Import]
    attributes: set[str]
    """The names of the attributes that it reads, of whatever object."""

    sets: set[str]
    """The names of the attributes that it sets or deletes."""

    stores: set[tuple[bool, str]]
    """The globals (True) and the variables of its closure (False) that it sets or deletes."""

    strings: set[str]
    """Its text constants, any of which may name an attribute."""

    may_construct: bool
    """Whether it may call an object's `__class__`."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _constant(value: Any, strings: set[str]) -> str:
    kind = type(value)
    if kind is str:
        strings.add(value)
    elif kind is CodeType:
        return f"{value.co_name} {scan(value).digest}"
    elif kind is tuple:
        return f"({','.join([_constant(item, strings) for item in value])})"
    elif kind is frozenset:
        return f"{{{','.join(sorted(_constant(item, strings) for item in value))}}}"
    return hex(value) if kind is int else repr(value)


@functools.lru_cache(maxsize=8192)
def scan(code: CodeType) -> Scan:
    ops = _decode(code)
    uses, attributes, may_construct = [], set(), False
    strings: set[str] = set()
    sets: set[str] = set()
    stores: set[tuple[bool, str]] = set()
    inner = [scan(item) for item in nested(code)]
    found = [item for other in inner for item in other.imports]
    if any(op[0] == "IMPORT_NAME" for op in ops):
        found += _imports(ops)
    outside = {*code.co_freevars, *(item.variable for item in found)}
    steps = []
    for index, (name, arg, value) in enumerate(ops):
        if name in _GLOBAL or (name in _LOCAL and value in outside):
            path = _path(ops, index)
            uses.append(Use(name in _GLOBAL, value, path, ops, index, index + 1 + len(path)))
        elif name in _ATTRIBUTE or name == "LOAD_SUPER_ATTR":
            attributes.add(value)
            if value == "__class__":
                may_construct |= _may_call_class(ops, index + 1, [ops[index - 1]])
        elif name in _WRITES:
            if name.endswith("ATTR"):
                sets.add(value)
            else:
                stores.add((name.endswith("GLOBAL"), value))
        elif name in ("LOAD_CONST", "RETURN_CONST", "KW_NAMES"):
            # The body of a class notes its line number.
            is_line = name == "LOAD_CONST" and ops[index + 1][2] == "__firstlineno__"
            value = None if is_line else _constant(value, strings)
        steps.append(f"{name} {arg} {value}")
    for other in inner:
        uses += [use for use in other.uses if use.is_global or use.name in outside]
        attributes |= other.attributes
        sets |= other.sets
        stores |= other.stores
        strings |= other.strings
        may_construct |= other.may_construct
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    handlers = getattr(code, "co_exceptiontable", b"")
    head = repr((counts, code.co_flags & _FLAGS, code.co_varnames, code.co_freevars, handlers))
    stores = {item for item in stores if item[0] or item[1] in code.co_freevars}
    whole = digest("\n".join([head, *steps]))
    return Scan(whole, uses, found, attributes, sets, stores, strings, may_construct)
