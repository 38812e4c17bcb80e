"""What diagnosis has to say about a graph."""

from dataclasses import dataclass
from typing import Literal

from .source import Source

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True, slots=True)
class Finding:
    """One cause, however many ops it reaches."""

    rule: str
    severity: Severity
    message: str
    # The blamed line corrected and ready to copy, or else advice in words (see `fix_is_code`).
    fix: str | None = None
    # The node where the fault shows, and the node where it began.
    node: int | None = None
    cause: int | None = None
    # The line to change.
    source: Source | None = None
    fix_is_code: bool = False
    # Node ids from `cause` to `node`.
    path: tuple[int, ...] = ()
    # Every node where this cause shows, `node` first.
    symptoms: tuple[int, ...] = ()
    # The original traceback, when the finding explains an exception.
    traceback: str | None = None
    # Tracing again with keep_going=True repairs this fault.
    repairable: bool = False

    def __str__(self) -> str:
        where = f" {self.source}" if self.source else ""
        fix = f"\n    fix: {self.fix}" if self.fix else ""
        return f"{self.severity} [{self.rule}]{where}: {self.message}{fix}"
