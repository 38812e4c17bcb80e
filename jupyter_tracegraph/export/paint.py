"""The fill of each card and the legend that explains it, for each of the widget's colourings."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..graph import Graph, Node, TensorInfo, dtype_name, palette
from ..graph.units import format_bytes, format_count, format_seconds
from .scene import Card, Scene


class Paint(NamedTuple):
    fill: str
    # The colour and share of each kind of tensor in the card, when there are several.
    mix: Sequence[tuple[str, float]] = ()
    # The quantity that the fill stands for.
    text: str = ""


class Painting(NamedTuple):
    cards: Mapping[Card, Paint]
    # (colour, text)
    legend: Sequence[tuple[str, str]]


def weights(graph: Graph, nodes: Iterable[int], kinds: Sequence[str]) -> list[Node]:
    used = dict.fromkeys(ref[0] for node in nodes for ref in graph.nodes[node].inputs)
    return [graph.nodes[node] for node in used if graph.nodes[node].kind in kinds]


def tensors(graph: Graph, nodes: Iterable[int]) -> list[TensorInfo]:
    """The first output of each node: what its card is coloured by."""
    return [tensor for node in nodes for tensor in graph.nodes[node].outputs[:1]]


def parameters(graph: Graph, nodes: Iterable[int]) -> float:
    return sum(t.numel for node in weights(graph, nodes, ["parameter"]) for t in node.outputs)


def _cost(field: str) -> Callable[[Graph, Sequence[int]], float]:
    return lambda graph, nodes: sum(getattr(graph.nodes[n].cost, field, 0) for n in nodes)


def _magnitude(graph: Graph, nodes: Sequence[int]) -> float:
    stats = (tensor.stats for node in nodes for tensor in graph.nodes[node].outputs)
    return max((abs(end or 0) for s in stats if s for end in (s.min, s.max)), default=0)


# The name of a tensor's category, and that category's hue.
_CATEGORIES: Mapping[str, tuple[Callable[[TensorInfo], str], Callable[[str], str]]] = {
    "dtype": (lambda tensor: dtype_name(tensor.dtype), palette.dtype_hue),
    "device": (lambda tensor: str(tensor.device), palette.device_color),
    "requires_grad": (
        lambda tensor: "requires grad" if tensor.requires_grad else "no grad",
        lambda name: palette.DTYPES["int64" if name == "no grad" else "float16"],
    ),
}
_QUANTITIES: Mapping[
    str, tuple[Callable[[Graph, Sequence[int]], float], Callable[[float], str]]
] = {
    "time": (_cost("seconds"), format_seconds),
    "memory": (_cost("memory"), format_bytes),
    "flops": (_cost("flops"), lambda count: f"{format_count(count)} FLOPs"),
    "parameters": (parameters, lambda count: f"{format_count(count)} parameters"),
    "range": (_magnitude, lambda value: f"max {value:.3g}"),
}


def paint(scene: Scene) -> Painting:
    coloring = scene.view.get("color_by", "dtype")
    return (_by_category if coloring in _CATEGORIES else _by_quantity)(scene, coloring)


def _by_category(scene: Scene, coloring: str) -> Painting:
    graph, theme = scene.graph, scene.view.get("theme", "light")
    category, hue = _CATEGORIES[coloring]
    cards = {}
    for card in scene.cards:
        counts = Counter(map(category, tensors(graph, card.nodes)))
        common = counts.most_common()
        fill = palette.tint(hue(common[0][0]), theme) if common else palette.THEMES[theme]["card"]
        mix = [(hue(name), count / counts.total()) for name, count in common]
        cards[card] = Paint(fill, mix if len(mix) > 1 else ())
    counts = Counter(map(category, tensors(graph, range(len(graph.nodes)))))
    legend = [(palette.tint(hue(name), theme), f"{name} {n:,}") for name, n in counts.most_common()]
    return Painting(cards, legend)


def _by_quantity(scene: Scene, coloring: str) -> Painting:
    theme = scene.view.get("theme", "light")
    measure, show = _QUANTITIES[coloring]
    values = {card: measure(scene.graph, card.nodes) for card in scene.cards}
    most = max(values.values(), default=0)
    if not most:
        advice = {"parameters": "", "range": ": trace with values=True"}
        text = f"no {coloring} to show{advice.get(coloring, ': trace with profile=True')}"
        blank = palette.scale_color(0, theme)
        return Painting(dict.fromkeys(values, Paint(blank)), [(blank, text)])

    def fill(value: float) -> str:
        return palette.scale_color(math.sqrt(value / most), theme)

    cards = {card: Paint(fill(v), text=show(v) if v else "") for card, v in values.items()}
    return Painting(cards, [(fill(most * share), show(most * share)) for share in (0.01, 0.25, 1)])
