"""Makes a stage's graph a pure function, which is all that ONNX can hold."""

import operator
from collections.abc import Iterator

import torch
from torch import fx

from ...passes.editing import arguments, aten, expand, insert, prune, replace
from ..errors import Problem
from ..proof import Proof

# The converter treats each of these as if it were in eval mode, without a word.
_BATCH_NORMS = (
    aten.batch_norm.default,
    aten.native_batch_norm.default,
    aten._native_batch_norm_legit.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
)
# The converter turns these into views, and then decomposes their inputs into other memory layouts,
# on which a view fails. A copy in between costs nothing, since ONNX has no layouts.
_RESHAPES = (aten.reshape.default, aten.flatten.using_ints, aten.view.default)
_GUARDS = (aten._assert_async.default, aten._assert_async.msg)


def stateless(proof: Proof) -> fx.GraphModule:
    """The stage without guards and writes. It is refused if a later call would see a write."""
    gm = proof.stage.fork()
    for node in list(gm.graph.nodes):
        if node.target in _BATCH_NORMS and arguments(node)["training"]:
            _spell_out_batch_norm(gm, node)
        elif node.target in _RESHAPES and node.args[0].op == "call_function":
            dense = {"memory_format": torch.contiguous_format}
            node.update_arg(0, insert(gm, node, aten.clone.default, node.args[0], **dense))
    writes = [
        node
        for node in gm.graph.find_nodes(op="call_function", target=aten.copy_.default)
        if node.args[0].op in ("get_attr", "placeholder") and not node.users
    ]
    updates = [(write.args[0], write.args[1]) for write in writes]
    for node in [*writes, *(node for node in gm.graph.nodes if node.target in _GUARDS)]:
        inputs = node.all_input_nodes
        gm.graph.erase_node(node)
        prune(gm, *inputs)
    gm.recompile()
    proof.job.refuse(_forgotten(proof, gm, updates))
    return gm


def _forgotten(
    proof: Proof, gm: fx.GraphModule, updates: list[tuple[fx.Node, fx.Node]]
) -> Iterator[Problem]:
    read = {node.target for node in gm.graph.find_nodes(op="get_attr") if node.users}
    inputs = dict(zip(gm.graph.find_nodes(op="placeholder"), proof.stage.input_names, strict=True))
    harmless = []
    for state, update in updates:
        if state.op == "get_attr" and state.target in read:
            yield proof.problem(
                f"Each call updates {state.target}, and the output depends on it. ONNX keeps no "
                "state, so every call would act as the first. Pass the state in and return it.",
                [update],
            )
        else:
            harmless.append(inputs.get(state, str(state.target)))
    if harmless:
        more = f" and {len(harmless) - 3} more" if len(harmless) > 3 else ""
        names = ", ".join(harmless[:3]) + more
        proof.job.notes.append(f"The model writes to {names}. The file only returns its outputs.")


def _spell_out_batch_norm(gm: fx.GraphModule, node: fx.Node) -> None:
    given = arguments(node)
    if node.target is aten.batch_norm.default:
        results = [node]
    else:
        results = [u for u in node.users if u.target is operator.getitem and u.args[1] == 0]
    for result in results:
        args = given["input"], given["weight"], given["bias"], given["eps"]
        normalized = insert(gm, result, _normalize, *args)
        replace(result, normalized)
        expand(gm, normalized, _normalize)
    if node.target is not aten.batch_norm.default:
        prune(gm, *node.users, node)


def _normalize(
    x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, eps: float
) -> torch.Tensor:
    axes, per_channel = [0, *range(2, x.ndim)], [-1] + [1] * (x.ndim - 2)
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    y = y - y.mean(axes, keepdim=True)
    y = y / ((y * y).mean(axes, keepdim=True) + eps).sqrt()
    if weight is not None:
        y = y * weight.reshape(per_channel)
    if bias is not None:
        y = y + bias.reshape(per_channel)
    return y.to(x.dtype)
