"""Values that leave torch for Python or numpy, and the ops where they come back."""

from typing import Any

import numpy as np
import torch

from ..graph import Node, Ref

_SMALL = 64


def _is_shared(number: Any) -> bool:
    """Python has one object for each of these, so its identity tells nothing."""
    return type(number) is bool or (type(number) is int and -5 <= number <= 256)


def small_value(value: Any) -> Any:
    """A number or a short list of them, as plain data. Else None."""
    if isinstance(value, list):
        items = [small_value(item) for item in value] if len(value) <= _SMALL else [None]
        return None if None in items else tuple(items)
    return value if type(value) in (bool, int, float) else None


class Escapes:
    def __init__(self) -> None:
        # Holding the values keeps their ids from being used again.
        self._by_identity: dict[int, tuple[Any, Ref]] = {}
        self._on_line: tuple[Any, dict[int, Ref]] = (None, {})
        # Arrays that have not come back, and those that did last, with the group that they did in.
        self._arrays: list[Ref] = []
        self._returned: tuple[int, list[Ref]] = (-1, [])
        # The list that left last.
        self._list: tuple[list[Any], Ref] | None = None
        self.any = False

    def leave(self, node: Node, kind: str, value: Any) -> None:
        ref, self.any = Ref(node.id), True
        if kind == "numpy":
            self._arrays.append(ref)
        elif kind == "number":
            self._list = (value, ref) if isinstance(value, list) and value else self._list
            items: list[Any] = [value, *value[:_SMALL]] if isinstance(value, list) else [value]
            for item in items:
                if not _is_shared(item):
                    self._by_identity[id(item)] = (item, ref)
                elif self._on_line[0] == node.source:
                    self._on_line[1][item] = ref
                else:
                    self._on_line = (node.source, {item: ref})

    def come_back(self, node: Node, arguments: Any) -> list[Ref]:
        """The escapes whose values are among an op's arguments.

        A number is known by its identity, so arithmetic in Python loses it. Nothing can be known
        of an array: it is taken to come from those that left since one last came back.
        """
        found = []
        on_line = self._on_line[1] if self._on_line[0] == node.source else {}
        todo = list(arguments)
        for item in todo:
            if known := self._by_identity.get(id(item)):
                found.append(known[1])
            elif type(item) is int and item in on_line:
                found.append(on_line[item])
            elif isinstance(item, np.ndarray | np.generic):
                found += self.arrays(node)
            elif isinstance(item, tuple | list):
                todo += item[:_SMALL]
            elif type(item) is slice:
                todo += (item.start, item.stop)
        return found

    def listed_in(self, tensor: torch.Tensor) -> list[Ref]:
        """A legacy constructor's argument cannot be seen, so its list is known by the values."""
        if self._list and tensor.dim() and not tensor.is_meta and len(tensor) == len(self._list[0]):
            return [self._list[1]] if tensor.tolist() == self._list[0] else []
        return []

    def arrays(self, node: Node) -> list[Ref]:
        if self._arrays:
            self._returned, self._arrays = (node.group, self._arrays), []
        return self._returned[1] if self._returned[0] == node.group else []
