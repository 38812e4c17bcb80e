"""Lets the length of a sequence stay free through nn.LSTM, nn.GRU and nn.RNN.

torch works out their shapes by running the loop over time, which pins that axis. The graph keeps
each as one op, so all that tracing needs is the shape of its results.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from . import torch_private

aten = torch.ops.aten

OPS = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)


@contextlib.contextmanager
def any_length() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for op in OPS:
            stack.enter_context(torch_private.traced_as(op, _shapes))
        yield


def _shapes(sequence: torch.Tensor, state: Any, *others: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, batch_first = others
    states: Sequence[torch.Tensor] = state if isinstance(state, tuple | list) else [state]
    steps, batch = sequence.shape[1::-1] if batch_first else sequence.shape[:2]
    output = sequence.new_empty(steps, batch, states[0].shape[2] * (2 if bidirectional else 1))
    finals = [sequence.new_empty(tensor.shape) for tensor in states]
    return output.transpose(0, 1) if batch_first else output, *finals
