"""What `compare` returns."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

import plankey
from plankey import _tensor
from plankey.torch._ranks import first_lines, name_ranks
from plankey.torch._wrappers import wrapper_note

UNSAVED = " (unsaved)"


@dataclasses.dataclass(frozen=True)
class Difference:
    """How two entries differ: `a` and `b` are their types, shapes, dtypes or worst elements.

    Of two entries that are not tensors they are the values, and there is no `index`.
    """

    __module__ = "plankey.torch"

    kind: Literal["type", "shape", "dtype", "value"]
    a: Any
    b: Any
    index: tuple[int, ...] | None = None  # of the worst element, in the whole tensor
    count: int = 0  # of the elements that differ
    error: float | None = dataclasses.field(default=None, compare=False)  # across dtypes
    ranks: list[int] = dataclasses.field(default_factory=list, compare=False)  # with a group

    def __str__(self) -> str:
        return self._what() + (f", on {name_ranks(self.ranks)}" if self.ranks else "")

    def _what(self) -> str:
        if self.index is not None:
            many = f"{self.count} elements differ, most"
            how_many = "1 element differs" if self.count == 1 else many
            return f"{how_many} at {list(self.index)}: {self.a} against {self.b}"
        if self.kind == "value":
            changes = (
                f"{change.path} {change.a or 'nothing'} against {change.b or 'nothing'}".lstrip()
                for change in plankey.diff(self.a, self.b)
            )
            return first_lines(changes, 4).replace("\n", "; ")
        error = f", with an error of up to {self.error:.3g}" if self.error else ""
        return f"{self.kind} {self.a} against {self.b}{error}"


def _hidden(default: Any) -> Any:
    return dataclasses.field(default=default, repr=False, compare=False)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` returns. It is true when the two agree in all that it saw, if it saw any."""

    __module__ = "plankey.torch"

    missing: list[str]  # only in `a`
    extra: list[str]  # only in `b`
    different: dict[str, Difference]
    # From each tied name that one side omits to the name that it kept.
    tied: dict[str, str] = dataclasses.field(default_factory=dict)
    # From each missing name to the extra one that holds an equal tensor.
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)
    # Those of all these names that no checkpoint would hold.
    unsaved: list[str] = dataclasses.field(default_factory=list)
    # The sharded tensors of which it saw only a part, and the unsaved ones that it could not read.
    partial: list[str] = dataclasses.field(default_factory=list)
    unread: list[str] = dataclasses.field(default_factory=list)
    _shared: int | None = _hidden(None)
    _files: tuple[bool, bool] = _hidden((False, False))
    _renamings: str = _hidden("")
    _grouped: bool = _hidden(False)

    def __bool__(self) -> bool:
        return self._shared != 0 and not (self.missing or self.extra or self.different)

    def __str__(self) -> str:
        a = "the file" if self._files == (True, False) else "a"
        b = "the file" if self._files == (False, True) else "b"
        partners, unsaved = set(self.renamed.values()), set(self.unsaved)
        named = [
            *((name, f"tied to {_tensor.place(kept)}") for name, kept in self.tied.items()),
            *((name, f"only in {a}") for name in self.missing if name not in self.renamed),
            *((name, f"only in {b}") for name in self.extra if name not in partners),
            *self.different.items(),
        ]
        lines = [f"{_tensor.place(n)}{UNSAVED * (n in unsaved)}: {what}" for n, what in named]
        lines += self._renamings.splitlines()
        if lines and self._shared and not self.different and (self.tied or any(self._files)):
            lines.insert(0, f"every shared tensor agrees ({self._shared} in all)")
        if note := wrapper_note(self.missing, self.extra):
            lines.append(note)
        if not lines and not self:
            return "nothing was compared: neither side holds a tensor or any other state"
        limits = list(self._limits())
        return "\n".join(lines + limits) if lines else ", but ".join(["equal", *limits])

    def _limits(self) -> Iterator[str]:
        if self.partial and self._grouped:
            yield f"the group holds only a part of {_some(self.partial)}"
        elif self.partial:
            yield f"it saw only this rank's shards of {_some(self.partial)}: pass group= for all"
        if self.unread:
            yield f"it could not read {_some(self.unread)}{UNSAVED}"


def _some(names: list[str]) -> str:
    return _tensor.place(names[0]) + (f" and {len(names) - 1} more" if names[1:] else "")
