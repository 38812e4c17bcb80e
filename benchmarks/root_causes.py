"""Root-cause accuracy: faults planted in real models, and whether the first finding names the line.

    python -m benchmarks.root_causes [--per-kind 40] [--seed 0] [--misses]

Each kind of fault has a pattern. Every place that matches it, in code that a model runs, is a
candidate, and a seeded sample of the candidates is planted, one at a time. The edited file is a
temporary copy, whose code stands in for the original's while the model runs.

A fault breaks a model if it raises, mixes devices, changes an output's dtype, or leaves a parameter
without a gradient. Faults that do none of that are planted, but not scored.
"""

import argparse
import ast
import contextlib
import gc
import logging
import random
import re
import tempfile
import types
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

import jupyter_tracegraph as tg
from jupyter_tracegraph.graph import Node

from .zoo_models import MODELS

# They take seconds a run. Their source files are those of models that stay.
SLOW = re.compile(
    r"vgg|wide_|resnext|alexnet|fcn_|efficientnet_v2|train|s3d|mvit|maxvit|r3d|mc3|r2plus|keypoint"
    r"|inception|retinanet|maskrcnn|vit_b"
)

Span = tuple[int, int, int, int]
# A span of the source, and the text to put there.
Edit = tuple[Span, str]


def span(tree: Any) -> Span:
    return tree.lineno, tree.col_offset, tree.end_lineno, tree.end_col_offset


def drop_keyword(*names: str, of_to: bool = False) -> Callable[[Any, Node | None], list[Edit]]:
    def edits(tree: Any, ran: Node | None) -> list[Edit]:
        if ran and isinstance(tree, ast.Call) and (ran.op == "to") == of_to:
            # An empty ** leaves the commas and the line numbers as they are.
            return [(span(item), "**{}") for item in tree.keywords if item.arg in names]
        return []

    return edits


def add_method(method: str, rank: int = 1) -> Callable[[Any, Node | None], list[Edit]]:
    def edits(tree: Any, ran: Node | None) -> list[Edit]:
        if not (ran and isinstance(tree, ast.Assign) and len(ran.outputs) == 1):
            return []
        if not ran.outputs[0].dtype.is_floating_point or len(ran.outputs[0].shape) < rank:
            return []
        first, start, last, end = span(tree.value)
        return [((first, start, first, start), "("), ((last, end, last, end), f"){method}")]

    return edits


def unregister(tree: Any, ran: Node | None) -> list[Edit]:
    name = ast.unparse(tree.func) if isinstance(tree, ast.Call) else ""
    if name in ("nn.ModuleList", "nn.Buffer"):
        return [(span(tree.func), "list" if name == "nn.ModuleList" else "(lambda t, **_: t)")]
    if name == "self.register_buffer" and isinstance(tree.args[0], ast.Constant):
        opening = (*span(tree)[:2], *span(tree.args[1])[:2])
        closing = (*span(tree.args[1])[2:], *span(tree)[2:])
        return [(opening, f"self.{tree.args[0].value} = ("), (closing, ")")]
    return []


class Kind(NamedTuple):
    edits: Callable[[Any, Node | None], list[Edit]]
    options: dict[str, Any]


KINDS = {
    "`device=` dropped": Kind(drop_keyword("device"), {"device": "cuda"}),
    "`.cpu()` added": Kind(add_method(".cpu()"), {"device": "cuda"}),
    "buffer or ModuleList unregistered": Kind(unregister, {"device": "cuda"}),
    "`dtype=` dropped": Kind(drop_keyword("dtype"), {"dtype": "bfloat16"}),
    "`.double()` added": Kind(add_method(".double()"), {}),
    "`.half()` added": Kind(add_method(".half()"), {}),
    "`keepdim=` dropped": Kind(drop_keyword("keepdim"), {}),
    "`.transpose(1, -1)` added": Kind(add_method(".transpose(1, -1)", rank=3), {}),
    "`.detach()` added": Kind(add_method(".detach()"), {"backward": True}),
    "`device=` dropped from `.to()`": Kind(drop_keyword("device", of_to=True), {"device": "cuda"}),
    "`dtype=` dropped from `.to()`": Kind(drop_keyword("dtype", of_to=True), {"dtype": "bfloat16"}),
}
TOTAL = "**All**"


class Fault(NamedTuple):
    kind: str
    model: str
    file: str
    # The lines of the expression that is edited.
    lines: range
    edits: list[Edit]


def candidates(name: str, trace: Any) -> Iterator[Fault]:
    ran: dict[str, dict[tuple[int, int], Node]] = defaultdict(dict)
    for node in trace.graph.nodes:
        source = node.source if node.kind == "op" else None
        if source and source.span and re.search(r"/(torchvision|transformers)/", source.file):
            ran[source.file][source.span[2:]] = node
    classes = {group.type for group in trace.graph.groups}
    for file, nodes in ran.items():
        module = ast.parse(Path(file).read_bytes())
        built = [c for c in module.body if isinstance(c, ast.ClassDef) and c.name in classes]
        in_built = {tree for cls in built for tree in ast.walk(cls)}
        for tree in ast.walk(module):
            if isinstance(tree, ast.Call | ast.Assign):
                node = nodes.get(span(tree)[2:])
                for kind, (edits, _) in KINDS.items() if node or tree in in_built else ():
                    if found := edits(tree, node):
                        yield Fault(kind, name, file, range(tree.lineno, span(tree)[2] + 1), found)


