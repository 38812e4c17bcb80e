"""Exported files that wait in a temporary folder while the page fetches them in chunks."""

import tempfile
import uuid
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..export import Exported
from ..graph import TracegraphError

CHUNK = 4 * 2**20
# A page that was closed in the middle of a download never says that it is done.
KEPT = 3


class Downloads:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[tempfile.TemporaryDirectory[str], Path]] = {}

    def offer(self, write: Callable[[Path], Exported]) -> tuple[Exported, dict[str, Any]]:
        """Have `write` export into a new folder. Returns also what the page needs to fetch it."""
        folder = tempfile.TemporaryDirectory(prefix="tracegraph-")
        try:
            exported = write(Path(folder.name))
            path = _one_file(exported.files)
        except BaseException:
            folder.cleanup()
            raise
        token = uuid.uuid4().hex
        self._waiting[token] = (folder, path)
        for old in list(self._waiting)[:-KEPT]:
            self.release(old)
        return exported, {"token": token, "name": path.name, "size": path.stat().st_size}

    def chunk(self, token: str, offset: int) -> bytes:
        if token not in self._waiting:
            raise TracegraphError("That download has expired. Export it again.")
        with self._waiting[token][1].open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK)

    def release(self, token: str) -> None:
        if waiting := self._waiting.pop(token, None):
            waiting[0].cleanup()

    def close(self) -> None:
        for token in list(self._waiting):
            self.release(token)


def _one_file(files: Sequence[Path]) -> Path:
    """The file itself, or a zip when weights lie beside it."""
    if len(files) == 1:
        return files[0]
    path = files[0].with_name(files[0].name + ".zip")
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.write(file, file.name)
            file.unlink()
    return path
