"""What it costs to add a pass to a lowered ResNet-50, against one torch.export of the model.

A pass's time is all that the user waits for: looking for changed weights, the pass, recording the
new graph, and the check against the model.
"""

import copy
import functools

import torch
import torchvision

import jupyter_tracegraph as tg

from .timing import medians, seconds


def swap_activations(gm):
    """A user's pass, which runs with its writes to weights watched."""
    for node in gm.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
        node.target, node.args = torch.ops.aten.clamp_min.default, (*node.args, 0)


PASSES = ("fuse_conv_bn", "optimize", "quantize_weights", "decompose", swap_activations)


def main():
    torch.manual_seed(0)
    model, x = torchvision.models.resnet50().eval(), torch.randn(1, 3, 224, 224)
    # Exporting replaces a model's attributes, which would look like a change to be checked.
    twin = copy.deepcopy(model)
    lowered = tg.trace(model, x).lower()

    def add(step):
        assert lowered.apply(step).check.ok

    steps = {tg.passes.as_pass(step).name: functools.partial(add, step) for step in PASSES}
    times = medians(rounds=5, export=lambda: torch.export.export(twin, (x,)), **steps)
    times["lowering, once a trace"] = seconds(lambda: tg.trace(model, x).lower())
    export = times.pop("export")
    print("| ResNet-50, batch 1 | Seconds | Against torch.export |\n|---|---|---|")
    print(f"| torch.export | {export:.2f} | 1.00 |")
    for name, time in times.items():
        print(f"| {name} | {time:.2f} | {time / export:.2f} |")


if __name__ == "__main__":
    main()
