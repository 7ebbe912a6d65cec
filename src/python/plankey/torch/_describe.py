"""Describes the tensors and other objects that modules and graphs hold, leaving out the weights."""

import collections
import enum
import functools
import sys
import types
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch._library.fake_class_registry import FakeScriptObject
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.immutable_collections import immutable_dict, immutable_list

import plankey
from plankey import InvalidError, Record, decode, encode
from plankey._code._bytecode import scan
from plankey._forms import Encoded, rules
from plankey._forms._classes import BUILT_IN
from plankey._forms._hooks import has_hook
from plankey._forms._torch_distributed import is_subclass
from plankey._rules import attributes, class_name, is_static, module_name, names_in, native_base
from plankey._torch_reader.contents import TENSORS, dtype_name

PLAIN = frozenset({type(None), bool, int, float, str, bytes})
BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"}
_STAND_INS = (FakeTensor, FunctionalTensor)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CONTAINERS = (collections.ChainMap, collections.UserDict, collections.UserList)
_MAX_DEPTH = 32

# Attributes that say how a model was made, loaded or compiled, and not what it is.
_MARKS = frozenset(
    {"_compiled_call_impl", "_is_torch_compile", "_is_buffer"}  # PyTorch's
    | {"name_or_path", "_name_or_path", "_commit_hash", "transformers_version"}  # transformers'
    | {"_is_hf_initialized", "_weight_conversions", "_use_kernels", "_kernels_mode"}
    | {"_from_model_config", "_original_object_hash"}
)


class Detail(enum.Enum):
    """What becomes of an object that has no canonical form."""

    ARGUMENT = enum.auto()  # it is refused, since all of an operator's argument matters
    PUBLIC = enum.auto()  # it counts by its class and its attributes
    POLICY = enum.auto()  # likewise, and functions count by their code and what that reads
    PRIVATE = enum.auto()  # likewise, but PyTorch's own is bookkeeping, and counts by its class


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def class_data(cls: type) -> dict[str, Any]:
    """The attributes of a class and its bases that are not methods, and not Python's or torch's."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if _is_users(base.__module__) and not is_static(base):
            found |= vars(base)
    return {
        name: item.__func__ if type(item) is staticmethod else item
        for name, item in found.items()
        if not name.startswith(("__", "_abc_"))
        and (type(item) is staticmethod or not hasattr(type(item), "__get__"))
    }


def without_marks(held: Mapping[str, Any]) -> dict[str, Any]:
    return {n: v for n, v in held.items() if n not in _MARKS and not n.startswith("_dynamo_")}


def _is_users(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package != "torch" and package not in sys.stdlib_module_names


def _globals_of(function: types.FunctionType) -> dict[str, object]:
    """The globals that it names, and what it names in the user's other modules."""
    names, found = sorted(names_in(function.__code__)), {}
    for name in function.__globals__.keys() & names:
        found[name] = item = function.__globals__[name]
        if isinstance(item, types.ModuleType) and _is_users(item.__name__):
            found |= {f"{name}.{key}": vars(item)[key] for key in names if key in vars(item)}
    return dict(sorted(found.items()))


def _fields(item: Any, form: dict[str, Any]) -> dict[str, Any]:
    """Saving and loading a config of transformers fills in these three."""
    if "architectures" in form and any(_package(c) == "transformers" for c in type(item).__mro__):
        dtype = str(form.get("dtype") or "float32").removeprefix("torch.")
        form = form | {"architectures": None, "dtype": dtype, "model_type": item.model_type}
    return without_marks(form)


def _callable_name(item: Any) -> str | None:
    """The name of a function or other callable, if that name leads back to it."""
    module = getattr(item, "__module__", None)
    for attribute in ("__qualname__", "__name__"):
        name = getattr(item, attribute, None)
        if isinstance(module, str) and isinstance(name, str):
            found: object = sys.modules.get(module)
            for part in name.split("."):
                found = getattr(found, part, None)
            if found is item:
                return f"{module_name(module)}.{name}"
    return None


