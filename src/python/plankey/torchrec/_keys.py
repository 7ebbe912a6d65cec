"""Puts one call's request and context together. Equal requests must mean equal contexts."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torchrec.distributed.planner import enumerators

import plankey
from plankey._code import Identity, Unknown

from . import _audit, _context, _request
from ._components import Components
from ._describe import Describer, is_audited, memory_of, reestimates

# As from `os.environ.get("SALT", "")`. These join the key, but nothing is taken on trust.
_EMPTY_SALTS = (plankey.key("").hex(), plankey.key(b"").hex())


class Unidentified(plankey.InvalidError):
    def __init__(self, unknown: Unknown) -> None:
        super().__init__(unknown)
        self.path = unknown.place
        self.cause = f"{unknown.place}: cannot identify {unknown.what}"

    def __str__(self) -> str:
        return f"{self.cause}; a __plankey__ method or salt= has it taken on trust"


class Request(NamedTuple):
    context: plankey.Context
    tables: Mapping[str, Any]
    modules: Collection[nn.Module]

    def predicts(self, search_space: Sequence[Any]) -> bool:
        """Whether the enumerator made options of the tables that were expected."""
        first = _context.first_options(search_space)
        known = set(map(id, self.modules))
        is_known = all(id(option.module[1]) in known for option in first.values())
        return is_known and first.keys() == self.tables.keys()


class Keys:
    def __init__(
        self, planner: Any, model: nn.Module, sharders: list[Any], salt: str | None
    ) -> None:
        self._planner = planner
        self._model = model
        self._sharders = sharders
        self._salt = salt
        self.loaded = _audit.AUDIT.loaded()
        self.trusted: dict[Unknown, None] = {}
        """What has been taken on trust because of a salt or a hook."""

    @functools.cached_property
    def _found(self) -> list[_request.Sharded]:
        return _request.find_sharded(self._planner, self._model, self._sharders)

    def request(self, reserved: Any | None) -> Request:
        """The request. Raises Unidentified if an estimating component cannot be identified.

        reserved: the topology that the reservation leaves. None for a planner whose `plan` is the
            user's, where the request serves as the context too.
        """
        planner, release = self._planner, self.loaded.release
        tables = _request.tables_of(self._found)
        modules = [sharded.module for sharded in self._found]
        components = self._components(reserved)
        describer = Describer(exact=True)
        describer.table_names = dict.fromkeys(name for s in self._found for name in s.tables)
        source = self._base_source(describer, reserved or planner._topology)
        inputs = _request.inputs(describer, planner, self._found)
        is_precise = release is not None and release.is_precise and not describer.needs_code
        described, custom = self._settings(describer)

        if reserved is None:
            # The reservation has not run, so no check of the plan can make up for a step of memory.
            inputs["exact_memory"] = plankey.key(memory_of(planner._topology)).hex()
            described["code"] = self._accept(
                components.everything(custom, tables, reservation=True)
            )
        else:
            if not is_precise:
                inputs["code"] = self._accept(components.estimating(tables), salt_covers=False)
            described |= self._search_code(components, custom, modules, tables, is_stock=is_precise)
        source["planner"] |= {**described, "inputs": inputs}
        source["tables"] = [{"fqn": fqn, "shape": list(t.shape)} for fqn, t in tables.items()]
        return Request(plankey.Context({**source, "search_space": []}), tables, modules)

    def context(
        self, reserved: Any, search_space: Sequence[Any], version: str = _audit.VERSION
    ) -> plankey.Context:
        describer = Describer(has_search_space=True)
        components = self._components(reserved)

        def make_source(first: dict[str, Any], in_options: list[Any]) -> dict[str, Any]:
            source = self._base_source(describer, reserved)
            described, custom = self._settings(describer)
            if in_options:
                custom["options"] = in_options
            modules = {id(option.module[1]): option.module[1] for option in first.values()}
            tables = {fqn: option.tensor for fqn, option in first.items()}
            is_stock = not reestimates(self._planner) or self._estimates_are_stock(first)
            described |= self._search_code(
                components, custom, modules.values(), tables, is_stock=is_stock
            )
            described |= self._order(components, search_space)
            source["planner"] |= {**described, "version": version}
            return source

        return _context.build(describer, search_space, make_source)

    def _components(self, reserved: Any | None) -> Components:
        audited = self.loaded.release is not None
        return Components(self._planner, self._model, self._sharders, reserved, audited)

    def _base_source(self, describer: Describer, reserved: Any) -> dict[str, Any]:
        planner = self._planner
        policy, constraints = planner._storage_reservation, planner._constraints
        return _context.base_source(
            describer, planner._topology, planner._batch_size, policy, reserved, constraints
        )

    def _settings(self, describer: Describer) -> tuple[dict[str, Any], dict[str, Any]]:
        """A context's `planner` without any code; and, by place, the settings that need code."""
        release = self.loaded.release
        settings, custom = _context.settings(describer, self._planner)
        if reestimates(self._planner):
            settings["estimators"] = _context.estimators(describer, self._planner._enumerator)
        if describer.needs_code_in["topology"]:
            custom["topology"] = describer.needs_code_in["topology"]
        constants = {}
        for module, found in _audit.constants().items() if release else ():
            noted = len(describer.needs_code)
            constants[module] = describer.fields(found, module)
            if len(describer.needs_code) > noted:
                custom[f"constants of {module}"] = found
        return {
            "settings": settings,
            "salt": self._salt,
            "source": release and release.source,
            "patches": self.loaded.patches,
            "constants": constants,
            "default_dtype": str(torch.get_default_dtype()),
        }, custom

    def _search_code(
        self,
        components: Components,
        custom: dict[str, Any],
        modules: Collection[nn.Module],
        tables: Mapping[str, Any],
        *,
        is_stock: bool,
    ) -> dict[str, Any]:
        """The `code` field for the searching components. Empty if all are TorchRec's own.

        is_stock: whether the estimators are identified without their code.
        """
        planner = self._planner
        identity = None
        if is_stock or not reestimates(planner):
            if components.audited and not custom and is_audited(type(planner)):
                return {}
            identity = components.searching(custom, modules, tables)
        return {
            "code": self._accept(
                identity or components.everything(custom, tables, reservation=False)
            )
        }

    def _estimates_are_stock(self, first: Mapping[str, Any]) -> bool:
        describer = Describer(exact=True)
        describer.table_names = dict.fromkeys(option.name for option in first.values())
        describer.share("topology", self._planner._topology)
        describer.share("constraints", self._planner._constraints)
        _request.inputs(describer, self._planner, self._found)
        return self.loaded.release is not None and not describer.needs_code

    def _order(self, components: Components, search_space: Sequence[Any]) -> dict[str, Any]:
        """What decides the order of a table's options, which a context does not hold."""
        planner = self._planner
        described: dict[str, Any] = {}
        device = _request.device_of(planner)
        orders = {s.path: _request.unusual_order(s.sharder, device) for s in self._found}
        if any(orders.values()):
            described["sharding_type_order"] = orders
        enumerator = planner._enumerator
        if components.audited and _enumerates_as_stock(enumerator):
            return described
        # What this cannot identify shows in the search space, and in the order below.
        described["enumerator"] = components.enumerator().entries
        constraints = getattr(enumerator, "_constraints", planner._constraints) or {}
        kinds: dict[str, dict[str, None]] = {}
        for option in search_space:
            kinds.setdefault(option.name, {})[option.sharding_type] = None
        free = {
            name: list(found)
            for name, found in kinds.items()
            if not getattr(constraints.get(name), "sharding_types", None)
        }
        described["unconstrained_order"] = plankey.key(free).hex()
        return described

    def _accept(self, identity: Identity, *, salt_covers: bool = True) -> dict[str, str]:
        """The entries. Raises Unidentified for an unknown that neither hook nor salt covers."""
        if identity.unknown and not (salt_covers and self._salt not in (None, *_EMPTY_SALTS)):
            raise Unidentified(identity.unknown[0])
        self.trusted |= dict.fromkeys(identity.trusted + identity.unknown)
        return identity.entries


def _enumerates_as_stock(enumerator: Any) -> bool:
    stock = enumerators.EmbeddingEnumerator
    return all(
        getattr(getattr(enumerator, name, None), "__func__", None) is method
        for name, method in vars(stock).items()
        if name == "enumerate" or name.startswith("_filter_")
    )
