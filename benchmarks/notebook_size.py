"""What a notebook with 20 ResNet-50 graphs sends to the browser and saves, in real JupyterLab."""

import tempfile

from playwright.sync_api import expect

from tests.explorer.chromium import chromium
from tests.notebook import jupyter

WIDGETS = 20
SETUP = """\
%load_ext jupyter_tracegraph
import torch, torchvision, torchvista
model, x = torchvision.models.resnet50().eval(), torch.randn(1, 3, 224, 224)
"""


def measure(server, browser, name, cell, drawn):
    """Bytes received over the kernel's socket, saved by default, and saved with widget state."""
    with server.open(browser, f"{name}.ipynb") as notebook:
        notebook.run(SETUP)
        before = notebook.received
        for _ in range(WIDGETS):
            output = notebook.run(cell)
            expect(output.locator(drawn).first).to_be_attached()
        sent = notebook.received - before
        saved = notebook.save().stat().st_size
        notebook.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
        notebook.eventually(lambda: b"widget-state" in notebook.save().read_bytes())
        sizes = sent, saved, notebook.path.stat().st_size
        notebook.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
        return sizes


def main():
    with (
        tempfile.TemporaryDirectory() as home,
        jupyter.server(home) as server,
        chromium() as browser,
    ):
        ours = measure(server, browser, "ours", "%tracegraph model(x)", "[data-tracegraph=ready]")
        peer = measure(
            server, browser, "peer", "torchvista.trace_model(model, x)", ".jp-RenderedHTML"
        )
    print(f"| {WIDGETS} ResNet-50 graphs | jupyter_tracegraph | torchvista | Ratio |")
    print("|---|---|---|---|")
    rows = ("Sent to the browser", "Saved", "Saved with widget state")
    for row, a, b in zip(rows, ours, peer, strict=True):
        print(f"| {row} | {a / 1e6:.2f} MB | {b / 1e6:.1f} MB | 1/{b / a:.0f} |")


if __name__ == "__main__":
    main()
