"""Caches the plans of TorchRec's sharding planner."""

from ._context import hash_planner_context_inputs
from ._lookup import Outcome
from ._planner import CachedPlanner

__all__ = ["CachedPlanner", "Outcome", "hash_planner_context_inputs"]
