from torch import fx

from jupyter_tracegraph.passes.definition import define
from jupyter_tracegraph.passes.options import Where
from jupyter_tracegraph.passes.outputs import append, results


@define()
def add_output(gm: fx.GraphModule, at: Where) -> None:
    """Also return the result of a module or op, after what the model returns."""
    append(gm, results(gm, at))
