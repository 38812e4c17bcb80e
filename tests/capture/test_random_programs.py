"""Recorded dependencies against what a change to each input really changes."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from .support import feeding, graph_of

NAMES = ("a", "b", "c")

VIEWS = [
    lambda t: t[: max(len(t) // 2, 1)],
    lambda t: t[len(t) // 2 :],
    lambda t: t[::2],
    lambda t: t[:, :1],
    lambda t: t[:, -1:],
    lambda t: t.T,
    lambda t: t.detach(),
    lambda t: t.chunk(2)[-1],
    lambda t: t.narrow(1, 0, 1),
]


def assign(target, value):
    target[:1] = value


def assign_masked(target, value):
    target[torch.ones(target.shape, dtype=torch.bool)] += value


# Each adds something positive, so no dependency can cancel.
WRITES = [
    lambda target, value: target.add_(value),
    lambda target, value: target.data.add_(value),
    lambda target, value: torch.add(target, value, out=target),
    lambda target, value: torch._foreach_add_([target], [value]),
    assign_masked,
]
OVERWRITES = [lambda target, value: target.copy_(value), assign]

index = st.integers(0, 30)


def programs(views, writes):
    step = st.one_of(
        st.tuples(st.just("view"), st.sampled_from(views), index, index),
        st.tuples(st.just("write"), st.sampled_from(writes), index, index),
        st.tuples(st.just("compute"), st.none(), index, index),
    )
    return st.lists(step, max_size=14)


def execute(steps, inputs):
    pool = [tensor * 1 for tensor in inputs]
    for kind, action, first, second in steps:
        x, y = pool[first % len(pool)], pool[second % len(pool)]
        if kind == "view":
            pool.append(action(x))
        elif kind == "write":
            action(x, y.sum())
        else:
            pool.append(x + y.sum())
    return pool


def compare(steps):
    inputs = [torch.ones(4, 4, dtype=torch.float64) for _ in NAMES]
    plain = execute(steps, inputs)
    real = [set() for _ in plain]
    for name, tensor in zip(NAMES, inputs, strict=True):
        changed = execute(steps, [t * 1e6 if t is tensor else t for t in inputs])
        for names, before, after in zip(real, plain, changed, strict=True):
            names.update([] if torch.equal(before, after) else [name])
    return feeding(graph_of(lambda a, b, c: execute(steps, (a, b, c)), *inputs)), real


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(programs(VIEWS, WRITES + OVERWRITES))
def test_no_real_dependency_is_missing(steps):
    recorded, real = compare(steps)
    assert all(truth <= found for found, truth in zip(recorded, real, strict=True))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(programs([torch.t, torch.detach, lambda t: t[:], lambda t: t.view_as(t)], WRITES))
def test_no_dependency_is_invented(steps):
    # A graph is of whole tensors, so it is exact only where views cover their base.
    recorded, real = compare(steps)
    assert recorded == real
