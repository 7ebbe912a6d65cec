"""From the records in a stored plan back to PyTorch's objects."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from plankey import InvalidError, Record, encode
from plankey._forms._torch import OPERATOR
from plankey._forms._torch_distributed import MESH, native_classes, native_fields
from plankey._rules import class_name

_Build = Callable[[Any], object]


def restore(value: Any, *meshes: Any) -> Any:
    """A copy of a decoded value, with PyTorch's objects in place of their records.

    It rebuilds placements, `DTensorSpec`, `OpSpec`, operators, dtypes, devices, layouts and memory
    formats, and leaves other records as they are. A mesh owns process groups, so it is never
    built: pass each `DeviceMesh` that the value names.
    """
    live = {encode(mesh): mesh for mesh in meshes}

    def find_mesh(form: object) -> object:
        if (mesh := live.get(encode(Record(MESH, form)))) is None:
            raise ValueError(f"pass restore the mesh {form}")
        return mesh

    builders = {**_builders(), MESH: find_mesh}

    def rebuild(item: Any, path: str) -> Any:
        if type(item) is list:
            return [rebuild(part, f"{path}[{index}]") for index, part in enumerate(item)]
        if type(item) is tuple or type(item) is set or type(item) is frozenset:
            return type(item)(rebuild(part, path) for part in item)
        if type(item) is dict:
            return {
                rebuild(name, path): rebuild(part, f"{path}.{name}") for name, part in item.items()
            }
        if type(item) is not Record:
            return item
        inside = rebuild(item.value, path)
        if item.name not in builders:
            return Record(item.name, inside)
        try:
            return builders[item.name](inside)
        except (
            AssertionError,
            AttributeError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as why:
            raise InvalidError(f"{path}: cannot restore {item.name}: {why}") from why

    return rebuild(value, "value")


def _builders() -> dict[str, _Build]:
    """Only these classes are built, so a stored plan cannot make us import or call others."""
    builders: dict[str, _Build] = {
        f"torch.{cls.__name__}": functools.partial(_constant, cls)
        for cls in (torch.dtype, torch.layout, torch.memory_format)
    }
    builders |= {"torch.device": torch.device, OPERATOR: _operator}
    if not torch.distributed.is_available():
        return builders

    from torch.distributed.tensor import Placement, _dtensor_spec, _op_schema
    from torch.fx.passes.shape_prop import TensorMetadata

    builders |= {class_name(cls): functools.partial(_placement, cls) for cls in _family(Placement)}
    for module, name, build in (
        (_dtensor_spec, "DTensorSpec", _spec),
        (_dtensor_spec, "TensorMeta", _named_tuple),
        (_dtensor_spec, "ShardOrderEntry", _named_tuple),
        (_op_schema, "OpSpec", _op_spec),
    ):
        if cls := getattr(module, name, None):  # older releases lack some
            builders[class_name(cls)] = functools.partial(build, cls)
    builders[class_name(TensorMetadata)] = functools.partial(_named_tuple, TensorMetadata)
    return builders


def _family(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _family(subclass)


def _constant(cls: type, name: str) -> object:
    if not isinstance(constant := vars(torch).get(name), cls):
        raise ValueError(f"PyTorch has none named {name!r}")
    return constant


def _operator(path: str) -> object:
    operator = functools.reduce(getattr, path.split("."), torch.ops)
    if encode(operator) != encode(Record(OPERATOR, path)):
        raise ValueError(f"{path!r} is not an operator")
    return operator


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    """Arrays are decoded as lists, and these classes need to hash them."""
    return {name: tuple(item) if type(item) is list else item for name, item in fields.items()}


def _placement(cls: Any, fields: dict[str, Any]) -> object:
    fields = _tuples(fields)
    for name, item in fields.items():
        # Such as the mask that an embedding's input and output must share as one object.
        if type(item) is Record:
            raise ValueError(f"its {name} is a {item.name}, which a stored plan cannot carry")
    placement = cls.__new__(cls)
    native = [*native_classes(cls), object][0]
    native.__init__(placement, **{name: fields.pop(name) for name in native_fields(cls)})
    for name, item in fields.items():
        object.__setattr__(placement, name, item)
    return placement


def _named_tuple(cls: Any, fields: dict[str, Any]) -> object:
    fields = _tuples(fields)
    if "shape" in fields:
        fields["shape"] = torch.Size(fields["shape"])
    return cls(**fields)


def _spec(cls: Any, fields: dict[str, Any]) -> object:
    # Its constructor refuses some states that a spec can reach later.
    fields = _tuples(fields)
    spec = cls(fields.pop("mesh"), fields.pop("placements"))
    for name, item in fields.items():
        setattr(spec, name, item)
    return spec


def _op_spec(cls: Any, fields: dict[str, Any]) -> object:
    return cls(**fields | _tuples({"output_specs": fields["output_specs"]}))
