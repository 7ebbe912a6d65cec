"""What the adapters use that do not watch their planners."""

from collections.abc import Container
from types import CodeType, FunctionType

from . import _libraries, _usage


def is_from_module(function: FunctionType, modules: Container[str]) -> bool:
    return _libraries.is_own_function(function, modules)


def next_attributes(code: CodeType, name: str) -> frozenset[str]:
    return frozenset(str((*path, "")[0]) for path in _usage.paths_of_attribute(code, name))


class NotCore:
    def __contains__(self, package: object) -> bool:
        return not _libraries.is_core(str(package)) and package != "plankey"
