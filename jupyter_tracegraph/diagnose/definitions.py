"""The line of `__init__` that makes a parameter, a buffer or the layer that holds one."""

import ast
from typing import NamedTuple

from ..graph import Graph, Node
from . import code
from .code import Site


class Definition(NamedTuple):
    site: Site
    value: ast.expr
    # The value is the tensor itself, and not a layer.
    is_tensor: bool


def _made(tree: ast.AST, name: str) -> ast.expr | None:
    if isinstance(tree, ast.Assign) and code.dotted(tree.targets[0]) == f"self.{name}":
        return tree.value
    if isinstance(tree, ast.Call) and code.called(tree).startswith("register_"):
        if len(tree.args) > 1 and getattr(tree.args[0], "value", None) == name:
            return tree.args[1]
    return None


def definition(graph: Graph, weight: Node) -> Definition | None:
    """Found by reading the class of the module whose code first uses the weight."""
    reader = next((n for n in graph.nodes[weight.id :] if weight.id in n.parents), None)
    site = reader and code.locate(graph, reader.source)
    owner = site and site.enclosing(ast.ClassDef)
    if reader is None or site is None or owner is None:
        return None
    group = graph.groups[reader.group]
    while group.parent is not None and group.type != owner.name:
        group = graph.groups[group.parent]
    name, *inner = weight.name.removeprefix(f"{group.path}." if group.path else "").split(".")
    if len(inner) > 1:
        return None
    for tree in ast.walk(owner):
        if (value := _made(tree, name)) is not None and not isinstance(value, ast.Constant):
            if code.called(value) in ("Parameter", "Buffer") and value.args:  # type: ignore[attr-defined]
                value = value.args[0]  # type: ignore[attr-defined]
            there = code.locate(graph, site.source_of(tree))
            return there and Definition(there, value, not inner)
    return None
