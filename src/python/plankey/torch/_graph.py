"""Describes an FX graph: its operators, their arguments, and what tracing learnt of each result."""

import functools
from typing import Any

import torch

from plankey import InvalidError
from plankey.torch._describe import Detail, ModelDescriber

# These say where a node came from, by file names, addresses and the state of the tracer.
_PROVENANCE = frozenset(
    {
        "creation_timestamp",
        "eager_input_vals",
        "from_node",
        "fwd_source_fn_stack",
        "grapharg",
        "source_fn_stack",
        "stack_trace",
        "tensor_dict",
        "unbacked_bindings",
    }
)
_RESULTS = ("val", "example_value")
# These come from counters of the process, so all that matters is which nodes share a number.
_COUNTERS = ("seq_nr", "ac_graph_id")
_MODULE_STACKS = ("nn_module_stack", "fwd_nn_module_stack")


def describe_graph(describer: ModelDescriber, owner: object, graph: Any, place: str) -> object:
    prefix = f"{place}." if place else ""
    if describer.home is None:
        describer.home = _home(graph)
    numbers: dict[object, int] = {}
    nodes = {}
    for node in graph.nodes:
        at = f"{prefix}graph.{node.name}"
        nodes[node.name] = found = {
            "op": node.op,
            "target": describer.value(node.target, f"{at}.target", Detail.ARGUMENT),
            "args": describer.items(node.args, f"{at}.args", Detail.ARGUMENT),
            "kwargs": {
                name: describer.value(item, f"{at}.kwargs.{name}", Detail.ARGUMENT)
                for name, item in node.kwargs.items()
            },
            "meta": _meta(describer, node, at, numbers),
        }
        if node.op == "get_attr":
            found["attribute"] = _attribute(describer, owner, node.target, at)
    described: dict[str, object] = {"order": list(nodes), "nodes": nodes}
    if calling := getattr(graph._codegen, "pytree_info", None):
        described["call"] = describe_call(describer, calling, f"{prefix}graph.call")
    meta = vars(owner).get("meta") if isinstance(owner, torch.fx.GraphModule) else None
    if meta and (context_fn := meta.get("_checkpoint_context_fn")):
        described["policy"] = describer.value(context_fn, f"{prefix}graph.policy", Detail.POLICY)
    return described


def describe_call(describer: ModelDescriber, calling: Any, place: str) -> object:
    """How a graph's flat inputs and outputs nest in the tuples, dicts and objects of a call."""

    def nesting(spec: Any) -> object:
        if spec is None or spec.is_leaf():
            return None
        children = spec.children() if hasattr(spec, "children") else spec.children_specs
        return [spec.type, spec.context, list(map(nesting, children))]

    specs = {"inputs": nesting(calling.in_spec), "outputs": nesting(calling.out_spec)}
    return describer.attributes(specs, place, Detail.PUBLIC)


def _home(graph: Any) -> torch.device | None:
    """Each rank traces on its own accelerator, whose index must not set its key apart."""
    for node in graph.find_nodes(op="placeholder"):
        for name in _RESULTS:
            given = node.meta.get(name)
            if isinstance(given, torch.Tensor) and given.device.index is not None:
                return given.device
    return None


def _meta(describer: ModelDescriber, node: Any, place: str, numbers: dict[object, int]) -> object:
    found = {}
    has_result = any(node.meta.get(name) is not None for name in _RESULTS)
    for name, item in node.meta.items():
        if name in _PROVENANCE or (name == "tensor_meta" and has_result):
            continue
        at = f"{place}.meta.{name}"
        if name in _RESULTS:
            found[name] = _result(describer, item, at, is_input=node.op == "placeholder")
        elif name in _COUNTERS:
            found[name] = numbers.setdefault((name, item), len(numbers))
        elif name in _MODULE_STACKS and item:  # its keys may hold addresses
            found[name] = describer.items(item.values(), at, Detail.PRIVATE)
        else:
            found[name] = describer.value(item, at, Detail.PUBLIC)
    return found


def _result(describer: ModelDescriber, item: object, place: str, is_input: bool) -> object:
    if isinstance(item, (list, tuple)):
        return [_result(describer, part, place, is_input) for part in item]
    if not isinstance(item, torch.Tensor):
        return describer.value(item, place, Detail.PRIVATE)
    # The operators decide which results share memory. Nothing else shows which inputs do.
    found = describer.held_tensor(item, place) if is_input else describer.tensor(item, place)
    if isinstance(found, dict):
        found["device"] = describer.value(item.device, place, Detail.PUBLIC)
    return found


def _attribute(describer: ModelDescriber, owner: object, target: str, place: str) -> object:
    *path, name = target.split(".")
    try:
        holder = functools.reduce(getattr, path, owner)
        item = getattr(holder, name)
    except AttributeError:
        raise InvalidError(f"{place}: the module has no attribute {target!r}") from None
    # Tracers register their constants as buffers, so only the name tells them from weights.
    is_buffer = name in getattr(holder, "_buffers", ()) and not name.startswith("_tensor_constant")
    if is_buffer or isinstance(item, torch.nn.Parameter):
        return describer.held_tensor(item, place)
    return describer.value(item, place, Detail.ARGUMENT)
