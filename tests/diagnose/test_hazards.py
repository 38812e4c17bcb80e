from tests.diagnose.programs import Fault, each, net, run

FROZEN, RANDOM = "info frozen-value", "warning random-in-eval"


def in_eval(forward, init="pass", **more):
    return Fault(net(forward, init, then=".eval()"), RANDOM, **more)


FAULTS = {
    "a branch": Fault(net("return x if x.sum() > 0 else -x  #> return x"), FROZEN, fix=None),
    "a number": Fault(net("return x / x.max().item()  #> return x / x.max()"), FROZEN, fix=None),
    "a number, on a device": Fault(
        net("return x / float(x.max())  #> return x / x.max()"),
        FROZEN,
        {"device": "cuda"},
        says="host sync",
        fix=None,
    ),
    "functional dropout": in_eval("return F.dropout(x)  #> return x", fix="training=self.training"),
    "dropout forced on": in_eval(
        "return F.dropout1d(x, 0.1, True)  #> return x", fix="0.1, self.training)"
    ),
    "attention dropout": in_eval(
        "return F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)  #> return x",
        fix="0.1 if self.training else 0.0",
    ),
    "a module made in forward": in_eval(
        "return nn.Dropout()(x)  #> return x", says="on the spot", fix=None
    ),
    "a module in a plain list": in_eval(
        "for step in self.steps:\n    x = step(x)\nreturn x",
        "self.steps = [nn.Dropout()]  #> self.steps = nn.Sequential(nn.Dropout())",
        fix="nn.ModuleList([nn.Dropout()])",
    ),
    "a module in a plain dict": in_eval(
        "return self.steps['a'](x)",
        "self.steps = {'a': nn.Dropout()}  #> self.steps = {'a': nn.Identity()}",
        fix="nn.ModuleDict(",
    ),
    "noise": in_eval("return x + torch.randn_like(x)  #> return x", fix=None),
    "a layer skipped by chance": in_eval(
        "if torch.rand(()) < 0.5:  #> if self.training:\n    x = x * 2\nreturn x", fix=None
    ),
}

SILENT = {
    "dropout in training": net("return F.dropout(x)"),
    "dropout that follows the mode": net(
        "return self.drop(F.dropout(x, training=self.training))",
        "self.drop = nn.Dropout()",
        then=".eval()",
    ),
    "a distribution's checks": net("return torch.distributions.Normal(x, x.exp()).mean"),
    "a draw that is not used": net("torch.rand(())\nreturn x * 2", then=".eval()"),
    "a value from a buffer": net(
        "return x * self.n.item()", "self.register_buffer('n', torch.tensor(2))"
    ),
}


@each("fault", FAULTS)
def test_fault(fault, tmp_path):
    fault.check(tmp_path)


@each("source", SILENT)
def test_no_hazard(source, tmp_path):
    assert not run(tmp_path, source).findings
