"""Rules, one topic a file: Graph in, findings out."""

from ..graph import Finding, Graph


def diagnose(graph: Graph) -> list[Finding]:
    """The findings of a graph, most important first."""
    findings = [Finding(rule, "info", text) for rule, text in graph.notes]
    if failure := graph.failure:
        source, message = graph.nodes[failure.node].source, f"{failure.type}: {failure.message}"
        findings.insert(0, Finding("exception", "error", message, None, failure.node, None, source))
    return findings
