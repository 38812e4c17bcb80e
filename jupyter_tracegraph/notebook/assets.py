"""The JavaScript that the page gets from the kernel. Nothing comes from a CDN."""

import functools
import gzip
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from ..graph import TracegraphError

STATIC = Path(__file__).parent.parent / "static"


def built(name: str) -> bytes:
    """One of the bundles made from js/."""
    try:
        return (STATIC / name).read_bytes()
    except FileNotFoundError:
        raise TracegraphError(
            f"The widget's {name} is not built. In the checkout, run `npm ci && npm run build` "
            "in js/, or install the package again."
        ) from None


def _plotly() -> bytes:
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise TracegraphError("Charts need Plotly. Install it with `pip install plotly`.")
    script = (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()
    # It is a UMD script: make it a module, and leave a Plotly that the page has in its place.
    return (
        b"const module={exports:{}},exports=module.exports,define=undefined,had=window.Plotly;\n"
        b"(function(){" + script + b"\n}).call(window);\n"
        b"window.Plotly=had;export default module.exports;"
    )


SCRIPTS = {
    "notebook": lambda: built("notebook.js"),
    "editor": lambda: built("editor.js"),
    "plotly": _plotly,
}


@functools.cache
def packed(name: str) -> bytes:
    """A script, gzipped."""
    return gzip.compress(SCRIPTS[name](), compresslevel=4, mtime=0)


class Bundle(anywidget.AnyWidget):
    """Holds the explorer's code once for all the widgets of a kernel. It is never displayed.

    As widget state, the code reaches the page with no round trip, so a graph appears while later
    cells are still running, and also from state that was saved in the notebook.
    """

    _esm = "export default {};\n"
    code = traitlets.Bytes().tag(sync=True)

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """A page may not change the code that other pages will run."""


@functools.cache
def _bundle() -> Bundle:
    return Bundle(code=packed("notebook"))


def shared_bundle() -> Bundle:
    if _bundle().comm is None:
        _bundle.cache_clear()
    return _bundle()
