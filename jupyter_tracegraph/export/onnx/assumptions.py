"""The converter may assume things of a dynamic size, such as that it is even, and not say so.

The check's own sizes can all happen to fit. So the file is also run on sizes that do not.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx

from ...passes.check import gap
from ...passes.inputs import resized
from ...passes.stage import Stage
from ...passes.torch_private import expression, size_guards
from .runtime import Session

_MOST_TRIALS = 6
# Sizes are tried up to twice the example's, and at least up to this.
_SMALL = 64

Sizes = Mapping[str, int]


def unfitting_sizes(program: torch.export.ExportedProgram, stage: Stage) -> list[Sizes]:
    """For each assumption made in converting `program`, one size of one axis that breaks it."""
    names = program.graph_signature.user_inputs
    fakes = [n.meta["val"] for n in program.graph.find_nodes(op="placeholder") if n.name in names]
    symbols: dict[Any, str] = {}
    traced: dict[str, int] = {}
    for fake, real, axes in zip(fakes, stage.tracing_inputs, stage.dynamic, strict=True):
        for axis, label in axes.items():
            symbols[expression(fake.shape[axis])], traced[label] = label, real.shape[axis]
    trials: list[Sizes] = []
    for condition in dict.fromkeys(g.condition for g in size_guards(fakes[0])) if symbols else ():
        if len(trials) < _MOST_TRIALS and not any(_breaks(condition, symbols, t) for t in trials):
            allowed = (s for s in _near(traced) if all(limit.allows(s) for limit in stage.limits))
            trials += _first(sizes for sizes in allowed if _breaks(condition, symbols, sizes))
    return trials


def _first(found: Iterator[Sizes]) -> list[Sizes]:
    sizes = next(found, None)
    return [] if sizes is None else [sizes]


def _near(traced: Sizes) -> Iterator[Sizes]:
    for label, size in traced.items():
        for other in dict.fromkeys(
            [*range(size + 1, size + 9), *range(2, _SMALL), 2 * size + 1, 1]
        ):
            yield {**traced, label: other}


def _breaks(condition: Any, symbols: Mapping[Any, str], sizes: Sizes) -> bool:
    values = {symbol: sympy.Integer(sizes[label]) for symbol, label in symbols.items()}
    try:
        return condition.xreplace(values) is sympy.false
    except (ArithmeticError, AssertionError, TypeError):
        return False


def disagreement(
    session: Session, gm: fx.GraphModule, stage: Stage, trials: Sequence[Sizes]
) -> tuple[str, list[torch.Tensor]] | None:
    """What goes wrong on the first of these sizes where the file differs, and those inputs."""
    for sizes in trials:
        inputs = resized(stage.inputs, stage.dynamic, sizes)
        where = ", ".join(f"{label}={size}" for label, size in sizes.items())
        try:
            with torch.no_grad():
                wanted = gm(*[tensor.clone() for tensor in inputs])
        except Exception:  # The model does not take this size either.
            continue
        try:
            got = session(*inputs)
        except Exception as error:
            return f"on {where}, it raises {str(error)[:200]}", inputs
        for name, a, b in zip(stage.output_names, got, wanted, strict=True):
            if problem := gap(a, b, stage.check.tolerance).problem:
                return f"on {where}, {name} {problem}", inputs
    return None
