"""How fast the explorer draws and responds in Chromium, beside torchvista and torch.export.

python -m benchmarks.explorer [drawn] [llama] [large] [hard]

Both tools are timed from the call to the first frame of their own HTML page that shows the graph.
Opening a tab is left out, since a notebook is open already. The browser is offline.
"""

import contextlib
import io
import itertools
import random
import statistics
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from playwright.sync_api import BrowserContext, Page
from playwright.sync_api import TimeoutError as PageTimeout
from torch import nn

import jupyter_tracegraph as tg
from tests.explorer.chromium import chromium

from .timing import medians, seconds
from .zoo_models import llama_70b

OURS, TORCHVISTA = '[data-tracegraph="ready"] .tg-card', 'svg g[class^="node_"]'
PATIENCE_MS = 120_000

# Runs before the page's own scripts. It notes the first frame with a graph, and the longest time
# for which the page could not have answered the user.
PROBE = f"""
const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
window.frame = frame;
window.drawn = (async () => {{
  const start = performance.now();
  while (!document.querySelector('{OURS}, {TORCHVISTA}')) await frame();
  await frame();
  return (performance.now() - start) / 1000;
}})();
window.longest = 0;
let last = performance.now();
setInterval(() => {{
  window.longest = Math.max(window.longest, (performance.now() - last) / 1000);
  last = performance.now();
}}, 4);
window.settled = async (start) => {{
  do await new Promise((done) => setTimeout(done));
  while (document.querySelector('.tg-root[aria-busy="true"]'));
  await frame();
  return (performance.now() - start) / 1000;
}};
"""
# Opens each closed module on screen for the first time, and closes it again.
OPEN_MODULES = """async () => {
  const view = document.querySelector(".tg-canvas").getBoundingClientRect();
  const toggle = (name) => {
    const control = document.querySelector(`[data-box="${name}"] [data-action="toggle"]`);
    const { x, y } = control.getBoundingClientRect();
    const start = performance.now();
    control.dispatchEvent(new MouseEvent("click", {bubbles: true, clientX: x + 4, clientY: y + 4}));
    return settled(start);
  };
  const names = [...document.querySelectorAll('[data-box][aria-expanded="false"]')]
    .filter((card) => card.getBoundingClientRect().bottom < view.bottom)
    .map((card) => card.dataset.box);
  const times = [];
  for (const name of names.slice(0, 9)) {
    times.push(await toggle(name));
    await toggle(name);
  }
  return times;
}"""
# Seconds a frame, while the wheel scrolls and zooms to and fro.
PAN_AND_ZOOM = """async () => {
  const canvas = document.querySelector(".tg-canvas");
  const start = performance.now();
  for (let i = 0; i < 120; i++) {
    const deltaY = i % 30 < 15 ? -20 : 20;
    const event = { deltaY, shiftKey: i < 60, clientX: 400, clientY: 300, cancelable: true };
    canvas.dispatchEvent(new WheelEvent("wheel", event));
    await new Promise(requestAnimationFrame);
  }
  return (performance.now() - start) / 120 / 1000;
}"""


def row(what: str, ours: str, peer: str = "") -> None:
    print(f"| {what} | {ours} | {peer} |", flush=True)


def ms(value: float) -> str:
    return f"{value * 1e3:.0f} ms"


class Bench:
    def __init__(self, context: BrowserContext, folder: Path) -> None:
        self.context, self.file = context, folder / "graph.html"

    def open(self) -> tuple[Page, float]:
        """The page last written, and the seconds that it took to draw."""
        page = self.context.new_page()
        page.goto(self.file.as_uri(), wait_until="commit")
        page.wait_for_selector(f"{OURS}, {TORCHVISTA}", state="attached")
        return page, page.evaluate("drawn")

    def call_to_drawn(self, write: Callable[[], object]) -> float:
        kernel = seconds(write)
        page, browser = self.open()
        page.close()
        return kernel + browser

    def ours(self, model: Any, args: tuple[Any, ...]) -> Callable[[], object]:
        return lambda: tg.trace(model, args).export(self.file)

    def torchvista(self, model: nn.Module, x: torch.Tensor) -> Callable[[], object]:
        import torchvista

        def write() -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                torchvista.trace_model(model, x, export_format="html", export_path=self.file)

        return write


def vision(name: str) -> tuple[nn.Module, tuple[torch.Tensor]]:
    import torchvision

    return torchvision.models.get_model(name).eval(), (torch.randn(1, 3, 224, 224),)


def drawn(bench: Bench) -> None:
    import transformers

    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    for name, (model, args) in {
        "ResNet-50": vision("resnet50"),
        "GPT-2": (gpt2, (torch.randint(1000, (1, 64)),)),
    }.items():
        rivals = [bench.ours(model, args), bench.torchvista(model, args[0])]
        rounds = []
        for _ in range(8):
            plain = seconds(lambda model=model, args=args: model(*args))
            rounds.append([bench.call_to_drawn(write) - plain for write in rivals])
        ours, peer = map(statistics.median, zip(*rounds[1:], strict=True))
        what = f"{name}: call to drawn graph, beyond the forward pass"
        row(what, f"{ms(ours)} ({ours / peer:.2f} of the peer's)", f"torchvista {ms(peer)}")


