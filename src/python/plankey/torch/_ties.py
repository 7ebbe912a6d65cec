"""Finds the names that a saved model may leave out, since another name holds the same memory."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch

from plankey import InvalidError
from plankey._torch_reader.contents import extent
from plankey._torch_reader.shards import held_of


class _Memory(NamedTuple):
    storage: object  # one object for all the tensors that share it
    start: int
    end: int
    view: object
    whole: bool  # whether the tensor holds each byte from start to end


def _memory(item: object) -> _Memory | None:
    if not isinstance(item, torch.Tensor):
        return None
    try:
        [tensor] = held_of(item).local
        storage, steps = tensor.untyped_storage(), tensor.stride()
    except (InvalidError, RuntimeError, ValueError):  # it is not one block of memory
        return None
    start, end = extent(tensor)
    return _Memory(storage, start, end, (start, end, tensor.shape, steps), tensor.is_contiguous())


def ties(
    state: Mapping[str, Any], absent: Collection[str], saved: Collection[str]
) -> dict[str, str]:
    """For each of the `absent` names that has one, a `saved` name that holds all of its memory."""
    wanted = {name: memory for name in absent if (memory := _memory(state[name]))}
    holders: dict[int, list[tuple[str, _Memory]]] = {id(m.storage): [] for m in wanted.values()}
    for name in saved if wanted else ():
        if (memory := _memory(state[name])) and id(memory.storage) in holders:
            holders[id(memory.storage)].append((name, memory))
    found = {}
    for name, memory in wanted.items():
        for other, held in holders[id(memory.storage)]:
            within = held.whole and held.start <= memory.start and memory.end <= held.end
            if within or held.view == memory.view:
                found[name] = other
                break
    return found
