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
KNOWN_PYTHON = sys.version_info < (3, 14)

_NEW = sys.version_info >= (3, 11)
_SHIFTED = {"LOAD_GLOBAL": 1} if _NEW else {}
if sys.version_info >= (3, 12):
    _SHIFTED |= {"LOAD_ATTR": 1, "LOAD_SUPER_ATTR": 2}

_CONSTS, _NAMES = frozenset(dis.hasconst), frozenset(dis.hasname)
_LOCALS, _CELLS = frozenset(dis.haslocal), frozenset(dis.hasfree)
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_FAST = ("LOAD_FAST", "STORE_FAST")
_PAIRS = {f"{first}_{second}": (first, second) for first in _FAST for second in _FAST}

_ATTRIBUTE = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_GLOBAL = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_LOCAL = frozenset(
    {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
)
_STORE = frozenset({"STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL"})

# How many values each kind of call takes beside its arguments.
_CALLS = {"CALL_FUNCTION": 0, "CALL_METHOD": 0, "CALL_FUNCTION_KW": 1, "CALL_KW": 1}
_CALLS["PRECALL" if "PRECALL" in dis.opmap else "CALL"] = 0

# The flags for *args, **kwargs, generators and coroutines.
_FLAGS = 0x3AC

Op = tuple[str, int, Any]
"""An instruction's name, its raw argument, and the constant or name that this stands for."""


def _decode(code: CodeType) -> list[Op]:
    """As `dis.get_instructions`, which is ten times as slow."""
    cells = code.co_cellvars + code.co_freevars
    variables = code.co_varnames
    if _NEW:
        own = tuple(name for name in code.co_cellvars if name not in variables)
        variables = cells = variables + own + code.co_freevars
    ops: list[Op] = []
    high, raw, opname = 0, code.co_code, dis.opname
    for number, arg in zip(raw[::2], raw[1::2], strict=True):
        if not number:  # Room for the interpreter's own notes.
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
        elif number in _CELLS:
            ops.append((name, arg, cells[arg]))
        elif name == "EXTENDED_ARG":
            high = arg << 8
        else:
            ops.append((name, arg, None))
    return ops


class Call(NamedTuple):
    arguments: list[Op | None]
    """The instruction that made each argument, where that is certain."""

    end: int


def _call_at(ops: list[Op], start: int) -> Call | None:
    """The call, if there may be one, of the value that the instruction before `start` loaded."""
    made: list[Op | None] = []
    if ops[start][0] == "PUSH_NULL" and sys.version_info >= (3, 13):
        start += 1
    for index in range(start, len(ops)):
        name, arg, _ = op = ops[index]
        if name in _CALLS and len(made) == arg + _CALLS[name]:
            return Call(made[:arg], index + (2 if name == "PRECALL" else 1))
        if name == "CALL_FUNCTION_EX" and len(made) == 1 + (arg & 1):
            return Call([None], index + 1)
        number = dis.opmap[name]
        if number in _JUMPS:
            return None if not made and name.startswith("POP_") else Call([None], index)
        depth = len(made) + dis.stack_effect(number, arg if number >= dis.HAVE_ARGUMENT else None)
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
        """What made the `key` of `this[key]`, or the constant of `"key" in this`."""
        after = self.ops[self.end : self.end + 2]
        if after[-1][0] == "BINARY_SUBSCR":
            return after[0]
        if after[0][0] == "CONTAINS_OP":
            *earlier, before, _ = ["", "", *[op[0] for op in self.ops[: self.start][-3:]]]
            # Or the constant is only the last branch of a conditional.
            if not (before.startswith("JUMP") or (before == "POP_TOP" and "JUMP" in earlier[-1])):
                return self.ops[self.start - 1]
        return None

    def makes_a_callee(self) -> bool:
        """Whether this is called, and the result is called or kept: `type(self)(...)`."""
        call = self.call()
        return call is None or _is_called_or_kept(self.ops, call.end)


def _is_called_or_kept(ops: list[Op], index: int) -> bool:
    return ops[index][0] in _STORE or _call_at(ops, index) is not None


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


def nested(code: CodeType) -> list[CodeType]:
    return [item for item in code.co_consts if type(item) is CodeType]


class Scan(NamedTuple):
    """What a code object and all code nested in it hold."""

    digest: str
    uses: list[Use]
    imports: list[Import]
    attributes: set[str]
    """The names of the attributes that it reads, of whatever object."""

    pairs: set[tuple[str, str]]
    """Each of those, with the attribute that is read straight after it, or with ""."""

    words: set[str]
    """Its text constants, any of which may name an attribute."""

    rebuilds: bool
    """Whether it may call an object's `__class__`."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _constant(value: Any, words: set[str]) -> str:
    kind = type(value)
    if kind is str:
        words.add(value)
    elif kind is CodeType:
        return f"{value.co_name} {scan(value).digest}"
    elif kind is tuple:
        return f"({','.join([_constant(item, words) for item in value])})"
    elif kind is frozenset:
        return f"{{{','.join(sorted(_constant(item, words) for item in value))}}}"
    return hex(value) if kind is int else repr(value)


@functools.lru_cache(maxsize=8192)
def scan(code: CodeType) -> Scan:
    ops = _decode(code)
    uses, attributes, rebuilds = [], set(), False
    words: set[str] = set()
    pairs: set[tuple[str, str]] = set()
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
            pairs.add((value, ops[index + 1][2] if ops[index + 1][0] in _ATTRIBUTE else ""))
            rebuilds |= value == "__class__" and _is_called_or_kept(ops, index + 1)
        elif name in ("LOAD_CONST", "RETURN_CONST", "KW_NAMES"):
            # The body of a class notes its line number.
            is_line = name == "LOAD_CONST" and ops[index + 1][2] == "__firstlineno__"
            value = None if is_line else _constant(value, words)
        steps.append(f"{name} {arg} {value}")
    for other in inner:
        uses += [use for use in other.uses if use.is_global or use.name in outside]
        attributes |= other.attributes
        pairs |= other.pairs
        words |= other.words
        rebuilds |= other.rebuilds
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    handlers = getattr(code, "co_exceptiontable", b"")
    head = repr((counts, code.co_flags & _FLAGS, code.co_varnames, code.co_freevars, handlers))
    return Scan(digest("\n".join([head, *steps])), uses, found, attributes, pairs, words, rebuilds)
