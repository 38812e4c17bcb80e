import pytest
import torch
from torch import nn

import jupyter_tracegraph as tg


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4, 4))

    def forward(self, x):
        return x @ self.weight


class Spelled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4, 4, dtype=torch.float32))

    def forward(self, x):
        return x @ self.weight


@pytest.mark.parametrize("layer", [Plain, Spelled])
def test_a_weight_that_was_cast_later_is_not_blamed_on_its_definition(layer):
    model = nn.Sequential(nn.Linear(4, 4), layer().double(), nn.Linear(4, 4))
    first = tg.trace(model, torch.ones(4)).findings[0]
    assert "`1.weight` is float64" in first.message
    assert "as made at" not in first.message
    assert first.fix.endswith(".float()`.")
