"""What a planner can see of a model, without its weights."""

from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from plankey import InvalidError, Record, encode
from plankey._forms import rules
from plankey._forms._hooks import has_hook
from plankey._rules import class_name
from plankey.torch._describe import (
    BOOKKEEPING,
    PLAIN,
    Detail,
    ModelDescriber,
    class_data,
    without_marks,
)
from plankey.torch._graph import describe_call, describe_graph
from plankey.torch._repeats import HOOKS, Repeats, Tree

_TRACED = ("torch.fx.", "torch.export.")
_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"
_USUAL = {"dtype", "shape", "requires_grad"}  # the entries of a tensor that `Repeats` can check


def structure(module: "torch.nn.Module | torch.export.ExportedProgram") -> dict[str, Any]:
    """A value for a context's `inputs`: classes, names, settings, shapes, dtypes, ties and graphs.

    Weights do not count, nor do the devices that hold them, so a model on the meta device has the
    structure of the real one. An entry that repeats the one in the layer before is left out.
    """
    return _structure(module, Repeats()) or _structure(module, None)


def described(item: object, place: str) -> object:
    """Anything at all, as it would count if it were a module's attribute."""
    describer = _ModuleDescriber(None)
    found = describer.value(item, place, Detail.PUBLIC)
    describer.finish()
    more = describer.modules | describer.class_data
    return [found, more] if more else found


def _structure(module: object, repeats: Repeats | None) -> dict[str, Any]:
    """Empty if a module or tensor that `repeats` skipped turns out to be held elsewhere too."""
    describer = _ModuleDescriber(repeats)
    found: dict[str, Any] = {"modules": describer.modules, "tensors": describer.tensors}
    # A caller's fake mode would hide the contents of constants.
    with _disable_current_modes():
        if isinstance(module, torch.nn.Module):
            describer.module(module, "")
        elif isinstance(module, torch.export.ExportedProgram):
            found["signature"] = describer.program(module)
            found["call"] = describe_call(describer, module.call_spec, "call")
        else:
            raise InvalidError(
                "structure takes a Module, such as a graph's GraphModule, or an ExportedProgram, "
                f"not {class_name(type(module)).removeprefix('builtins.')}"
            )
        describer.finish()
    if repeats and not repeats.are_apart(describer.places):
        return {}
    describer.drop_repeats()
    if describer.class_data:
        found["classes"] = describer.class_data
    if describer.symbols:
        found |= {"symbols": describer.symbols, "guards": sorted(describer.guards)}
    return found


