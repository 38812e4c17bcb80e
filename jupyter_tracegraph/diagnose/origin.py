"""The line where an odd device or dtype began: why it is odd, and how to correct it."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..graph import Graph, Node, Ref, Source, TensorInfo, dtype_name
from . import code, naming, ops, options
from .code import Edit, Fix, Site
from .definitions import definition
from .report import at, title

_DTYPE_METHODS = {
    torch.float32: ".float()",
    torch.float64: ".double()",
    torch.float16: ".half()",
    torch.bfloat16: ".bfloat16()",
    torch.int64: ".long()",
    torch.bool: ".bool()",
}


class Wanted(NamedTuple):
    """What a tensor should have been, and the tensors it met that are so."""

    met: Sequence[Ref]
    device: torch.device | None = None
    dtype: torch.dtype | None = None
    # The device is right here, and is asked for only so that it stays right.
    device_is_extra: bool = False

    @property
    def about_device(self) -> bool:
        return self.device is not None and not self.device_is_extra

    def fits(self, info: TensorInfo) -> bool:
        return self.device in (None, info.device) and self.dtype in (None, info.dtype)

    @property
    def method(self) -> str:
        """The conversion, with nothing taken from another tensor."""
        if self.about_device:
            return f'.to("{self.device}")'
        assert self.dtype is not None
        return _DTYPE_METHODS.get(self.dtype, f".to({self.dtype})")


class Origin(NamedTuple):
    # A clause: "`zeros` at model.py:3 names no device".
    reason: str
    fix: Fix
    source: Source | None
    # The rule, where the kind of origin decides it.
    rule: str | None = None


def spelled(graph: Graph, node: Node, wanted: Wanted) -> dict[str, str]:
    """The wanted options as code that works at a node's line: {"device": "x.device"}."""
    found = {}
    is_floating = wanted.dtype is not None and wanted.dtype.is_floating_point
    both = naming.model_for(graph, node, wanted.met, wanted.fits) if is_floating else None
    if wanted.device is not None:
        fits = wanted._replace(dtype=None).fits
        if name := both or naming.model_for(graph, node, wanted.met, fits):
            found["device"] = f"{name}.device"
    if both:
        found["dtype"] = f"{both}.dtype"
    elif wanted.dtype is not None and not wanted.about_device:
        found["dtype"] = str(wanted.dtype)
    return found


def conversion(graph: Graph, node: Node, wanted: Wanted) -> str:
    """The method call that converts a tensor at a node's line: ".to(x.dtype)"."""
    given = spelled(graph, node, wanted)
    if not given or ("device" not in given and given["dtype"].startswith("torch.")):
        return wanted.method
    return f".to({', '.join(given.values())})"


def _in_words(wanted: Wanted) -> str:
    both = (("device", wanted.device), ("dtype", wanted.dtype))
    return " and ".join(name for name, value in both if value is not None)


def _reworded(graph: Graph, node: Node, site: Site, wanted: Wanted) -> list[Edit]:
    """Edits that make a call itself give what is wanted."""
    tree, given = site.tree, spelled(graph, node, wanted)
    if not given:
        return []
    if node.op in ops.BARE_FACTORIES:
        return code.append(tree, conversion(graph, node, wanted))
    if node.op in ops.NAMED_CASTS or node.op in ("cpu", "cuda", "type"):
        inside = code.Edit(code.end(tree.func), code.end(tree), f"({', '.join(given.values())})")
        return [*code.rename(tree, "to"), inside]
    edits = []
    for option in ("device", "dtype"):
        if option in given and (old := options.written(node, site, option)):
            edits += code.replace(old, given.pop(option))
    takes_options = node.op in ops.FACTORIES or node.op.endswith("_like") or "new_" in node.op
    if given and not takes_options:
        return []
    return edits + code.set_keywords(tree, given)


