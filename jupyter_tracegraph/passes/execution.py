"""Runs a graph node by node, leaving its weights as they were."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from .ops import ASSERTS, op_name, overwritten
from .runnable import Following, Home, inherited_options
from .weights import attribute, same_tensor


class NodeError(Exception):
    """A node raised `error`."""

    def __init__(self, node: fx.Node, error: Exception) -> None:
        super().__init__(f"{type(error).__name__}: {str(error).strip()}")
        self.node, self.error = node, error

    @property
    def tripped(self) -> bool:
        """The graph refused its input: it does not claim to hold for it."""
        return op_name(self.node) in ASSERTS


class Execution(Following):
    """`visit(node, result)` is called after each node; `current` is the one that is running."""

    def __init__(
        self, gm: fx.GraphModule, home: Home, visit: Callable[[fx.Node, Any], None] | None = None
    ) -> None:
        super().__init__(gm, home, inherited_options(gm))
        self.current: fx.Node | None = None
        self._visit = visit

    def run_node(self, n: fx.Node) -> Any:
        self.current = n
        try:
            result = super().run_node(n)
        except Exception as error:
            raise NodeError(n, error) from error
        if self._visit:
            self._visit(n, result)
        return result


@contextlib.contextmanager
def state_restored(gm: fx.GraphModule) -> Iterator[dict[str, torch.Tensor]]:
    """Undo what a run writes to the weights. The dict is then filled with what it wrote."""
    targets = [str(node.target) for node in overwritten(gm) if node.op == "get_attr"]
    for node in gm.graph.find_nodes(op="call_module"):
        targets += [name for name, _ in attribute(gm, node.target).named_buffers(node.target)]
    tensors = {t: item for t in targets if isinstance(item := attribute(gm, t), torch.Tensor)}
    before = {target: tensor.detach().clone() for target, tensor in tensors.items()}
    changed: dict[str, torch.Tensor] = {}
    try:
        yield changed
    finally:
        for target, tensor in tensors.items():
            if not same_tensor(tensor, before[target]):
                changed[target] = tensor.detach().clone()
                tensor.data.copy_(before[target])


def as_taken(gm: fx.GraphModule, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Copies of the model's inputs, in the dtypes and on the devices that the graph takes."""
    taken = [node.meta["val"] for node in gm.graph.find_nodes(op="placeholder")]
    return tuple(
        tensor.detach().clone()
        if (tensor.device, tensor.dtype) == (like.device, like.dtype)
        else tensor.detach().to(like.device, like.dtype)
        for tensor, like in zip(tensors, taken, strict=True)
    )
