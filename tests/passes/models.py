"""Small models and assertions that the tests of passes share."""

import functools
import inspect

import torch
from torch import nn

import jupyter_tracegraph as tg


def trained(module):
    """In eval mode, with statistics that are not the identity."""
    for norm in module.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            for tensor in (*norm.parameters(), norm.running_mean, norm.running_var):
                if tensor is not None:
                    nn.init.uniform_(tensor, 0.5, 2.0)
    return module.eval()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(4)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.act(self.bn(self.conv(x)))
        y = y + x
        return self.act(y)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3)
        self.blocks = nn.Sequential(Block(), Block())
        self.drop = nn.Dropout(0.5)
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        x = self.blocks(self.stem(x))
        return self.head(self.drop(x.mean((2, 3))))


def net(**options):
    """A model, its input, and the trace of the two."""
    model, x = trained(Net()), torch.randn(2, 3, 6, 6)
    return model, x, tg.trace(model, x, **options)


@functools.cache
def net_trace():
    """One trace for the tests that leave its model alone, so that it is lowered once."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return net()[2]


def holding(forward, **state):
    """A module whose forward is `forward(self, ...)`, with these tensors and children."""
    module = type("Model", (nn.Module,), {"forward": forward})()
    for name, value in state.items():
        if isinstance(value, nn.Parameter | nn.Module):
            setattr(module, name, value)
        else:
            module.register_buffer(name, value)
    return module


def ops(trace):
    return [node.op for node in trace.graph.nodes if node.kind == "op"]


def line_of(code, marker="# here"):
    lines, first = inspect.getsourcelines(code)
    (found,) = [first + i for i, text in enumerate(lines) if text.rstrip().endswith(marker)]
    return found


def seeded(function, *args, **kwargs):
    torch.manual_seed(3)
    return function(*args, **kwargs)


def assert_agrees(trace, model, *args, **tolerances):
    """The check says so, and so does a comparison that owes nothing to it."""
    assert trace.check.ok, trace.check
    got, wanted = seeded(trace.module, *args), seeded(model, *args)
    torch.testing.assert_close(got, wanted, **({"rtol": 1e-4, "atol": 1e-4} | tolerances))
