"""Pins: one plan in a file, which is checked against each day's inputs, and served or adapted."""

from ._check import Held
from ._pinning import Pinning
from ._views import CONVERTED, RETURNED

__all__ = ["CONVERTED", "RETURNED", "Held", "Pinning"]
