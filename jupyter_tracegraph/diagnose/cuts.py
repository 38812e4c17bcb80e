"""Trainable parameters that get no gradient, and where their path to the loss was cut."""

import ast
from collections.abc import Hashable

from ..graph import Finding, Graph, Node, Severity
from ..graph.units import counted
from . import code, lineage, naming
from .code import Fix
from .report import at, finding, line_of, listed, with_symptoms

# They read only the description of a tensor, so no gradient was ever to pass through them.
_DESCRIBING = ("_like", "type_as", "expand_as", "view_as")


def _is_cut(graph: Graph, node: Node) -> bool:
    """Whether a tensor that requires a gradient goes in, and none comes out."""
    if any(info.requires_grad for info in node.outputs) and "no_grad" not in node.facts:
        return False
    if node.kind != "op" or node.op.endswith(_DESCRIBING) or node.op.startswith("new_"):
        return False
    return any(graph.tensor(ref).requires_grad for ref in node.inputs)


def _is_branch(node: Node) -> bool:
    """Results that choose or mask are not expected to carry a gradient."""
    chooses = node.outputs and not node.outputs[0].dtype.is_floating_point
    return bool(chooses) or node.facts.get("escape") == "branch"


def _undetached(graph: Graph, node: Node) -> Fix | None:
    site = code.locate(graph, node.source)
    given = site and naming.arguments(node, site)
    if not site or not given or 0 not in given:
        return None
    outer = site.chain[-2]
    if isinstance(outer, ast.Attribute) and outer.attr in ("numpy", "cpu", "item", "tolist"):
        return None
    text = site.text(given[0])
    if isinstance(outer, ast.Assign) and site.text(outer.targets[0]) == text:
        return Fix("Remove this line.")
    bare = isinstance(given[0], ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    return site.fix(code.replace(site.tree, text if bare else f"({text})"))


def _how(graph: Graph, node: Node) -> tuple[str, Fix | str]:
    """What a cut does, and how to undo it."""
    if "no_grad" in node.facts:
        site = code.locate(graph, node.source)
        block = site and site.enclosing(ast.With)
        opened = f" that begins at {site.source_of(block)}" if site and block else ""
        advice = f"Move it out of the `no_grad` block{opened}, or freeze those parameters."
        return "runs with gradients off (`no_grad`)", advice
    if node.op in ("detach", "detach_", "data"):
        if any("escape" in graph.nodes[id].facts for id in graph.children[node.id]):
            return "takes the values out of torch", "Do that work with torch ops."
        return "cuts the path", _undetached(graph, node) or f"Leave the `{node.op}` out."
    if "escape" in node.facts:
        return "takes the value out of torch", "Keep it as a tensor."
    if node.op in ("tensor", "as_tensor"):
        return "copies the values without their history", "Use `.clone()` or `torch.stack`."
    return "has no gradient", "Use a differentiable op there, or freeze those parameters."


def _starved(graph: Graph) -> list[Node]:
    weights = [n for n in graph.by_op.get("parameter", ()) if n.outputs[0].requires_grad]
    fed = {node.facts.get("grad_of") for node in graph.by_op.get("AccumulateGrad", ())}
    # Reentrant checkpoints and what-ifs can give one parameter several nodes.
    names = {graph.nodes[id].name for id in fed if id is not None}
    return [n for n in weights if n.id not in fed and n.name not in names and n.phase == "forward"]


def _cuts(graph: Graph, useful: set[int], last: int) -> dict[int, Node]:
    """For each node, the cut that lies on its way to an end: the clearest, then the first."""
    found: dict[int, Node] = {}
    for node in reversed(graph.nodes[: last + 1]):
        if node.phase != "forward" or not (node.id in useful or "escape" in node.facts):
            continue
        cut = node if _is_cut(graph, node) else found.get(node.id)
        for ref in node.inputs if cut else ():
            known = found.get(ref.node)
            if cut and graph.tensor(ref).requires_grad:
                if known is None or _is_branch(cut) <= _is_branch(known):
                    found[ref.node] = cut
    return found


def _gives(names: list[str]) -> str:
    return f"{listed(names)} {'gets' if len(names) == 1 else 'get'} no gradient"


def _explain(graph: Graph, cut: Node, weights: list[Node], failed: Node | None) -> Finding:
    effect, fix = _how(graph, cut)
    message = f"{_gives([weight.name for weight in weights])}, because {at(cut)} {effect}."
    if failed:
        message = f"Backward has nothing to start from. {message}"
    # A module in eval mode, such as a teacher, is not being trained.
    resting = all(graph.groups[weight.group].training is False for weight in weights)
    severity: Severity = "error" if failed else "info" if resting else "warning"
    found = finding(graph, "no-gradient", severity, message, fix, failed or cut, cut)
    return with_symptoms(found, [weight.id for weight in weights])


def _block(graph: Graph, cut: Node) -> Hashable:
    """What the cuts that one correction mends have in common."""
    if "no_grad" not in cut.facts:
        return line_of(cut)
    site = code.locate(graph, cut.source)
    return (site and site.enclosing(ast.With)) or "no_grad"


def check(graph: Graph) -> list[Finding]:
    failure = graph.failure
    no_start = failure is not None and "does not require grad" in failure.message
    ran = "AccumulateGrad" in graph.by_op or (
        graph.options.get("backward") and "grad" not in graph.by_op
    )
    if not (no_start or (ran and failure is None)) or any(r == "limit" for r, _ in graph.notes):
        return []
    failed = graph.nodes[failure.node] if failure else None
    ends = [node.id for node in lineage.ends(graph)]
    useful = lineage.ancestors(graph, ends)
    cuts = _cuts(graph, useful, max(ends, default=0))
    by_cut: dict[Hashable, tuple[Node, list[Node]]] = {}
    idle = []
    for weight in _starved(graph):
        if (cut := cuts.get(weight.id)) is not None:
            by_cut.setdefault(_block(graph, cut), (cut, []))[1].append(weight)
        else:
            idle.append(weight)
    found = [_explain(graph, cut, weights, failed) for cut, weights in by_cut.values()]
    if failed:
        return found
    if dropped := [weight for weight in idle if weight.id not in useful]:
        last = graph.nodes[max(lineage.descendants(graph, [dropped[0].id], max(ends, default=0)))]
        message = (
            f"{_gives([w.name for w in dropped])}, because the result of {at(last)} is never used."
        )
        fix = "Assign the result and use it, or remove the call."
        resting = graph.groups[last.group].training is False
        found.append(
            finding(graph, "no-gradient", "info" if resting else "warning", message, fix, last)
        )
    if aside := [weight.name for weight in idle if weight.id in useful]:
        message = f"{_gives(aside)}: the loss does not depend on them."
        found.append(Finding("no-gradient", "info", message))
    if unused := [name for name, info in graph.unused.items() if info.requires_grad]:
        message = f"{counted(len(unused), 'trainable parameter')} took no part in this run, so {_gives(unused)}."
        fix = (
            "Remove or freeze them. DistributedDataParallel fails on unused parameters by default."
        )
        found.append(Finding("unused-parameter", "info", message, fix))
    return found
