"""Places in the user's code."""

import os
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Source:
    """A line of code. It prints as `file:line`, with the file's short name."""

    file: str
    line: int
    function: str = field(default="", compare=False)
    # The expression that ran: first line, first column, last line, last column (UTF-8 offsets).
    span: tuple[int, int, int, int] | None = field(default=None, compare=False)
    # "In[3]" for a notebook cell, whose file name means nothing to its author.
    cell: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.cell or os.path.basename(self.file)}:{self.line}"
