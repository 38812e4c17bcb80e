"""The workbench as plain data for the page. js/src/notebook/state.ts has the same shapes."""

import math
from dataclasses import asdict
from typing import Any

import torch

from ..export import DEFAULT_OPSET, FORMATS, OPSETS, missing
from ..passes import BUILTINS, Pass
from ..passes.options import spell
from ..trace import Trace
from .screen import Screen
from .workbench import EAGER, LOWERED, Entry, Problem, Slot

Plain = dict[str, Any]


def menus() -> Plain:
    """What does not change while a widget is open."""
    devices = ["cpu", "meta"]
    if accelerator := torch.accelerator.current_accelerator():
        count = torch.accelerator.device_count()
        devices[1:1] = [f"{accelerator.type}:{index}" for index in range(count)]
    return {
        "builtins": [
            {"name": name, "summary": step.summary, "exact": step.exact, "fields": _fields(step)}
            for name, step in BUILTINS.items()
        ],
        "formats": [
            {
                "key": entry.key,
                "label": entry.label,
                "description": entry.description,
                "mime": entry.mime,
                "model": entry.model,
                "missing": missing(entry.key),
            }
            for entry in FORMATS.values()
        ],
        "opsets": list(OPSETS),
        "opset": DEFAULT_OPSET,
        "devices": devices,
    }


def state(screen: Screen) -> Plain:
    bench = screen.bench
    labels = {entry.id: _label(entry) for entry in bench.entries}
    labels |= {EAGER: "eager, repaired" if _repaired(bench.base) else "eager", LOWERED: "lowered"}
    pending = [slot.id for slot in bench.pending()]
    changes = None if screen.comparison else screen.changes
    return {
        "revision": screen.revision,
        "graph": screen.number,
        "name": bench.base.graph.name,
        "editable": screen.editable,
        "comparison": screen.comparison is not None,
        "whyNotEditable": bench.base.why_not_editable,
        "whyNotRetraceable": bench.base.why_not_retraceable,
        "repairable": any(finding.repairable for finding in bench.base.findings),
        "options": {name: str(value) for name, value in bench.base.options.items()},
        "entries": [_entry(entry) for entry in bench.entries],
        "stages": [_stage(slot, labels[slot.id]) for slot in bench.slots()],
        "shown": next((slot.id for slot, made in bench.stages() if made is bench.shown), None),
        "pending": pending,
        "changes": changes.summary if changes else None,
        "marking": screen.marking,
        "canUndo": bench.can_undo,
        "canRedo": bench.can_redo,
    }


def _repaired(trace: Trace) -> bool:
    nodes = trace.graph.nodes if trace.options.get("keep_going") else ()
    return any("repair" in node.facts for node in nodes)


def _label(entry: Entry) -> str:
    step = entry.recipe.step
    return entry.recipe.variable or ("your pass" if isinstance(step, Problem) else step.label)


def _entry(entry: Entry) -> Plain:
    step = entry.recipe.step
    return {
        "id": entry.id,
        "label": _label(entry),
        "enabled": entry.enabled,
        "text": entry.recipe.text,
        "variable": entry.recipe.variable,
        "fields": [] if isinstance(step, Problem) else _fields(step),
    }


def _fields(step: Pass) -> list[Plain]:
    """The options of a pass as a form. One picked on the graph cannot be typed, so it is fixed."""
    fields = []
    for parameter in step.parameters:
        value = step.options.get(parameter.name, None if parameter.required else parameter.default)
        items = value if isinstance(value, list) else [value]
        picked = "target" in parameter.kind and any(isinstance(item, tuple) for item in items)
        fields.append(
            {
                "name": parameter.name,
                "kind": parameter.kind,
                "required": parameter.required,
                "value": _as_text(value, parameter.kind),
                "fixed": picked,
            }
        )
    return fields


def _as_text(value: Any, kind: str) -> str:
    if value is None or value == ():
        return ""
    return ", ".join(spell(kind, item) for item in (value if isinstance(value, list) else [value]))


def _stage(slot: Slot, label: str) -> Plain:
    result = slot.outcome and slot.outcome.result
    return {
        "id": slot.id,
        "label": label,
        "printed": slot.outcome.printed if slot.outcome else "",
        "problem": asdict(result) if isinstance(result, Problem) else None,
        "made": _made(result) if isinstance(result, Trace) else None,
    }


def _made(stage: Trace) -> Plain:
    made: Plain = {"ops": stage.op_count, "weights": stage.weight_bytes, "check": None}
    if stage.previous is not None:
        check = stage.check
        made["changed"] = stage.changed
        made["check"] = {
            "ok": check.ok,
            "error": check.max_abs_error if math.isfinite(check.max_abs_error) else None,
            "compared": check.compared,
            "problem": check.problem,
            "caveat": check.caveat,
            "node": check.node,
            "limits": [str(limit) for limit in check.limits],
        }
    return made
