"""The Python attributes of a model's modules, and what a call does to them."""

import dis
import inspect
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from ..capture.torch_private import MODULE_ATTRIBUTES, slots
from ..graph import Source

_CONTAINERS = (list, dict, OrderedDict, deque)


class Attribute(NamedTuple):
    path: str
    module: nn.Module
    name: str


def of(roots: Mapping[str, nn.Module]) -> dict[Attribute, Any]:
    """What each attribute and buffer is now, and what it holds if it is a container."""
    return {
        Attribute(path, module, name): item.copy() if type(item) in _CONTAINERS else item
        for prefix, root in roots.items()
        for path, module in root.named_modules(prefix=prefix)
        for name, item in (*vars(module).items(), *slots(module)[1].items())
        if name not in MODULE_ATTRIBUTES
    }


def changed(before: Mapping[Attribute, Any], after: Mapping[Attribute, Any]) -> list[Attribute]:
    return [key for key, item in after.items() if _identities(item) != _identities(before.get(key))]


def _identities(item: Any) -> Any:
    if type(item) not in _CONTAINERS:
        return id(item)
    return list(map(id, item.values() if isinstance(item, dict) else item))


def counters(*states: dict[Attribute, Any]) -> dict[Attribute, float]:
    """The numbers that moved in both of two calls, and by how much."""
    values: dict[Attribute, list[Any]] = {
        key: [state.get(key) for state in states] for key in states[-1]
    }
    return {
        key: c - b
        for key, (a, b, c) in values.items()
        if type(a) in (int, float) and type(b) in (int, float) and type(c) in (int, float)
        if a != b != c
    }


def mention(attribute: Attribute) -> Source | None:
    """The first line that assigns the attribute, or else reads it, outside of the constructor."""
    methods = inspect.getmembers_static(type(attribute.module), inspect.isfunction)
    codes = [inspect.unwrap(method).__code__ for name, method in methods if name != "__init__"]
    found = [
        (op.opname != "STORE_ATTR", code.co_name != "forward", line, code.co_filename, code.co_name)
        for code in codes
        for op in dis.get_instructions(code)
        if op.argval == attribute.name and op.positions and (line := op.positions.lineno)
    ]
    if not found:
        return None
    *_, line, file, function = min(found)
    return Source(file, line, function)
