"""Programs of random lines, most of which fail somewhere: no rule may break on them."""

import random

import pytest

from tests.diagnose.programs import fixed, net, report, run

LINES = """\
self.fc(A)
self.conv(A)
self.norm(A)
self.table(A)
self.rnn(A)[0]
A + B
A / B
A @ B
A * self.plain
A.sum(N)
A.max(dim=N).values
A.squeeze()
A.unsqueeze(N)
A.transpose(N, -1)
A.permute(0, 2, 1)
A.T
A.flatten()
A.view(-1, 4)
A[N]
A[:, N]
A[B]
A.double()
A.half()
A.long()
A.cpu()
A.to(B.dtype)
A.detach()
A.log()
A.sqrt()
A.exp() * 1e4
A.add_(B)
A > 0
A.masked_fill(B, -1e9)
A.softmax(N)
A.gather(N, B)
A + torch.ones(4)
A * torch.arange(4)
A - torch.from_numpy(np.ones(4))
A * A.item()
torch.zeros_like(A)
torch.tensor(2.0)
torch.cat([A, B], N)
torch.stack((A, B), dim=N)
torch.where(A, B, 0)
torch.einsum("ij,jk->ik", A, B)
F.linear(input=A, weight=B)
F.cross_entropy(A, target=B)
F.mse_loss(A, B)
F.max_pool1d(A, 5)
F.scaled_dot_product_attention(A, B, B)""".splitlines()
INIT = """
self.fc, self.conv, self.norm = nn.Linear(4, 4), nn.Conv1d(4, 4, 2), nn.BatchNorm1d(4)
self.table, self.rnn = nn.Embedding(2, 4), nn.GRU(4, 4)
self.plain = torch.ones(4)
"""
SHAPES = [(4,), (4, 4), (4, 1), (1, 4), (2, 4, 4), (2, 3, 4), (0, 4), ()]
OPTIONS = [
    {},
    {"device": "cuda"},
    {"device": "mps"},
    {"dtype": "float16"},
    {"dtype": "bfloat16", "backward": True},
    {"backward": True, "values": True},
    {"keep_going": True},
    {"fake": True},
]


def program(chooser):
    names, lines = ["x", "y"], []
    for index in range(chooser.randint(1, 5)):
        line = chooser.choice(LINES).replace("A", names[-1]).replace("B", chooser.choice(names))
        lines.append(f"v{index} = {line.replace('N', str(chooser.randint(-1, 2)))}")
        names.append(f"v{index}")
    inputs = ", ".join(f"torch.randn({chooser.choice(SHAPES)})" for _ in range(2))
    return net("\n".join([*lines, f"return {names[-1]}"]), INIT, inputs, "x, y")


@pytest.mark.parametrize("seed", range(60))
def test_a_failure_is_explained_and_its_fix_gets_further(seed, tmp_path):
    chooser = random.Random(seed)
    source, options = program(chooser), chooser.choice(OPTIONS)
    trace = run(tmp_path, source, **options)
    if trace.error is not None:
        assert any(finding.traceback for finding in trace.findings), report(trace)
    for finding in trace.findings:
        if finding.fix_is_code:
            again = run(tmp_path, fixed(source, finding), **options)
            assert not isinstance(again.error, NameError), report(trace)
            before = (finding.message, finding.source.line)
            after = [(f.message, f.source and f.source.line) for f in again.findings]
            messages = [(text.replace("model_1", "model_0"), line) for text, line in after]
            assert finding.severity != "error" or before not in messages, source + report(trace)
