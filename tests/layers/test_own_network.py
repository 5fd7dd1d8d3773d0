"""A user's own module as a conditioner."""

import pytest
import torch
from torch import nn

import surflow as sf
from surflow import Flow, densities, layers, maps, nets, spaces


@sf.register("tests.Smooth")
class Smooth(nets.Network):
    def __init__(self, width=8):
        self.width = width

    def build(self, inputs):
        return nn.Sequential(nn.Linear(inputs, self.width), nn.LayerNorm(self.width), nn.Tanh())


class Given(nets.Network):
    def __init__(self, make):
        self.build = make


def test_a_coupling_with_it_keeps_the_contract():
    sf.testing.check_layer(layers.Coupling(maps.Spline(), Smooth()), spaces.Real(2))


def test_it_learns_a_conditional_and_is_saved(tmp_path):
    context = torch.randn(3000, 1)
    x = context.sin() + 0.1 * torch.randn(3000, 1)
    network = Smooth(16)
    stack = [layers.Marginal(maps.Affine(), network)]
    flow = Flow(spaces.Real(1), stack, densities.Normal(hidden=network), context=1)
    ledger = sf.train(flow, x, context, steps=300, learning_rate=0.01)
    truth = -torch.distributions.Normal(0, 0.1).entropy().item()
    assert ledger.mean_log_likelihood == pytest.approx(truth, abs=0.15)

    flow.save(tmp_path / "own.surflow")
    loaded = sf.load(tmp_path / "own.surflow")
    assert torch.equal(loaded.log_prob(x, context), flow.log_prob(x, context))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda inputs: nn.BatchNorm1d(inputs), "no inverse"),
        (lambda inputs: nn.Sequential(nn.Linear(inputs, 4), nn.Dropout(0.1)), "no inverse"),
        (lambda inputs: nn.Flatten(0), r"must give \(rows, features\)"),
        (lambda inputs: torch.sin, "must return a torch.nn.Module"),
    ],
)
def test_a_module_that_would_break_the_flow_is_refused(make, message):
    with pytest.raises(sf.SurflowError, match=message):
        Flow(spaces.Real(2), [layers.Coupling(maps.Affine(), Given(make))], densities.Normal())


def test_a_bare_module_and_a_masked_layer_are_refused_with_the_remedy():
    with pytest.raises(sf.SurflowError, match=r"subclass nets\.Network"):
        layers.Coupling(maps.Affine(), nn.Linear(1, 2))
    with pytest.raises(sf.SurflowError, match="Give hidden as widths"):
        Flow(spaces.Real(2), [layers.Autoregressive(maps.Affine(), Smooth())], densities.Normal())
