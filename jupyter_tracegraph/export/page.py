"""HTML: writes the page that html.py renders."""

from collections.abc import Mapping
from typing import Any

from ..graph.diff import Diff
from .html import render
from .job import Job
from .scene import checked_view


def write(job: Job, view: Mapping[str, Any] | None = None, diff: Diff | None = None) -> None:
    page = render(job.subject.graph, job.subject.findings, checked_view(view), diff=diff)
    job.path.write_bytes(page.encode())
