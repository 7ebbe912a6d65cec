"""Seeded values of every type that a cached function may return, and a strict comparison."""

import collections
import dataclasses
import enum
import fractions
import pathlib
import types
import typing

import numpy as np
import torch
from torch.distributed.tensor import Partial, Replicate, Shard


@dataclasses.dataclass(frozen=True)
class Frozen:
    zeta: object
    alpha: object


@dataclasses.dataclass(slots=True)
class Slotted:
    stage: object


class Pair(typing.NamedTuple):
    right: object
    left: object


class Kind(enum.Enum):
    ROW = "row"
    GRID = (1, 2)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


ATOMS = [None, True, 0, -(2**70), 1.5, -0.0, "", "é", b"\0", 2j, range(1, 9, 2), Kind.ROW]
ATOMS += [Kind.GRID, Access.READ | Access.WRITE, pathlib.Path("a/b"), fractions.Fraction(1, 3)]
ATOMS += [np.float32(0.1), np.int8(3), np.bool_(True), np.str_(""), np.str_("np")]
ATOMS += [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1"), np.dtype(">i2")]
ATOMS += [Shard(1), Replicate(), Partial("max")]


def array(rng):
    shape = [rng.randrange(4) for _ in range(rng.randrange(4))]
    numbers = np.random.default_rng(rng.getrandbits(32)).uniform(0, 100, shape)
    if rng.random() < 0.5:
        return numbers.astype(rng.choice(["?", "u1", ">i4", "f2", "f8", "c8"])).T
    dtype = rng.choice([torch.bool, torch.int64, torch.bfloat16, torch.float32, torch.complex64])
    return torch.tensor(numbers).to(dtype).permute(list(reversed(range(len(shape)))))


def hashable(rng, depth):
    if depth <= 0 or rng.random() < 0.7:
        return rng.choice(ATOMS[:16])
    a, b = hashable(rng, depth - 1), hashable(rng, depth - 1)
    return rng.choice([(a, b), frozenset([a, b]), Frozen(a, b), Pair(a, b)])


def value(rng, depth=4):
    if depth <= 0 or rng.random() < 0.15:
        return array(rng) if rng.random() < 0.3 else rng.choice(ATOMS)
    items = [value(rng, depth - rng.randint(1, 2)) for _ in range(rng.randrange(4))]
    keys = [hashable(rng, 2) for _ in items]
    a, b, *_ = [*items, None, None]
    pairs = dict(zip(keys, items, strict=True))
    return rng.choice(
        [
            *(items, tuple(items), set(keys), frozenset(keys), collections.deque(items, 7)),
            *(pairs, collections.OrderedDict(pairs), collections.defaultdict(list, pairs)),
            *(Frozen(a, b), Slotted(a), Pair(a, b), types.SimpleNamespace(z=a, a=b)),
        ]
    )


def spelled(thing):
    """Equal for two values only if they have the same types, order and elements."""
    if isinstance(thing, torch.Tensor | np.ndarray):
        inside = thing.dtype, thing.shape, thing.tolist()
    elif isinstance(thing, dict):
        inside = spelled(list(thing.items())), getattr(thing, "default_factory", None)
    elif isinstance(thing, set | frozenset):
        inside = frozenset(map(spelled, thing))
    elif isinstance(thing, list | tuple | collections.deque):
        inside = tuple(map(spelled, thing)), getattr(thing, "maxlen", None)
    elif isinstance(thing, Frozen | types.SimpleNamespace):
        inside = spelled(vars(thing))
    else:
        inside = spelled(thing.stage) if isinstance(thing, Slotted) else repr(thing)
    return type(thing), inside
