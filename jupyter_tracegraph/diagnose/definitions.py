"""The line of `__init__` that makes a parameter, a buffer or the layer that holds one."""

import ast
from typing import NamedTuple

import torch

from ..graph import Graph, Node, Ref, Source
from ..graph.devices import FACTORIES
from . import code, naming
from .code import Site


class Definition(NamedTuple):
    site: Site
    value: ast.expr
    # The value is the tensor itself, and not a layer.
    is_tensor: bool


def _made(tree: ast.AST, name: str) -> ast.expr | None:
    if isinstance(tree, ast.Assign) and getattr(tree.targets[0], "attr", None) == name:
        value = tree.value
    elif isinstance(tree, ast.Call) and code.called(tree).startswith("register_"):
        if len(tree.args) < 2 or getattr(tree.args[0], "value", None) != name:
            return None
        value = tree.args[1]
    else:
        return None
    if isinstance(value, ast.Call) and code.called(value) in ("Parameter", "Buffer") and value.args:
        return value.args[0]
    return None if isinstance(value, ast.Constant) else value


def definition(graph: Graph, weight: Node) -> Definition | None:
    """Found by reading the class of the module whose code first uses the weight."""
    reader = next((n for n in graph.nodes[weight.id :] if weight.id in n.parents), None)
    site = code.locate(graph, reader.source) if reader else None
    if reader is None or site is None or (group := naming.self_of(graph, reader, site)) is None:
        return None
    name, *inner = weight.name.removeprefix(f"{group.path}." if group.path else "").split(".")
    for tree in ast.walk(site.enclosing(ast.ClassDef)) if len(inner) < 2 else ():
        if (value := _made(tree, name)) and (there := code.locate(graph, site.source_of(tree))):
            return Definition(there, value, not inner)
    return None


def could_make(value: ast.expr, dtype: torch.dtype) -> bool:
    """False if the expression plainly gives another dtype, so that the weight was cast later."""
    if given := code.keyword(value, "dtype"):
        library, _, name = ast.unparse(given).partition(".")
        return library != "torch" or vars(torch).get(name, dtype) == dtype
    from_sizes = code.called(value) in FACTORIES - {"tensor", "as_tensor", "asarray"}
    return not (from_sizes and dtype.is_floating_point and dtype != torch.float32)


def class_attribute(graph: Graph, reader: Node, ref: Ref) -> tuple[str, Source] | None:
    """The name and line of a tensor that an op reads from the body of its own class."""
    site = code.locate(graph, reader.source)
    tree = naming.operand(graph, reader, ref, site) if site else None
    if site is None or not isinstance(tree, ast.Attribute) or not site.enclosing(ast.ClassDef):
        return None
    for statement in site.enclosing(ast.ClassDef).body:
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        if tree.attr in map(code.dotted, targets):
            return tree.attr, site.source_of(statement)
    return None
