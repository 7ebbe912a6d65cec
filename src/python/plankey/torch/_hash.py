"""The digests that training scripts commonly record, bit for bit."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator

import torch
import torch.distributed as dist

from plankey import InvalidError, _tensor
from plankey._torch_reader.contents import Piece, pieces
from plankey._torch_reader.shards import gradient_of, held
from plankey.torch._packed import require_visible, warn_of_nothing
from plankey.torch._ranks import is_distributed
from plankey.torch._state import gradients


def _hasher(algo: str) -> Callable[[Iterable[bytes | Piece]], str]:
    if algo == "xxh3_128":
        return _tensor.xxh128
    try:
        empty = hashlib.new(algo)
    except (ValueError, TypeError):
        raise InvalidError(f"algo is xxh3_128 or one of hashlib's names, not {algo!r}") from None
    if not empty.digest_size:
        raise InvalidError(f"algo must have a fixed length, which {algo!r} lacks")

    def digest(stream: Iterable[bytes | Piece]) -> str:
        state = empty.copy()
        _tensor.feed(stream, state.update)
        return state.hexdigest()

    return digest


def _stream(named: list[tuple[str, list[torch.Tensor]]]) -> Iterator[bytes | Piece]:
    for name, tensors in named:
        yield name.encode()
        for tensor in tensors:
            yield from pieces(tensor)


def _hash(named: Iterable[tuple[str, object]], algo: str, per_tensor: bool) -> str:
    # Every rank checks its input, so that all of them raise and none is left to wait for rank 0.
    digest = _hasher(algo)
    local = [(name, held(name, value).local) for name, value in named]
    if is_distributed() and dist.get_rank() != 0:
        return ""
    if per_tensor:
        digests = {name: digest(_stream([("", tensors)])) for name, tensors in local}
        return json.dumps(digests, sort_keys=True)
    return digest(_stream(local))


def _module(model: object) -> torch.nn.Module:
    if not isinstance(model, torch.nn.Module):
        raise InvalidError(f"expected a module, not {type(model).__name__}")
    return model


def hash_model(model: torch.nn.Module, algo: str = "sha256", per_tensor: bool = False) -> str:
    """The hex digest of each parameter's, then each buffer's, name and bytes.

    `algo` is one of hashlib's names, or "xxh3_128".
    With `per_tensor`, a JSON object from each name to the digest of its bytes. In a distributed job
    it covers rank 0's local shards alone and is "" on other ranks; `fingerprint` covers them all.
    """
    require_visible(dict(_module(model).named_modules()), in_state_dict=False)
    named = [*model.named_parameters(), *model.named_buffers()]
    if not named:
        warn_of_nothing()
    return _hash(named, algo, per_tensor)


def hash_gradient(model: torch.nn.Module, algo: str = "sha256", per_tensor: bool = False) -> str:
    """`hash_model` for the gradients that there are, each named `NAME.grad`."""
    named = ((name, gradient_of(one)) for name, one in _module(model).named_parameters())
    return _hash(gradients(named), algo, per_tensor)
