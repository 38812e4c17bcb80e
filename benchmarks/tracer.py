"""What tracing costs, beside a plain forward, torchvista and torch.export.

python -m benchmarks.tracer
"""

import contextlib
import gc
import io
import subprocess
import sys
import threading
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch import nn

import jupyter_tracegraph as tg

from .timing import medians, seconds
from .zoo_models import llama_70b


def row(what: str, ours: str, peer: str) -> None:
    print(f"| {what} | {ours} | {peer} |", flush=True)


def with_findings(model: Any, *args: Any) -> Callable[[], Any]:
    return lambda: tg.trace(model, args).findings


def with_torchvista(model: nn.Module, x: torch.Tensor) -> Callable[[], None]:
    import torchvista

    def run() -> None:
        # With no notebook it prints a stand-in for its page. It makes no request of its own.
        with contextlib.redirect_stdout(io.StringIO()):
            torchvista.trace_model(model, x)

    return run


def real_models() -> None:
    import torchvision
    import transformers

    for name, model, x in [
        ("ResNet-50", torchvision.models.resnet50(), torch.randn(1, 3, 224, 224)),
        (
            "GPT-2, 64 tokens",
            transformers.GPT2LMHeadModel(transformers.GPT2Config()),
            torch.randint(1000, (1, 64)),
        ),
    ]:
        model.eval()
        times = medians(
            21,
            plain=lambda model=model, x=x: model(x),
            ours=with_findings(model, x),
            peer=with_torchvista(model, x),
        )
        ours, peer = (f"{times[rival] / times['plain']:.2f}" for rival in ("ours", "peer"))
        row(
            f"{name}: time / plain forward ({times['plain'] * 1e3:.0f} ms)",
            ours,
            f"torchvista {peer}",
        )


def tiny_layers() -> None:
    count, x = 1000, torch.randn(1, 4)
    model = nn.Sequential(
        *(layer for _ in range(count // 2) for layer in (nn.Linear(4, 4), nn.Tanh()))
    )
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(100_000)  # for torchvista
    times = medians(
        15, plain=lambda: model(x), ours=with_findings(model, x), peer=with_torchvista(model, x)
    )
    sys.setrecursionlimit(limit)
    ours, peer = ((times[rival] - times["plain"]) / count * 1e6 for rival in ("ours", "peer"))
    row("Added time an op, 1,000 tiny layers", f"{ours:.0f} µs", f"torchvista {peer:.0f} µs")


def peak_added(run: Callable[[], Any]) -> int:
    """The most that the process grows by while `run` runs, sampled every 5 ms."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    run()
    done.set()
    sampler.join()
    return max(*sizes, process.memory_info().rss) - sizes[0]


def llama() -> None:
    for use_cache in (True, False):
        model, args, _ = llama_70b(use_cache)
        trace = with_findings(model, *args)
        if use_cache:
            row("Llama-70B: memory added, first call", f"{peak_added(trace) / 1e6:.0f} MB", "")
        assert tg.trace(model, args).error is None
        # torch.export cannot return the cache, so it is timed with none.
        rivals = {"ours": trace}
        if not use_cache:
            rivals["peer"] = lambda model=model, args=args: torch.export.export(model, args)
        times = medians(3, **rivals)
        peer = f"torch.export {times['peer']:.1f} s" if "peer" in times else ""
        row(f"Llama-70B on meta, use_cache={use_cache}", f"{times['ours']:.2f} s", peer)


def chain(x: torch.Tensor, count: int) -> torch.Tensor:
    for _ in range(count // 2):
        x = (x + 1).tanh()
    return x


def scaling() -> None:
    runs = {str(n): with_findings(chain, torch.ones(4), n) for n in (10_000, 100_000)}
    times, sizes = medians(5, **runs), {}
    for name, run in runs.items():
        gc.collect()
        tracemalloc.start()
        run()
        sizes[name] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    for what, found, unit in (("time", times, 1), ("peak memory", sizes, 1e6)):
        large = f"{found['100000'] / unit:.1f} {'s' if unit == 1 else 'MB'}"
        row(
            f"100,000 ops / 10,000: {what}", f"{found['100000'] / found['10000']:.1f} ({large})", ""
        )


def first_call() -> None:
    """Run in a new process."""
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.ones(4)
    model(x)
    row(
        "First call in a process, two layers",
        f"{seconds(with_findings(model, x)) * 1e3:.0f} ms",
        "",
    )


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (real_models, tiny_layers, llama, scaling, first_call)}
    if sys.argv[1:]:
        parts[sys.argv[1]]()
        return
    print("| Tracing, with findings | jupyter_tracegraph | Peer |\n|---|---|---|", flush=True)
    for name in parts:  # each in a process of its own, so that none inherits another's heap
        subprocess.run([sys.executable, "-m", "benchmarks.tracer", name], check=True)


if __name__ == "__main__":
    main()
