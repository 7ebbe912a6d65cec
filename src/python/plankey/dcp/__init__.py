"""Cached load plans for torch.distributed.checkpoint."""

from plankey.dcp._load import load
from plankey.dcp._planner import CachedLoadPlanner, Outcome
from plankey.dcp._reader import CachedReader

__all__ = ["CachedLoadPlanner", "CachedReader", "Outcome", "load"]