def _op(graph: Graph, ref: Ref, wanted: Wanted) -> Origin:
    node, info = graph.nodes[ref.node], graph.tensor(ref)
    dtype, rule = dtype_name(info.dtype), None
    about_device = wanted.device is not None
    if ops.is_factory(node):
        named = ops.names_device(node) if about_device else ops.names_dtype(node)
        if node.op in ops.BARE_FACTORIES and about_device:
            reason = "always makes its tensor on the CPU"
        elif about_device:
            reason = f"asks for {info.device}" if named else "is given no device"
        elif node.op == "from_numpy" or any("ndarray" in str(x) for x in node.args[:1]):
            reason = f"brings {dtype} in from numpy"
        else:
            reason = f"asks for {dtype}" if named else f"is given no dtype, so it makes {dtype}"
        rule = "factory"
        if not (about_device or ops.names_device(node) or graph.options.get("simulated")):
            wanted = wanted._replace(device=info.device, device_is_extra=True)
    elif about_device:
        reason = f"puts it on {info.device}"
    elif ops.names_dtype(node):
        reason = f"makes it {dtype}"
    else:
        given = dict.fromkeys(dtype_name(graph.tensor(parent).dtype) for parent in node.inputs)
        reason = f"turns {' and '.join(given) or 'its arguments'} into {dtype}"

    site, fix = code.locate(graph, node.source), None
    if site and isinstance(site.tree, ast.Call) and naming.arguments(node, site) is not None:
        fix = site.fix(_reworded(graph, node, site, wanted))
    elif site and isinstance(site.tree, ast.BinOp) and wanted.dtype is torch.int64:
        fix = _floor_division(site)
    if fix is None and spelled(graph, node, wanted):
        fix = naming.convert_result(graph, node, conversion(graph, node, wanted))
    advice = f"Give it the {_in_words(wanted)} of the tensor that it meets."
    if site and node.op == "empty" and code.called(site.tree)[:1].isupper():
        reason = f"the {code.called(site.tree)} at {node.source} is built during the call"
        advice = "Build it in __init__ and assign it to an attribute, so that `.to()` reaches it."
        return Origin(reason, Fix(advice), node.source, "unmoved-state")
    return Origin(f"{at(node)} {reason}", fix or Fix(advice), node.source, rule)


def _floor_division(site: Site) -> Fix | None:
    tree = site.tree
    (line, first), (last_line, last) = code.end(tree.left), code.start(tree.right)
    if not isinstance(tree.op, ast.Div) or line != last_line:
        return None
    between = site.file.lines[line - 1].encode()[first:last].decode()
    return site.fix([Edit((line, first), (line, last), between.replace("/", "//"))])


def _assignment(graph: Graph, node: Node) -> tuple[Site, ast.expr] | None:
    """The statement that sets a plain attribute, and its value."""
    site = code.locate(graph, node.source)
    if site is None or not isinstance(site.statement, ast.Assign | ast.AnnAssign):
        return None
    alone = isinstance(site.statement, ast.AnnAssign) or site.statement.targets == [site.tree]
    return (site, site.statement.value) if alone and site.statement.value else None


