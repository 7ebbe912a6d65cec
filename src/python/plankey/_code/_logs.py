"""Finds the statements that only log, and the timers. What goes into those decides no plan."""

from __future__ import annotations

import dis
import functools
from types import CodeType

from ._instructions import ATTRIBUTE, GLOBAL, call_at, consumer, decode, nested, ops_of

LEVELS = frozenset({"debug", "info", "warning", "warn", "error", "exception", "critical"})

READ_BACK = "what is logged"
"""Counts as an attribute that code names, if the user's code may get at the text of a log line."""

_JOINS = ("BUILD_STRING", "BUILD_TUPLE", "BINARY_OP", "BINARY_MODULO", "BINARY_ADD", "FORMAT_")


@functools.lru_cache(maxsize=8192)
def _lines(code: CodeType) -> list[range]:
    """For each statement that prints or logs, the instructions from its arguments to its end."""
    ops, found = ops_of(code), []
    for start, (name, _, value) in enumerate(ops):
        is_level = name in ATTRIBUTE and value in LEVELS
        back = 5 if ops[start - 1][0].startswith("CALL") else 1  # As in `getLogger(name).info`.
        is_logger = is_level and "log" in str(ops[max(start - back, 0) : start]).lower()
        if not (is_logger or (name in GLOBAL and value == "print")):
            continue
        if (call := call_at(ops, start + 1)) and call.is_certain and ops[call.end][0] == "POP_TOP":
            values = [op[2] for op in ops[start : call.end]]
            has_file = any(type(item) is tuple and "file" in item for item in values)
            is_kept = any(op[0].startswith("STORE") for op in ops[start : call.end])
            if not is_kept and (not has_file or "stderr" in values):
                found.append(range(start + 1, call.end))
    return found


def is_only_logged(code: CodeType, index: int) -> bool:
    """Whether the value on the stack before `index` goes straight into such a statement."""
    ops = ops_of(code)
    for line in _lines(code):
        while index in line:
            end = consumer(ops, index)[0]
            if not ops[end][0].startswith(_JOINS):
                return end == line.stop - 1 - (ops[line.stop - 2][0] == "PRECALL")
            index = end + 1
    return False


@functools.lru_cache(maxsize=8192)
def is_in_log_line(code: CodeType, offset: int) -> bool:
    """Whether the instruction at an offset makes an argument of one, or decides if one runs."""
    ops, index = ops_of(code), len(decode(code, offset))
    if any(index in line for line in _lines(code)):
        return True
    later = [one for one in dis.get_instructions(code) if one.offset >= offset]
    if len(later) < 2 or later[0].opname != "COMPARE_OP" or "IF_FALSE" not in later[1].opname:
        return False
    end = len(decode(code, later[1].argval))
    lines = [line for line in _lines(code) if line.start > index and line.stop + 1 == end]
    before = ops[index + 2 : lines[0].start] if lines else []
    return bool(lines) and all(op[0].startswith(("LOAD", "NOT_TAKEN")) for op in before)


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
    return is_duration or any(index in line for line in _lines(code))


def is_only_a_timer(code: CodeType, attribute: str) -> bool:
    """As `is_timer`, for each use of an attribute such as `now`."""
    ops = enumerate(ops_of(code))
    uses = [at + 1 for at, (name, _, value) in ops if name in ATTRIBUTE and value == attribute]
    inner = [is_only_a_timer(item, attribute) for item in nested(code)]
    return all(is_timer(code, use) for use in uses) and all(inner)
