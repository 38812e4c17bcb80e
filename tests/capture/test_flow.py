import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from .support import ancestors, feeding, graph_of, line_of, module_of, only, ops, run


def through_out(a, b):
    result = torch.empty(4)
    torch.add(a, 1, out=result)
    return result, b


def through_old_view(a, b):
    base = torch.zeros(2, 4)
    row = base[0]
    base.add_(a)
    return row, b


def disjoint_rows(a, b):
    base = torch.zeros(2, 4)
    top, bottom = base[0], base[1]
    base[0] = a
    bottom.copy_(b)
    return top, bottom


def interleaved_columns(a, b):
    base = torch.zeros(8)
    even, odd = base[::2], base[1::2]
    even += a
    odd += b
    return even, odd


def through_data(a, b):
    base = torch.zeros(4)
    base.data.add_(a)
    return base, b


def by_foreach(a, b):
    first, second = torch.zeros(4), b.clone()
    torch._foreach_add_([first], [a])
    return first, second


def by_flag(a, b):
    base = torch.cat([a, a])
    early = b.clone()
    F.relu(base[:4], inplace=True)
    return base, early


def read_before_write(a, b):
    base = a.clone()
    early = base * 2
    base.copy_(b)
    return early, b


@pytest.mark.parametrize(
    "program",
    [through_out, through_old_view, disjoint_rows, interleaved_columns, through_data]
    + [by_foreach, by_flag, read_before_write],
)
def test_writes_reach_exactly_what_they_change(program):
    assert feeding(graph_of(program, torch.randn(4), torch.randn(4))) == [{"a"}, {"b"}]


def test_an_in_place_flag_is_a_write():
    graph = graph_of(by_flag, torch.randn(4), torch.randn(4))
    assert only(graph, "relu") in ancestors(graph, graph.by_op["output"][0])


def test_a_loop_of_writes_makes_a_chain_and_not_a_clique():
    def fill(x):
        out = torch.zeros(200)
        for index in range(200):
            out[index].add_(x[index])
        return out

    graph = graph_of(fill, torch.randn(200))
    assert max(len(node.parents) for node in graph.nodes) == 2
    assert sum(n.op == "add_" for n in ancestors(graph, only(graph, "output"))) == 200


def test_each_result_of_an_op_is_an_output_of_its_node():
    graph = graph_of(lambda x: x.max(1).indices + 1, torch.randn(2, 3))
    assert [info.dtype for info in only(graph, "max").outputs] == [torch.float32, torch.int64]
    assert only(graph, "add").inputs == ((only(graph, "max").id, 1),)


def test_arguments_are_kept_as_written():
    graph = graph_of(lambda x: torch.zeros(2, 3, dtype=x.dtype)[:, 1:] + x, torch.randn(2))
    zeros = only(graph, "zeros")
    assert (zeros.args, zeros.kwargs) == ((2, 3), {"dtype": torch.float32})
    assert only(graph, "getitem").args[1] == (slice(None), slice(1, None))


def test_one_tensor_under_two_names_is_still_one_tensor():
    x = torch.randn(2)
    graph = graph_of(lambda query, key: query + key if query is key else None, x, x)
    assert feeding(graph) == [{"query", "key"}]


def test_a_skip_connection_passes_by_ops_that_return_their_input():
    norm = module_of(lambda self, x: x.float() * 2)
    block = module_of(lambda self, x: x + self.norm(x) + self.drop(x), norm=norm, drop=nn.Dropout())
    graph = graph_of(block.eval(), torch.randn(2))
    first, second = graph.by_op["add"]
    assert [graph.nodes[parent].op for parent in first.parents] == ["input", "mul"]
    assert [graph.nodes[parent].op for parent in second.parents] == ["add", "dropout"]
    assert only(graph, "mul").parents == (only(graph, "float").id,)

    block = module_of(lambda self, x: self.drop(x).sin() + x, drop=nn.Dropout())
    graph = graph_of(block.eval(), torch.randn(2))
    assert [graph.nodes[parent].op for parent in only(graph, "add").parents] == ["sin", "input"]


def test_a_norm_called_twice_in_training_does_not_feed_itself():
    model = module_of(lambda self, a, b: (self.norm(a), self.norm(b)), norm=nn.BatchNorm1d(2))
    assert feeding(graph_of(model, torch.randn(3, 2), torch.randn(3, 2))) == [{"a"}, {"b"}]


def test_a_value_that_steers_python_is_marked():
    graph = graph_of(lambda x: x * 2 if x.sum() > 0 else x, torch.ones(2))
    assert only(graph, "__bool__").facts == {"escape": "branch", "value": True}


@pytest.mark.parametrize(
    "program",
    [
        lambda a, b: b * a.sum().item(),
        lambda a, b: b[: int(a.sum())],
        lambda a, b: b + torch.tensor(a.tolist()),
        lambda a, b: b + torch.from_numpy(np.sort(a.numpy())),
        lambda a, b: b + torch.as_tensor(np.sort(np.asarray(a))),
    ],
)
def test_a_value_that_leaves_torch_is_followed_back(program):
    graph = graph_of(program, torch.ones(3), torch.ones(3))
    assert feeding(graph) == [{"a", "b"}]
    assert sum("returns" in node.facts for node in graph.nodes) == 1


def test_constructors_that_torch_functions_miss_have_their_line():
    def make(x):
        a = torch.from_numpy(np.ones(2))
        b = torch.Tensor([1, 2])
        c = torch.FloatTensor(2).zero_()
        d = torch.LongTensor([1, 2])
        return x + a + b + c + d

    graph = graph_of(make, torch.ones(2))
    for op in ("from_numpy", "Tensor", "FloatTensor", "LongTensor"):
        assert only(graph, op).source.line == line_of(make, f"torch.{op}(")
    assert "constant" not in graph.by_op


def test_rewrapping_a_tensor_does_not_cut_the_graph():
    class Tagged(torch.Tensor):
        pass

    for wrap in (nn.Parameter, torch.autograd.Variable, lambda t: t.as_subclass(Tagged)):
        graph = graph_of(lambda x, wrap=wrap: wrap(x * 2) + 1, torch.ones(2))
        assert feeding(graph) == [{"x"}]
        assert only(graph, "mul") in ancestors(graph, only(graph, "add"))


def test_an_error_that_the_model_catches_is_not_a_failure():
    def forgiving(x):
        try:
            return x @ x
        except RuntimeError:
            return x @ x.T

    graph = graph_of(forgiving, torch.ones(2, 3))
    assert graph.failure is None
    assert [bool(node.error) for node in graph.by_op["matmul"]] == [True, False]


def test_recording_stops_at_the_limit_and_the_model_runs_on():
    def count(self, x):
        for _ in range(50):
            x = x + 1
            self.weight.data.add_(1)
        return x

    model = module_of(count, weight=nn.Parameter(torch.zeros(1)))
    recording = run(model, torch.zeros(1), max_ops=1)
    assert ops(recording.graph) == ["add"]
    assert "max_ops" in dict(recording.graph.notes)["limit"]
    assert (recording.output.item(), model.weight.item()) == (50, 0)