def _registered(graph: Graph, node: Node, cast: str) -> Fix:
    """The assignment of a plain attribute, rewritten so that the module knows of it."""
    name = node.facts["attribute"]
    site, value = _assignment(graph, node) or (None, None)
    fix = None
    if node.facts["origin"] == "unregistered":
        advice = "Keep modules in an nn.ModuleList or nn.ModuleDict, or assign them to attributes."
        literal = {ast.List: "List", ast.ListComp: "List", ast.Dict: "Dict", ast.DictComp: "Dict"}
        kind = literal.get(type(value)) or {"list": "List", "dict": "Dict"}.get(code.called(value))  # type: ignore[arg-type]
        if site and value and kind and node.name.count("][") == 0:
            fix = site.fix(code.surround(value, f"{site.file.nn}.Module{kind}(", ")"))
    elif not node.name.endswith(name):
        trained = node.outputs[0].requires_grad
        advice = "Register each tensor with `register_buffer`, or stack them into one buffer."
        if trained:
            advice = "Keep parameters in an nn.ParameterList or nn.ParameterDict."
            if site and isinstance(value, ast.List | ast.ListComp):
                fix = site.fix(code.surround(value, f"{site.file.nn}.ParameterList(", ")"))
    elif node.outputs[0].requires_grad:
        advice = f"Make `{name}` an nn.Parameter, with nothing applied to it afterwards."
    else:
        advice = (
            f'Register it in __init__: `self.register_buffer("{name}", ..., persistent=False)`.'
        )
        if site and value and site.source.function == "__init__":
            opening = f'{site.text(site.tree.value)}.register_buffer("{name}", '
            line, column = code.end(site.statement)
            first = code.start(site.statement)
            text = site.file.lines[first[0] - 1].encode()
            after = text.find(b"=", code.end(site.tree)[1]) + 1
            after += len(text[after:]) - len(text[after:].lstrip(b" "))
            closing = Edit((line, column), (line, column), ", persistent=False)")
            if cast:
                grouped = not isinstance(value, ast.Call | ast.Name | ast.Subscript)
                opening += "(" * grouped
                closing = closing._replace(text=")" * grouped + cast + closing.text)
            fix = site.fix([Edit(first, (first[0], after), opening), closing])
    return fix or Fix(advice)


def unmoved(graph: Graph, node: Node, cast: str = "") -> Origin:
    """State that `model.to(...)` does not reach."""
    name = node.facts["attribute"]
    where = f", set at {node.source}," if node.source else ""
    if node.facts["origin"] == "unregistered":
        reason = f"`{name}`{where} holds modules that are not registered, so `.to()` passes them by"
    else:
        reason = f"`{name}`{where} is a plain attribute, which `.to()` does not move or cast"
    return Origin(reason, _registered(graph, node, cast), node.source, "unmoved-state")


def describe(graph: Graph, ref: Ref, wanted: Wanted, reader: Node) -> Origin:
    """Why a tensor at the start of a trail is not as wanted. `reader` is an op that it reaches."""
    node, info = graph.nodes[ref.node], graph.tensor(ref)
    if node.kind == "op":
        return _op(graph, ref, wanted)
    state = f"is on {info.device}" if wanted.device is not None else f"is {dtype_name(info.dtype)}"
    reason = f"{title(node)} {state}"
    if node.kind == "input":
        return Origin(reason, naming.convert_input(graph, node, wanted.method), node.source)
    # Registering alone would not make a float64 table float32.
    cast = ".float()" if wanted.dtype is not None and info.dtype is torch.float64 else ""
    if "attribute" in node.facts and wanted.device is None and not info.dtype.is_floating_point:
        cast = wanted.method
    if "attribute" in node.facts:
        origin = unmoved(graph, node, cast)
        return origin._replace(reason=f"{reason}, and {origin.reason}") if cast else origin
    if node.kind == "constant":
        first = graph.nodes[next(iter(graph.children[node.id]), reader.id)]
        fix = naming.convert_operand(graph, first, ref, conversion(graph, first, wanted))
        advice = Fix("Make it a buffer of the module, or convert it where it is used.")
        return Origin(f"{reason} and is no part of the model", fix or advice, first.source)
    owner = f"model.{node.module}" if node.module else "model"
    advice = Fix(f"Convert it with the rest of the model: `{owner}{wanted.method}`.")
    if wanted.device is None and (found := definition(graph, node)):
        site, value, is_tensor = found
        if old := code.keyword(value, "dtype"):
            edits = code.replace(old, str(wanted.dtype))
        elif is_tensor or "." + code.called(value) + "()" in _DTYPE_METHODS.values():
            edits = code.append(value, wanted.method)
        else:
            return Origin(reason, advice, None)
        return Origin(f"{reason}, as made at {site.source}", site.fix(edits) or advice, site.source)
    return Origin(reason, advice, None)
