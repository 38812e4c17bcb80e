"""Rules, one topic a file: Graph in, findings out.

A rule is a function from a Graph to its findings. To add one, write its file and list it in RULES.
"""

import dataclasses
from collections.abc import Callable

from ..graph import Finding, Graph
from . import (
    broadcasts,
    cuts,
    devices,
    dtypes,
    failures,
    gradients,
    hazards,
    numerics,
    portability,
    transfers,
)
from .merging import merged

Rule = Callable[[Graph], list[Finding]]

# Of two findings with one cause, the more severe is kept, and then that of the earlier rule.
RULES: tuple[Rule, ...] = (
    devices.check,
    dtypes.mismatches,
    dtypes.unsupported,
    gradients.check,
    dtypes.promotions,
    broadcasts.check,
    numerics.check,
    cuts.check,
    hazards.randomness,
    portability.check,
    hazards.frozen_values,
    transfers.check,
)

_RANKS = {"error": 0, "warning": 1, "info": 2}


def _run(rule: Rule, graph: Graph) -> list[Finding]:
    try:
        return rule(graph)
    except Exception as error:  # A fault in a rule must not cost the user their trace.
        name = f"{rule.__module__.rpartition('.')[2]}.{rule.__name__}"
        message = f"The check {name} could not run on this graph ({type(error).__name__}: {error})."
        return [Finding("check-failed", "info", message, "This is a bug in jupyter_tracegraph.")]


def _explains_failure(graph: Graph, finding: Finding) -> bool:
    failure = graph.failure
    is_final = finding.severity == "error" or finding.rule == "tracer-limit"
    return failure is not None and is_final and failure.node in finding.symptoms


def diagnose(graph: Graph) -> list[Finding]:
    """The findings of a graph, most important first."""
    found = [finding for rule in RULES for finding in _run(rule, graph)]
    if graph.failure and not any(_explains_failure(graph, finding) for finding in found):
        found = _run(failures.explain, graph) + found
        if not any(_explains_failure(graph, finding) for finding in found):
            found.insert(0, failures.plain(graph))
    found += [Finding(rule, "info", text) for rule, text in graph.notes]

    def importance(finding: Finding) -> tuple[int, bool, bool, int]:
        shows = -1 if finding.node is None else finding.node
        is_final = _explains_failure(graph, finding)
        return _RANKS[finding.severity], not is_final, shows < 0 and finding.rule != "limit", shows

    found.sort(key=lambda finding: _RANKS[finding.severity])
    found = sorted(merged(graph, found), key=importance)
    traceback = graph.failure and graph.failure.traceback
    return [
        dataclasses.replace(f, traceback=traceback) if _explains_failure(graph, f) else f
        for f in found
    ]
