"""Reads a code object: what it does, without positions, and which outside names it uses."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Container, Iterator
from types import CellType, CodeType
from typing import Any, NamedTuple

from ._instructions import (
    ATTRIBUTE,
    GLOBAL,
    LOCAL,
    STORE,
    WRITES,
    CallSite,
    Op,
    attributes_after,
    call_at,
    decode,
    is_subscript,
    may_call_class,
    nested,
    ops_of,
)

# The flags for *args, **kwargs, generators and coroutines.
_FLAGS = 0x3AC


class Use(NamedTuple):
    """A load of a variable, and of the attributes that follow it: `os.environ.get`."""

    is_global: bool
    name: str
    attributes: tuple[str, ...]
    ops: list[Op]
    start: int
    end: int
    code: CodeType

    def call(self) -> CallSite | None:
        return call_at(self.ops, self.end)

    def key(self) -> Op | None:
        """The instruction that made the `key` of `variable[key]` or `key in variable`, if any."""
        after = self.ops[self.end : self.end + 2]
        if is_subscript(after[-1]):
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
        return call is not None and may_call_class(self.ops, call.end, call.arguments[:1])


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
        elif name in STORE and path is not None:
            yield Import(value, module, level, is_from, tuple(path), name == "STORE_GLOBAL")
            path = None


def imports(code: CodeType) -> list[Import]:
    """The variables that this code binds by importing, apart from code nested in it."""
    return list(_imports(decode(code)))


def paths(code: CodeType, variables: Container[str]) -> set[tuple[str, ...]]:
    """Each use of one of these globals, with its attributes, apart from nested code."""
    ops = decode(code)
    return {
        (value, *attributes_after(ops, index))
        for index, (name, _, value) in enumerate(ops)
        if name in GLOBAL and value in variables
    }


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


def cell_contents(cell: CellType, empty: object = None) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # It has no value yet.
        return empty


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
    ops = ops_of(code)
    uses, attributes, may_construct = [], set(), False
    strings: set[str] = set()
    sets: set[str] = set()
    stores: set[tuple[bool, str]] = set()
    inner = [scan(item) for item in nested(code)]
    found = [item for other in inner for item in other.imports]
    if any(op[0] == "IMPORT_NAME" for op in ops):
        found += _imports(ops)
    outside = {*code.co_freevars, *(item.variable for item in found)}
    # attrs writes the hash of a string into its `__hash__`, and that differs between processes.
    is_salted = code.co_name == "__hash__" and code.co_filename.startswith("<attrs generated")
    steps = []
    for index, (name, arg, value) in enumerate(ops):
        if name in GLOBAL or (name in LOCAL and value in outside):
            path = attributes_after(ops, index)
            uses.append(Use(name in GLOBAL, value, path, ops, index, index + 1 + len(path), code))
        elif name in ATTRIBUTE or name == "LOAD_SUPER_ATTR":
            attributes.add(value)
            if value == "__class__":
                may_construct |= may_call_class(ops, index + 1, [ops[index - 1]])
        elif name in WRITES:
            if name.endswith("ATTR"):
                sets.add(value)
            else:
                stores.add((name.endswith("GLOBAL"), value))
        elif name in ("LOAD_CONST", "RETURN_CONST", "KW_NAMES"):
            # The body of a class notes its line number.
            is_line = name == "LOAD_CONST" and ops[index + 1][2] == "__firstlineno__"
            value = (
                None if is_line or (is_salted and type(value) is int) else _constant(value, strings)
            )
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
