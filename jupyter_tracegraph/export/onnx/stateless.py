"""Makes a stage's graph a pure function, which is all that ONNX can hold."""

from collections.abc import Iterator

from torch import fx

from ...passes.editing import aten, prune
from ..errors import Problem
from ..proof import Proof
from .rewrites import rewrite

_GUARDS = (aten._assert_async.default, aten._assert_async.msg)


def stateless(proof: Proof) -> fx.GraphModule:
    """The stage without guards and writes. It is refused if a later call would see a write."""
    gm = proof.stage.fork()
    rewrite(gm)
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