class _ModuleDescriber(ModelDescriber):
    """Visits the tree of modules first, so that any attribute can refer to any part of it.

    A module's *precedent* is the one that it would repeat in a regular model: the child with its
    name in its parent's precedent, or else, if its name ends in a digit, the sibling before it.
    """

    def __init__(self, repeats: Repeats | None) -> None:
        super().__init__()
        self._repeats = repeats
        self._precedents: list[tuple[dict[str, object], str, object]] = []
        self.modules: dict[str, object] = {}
        self.tensors: dict[str, object] = {}
        self.class_data: dict[str, object] = {}
        self._unfinished: list[tuple[torch.nn.Module, str, dict[str, Any]]] = []

    def module(self, module: torch.nn.Module, place: str) -> object:
        if id(module) not in self.places:
            self.alive.append(module)
            while place in self.modules:  # as the keys 1 and "1" of one dict would have it
                place += "'"
            self._tree(module, place, None)
        return Record("module", self.places[id(module)])

    def graph(self, graph: torch.fx.Graph, place: str) -> object:
        return describe_graph(self, graph.owning_module, graph, place)

    def program(self, program: torch.export.ExportedProgram) -> object:
        self.module(program.graph_module, "")
        signature = program.graph_signature
        constants = set(signature.lifted_tensor_constants)
        for name, item in {**program.state_dict, **program.constants}.items():
            weight = isinstance(item, torch.Tensor) and name not in constants
            self.tensors[name] = self.value(
                item, name, Detail.PUBLIC if weight else Detail.ARGUMENT
            )
        return self.value(signature, "signature", Detail.PUBLIC)

    def _tree(self, module: torch.nn.Module, place: str, before: Tree | None) -> Tree:
        """`before` is the module's precedent."""
        if isinstance(module, torch.jit.ScriptModule):
            raise InvalidError(
                f"{place or 'the module'} is TorchScript, which hides its settings and its class: "
                "pass the module that it was made from"
            )
        self.places[id(module)] = place
        cls, held, prefix = type(module), vars(module), f"{place}." if place else ""
        settings = {key: item for key, item in held.items() if key not in BOOKKEEPING}
        hooked = has_hook(cls) or any(held[hooks] for hooks in HOOKS)
        tree = Tree(module, plain=not hooked and all(map(_is_plain, settings.values())))
        members = {
            "parameters": self._tensors(module._parameters, prefix, tree),
            "buffers": self._tensors(module._buffers, prefix, tree),
            "not_persistent": module._buffers and sorted(module._non_persistent_buffers_set),
            "children": self._children(module._modules, prefix, tree, before),
        }
        kind = class_name(cls)
        if isinstance(module, torch.fx.GraphModule):  # each has a class of its own, named at will
            kind = f"torch.fx.GraphModule({cls.__name__})"
        self.meet(cls)
        found = {"class": kind, "attributes": without_marks(settings)}
        found |= {member: names for member, names in members.items() if names}
        self._unfinished.append((module, place, found))
        self.modules[place] = tree.entry = found
        if before:
            self._precedents.append((self.modules, place, before.entry))
            for name in tree.tensors.keys() & before.tensors.keys():
                self._precedents.append((self.tensors, prefix + name, before.tensors[name]))
        return tree

    def _children(
        self, children: dict[str, Any], prefix: str, tree: Tree, before: Tree | None
    ) -> tuple[str, ...]:
        last = None
        for name, child in children.items():
            precedent = before and before.children.get(name)
            if precedent is None and "0" <= name[-1:] <= "9":
                precedent = last
            tree.children[name] = last = self._child(child, prefix + name, precedent)
            tree.plain &= last.plain
        return tuple(children)

    def _child(self, child: Any, place: str, before: Tree | None) -> Tree:
        if child is None or id(child) in self.places:
            entry = None if child is None else Record("same", self.places[id(child)])
            self.modules[place] = entry
            if before:
                self._precedents.append((self.modules, place, before.entry))
            return Tree(child, entry)
        if before and self._repeats and self._repeats.passes_over(child, before):
            return before
        return self._tree(child, place, before)

    def drop_repeats(self) -> None:
        for entries, place, precedent in self._precedents:
            if encode(entries[place]) == encode(precedent):
                del entries[place]

    def _tensors(self, tensors: dict[str, Any], prefix: str, tree: Tree) -> tuple[str, ...]:
        for name, tensor in tensors.items():
            entry: Any = None if tensor is None else self.held_tensor(tensor, prefix + name)
            self.tensors[prefix + name] = tree.tensors[name] = entry
            if tensor is not None:
                tree.plain &= type(entry) is dict and entry.keys() == _USUAL
        return tuple(tensors)

    def finish(self) -> None:
        """Describes attributes and the data of classes, either of which may lead to more."""
        done = 0
        while self._unfinished or done < len(self.classes):
            self._finish_modules()
            for cls in list(self.classes)[done:]:
                done += 1
                if data := without_marks(class_data(cls)):
                    name = class_name(cls)
                    while name in self.class_data:  # a function makes a new class at each call
                        name += "'"
                    self.class_data[name] = self.attributes(data, name, Detail.PUBLIC)

    def _finish_modules(self) -> None:
        for module, place, found in self._unfinished:  # which may grow meanwhile
            held, settings = vars(module), found["attributes"]
            graph = held.get("_graph", held.get("graph"))
            if isinstance(graph, torch.fx.Graph) and found["class"].startswith(_TRACED):
                found["graph"] = describe_graph(self, module, graph, place)
            if has_hook(type(module)):
                form = rules[type(module)].reduce(module)
                found["attributes"] = self.value(form, place, Detail.ARGUMENT)
            elif "graph" in found or found["class"] == _COMPILED:
                # The graph or the child is the model, and the attributes are the tracer's.
                found["attributes"] = {"training": module.training}
            else:
                found["attributes"] = self.attributes(settings, place, Detail.PUBLIC)
            # The keys of these dicts come from a counter of the process.
            if hooks := {
                name.strip("_"): list(held[name].values()) for name in HOOKS if held[name]
            }:
                found["hooks"] = self.attributes(hooks, place, Detail.PRIVATE)
        self._unfinished.clear()


def _is_plain(item: object) -> bool:
    """Whether `Repeats` can compare this setting."""
    if type(item) is tuple:
        return all(map(_is_plain, item))
    return type(item) in PLAIN
