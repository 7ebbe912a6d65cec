from collections.abc import Callable
from typing import Any

# A table's full name, sharding type, kernel, encoded params, ranks and ShardMetadata. A table whose
# type is `replicated` has no ShardMetadata.
_Table = tuple[str, str, str, bytes | None, list[int], list[Any] | None]

# The producer, the encoded params and the tables of a stored plan. No constructor runs.
# `device_state` gives the attributes of a rank's device, and each shard gets a copy of them.
def read_tables(
    data: bytes,
    replicated: str,
    metadata_class: type,
    device_class: type,
    device_state: Callable[[int], dict[str, Any]],
    /,
) -> tuple[str | None, bytes | None, list[_Table]]: ...
