"""Random programs with views, writes, weights and noise, through random passes, against eager."""

import copy

import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from torch import nn

import jupyter_tracegraph as tg

from .models import seeded, trained


def write_row(m, a, b):
    a = a.clone()
    a[:, 1] = b[:, 2]
    return a


def write_through_view(m, a, b):
    a = a + 0
    a.view(-1, 2, 2)[:, 0].mul_(b[:, :2].tanh())
    return a


def count_calls(m, a, b):
    m.count.add_(1)
    return a + m.count


# Each takes the module and two tensors of shape (batch, 4), and returns a third.
STEPS = [
    lambda m, a, b: a + b,
    lambda m, a, b: a * b.tanh(),
    lambda m, a, b: a.sin(),
    lambda m, a, b: a.sin().relu_(),
    lambda m, a, b: a * 1,
    lambda m, a, b: a.double().float(),
    lambda m, a, b: a.reshape(-1, 2, 2).transpose(1, 2).flatten(1),
    lambda m, a, b: torch.cat(a.chunk(2, 1)[::-1], 1),
    lambda m, a, b: a + torch.arange(a.shape[0])[:, None] / a.shape[0],
    lambda m, a, b: a + torch.linspace(0, 1, 4) * torch.ones(4),
    lambda m, a, b: a @ (m.fc.weight * m.table).T,
    lambda m, a, b: a.view(-1, *m.shape.tolist()).softmax(1).flatten(1),
    lambda m, a, b: m.fc(a),
    lambda m, a, b: m.bn(a),
    lambda m, a, b: m.bn(m.fc(a)),
    lambda m, a, b: m.bn(m.conv(a[:, :, None]))[:, :, 0],
    lambda m, a, b: F.dropout(a, 0.5, training=False),
    lambda m, a, b: F.dropout(a, 0.5),
    lambda m, a, b: a + torch.randn_like(a),
    lambda m, a, b: F.layer_norm(a + torch.arange(4), (4,)),
    write_row,
    write_through_view,
    count_calls,
]
PASSES = [name for name, step in tg.passes.BUILTINS.items() if step.exact] + [
    "decompose",
    "inherit_factory_options",
    tg.passes.cast(torch.float64),
    tg.passes.move("cpu"),
]


class Program(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.fc, self.conv, self.bn = nn.Linear(4, 4), nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)
        self.register_buffer("table", torch.randn(4))
        self.register_buffer("shape", torch.tensor([2, 2]))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x, y):
        values = [x, y]
        for step, a, b in self.steps:
            values.append(
                STEPS[step](self, values[-1 - a % len(values)], values[-1 - b % len(values)])
            )
        return values[-1], values[len(values) // 2] + values[-2]


back = st.integers(0, 3)


@seed(0)
@settings(max_examples=20, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    steps=st.lists(
        st.tuples(st.sampled_from(range(len(STEPS))), back, back), min_size=4, max_size=10
    ),
    passes=st.lists(st.sampled_from(PASSES), min_size=2, max_size=6),
    dynamic=st.booleans(),
)
def test_any_order_of_passes_agrees_with_eager(steps, passes, dynamic):
    torch.manual_seed(0)
    model = trained(Program(steps))
    twin = copy.deepcopy(model)
    t = tg.trace(model, tuple(torch.randn(2, 3, 4)), dynamic="batch" if dynamic else None)
    u = t.apply(*passes)
    assert all(stage.check.ok and not stage.check.limits for stage in u.stages[1:]), u.check
    for batch in (5, 1) if dynamic else (3, 3):
        inputs = torch.randn(2, batch, 4)
        got, wanted = seeded(u.module, *inputs), seeded(twin, *inputs)
        torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-3)
    assert model.count == 0
