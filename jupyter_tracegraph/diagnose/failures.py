"""The finding for an exception that no rule about devices, dtypes or values has explained."""

import re
from collections.abc import Callable

from ..graph import Finding, Graph, Node
from . import constants, gradients, indices, overwrites, shapes
from .report import at, finding, first_line, sentence

Explainer = Callable[[Graph, Node, str], Finding | None]

_EXPLAINERS: tuple[Explainer, ...] = (
    overwrites.explain,
    gradients.explain,
    constants.explain,
    indices.explain,
    shapes.explain,
)

_ADVICE = {
    r"numpy\(\) on Tensor that requires grad": "Call `.detach()` on it first.",
    r"backward through the graph a second time": (
        "Detach what is carried over from an earlier step, such as a hidden state or a cache."
    ),
    r"more than 1 value per channel": "Use a batch of two or more, or call `model.eval()`.",
    r"not implemented for '(Half|BFloat16)'": "Cast its input with `.float()`, and the result back.",
    r"unsupported ScalarType BFloat16": "numpy has no bfloat16: call `.float()` first.",
    r"Boolean value of Tensor with": "Reduce it first, with `.any()` or `.all()`.",
    r"out of memory": "Trace with fake=True, which needs no memory for tensors.",
}


def _our_limit(graph: Graph, node: Node, error: str) -> Finding:
    if graph.options.get("fake"):
        why = "needs values, and this run has only shapes"
        fix = "Trace the model with real weights to see the rest."
    else:
        why = f"needs a real {graph.options.get('device')} device, and this one is simulated"
        fix = "Trace on the real device, or without device=, to see the rest."
    message = (
        f"The trace stops early, because {at(node)} {why}. That is a limit of the tracer, "
        f"not a fault of the model ({first_line(error)})."
    )
    return finding(graph, "tracer-limit", "info", message, fix, node)


def plain(graph: Graph) -> Finding:
    """What can be said of any exception."""
    assert graph.failure is not None
    node, error = graph.nodes[graph.failure.node], f"{graph.failure.type}: {graph.failure.message}"
    if graph.failure.ours:
        return _our_limit(graph, node, error)
    fix = next((advice for text, advice in _ADVICE.items() if re.search(text, error)), None)
    message = f"{sentence(at(node))} raised {first_line(error).removesuffix(':')}"
    return finding(graph, "exception", "error", message, fix, node)


def explain(graph: Graph) -> list[Finding]:
    assert graph.failure is not None
    node = graph.nodes[graph.failure.node]
    error = node.error or graph.failure.message
    for explainer in () if graph.failure.ours else _EXPLAINERS:
        if found := explainer(graph, node, error):
            return [found]
    return []
