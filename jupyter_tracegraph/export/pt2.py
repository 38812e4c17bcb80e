"""PT2: a torch.export program, which is loaded again and run."""

import inspect
from typing import Any

import torch
from torch import fx, nn

from ..graph import ExportError
from ..passes import recurrent
from ..passes.program import quietly
from ..passes.stage import Stage
from .call import Call, fill, pick, plain_call
from .errors import Problem, gist
from .job import Job
from .proof import Proof


def write(job: Job) -> None:
    proof = Proof.begin(job)
    call = plain_call(proof.interface)
    job.notes += call.notes
    job.notes += map(str, proof.foreign_ops())
    job.progress("Running torch.export")
    try:
        # Given a path, torch names the archive's folder after it and wants the suffix .pt2.
        with quietly(), torch.random.fork_rng(), open(job.path, "wb") as file:
            torch.export.save(_program(proof.stage, call), file)
    except OSError:
        raise
    except Exception as error:
        problem = f"torch.export cannot save this graph. {gist(error)}"
        raise ExportError(f"{job.path.name} was not written: {problem}") from error

    def load() -> nn.Module:
        with quietly(), open(job.path, "rb") as file:
            return torch.export.load(file).module()

    try:
        run = proof.reloaded(load, call)
    except Exception as error:
        job.refuse([Problem(f"torch.export.load does not read the file back. {gist(error)}")])
        return
    proof.compare("the reloaded program", run)


def _program(stage: Stage, call: Call) -> torch.export.ExportedProgram:
    module = _called_as_the_model(stage.fork(), call)
    tensors = [tensor.detach().clone() for tensor in stage.tracing_inputs]
    named, kwargs = fill((dict(call.args), dict(call.kwargs)), tensors.__getitem__)
    args = tuple(named.values())
    shapes = torch.export.ShapesCollection()
    for tensor, axes in zip(tensors, stage.dynamic, strict=True):
        if axes:
            shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    dynamic = shapes.dynamic_shapes(module, args, kwargs) if any(stage.dynamic) else None
    with recurrent.any_length():
        return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic, strict=False)


def _called_as_the_model(gm: fx.GraphModule, call: Call) -> nn.Module:
    """The graph's weights under their own names, behind the model's own signature."""
    names = ["self", *call.args, *call.kwargs]
    signature = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    )

    class Model(nn.Module):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            given = signature.bind(self, *args, **kwargs).arguments
            tensors = pick({**call.args, **call.kwargs}, given)
            return fill(call.result, type(gm).forward(self, *tensors).__getitem__)

    Model.forward.__signature__ = signature  # type: ignore[attr-defined]
    module = Model()
    for name, part in (*gm.named_children(), *gm.named_parameters(recurse=False)):
        setattr(module, name, part)
    for name, buffer in gm.named_buffers(recurse=False):
        module.register_buffer(name, buffer)
    return module
