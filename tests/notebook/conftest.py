import sys

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from torch import nn
from traitlets.config import Config


@pytest.fixture(scope="module")
def module_shell(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        # A shell takes over __main__, which other tests need back.
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])
        config = Config(HistoryManager={"enabled": False}, InteractiveShell={"colors": "nocolor"})
        shell = InteractiveShell.instance(config=config)
        shell.run_line_magic("load_ext", "jupyter_tracegraph")
        yield shell
        InteractiveShell.clear_instance()


@pytest.fixture
def shell(module_shell):
    """A real IPython shell with the extension loaded, and `model` and `x` defined."""
    module_shell.reset(new_session=False)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout()).eval()
    nn.init.uniform_(model[1].running_var, 0.5, 2)
    module_shell.push({"torch": torch, "nn": nn, "model": model, "x": torch.randn(2, 2, 3, 3)})
    return module_shell