class ModelDescriber:
    """Gives a canonical value for an object. `place` is its path, for errors and references."""

    def __init__(self) -> None:
        # Where each module, tensor, storage and object was first met, by its id. An object that was
        # met with a Detail is under that and its id, since each Detail tells more or less of it.
        self.places: MutableMapping[object, str] = {}
        self.alive: list[object] = []  # so that no other object takes one of those ids
        self.classes: dict[type, None] = {}  # whose data counts, in the order that they were met
        self.symbols: dict[str, object] = {}
        self.guards: set[str] = set()
        self.home: torch.device | None = None  # the accelerator that holds the graph's inputs
        self._printed: dict[object, str] = {}
        self._shape_environments: set[object] = set()
        self._depth = 0

    def module(self, module: torch.nn.Module, place: str) -> object:
        """Describes a module that is held, but not as a child."""
        raise NotImplementedError

    def graph(self, graph: torch.fx.Graph, place: str) -> object:
        """Describes a graph that is held as any other attribute is."""
        raise NotImplementedError

    def first_place(self, item: object, place: str, reach: Detail | None = None) -> str | None:
        """Where the item was met before. If nowhere, it is now known to be at `place`."""
        identity = id(item) if reach is None else (id(item), reach)
        first = self.places.get(identity)
        if first is None:
            self.places[identity] = place
            self.alive.append(item)
        return first

    def meet(self, cls: type) -> None:
        if cls not in self.classes and not issubclass(cls, enum.Enum) and not has_hook(cls):
            self.classes[cls] = None

    def value(self, item: Any, place: str, reach: Detail) -> object:
        if type(item) in PLAIN:
            return item
        if self._depth == _MAX_DEPTH:
            raise InvalidError(f"{place}: nested too deep, or contains itself")
        self._depth += 1
        try:
            return self._compound(item, place, reach)
        finally:
            self._depth -= 1

    def items(self, items: Iterable[object], place: str, reach: Detail) -> list[object]:
        return [
            item if type(item) in PLAIN else self.value(item, f"{place}[{index}]", reach)
            for index, item in enumerate(items)
        ]

    def attributes(self, held: dict[str, Any], place: str, reach: Detail) -> dict[str, object]:
        prefix = f"{place}." if place else ""
        private = reach if reach is Detail.POLICY else Detail.PRIVATE
        return {
            name: self.value(item, prefix + name, private if name[:1] == "_" else reach)
            for name, item in held.items()
        }

    def _compound(self, item: Any, place: str, reach: Detail) -> object:
        cls = type(item)
        if cls is torch.fx.Node:
            return Record("node", item.name)
        if cls is list or cls is immutable_list or cls is torch.Size:
            return self.items(item, place, reach)
        if cls is tuple:
            items = self.items(item, place, reach)
            # `x[0, 1]` is not `x[[0, 1]]`.
            return Record("tuple", items) if reach is Detail.ARGUMENT else items
        if cls is dict or cls is immutable_dict:
            return self._map(item, place, reach)
        if cls is set or cls is frozenset:
            return Record("set", self.items(self._sorted(item, place, reach), place, reach))
        if cls is Record:
            return Record(item.name, self.value(item.value, place, reach))
        if cls is Encoded:
            return decode(item)
        if cls is slice:
            return Record("slice", self.items((item.start, item.stop, item.step), place, reach))
        if item is ...:
            return Record("ellipsis", None)
        if cls is torch.device:
            return torch.device(item.type) if item == self.home else item
        if isinstance(item, _SYMBOLIC):
            return self._symbolic(item.node)
        if isinstance(item, torch.Tensor):
            if reach is Detail.ARGUMENT:
                return self.constant(item, place)
            return self.held_tensor(item, place)
        if isinstance(item, torch.nn.Module):
            return self.module(item, place)
        if isinstance(item, torch.fx.Graph):
            return self.graph(item, place)
        if isinstance(item, FakeScriptObject):  # which the compiler puts in a mesh's place
            return self.value(getattr(item, "real_obj", item.wrapped_obj), place, reach)
        if isinstance(item, OpOverload | OpOverloadPacket | CustomOpDef):
            return _operator(item)
        if isinstance(item, type):
            self.meet(item)
            return Record("class", class_name(item))
        if isinstance(item, types.ModuleType):
            return Record("import", item.__name__)
        found = self._instance(item, place, reach)
        if reach is Detail.POLICY and callable(item) and _is_users(cls.__module__):
            return Record("method", [self.value(cls.__call__, place, reach), found])
        return found

    def _map(self, items: dict[Any, Any], place: str, reach: Detail) -> object:
        if reach is not Detail.ARGUMENT and PLAIN.issuperset(map(type, items)):
            found = {key: self.value(item, f"{place}.{key}", reach) for key, item in items.items()}
            # A map has no order, but lets a diff name the entry that changed.
            return Record("dict", {"order": list(found), "items": found}) if found else found
        return Record("dict", self.items(map(list, items.items()), place, reach))

    def _sorted(self, members: Iterable[object], place: str, reach: Detail) -> list[object]:
        """A set's members, in an order that other processes find too."""
        return sorted(
            members, key=lambda item: encode(_SortingDescriber(self).value(item, place, reach))
        )

    def _instance(self, item: Any, place: str, reach: Detail) -> object:
        if (first := self.places.get((id(item), reach))) is not None:
            return Record("same", first)
        self.meet(type(item))
        try:
            rule = rules[type(item)]
            form = rule.reduce(item)
        except InvalidError as error:
            if callable(item) and (function := self._function(item, place, reach)):
                return function
            if reach is Detail.ARGUMENT:
                raise InvalidError(f"{place}: {error}") from None
            return self._formless(item, place, reach)

        if type(form) is dict and all(type(name) is str for name in form):
            # Thousands of modules may hold one large config, which is described only once.
            if reach is not Detail.ARGUMENT and not (rule.name or "").startswith("torch."):
                self.first_place(item, place, reach)
            fields = _fields(item, form).items()
            form = {name: self.value(part, f"{place}.{name}", reach) for name, part in fields}
        else:
            form = self.value(form, place, reach)
        return form if rule.name is None else Record(rule.name, form)

    def _formless(self, item: object, place: str, reach: Detail) -> Record:
        cls = type(item)
        native = native_base(cls)
        is_container = native in BUILT_IN or isinstance(item, _CONTAINERS)
        # Loggers, locks and the like belong to the process, and not to the model.
        standard = _package(cls) in sys.stdlib_module_names
        bookkeeping = reach is Detail.PRIVATE and _package(cls) == "torch"
        if not is_container and (bookkeeping or standard or native is not object):
            return Record("object", class_name(cls))
        self.first_place(item, place, reach)
        held = self.attributes(_fields(item, attributes(item)), place, reach)
        if native in BUILT_IN:
            return Record(class_name(cls), [self.value(BUILT_IN[native](item), place, reach), held])
        return Record(class_name(cls), held)

    def _function(self, item: Any, place: str, reach: Detail) -> Record | None:
        # What selective checkpointing saves is up to code that no graph shows.
        decides = reach is Detail.POLICY and isinstance(item, types.FunctionType)
        decides = decides and _is_users(item.__module__)
        if not decides and (name := _callable_name(item)):
            return Record("function", name)
        if isinstance(item, functools.partial):
            keywords = dict(item.keywords)
            if callable(keywords.get("context_fn")):  # an argument of `checkpoint`
                keywords["context_fn"] = self.value(keywords["context_fn"], place, Detail.POLICY)
            parts = (item.func, list(item.args), keywords)
            return Record("partial", self.items(parts, place, reach))
        if isinstance(item, types.MethodType):
            return Record("method", self.items((item.__func__, item.__self__), place, reach))
        if isinstance(item, (types.MethodDescriptorType, types.WrapperDescriptorType)):
            return Record("method", self.items((item.__name__, item.__objclass__), place, reach))
        if isinstance(item, types.BuiltinFunctionType):
            if item.__module__:
                return Record("function", f"{item.__module__}.{item.__name__}")
            return Record("method", self.items((item.__name__, item.__self__), place, reach))
        if not isinstance(item, types.FunctionType):
            return None

        # A lambda or a nested function shares its name with others.
        self.first_place(item, place, reach)
        captured = {}
        for name, cell in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
            try:
                captured[name] = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        held = {"captured": captured, "defaults": [item.__defaults__, item.__kwdefaults__]}
        if decides:  # A digest, since a chain of helpers would nest deeper than a value may.
            reads = self.attributes(held | {"globals": _globals_of(item)}, place, reach)
            described: dict[str, object] = {"reads": plankey.key(reads).hex()}
        else:
            described = self.attributes(held, place, reach)
        return Record("closure", {"code": scan(item.__code__).digest, **described})

    def _symbolic(self, node: Any) -> object:
        """Reads the expression only: comparing or converting a size would add a guard."""
        if not hasattr(node, "expr"):
            return Record("symbolic", {"expression": str(node), "hint": None})
        expression, environment = node.expr, node.shape_env
        if expression.is_Integer:
            return int(expression)
        if expression not in self._printed:
            self._printed[expression] = str(expression)
            for symbol in expression.free_symbols:
                bounds = environment.var_to_range.get(symbol)
                self.symbols[str(symbol)] = bounds and [str(bounds.lower), str(bounds.upper)]
        if environment is not None and environment not in self._shape_environments:
            self._shape_environments.add(environment)
            for facts in (environment.guards, *environment.deferred_runtime_asserts.values()):
                self.guards.update(str(fact.expr) for fact in facts)
        return Record("symbolic", {"expression": self._printed[expression], "hint": node.hint})

    def tensor(self, tensor: Any, place: str) -> dict[str, object]:
        """What a tensor is, apart from its contents, its device and what it is tied to."""
        cls = type(tensor)
        if tensor.is_nested:
            raise InvalidError(f"{place}: a nested tensor has no one shape")
        found = {"dtype": dtype_name(tensor.dtype), "requires_grad": tensor.requires_grad}
        if torch.nn.parameter.is_lazy(tensor):
            return found | {"shape": None}
        found["shape"] = shape = self.items(tensor.shape, place, Detail.PUBLIC)
        if tensor.layout is not torch.strided:
            found["layout"] = tensor.layout
        elif not all(type(size) is int for size in shape) or not _is_contiguous(tensor):
            found["strides"] = self.items(tensor.stride(), place, Detail.PUBLIC)

        if is_subclass(cls, "tensor", "DTensor"):  # its local part differs between ranks
            spec = {"mesh": tensor.device_mesh, "placements": tensor.placements}
            found |= self.attributes(spec, place, Detail.PUBLIC)
        elif not isinstance(tensor, _STAND_INS):
            if cls not in TENSORS:
                found["class"] = class_name(cls)
            held = without_marks(vars(tensor))
            if "_is_buffer" in vars(tensor):  # its module knows this too, and a loader drops it
                held.pop("persistent", None)
            if held:
                found["attributes"] = self.attributes(held, place, Detail.PUBLIC)
        return found

    def held_tensor(self, tensor: torch.Tensor, place: str) -> object:
        """With its ties: to the same tensor, or to the same memory."""
        if (first := self.first_place(tensor, place)) is not None:
            return Record("same", first)
        found = self.tensor(tensor, place)
        ordinary = type(tensor) in TENSORS or type(tensor) is FakeTensor
        if ordinary and tensor.layout is torch.strided:
            first = self.first_place(tensor.untyped_storage(), place)
            if first is not None:
                found["storage"] = first
            offset = self.value(tensor.storage_offset(), place, Detail.PUBLIC)
            if offset != 0:
                found["offset"] = offset
        return found

    def constant(self, tensor: torch.Tensor, place: str) -> object:
        """A tensor that is part of a program, so that its contents count, if it has any."""
        found = self.tensor(tensor, place)
        real = tensor.constant if isinstance(tensor, FakeTensor) else tensor
        if real is not None and type(real) is torch.Tensor and not real.is_meta:
            try:
                found["contents"] = decode(encode(real))
            except InvalidError as error:
                raise InvalidError(f"{place}: {error}") from None
        return found


