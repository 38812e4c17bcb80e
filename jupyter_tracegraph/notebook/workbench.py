"""The list of passes, its history, and the stage that each one leads to.

Changing the list runs nothing. `step` then runs one stage a call, so that the page can show
progress and stop between steps.
"""

import contextlib
import io
import itertools
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..graph import TracegraphError
from ..passes import Pass
from ..trace import Trace

HISTORY = 100
PRINTED = 20_000


@dataclass(frozen=True)
class Problem:
    """Why a stage could not be made."""

    message: str
    # The line at fault, in the editor's text.
    line: int | None = None
    traceback: str | None = None

    @classmethod
    def of(cls, error: TracegraphError) -> "Problem":
        return cls(str(error), getattr(error, "line", None), getattr(error, "traceback", None))


@dataclass(frozen=True, eq=False)
class Recipe:
    """A pass as the user gave it. Text that does not compile is kept, with its problem."""

    step: Pass | Problem
    # What was typed in the editor.
    text: str | None = None
    # The notebook variable that it was picked from.
    variable: str | None = None


@dataclass(frozen=True)
class Entry:
    id: int
    recipe: Recipe
    enabled: bool = True


class Outcome(NamedTuple):
    result: Trace | Problem
    # What the pass printed, which would otherwise go to no cell.
    printed: str = ""


class Version(NamedTuple):
    """What undo goes back to."""

    base: Trace
    entries: tuple[Entry, ...]


# A stage is known by the eager trace and the recipes that lead to it. None stands for lowering.
Key = tuple[Trace | Recipe | None, ...]


class Slot(NamedTuple):
    """A place in the stage bar. Its outcome is None until it has run."""

    id: int
    key: Key
    outcome: Outcome | None


EAGER, LOWERED = -2, -1


class Workbench:
    def __init__(self, trace: Trace) -> None:
        self._ids = itertools.count()
        self._past: list[Version] = []
        self._future: list[Version] = []
        entries = tuple(Entry(next(self._ids), Recipe(step)) for step in trace.passes)
        self._now = Version(trace.stages[0], entries)
        # Lowering is shown once it has been asked for, even with no pass after it.
        self._lowering = len(trace.stages) > 1
        self._outcomes: dict[Key, Outcome] = {}
        for slot, stage in zip(self.slots(), trace.stages, strict=True):
            self._outcomes[slot.key] = Outcome(stage)
        self._stay_on_eager = False
        self.shown = trace

    @property
    def base(self) -> Trace:
        return self._now.base

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self._now.entries

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    def entry(self, id: int) -> Entry:
        for entry in self.entries:
            if entry.id == id:
                return entry
        raise TracegraphError("That pass is no longer in the list.")

    def slots(self) -> list[Slot]:
        """The eager stage, lowering, and each pass that is switched on."""
        key: Key = (self.base,)
        slots = [Slot(EAGER, key, Outcome(self.base))]
        steps: list[tuple[int, Recipe | None]]
        steps = [(entry.id, entry.recipe) for entry in self.entries if entry.enabled]
        if steps or self._lowering:
            for id, recipe in [(LOWERED, None), *steps]:
                key = (*key, recipe)
                slots.append(Slot(id, key, self._outcomes.get(key)))
        return slots

    def stages(self) -> Iterator[tuple[Slot, Trace]]:
        """The stages that exist, up to the first that failed or has not run."""
        for slot in self.slots():
            if slot.outcome is None or isinstance(slot.outcome.result, Problem):
                return
            yield slot, slot.outcome.result

    def pending(self) -> Sequence[Slot]:
        """The stages that are still to run. Nothing runs after a failure."""
        rest = self.slots()[len(list(self.stages())) :]
        return () if self.base.why_not_editable or (rest and rest[0].outcome) else rest

    def add(self, recipe: Recipe) -> int:
        entry = Entry(next(self._ids), recipe)
        self._change(self.base, (*self.entries, entry))
        return entry.id

    def rewrite(self, id: int, recipe: Recipe) -> None:
        self._swap(Entry(self.entry(id).id, recipe))

    def switch(self, id: int, enabled: bool) -> None:
        self._swap(replace(self.entry(id), enabled=enabled))

    def remove(self, id: int) -> None:
        gone = self.entry(id)
        self._change(self.base, tuple(entry for entry in self.entries if entry is not gone))

    def move(self, id: int, index: int) -> None:
        moved = self.entry(id)
        entries = [entry for entry in self.entries if entry is not moved]
        entries.insert(max(index, 0), moved)
        self._change(self.base, tuple(entries))

    def rebase(self, base: Trace) -> None:
        """Keep the list, and start it from another run of the model."""
        on_eager = self.shown is self.base
        self._change(base, self.entries)
        self._stay_on_eager = on_eager

    def undo(self) -> None:
        if self._past:
            self._future.append(self._now)
            self._go(self._past.pop())

    def redo(self) -> None:
        if self._future:
            self._past.append(self._now)
            self._go(self._future.pop())

    def retry(self) -> None:
        """Forget the failures, whose cause may have been mended in a cell."""
        self._outcomes = {k: o for k, o in self._outcomes.items() if isinstance(o.result, Trace)}
        self._stay_on_eager = False

    def forget(self) -> None:
        """Let go of the history, and of every stage but the one on screen."""
        self._past, self._future, self._outcomes = [], [], {}

    def view(self, id: int) -> None:
        for slot, stage in self.stages():
            if slot.id == id:
                self.shown = stage
                return
        raise TracegraphError("That stage has not been made. Run the passes before it first.")

    def step(self) -> None:
        """Run the first stage that has not run. An interrupt leaves it still to run."""
        for slot in self.pending()[:1]:
            *_, (_, before) = self.stages()
            recipe = slot.key[-1]
            printed = io.StringIO()
            with contextlib.redirect_stdout(printed):
                result = _run(before, recipe.step if isinstance(recipe, Recipe) else None)
            self._outcomes[slot.key] = Outcome(result, printed.getvalue()[-PRINTED:])

    def settle(self) -> None:
        """Put the last good stage on screen, made from the model's current weights."""
        *_, (_, last) = self.stages()
        self.shown = self.base if self._stay_on_eager else last
        if last is not self.base:
            last.refresh()

    def _swap(self, new: Entry) -> None:
        self._change(self.base, tuple(new if old.id == new.id else old for old in self.entries))

    def _change(self, base: Trace, entries: tuple[Entry, ...]) -> None:
        if (version := Version(base, entries)) != self._now:
            self._past = [*self._past[1 - HISTORY :], self._now]
            self._future = []
            self._go(version)

    def _go(self, version: Version) -> None:
        # A stage can hold a copy of every weight, so only this list's and the last one's are kept.
        wanted = {slot.key for slot in self.slots()}
        self._now, self._lowering, self._stay_on_eager = version, False, False
        wanted |= {slot.key for slot in self.slots()}
        self._outcomes = {key: kept for key, kept in self._outcomes.items() if key in wanted}


def _run(before: Trace, step: Pass | Problem | None) -> Trace | Problem:
    if isinstance(step, Problem):
        return step
    try:
        return before.lower() if step is None else before.apply(step)
    except TracegraphError as error:
        return Problem.of(error)
    except Exception as error:
        return Problem(f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
