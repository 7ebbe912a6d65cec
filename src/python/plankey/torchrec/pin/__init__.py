"""Pins: one plan in a file, which is checked against each day's inputs and then served."""

from ._check import Held, Pinning
from ._draft import Draft
from ._views import CONVERTED, RETURNED

__all__ = ["CONVERTED", "RETURNED", "Draft", "Held", "Pinning"]