def edited(file: str, edits: list[Edit]) -> bytes:
    text = Path(file).read_bytes()
    starts = [0, 0, *(found.end() for found in re.finditer(b"\n", text))]
    for (first, start, last, end), new in sorted(edits, reverse=True):
        breaks = b"\n" * (last - first)
        new_text = breaks + new.encode() if new == ")" else new.encode() + breaks
        text = text[: starts[first] + start] + new_text + text[starts[last] + end :]
    return text


@contextlib.contextmanager
def planted(fault: Fault, functions: list[types.FunctionType]) -> Iterator[str]:
    """Run the file's functions from an edited copy, whose name is yielded."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, Path(fault.file).name)
        copy.write_bytes(edited(fault.file, fault.edits))
        codes = [compile(copy.read_bytes(), str(copy), "exec", dont_inherit=True)]
        for code in codes:
            codes += [item for item in code.co_consts if isinstance(item, types.CodeType)]
        by_place = {(code.co_qualname, code.co_firstlineno): code for code in codes}
        originals = [(f, f.__code__) for f in functions if f.__code__.co_filename == fault.file]
        try:
            for function, code in originals:
                function.__code__ = by_place.get((code.co_qualname, code.co_firstlineno), code)
            yield str(copy)
        finally:
            for function, code in originals:
                function.__code__ = code


def behaviour(trace: Any) -> Any:
    """What a run comes to, read from its graph and not from its findings."""
    nodes = trace.graph.nodes
    return (
        trace.error is not None or any("mismatch" in node.facts for node in nodes),
        [node.outputs[0].dtype for node in nodes if node.kind == "output"],
        sum(node.op == "AccumulateGrad" for node in nodes),
    )


def traceback_line(trace: Any) -> tuple[str, int] | None:
    """The last line of model code in the traceback. A real device stops at the first mismatch."""
    for node in trace.graph.nodes:
        if "mismatch" in node.facts:
            return node.source.file, node.source.line
    text = trace.graph.failure.traceback if trace.graph.failure else ""
    frames = re.findall(r'File "(.+)", line (\d+)', text)
    inside_torch = str(Path(torch.__file__).parent) + "/"
    own = [(file, int(line)) for file, line in frames if not file.startswith(inside_torch)]
    return own[-1] if own else None


def sample(per_kind: int, seed: int) -> dict[str, list[Fault]]:
    """The faults to plant, by model. A line that several models share counts once."""
    found: dict[str, dict[Any, Fault]] = defaultdict(dict)
    for name in sorted(name for name in MODELS if not SLOW.search(name)):
        for fault in candidates(name, tg.trace(*MODELS[name]())):
            found[fault.kind].setdefault((fault.file, fault.edits[0]), fault)
    chooser, chosen = random.Random(seed), defaultdict(list)
    for kind in KINDS:
        pool = list(found[kind].values())
        for fault in chooser.sample(pool, min(per_kind, len(pool))):
            chosen[fault.model].append(fault)
    return chosen


def outcomes(name: str, faults: list[Fault], show_misses: bool) -> Iterator[tuple[str, str]]:
    """For each fault, its kind with each column that it counts in."""
    example, before = MODELS[name](), {}
    functions = [item for item in gc.get_objects() if type(item) is types.FunctionType]
    for fault in faults:
        edits, options = KINDS[fault.kind]
        if str(options) not in before:
            before[str(options)] = behaviour(tg.trace(*example, **options))
        if before[str(options)][0]:
            continue  # the model fails under these options as it is
        with planted(fault, functions) as file:
            try:
                built = MODELS[name]() if edits is unregister else example
            except (AttributeError, TypeError, KeyError):
                continue  # the edit leaves no model to trace
            trace = tg.trace(*built, **options)
        yield fault.kind, "planted"
        if behaviour(trace) == before[str(options)]:
            continue
        yield fault.kind, "broke"
        places = {(file, line) for line in fault.lines}
        first = next((f for f in trace.findings[:1] if f.source), None)
        if first and (first.source.file, first.source.line) in places:
            yield fault.kind, "finding"
        elif show_misses:
            where = f"{Path(file).name}:{fault.lines[0]}"
            print(f"{name}, {where}, {fault.kind}:", *trace.findings[:1], sep="\n  ", flush=True)
        if traceback_line(trace) in places:
            yield fault.kind, "traceback"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--per-kind", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--misses", action="store_true", help="print each fault that is missed")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    counts: Counter[tuple[str, str]] = Counter()
    for name, faults in sample(given.per_kind, given.seed).items():
        for kind, column in outcomes(name, faults, given.misses):
            counts.update([(kind, column), (TOTAL, column)])

    print("| Fault | Planted | Broke the model | First finding names the line | Traceback does |")
    print("|---|---|---|---|---|")
    for kind in (*KINDS, TOTAL):
        broke = counts[kind, "broke"]
        hits = [counts[kind, column] for column in ("finding", "traceback")]
        shares = " | ".join(f"{n} ({n / broke:.0%})" if broke else "0" for n in hits)
        print(f"| {kind} | {counts[kind, 'planted']} | {broke} | {shares} |")


if __name__ == "__main__":
    main()