def llama(bench: Bench) -> None:
    model, args, _ = llama_70b(use_cache=False)  # torch.export cannot return a cache.
    ours = statistics.median([bench.call_to_drawn(bench.ours(model, args)) for _ in range(4)][1:])
    what = "Llama-70B on meta: call to drawn graph"
    export = medians(1, export=lambda: torch.export.export(model, args))["export"]
    row(what, f"{ours:.2f} s ({export / ours:.1f}x faster)", f"torch.export alone {export:.1f} s")

    # A plain forward on meta fails on a value check, which a cache makes transformers skip.
    model, args, _ = llama_70b(use_cache=True)
    ours = statistics.median([bench.call_to_drawn(bench.ours(model, args)) for _ in range(3)])
    peer = seconds(lambda: with_deep_stack(bench.torchvista(model, args[0])))
    try:
        peer, over = peer + bench.open()[1], ""
    except PageTimeout:
        peer, over = peer + PATIENCE_MS / 1000, "over "
    for page in bench.context.pages:
        page.close()
    faster = f"{ours:.2f} s ({over}{peer / ours:.0f}x faster)"
    row(f"{what}, with its cache", faster, f"torchvista {over}{peer:.0f} s")


def with_deep_stack(run: Callable[[], object]) -> None:
    """torchvista walks the graph by recursion, which overflows the usual stack at 80 layers."""
    limit, size = sys.getrecursionlimit(), threading.stack_size(512 << 20)
    sys.setrecursionlimit(1_000_000)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run).result()
    finally:
        sys.setrecursionlimit(limit)
        threading.stack_size(size)


class Tangle(nn.Module):
    """Ops drawn at random, some of which reach back to an earlier value, so that none repeats."""

    def __init__(self, ops: int, seed: int) -> None:
        super().__init__()
        self.ops, self.seed = ops, seed

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        choose = random.Random(self.seed)
        values = [x]
        for _ in range(self.ops):
            if choose.random() < 0.25:
                join = choose.choice([torch.add, torch.mul, torch.maximum])
                values.append(join(values[-1], choose.choice(values[-12:])))
            else:
                values.append(choose.choice([torch.sin, torch.tanh, torch.neg])(values[-1]))
        return values[-1]


def nested(sizes: list[int], seeds: Iterator[int]) -> nn.Module:
    """Blocks of 20 ops, all different, so that folding hides nothing."""
    if not sizes:
        return Tangle(20, next(seeds))
    return nn.Sequential(*(nested(sizes[1:], seeds) for _ in range(sizes[0])))


def large(bench: Bench) -> None:
    x = (torch.ones(4),)
    found = {}
    for name, (model, args) in {
        "200": (nested([10], itertools.count()), x),
        "ResNet-50": vision("resnet50"),
        "100,000": (nested([25, 20, 10], itertools.count()), x),
    }.items():
        bench.ours(model, args)()
        rounds = []
        for _ in range(5):
            page, opening = bench.open()
            module = statistics.median(page.evaluate(OPEN_MODULES))
            rounds.append((opening, module, page.evaluate(PAN_AND_ZOOM)))
            page.close()
        found[name] = list(map(statistics.median, zip(*rounds, strict=True)))
    for index, what, peer in [
        (1, "opening a module", "ResNet-50"),
        (2, "a frame of pan and zoom", "ResNet-50"),
        (0, "opening the HTML export", "200"),
    ]:
        ours, small = found["100,000"][index], found[peer][index]
        label = "200 ops" if peer == "200" else peer
        row(f"100,000 ops: {what}", f"{ms(ours)} ({ours / small:.1f}x)", f"{label} {ms(small)}")


def hard(bench: Bench) -> None:
    for name, (model, args) in {
        "20,000 ops with no modules": (Tangle(20_000, 0), (torch.ones(4),)),
        "DenseNet-201": vision("densenet201"),
    }.items():
        bench.ours(model, args)()
        page, opening = bench.open()
        row(f"{name}: first view", ms(opening))
        page.get_by_role("button", name="View", exact=True).click()
        opened = page.get_by_role("menuitem", name="Open all modules").evaluate(
            "(b) => { const t = performance.now(); longest = 0; b.click(); return settled(t) }"
        )
        close = page.evaluate(PAN_AND_ZOOM)
        page.get_by_role("button", name="Fit").click()
        page.evaluate("settled(0)")
        far = page.evaluate(PAN_AND_ZOOM)
        row(f"{name}: opening everything", ms(opened))
        row(f"{name}, all open: a frame close up / with all in view", f"{ms(close)} / {ms(far)}")
        row(f"{name}: longest pause of the page meanwhile", ms(page.evaluate("longest")))
        page.close()


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (drawn, llama, large, hard)}
    print("| In Chromium | jupyter_tracegraph | Beside |\n|---|---|---|", flush=True)
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        context = browser.new_context(viewport={"width": 1300, "height": 700}, offline=True)
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(PROBE)
        for name in sys.argv[1:] or parts:
            parts[name](Bench(context, Path(folder)))


if __name__ == "__main__":
    main()
