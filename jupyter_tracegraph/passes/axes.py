"""Finding out which dynamic axes are really free, by running the model at other sizes."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..capture import frames
from ..graph import Source
from .baseline import Baseline, Sample
from .check import Limit
from .inputs import unfilled
from .signature import Axes, sizes_of

# The bytes of activations that a run just to test an assumption may be expected to take.
_AFFORDABLE = 1 << 28
_MAX_PROBES = 12
_LARGEST = 1 << 24


class Assumption(NamedTuple):
    """Something that tracing took to be true of the sizes, in sympy, by the names of the axes."""

    condition: Any
    source: Source | None
    # The model's own Python asked, so the graph may hold just one side of a branch. Otherwise an
    # op did, which is nearly always to choose between kernels that give the same result.
    by_python: bool


def without(axes: Axes, labels: Sequence[str]) -> Axes:
    return tuple({axis: x for axis, x in named.items() if x not in labels} for named in axes)


def pinned(label: str, size: int, source: Source | None, why: str) -> Limit:
    return Limit("pinned", f"the axis {label!r} is pinned to {size}: {why}", source)


def other_sizes(baseline: Baseline, axes: Axes) -> tuple[list[Sample], dict[str, Limit]]:
    """Samples that vary each axis, and a limit for each that the model itself does not let vary."""
    sizes = sizes_of(axes, baseline.example.inputs)
    samples, stuck = [], {}
    for label, size in sizes.items():
        # Two axes that the model needs to be equal, or in proportion, can only grow together.
        tries = [{label: n} for n in (max(size, 1) + 1, 2 * size, size - 1, size // 2) if n > 1]
        tries += [{name: 2 * n for name, n in sizes.items()}] if len(sizes) > 1 else []
        errors: list[Exception] = []
        for other in tries:
            try:
                samples.append(baseline.at_sizes(axes, other))
                break
            except Exception as error:
                errors.append(error)
        else:
            reason = str(errors[0]).strip().partition("\n")[0]
            why = f"the model itself fails at other sizes ({reason})"
            stuck[label] = pinned(label, size, frames.raised_at(errors[0]), why)
        if size > 1 and label not in stuck:
            # Tracing takes every size to be above 1 without a word, and broadcasting may differ.
            with contextlib.suppress(Exception):
                samples.append(baseline.at_sizes(axes, {label: 1}))
    return samples, stuck


def doubted(
    assumptions: Sequence[Assumption],
    baseline: Baseline,
    axes: Axes,
    sizes: Mapping[str, int],
    agrees: Callable[[Sample], bool],
) -> Iterator[Limit]:
    """A limit for each assumption that matters: the graph is tried at a size that breaks it."""
    example = sizes_of(axes, baseline.example.inputs)
    cost = baseline.tape.activation_bytes
    results: dict[tuple[str, int], bool] = {}
    for assumption in sorted(dict.fromkeys(assumptions), key=lambda a: not a.by_python):
        if len(results) >= _MAX_PROBES and not assumption.by_python:
            return
        limit = Limit(
            "pinned",
            f"the graph holds only where {assumption.condition}, because the code depends on it",
            assumption.source,
            condition=assumption.condition,
        )
        for label, size in _breaking(limit, sizes):
            growth = max(size / max(example[label], 1), 1)
            cheap = growth <= 2 or cost * growth**2 <= _AFFORDABLE
            other = {**sizes, label: size}
            if (label, size) in results:
                harmless = results[label, size]
            elif cheap:
                try:
                    sample = baseline.at_sizes(axes, other)
                except Exception:
                    sample = None
                harmless = results[label, size] = sample is None or agrees(sample)
            elif assumption.by_python:
                inputs = unfilled(baseline.example.inputs, axes, other)
                harmless = baseline.original.raises_without_values(inputs)
            else:
                harmless = True
            if not harmless:
                yield limit
                break


def _breaking(limit: Limit, sizes: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """For each axis, the nearest sizes above and below the present one that break a condition.

    A model that takes only some sizes would refuse those, so round multiples are tried as well.
    """
    import sympy

    numbers = {abs(int(n)) for n in limit.condition.atoms(sympy.Integer)}
    numbers |= {a // b for a in numbers for b in (*numbers, *sizes.values()) if b}
    for label in sorted(symbol.name for symbol in limit.condition.free_symbols):
        size = sizes[label]
        near = {n + step for n in (1, *numbers, *sizes.values()) for step in (-1, 0, 1, 2)}
        rounded = {size << shift for shift in range(1, 17)} | {(n // size + 1) * size for n in near}
        rounded |= {size >> shift for shift in range(1, 8)}
        for candidates in (sorted(near), sorted(rounded)):
            above = [n for n in candidates if size < n <= _LARGEST]
            for side in (above, [n for n in reversed(candidates) if 1 < n < size]):
                found = next((n for n in side if not limit.allows({**sizes, label: n})), None)
                if found is not None:
                    yield label, found
