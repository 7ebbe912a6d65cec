"""Puts a search's request and context together. Equal requests must mean equal contexts.

`Keys._shared` lists what is in both. To that a request adds what the enumerator reads, and a
context what the enumerator made. Nothing that runs before or after the search is in either.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import nn
from torchrec.distributed.planner import enumerators

import plankey
from plankey._code import Identity, Unknown

from . import _audit, _context, _request
from ._components import READS_MEMORY, Code, Components
from ._describe import Describer, reestimates
from ._parts import parts_of

# As from `os.environ.get("SALT", "")`. These join the key, but nothing is taken on trust.
_EMPTY_SALTS = (plankey.key("").hex(), plankey.key(b"").hex())


class Unidentified(plankey.InvalidError):
    def __init__(self, unknown: Unknown) -> None:
        super().__init__(unknown)
        self.path = unknown.place
        self.cause = f"{unknown.place}: cannot identify {unknown.what}"

    def __str__(self) -> str:
        return f"{self.cause}; pass in what it gives, or stand for it with salt= or a hook"


class Request(NamedTuple):
    context: plankey.Context
    tables: Mapping[str, Any]
    modules: Collection[nn.Module]

    def predicts(self, search_space: Sequence[Any]) -> bool:
        """Whether the enumerator made options of the tables that were expected."""
        first = _context.first_options(search_space)
        known = set(map(id, self.modules))
        return first.keys() == self.tables.keys() and all(
            id(option.module[1]) in known
            and option.tensor.shape == self.tables[fqn].shape
            and option.tensor.dtype == self.tables[fqn].dtype
            for fqn, option in first.items()
        )


class Keys:
    """reserved: the topology that the reservation leaves. function: TorchRec's bare `plan`."""

    def __init__(
        self,
        planner: Any,
        model: nn.Module,
        sharders: Sequence[Any],
        reserved: Any,
        function: FunctionType,
        loaded: _audit.Loaded,
        salt: str | None,
    ) -> None:
        self.loaded = loaded
        self._parts = parts_of(planner, function)
        self._model, self._sharders, self._reserved, self._salt = model, sharders, reserved, salt
        audited = self.loaded.release is not None
        self._components = Components(planner, self._parts, model, sharders, function, audited)
        self._found = _request.find_sharded(self._parts, model, sharders)
        self.trusted: dict[Unknown, None] = {}
        """What has been taken on trust because of a salt or a hook."""

        self.reads_memory = False
        """Whether code in either key can see the devices' memory, which a key holds in steps."""

        self.estimating: Code | None = None
        self.searching: Code | None = None
        """The user's code that each half runs, once a key has been made. None if there is none."""

        self.is_salted = salt not in (None, *_EMPTY_SALTS)
        self._enumerator: Identity | None = None
        self._tables: Mapping[str, Any] = {}

    def enumerator(self) -> Identity:
        """As it was when this was first called, which is best done before it has enumerated."""
        self._enumerator = self._enumerator or self._components.enumerator()
        return self._enumerator

    def outline(self) -> dict[str, object]:
        """What planning must leave alone of the inputs that identities have only in part."""
        topology = Describer().topology(self._parts._topology)
        return {"the model": self._components.model.outline(), "the topology": topology}

    def tensors(self) -> dict[str, Any]:
        """Those whose elements no key holds, by name."""
        if not (self.estimating or self.searching):
            return {}
        model = self._components.model
        others = {k: t for k, t in self._tables.items() if not (id(t) in model.places or t.is_meta)}
        return model.tensors | others

    @property
    def has_own_order(self) -> bool:
        """Whether code of the user's orders the options."""
        return not (self._components.audited and _enumerates_as_stock(self._parts._enumerator))

    def _shared(self, describer: Describer) -> tuple[dict[str, Any], dict[str, Any]]:
        """A context's source form without code; and, by place, the settings that need code."""
        parts, reserved, release = self._parts, self._reserved, self.loaded.release
        custom: dict[str, Any] = {}
        source = {
            "topology": describer.share("topology", parts._topology),
            "batch_size": int(parts._batch_size),
            "reservation": _context.reservation(describer, parts._storage_reservation, reserved),
            "constraints": describer.share("constraints", parts._constraints),
            "planner": {
                **_context.RELEASE,
                **_context.reserved_topology(describer, parts._topology, reserved),
                "settings": _context.settings(describer, parts, custom),
                "salt": self._salt,
                "source": release and release.source,
                "patches": self.loaded.patches,
                "constants": _context.constants(describer, custom) if release else {},
                "default_dtype": str(torch.get_default_dtype()),
            },
        }
        if describer.needs_code_in["topology"]:
            custom["topology"] = describer.needs_code_in["topology"]
        return source, custom

    def request(self) -> Request:
        """Raises Unidentified if an estimating component cannot be identified."""
        release, tables = self.loaded.release, _request.tables_of(self._found)
        modules = [sharded.module for sharded in self._found]
        describer = Describer(exact=True)
        describer.table_names = dict.fromkeys(name for s in self._found for name in s.tables)
        source, custom = self._shared(describer)
        inputs, is_stock = self._inputs(describer)
        is_precise = is_stock and release is not None and release.is_precise
        if not is_precise:
            self.estimating = self._components.code(Components.estimating)
        source["planner"] |= {"inputs": inputs, **self._code(custom, modules, tables, is_precise)}
        if not is_precise:
            inputs["code"] = self._accept(self.estimating, salt_covers=False)
        source["tables"] = [{"fqn": fqn, "shape": list(t.shape)} for fqn, t in tables.items()]
        return Request(plankey.Context({**source, "search_space": []}), tables, modules)

    def context(
        self, search_space: Sequence[Any], version: str = _audit.VERSION
    ) -> plankey.Context:
        describer = Describer(has_search_space=True)

        def make_source(first: dict[str, Any], in_options: list[Any]) -> dict[str, Any]:
            source, custom = self._shared(describer)
            if in_options:
                custom["options"] = in_options
            modules = {id(option.module[1]): option.module[1] for option in first.values()}
            tables = {fqn: option.tensor for fqn, option in first.items()}
            is_stock = not reestimates(self._parts) or self._estimates_are_stock(first)
            source["planner"] |= self._code(custom, modules.values(), tables, is_stock)
            source["planner"] |= {**self._order(search_space), "version": version}
            return source

        return _context.build(describer, search_space, make_source)

    def _inputs(self, describer: Describer) -> tuple[dict[str, Any], bool]:
        """What the enumerator reads, and whether all that makes estimates is TorchRec's own."""
        noted = len(describer.needs_code)
        inputs = _request.inputs(describer, self._parts, self._found)
        is_own = len(describer.needs_code) > noted or any(describer.needs_code_in.values())
        return inputs, not is_own and self.loaded.release is not None

    def _estimates_are_stock(self, first: Mapping[str, Any]) -> bool:
        describer = Describer(exact=True)
        describer.table_names = dict.fromkeys(option.name for option in first.values())
        describer.share("topology", self._parts._topology)
        describer.share("constraints", self._parts._constraints)
        return self._inputs(describer)[1]

    def _code(
        self,
        custom: dict[str, Any],
        modules: Collection[nn.Module],
        tables: Mapping[str, Any],
        is_stock: bool,
    ) -> dict[str, Any]:
        """The `code` field for the searching components. Empty if all are TorchRec's own.

        is_stock: whether the estimators are identified without their code.
        """
        components, code, self._tables = self._components, None, tables
        if is_stock or not reestimates(self._parts):
            if components.audited and not custom:
                return {}
            code = components.code(lambda now: now.searching(custom, modules))
        self.searching = code or components.code(lambda now: now.everything(custom))
        return {"code": self._accept(self.searching)}

    def _order(self, search_space: Sequence[Any]) -> dict[str, Any]:
        """What decides the order of a table's options, by which ties are broken.

        The order itself will not do, since options that went through a set come out of it in an
        order that only the hash seed decides.
        """
        described: dict[str, Any] = {}
        device = _request.device_of(self._parts)
        orders = {s.path: _request.unusual_order(s.sharder, device) for s in self._found}
        if any(orders.values()):
            described["sharding_type_order"] = orders
        if not self.has_own_order:
            return described
        identity = self.enumerator()
        described["enumerator"] = identity.entries
        if identity.unknown:  # Then only the order shows what it did.
            described["option_order"] = order_of(search_space).hex()
        return described

    def _accept(self, code: Code | None, *, salt_covers: bool = True) -> dict[str, str]:
        """The entries. Raises Unidentified for an unknown that neither hook nor salt covers."""
        assert code is not None
        identity = code.identity
        if identity.unknown and not (salt_covers and self.is_salted):
            raise Unidentified(identity.unknown[0])
        self.trusted |= dict.fromkeys(identity.trusted + identity.unknown)
        self.reads_memory |= READS_MEMORY in identity.entries
        return identity.entries


def order_of(search_space: Sequence[Any]) -> plankey.Key:
    return plankey.key(list({(option.fqn, option.sharding_type): None for option in search_space}))


def _enumerates_as_stock(enumerator: Any) -> bool:
    stock = enumerators.EmbeddingEnumerator
    return all(
        getattr(getattr(enumerator, name, None), "__func__", None) is method
        for name, method in vars(stock).items()
        if name == "enumerate" or name.startswith("_filter_")
    )
