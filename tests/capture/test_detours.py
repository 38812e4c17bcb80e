"""Data that reaches an op by some way other than as a tensor argument."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization

from .support import ancestors, attempt, feeding, graph_of, module_of, only

X = torch.tensor([0.5, 1.5, 2.5, 3.5])


def through_storage(a, b):
    return torch.empty(0).set_((a * 2).untyped_storage(), 0, (4,), (1,)), b


@pytest.mark.parametrize(
    "model",
    [
        through_storage,
        lambda a, b: (copy.copy(a) + 1, b),
        lambda a, b: (torch.Tensor(a.tolist()), torch.Tensor([1, 2, 3, 4]) + b),
    ],
)
def test_a_storage_or_a_list_carries_the_dependency(model):
    assert feeding(graph_of(model, X, X.clone())) == [{"a"}, {"b"}]


def test_cond_depends_on_what_its_branches_close_over():
    def forward(self, x, y):
        return torch.cond(x.sum() > 0, lambda value: self.first(value) + y, self.second, (x,))

    layers = {name: nn.Linear(4, 4, bias=False) for name in ("first", "second", "idle")}
    graph = graph_of(module_of(forward, **layers), X, X.clone())
    named = {node.name for node in ancestors(graph, only(graph, "cond"))}
    assert named - {""} == {"x", "y", "first.weight", "second.weight"}


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_wrapper_that_does_not_list_its_tensors_is_still_connected():
    def model(x, mask):
        return torch.masked.masked_tensor(x, mask).sum().get_data()

    assert feeding(graph_of(model, X, X > 1, values=True)) == [{"x", "mask"}]


def test_a_weight_whose_data_is_replaced_gets_no_gradient():
    def forward(self, x):
        self.layer.weight.data = self.layer.weight.data.renorm(2, 0, 0.1)
        return self.layer(x)

    model = module_of(forward, layer=nn.Linear(4, 4))
    graph_of(model, X, backward=True)
    assert model.layer.weight.grad is None


@pytest.mark.filterwarnings("ignore")
def test_an_observer_may_resize_its_buffers_on_a_simulated_device():
    observer = quantization.default_fused_per_channel_wt_fake_quant()
    graph = graph_of(observer, X.view(2, 2), device="cuda")
    assert only(graph, "output").outputs[0].device.type == "cuda"
    assert observer.scale.shape == (1,)


def test_a_jagged_tensor_is_no_mismatch():
    def model(a, b):
        return torch.nested.as_nested_tensor([a, b], layout=torch.jagged).sin()

    graph = graph_of(model, torch.ones(2, 4), torch.ones(3, 4), device="cuda")
    assert [node for node in graph.nodes if "mismatch" in node.facts] == []


def test_swapping_tensors_is_the_tracers_limit():
    assert attempt(lambda x: torch.utils.swap_tensors(x + 1, x + 2), X).graph.failure.ours
