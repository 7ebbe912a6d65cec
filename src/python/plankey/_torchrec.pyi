from collections.abc import Callable
from typing import Any

from plankey import Context

# Adds options to a table context that nothing else has used yet.
# False, leaving the context unusable, if any object is not of the usual make. `describe` gives an
# option's table, that table's number of dimensions, and the encoded params but for `partition_by`.
def add_search_space(
    context: Context,
    options: tuple[Any, ...],
    describe: Callable[[Any], tuple[str, int, bytes]],
    shard_class: type,
    storage_class: type,
    perf_class: type,
    perf_names: tuple[str, ...],
    tiers: int,  # of a Storage: hbm, ddr and perhaps ssd
    /,
) -> bool: ...