class _SortingDescriber(ModelDescriber):
    """Describes one member of a set for sorting, and leaves the real describer as it was.

    Members that it describes alike may come in either order, which can only cause a miss.
    """

    def __init__(self, outer: ModelDescriber) -> None:
        super().__init__()
        self.places = collections.ChainMap({}, outer.places)
        self.home, self._depth = outer.home, outer._depth
        self._nesting: int = outer._nesting + 1 if isinstance(outer, _SortingDescriber) else 0

    def module(self, module: torch.nn.Module, place: str) -> object:
        return self.places.get(id(module)) or [
            (class_name(type(part)), {n: v for n, v in vars(part).items() if type(v) in PLAIN})
            for part in module.modules()
        ]

    def graph(self, graph: torch.fx.Graph, place: str) -> object:
        return [node.name for node in graph.nodes]

    def _sorted(self, members: Iterable[object], place: str, reach: Detail) -> list[object]:
        # With no limit, objects that hold sets of one another would be visited by every path.
        return super()._sorted(members, place, reach) if self._nesting < 2 else []


def _operator(operator: Any) -> object:
    """A release fixes PyTorch's operators. Others may keep a name and change their schema."""
    found: Any = operator._opoverload if isinstance(operator, CustomOpDef) else operator
    if str(found).startswith(("aten.", "prims.")):
        return decode(encode(found))
    is_one = isinstance(found, OpOverload)
    overloads = [found] if is_one else [getattr(found, name) for name in sorted(found.overloads())]
    return Record("custom", {"name": str(found), "schemas": [str(o._schema) for o in overloads]})


def _is_contiguous(tensor: torch.Tensor) -> bool:
    return all(type(stride) is int for stride in tensor.stride()) and tensor.is_contiguous()
