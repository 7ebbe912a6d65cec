from collections.abc import Callable
from typing import Any, final

from plankey import Cache, Key
from plankey._core import Result, _Accept

@final
class _Context: ...

# From the source form. Parts may be absent, until the context is used for what needs them.
def read_context(source: dict[str, Any], /) -> _Context: ...

# False, leaving the context unusable, if any object is not of the usual make. `describe` gives an
# option's table, that table's number of dimensions, and the encoded params but for `partition_by`.
def add_search_space(
    context: _Context,
    options: tuple[Any, ...],
    describe: Callable[[Any], tuple[str, int, bytes]],
    shard_class: type,
    storage_class: type,
    perf_class: type,
    perf_names: tuple[str, ...],
    /,
) -> bool: ...
def context_key(context: _Context, /) -> Key: ...
def export_context(context: _Context, /) -> bytes: ...

# `plan` returns an encoded plan, or None for one that must not be stored.
def run(
    cache: Cache,
    context: _Context,
    accept: _Accept,
    wait_seconds: float,
    plan: Callable[[], bytes | None],
    /,
) -> Result: ...

# The plan of the context that a request leads to, checked against `limits`, and that context's key.
# A miss is not counted, since `run` follows it.
def get_by_request(
    cache: Cache, request: Key, limits: _Context, accept: _Accept, /
) -> tuple[Result, Key] | None: ...
def put_by_request(
    cache: Cache, request: Key, context: Key, plan: bytes, seconds: float, /
) -> None: ...
def explain(cache: Cache, context: _Context, accept: _Accept, wait_seconds: float, /) -> str: ...
