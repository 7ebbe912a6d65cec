"""The keys of a search. `_keys.py` lists all that is in them."""

from ._audit import AUDIT, FULL_VERSION, VERSION, is_shipped_plan, require_supported
from ._components import COMPONENTS, Code, identify
from ._context import first_options, hash_planner_context_inputs
from ._describe import STATE, Describer, memory_of, reestimates, state_of
from ._keys import Keys, Request, Unidentified, order_of

__all__ = [
    "AUDIT",
    "COMPONENTS",
    "FULL_VERSION",
    "STATE",
    "VERSION",
    "Code",
    "Describer",
    "Keys",
    "Request",
    "Unidentified",
    "first_options",
    "hash_planner_context_inputs",
    "identify",
    "is_shipped_plan",
    "memory_of",
    "order_of",
    "reestimates",
    "require_supported",
    "state_of",
]
