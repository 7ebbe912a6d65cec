"""Structures, fingerprints and comparisons of PyTorch models, however they are sharded."""

from plankey.torch._compare import compare
from plankey.torch._fingerprint import Fingerprint, fingerprint
from plankey.torch._hash import hash_gradient, hash_model
from plankey.torch._ranks import DivergenceError
from plankey.torch._report import Comparison, Difference
from plankey.torch._restore import restore
from plankey.torch._same import assert_same_across_ranks
from plankey.torch._structure import structure

__all__ = [
    "Comparison",
    "Difference",
    "DivergenceError",
    "Fingerprint",
    "assert_same_across_ranks",
    "compare",
    "fingerprint",
    "hash_gradient",
    "hash_model",
    "restore",
    "structure",
]
