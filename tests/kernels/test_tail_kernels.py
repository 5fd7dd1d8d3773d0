"""The float64 kernels against their references, and the references standing in for want of time."""

import math

import pytest
import torch

from surflow import maps
from surflow.kernels import compiled, networks, tails
from surflow.kernels.compiling import NoTimeToCompile, compiling_until
from surflow.kernels.dispatch import references_only
from surflow.kernels.embeddings import Embedded

ROWS = 300  # more than a block


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def assert_agree(function, *arguments, atol=0.0):
    found = function(*arguments)
    with references_only():
        wanted = function(*arguments)
    torch.testing.assert_close(found, wanted, rtol=1e-12, atol=atol, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_mixtures_fields(dtype):
    parameters = 6 * torch.randn(3, 3, 2, 4, ROWS, dtype=dtype)
    parameters[1, 2, 0, 1, 7] = math.nan
    assert_agree(tails.mixture_fields, parameters, normal(2, ROWS), normal(2, 1).exp(), atol=1e-14)


def test_both_tails_keep_their_digits():
    weights = normal(8, ROWS).softmax(0).view(2, 4, ROWS)
    points = normal(2, ROWS) * torch.logspace(-1, 2.5, ROWS)
    points[:, :3] = torch.tensor([-math.inf, math.inf, math.nan])
    mixture = weights, normal(2, 4, ROWS), normal(2, 4, ROWS).exp()
    assert_agree(tails.mixture_tails, *mixture, points, atol=1e-300)
    assert_agree(tails.mixture_tails, *(field[..., :1] for field in mixture), points, atol=1e-300)


def test_the_mean_between_two_levels_with_ties():
    values = normal(12, ROWS).clamp(max=0.5)
    assert_agree(tails.mean_between, values, normal(12, ROWS).softmax(0), 0.6, 0.9, atol=1e-14)


@pytest.mark.parametrize("knots", [2, 3, 50])
@pytest.mark.parametrize("tail_slope", [None, 4])
def test_the_pieces_of_a_line_at_and_beyond_its_knots(knots, tail_slope):
    inputs, outputs = normal(2, knots).sort().values
    x = torch.cat([3 * normal(ROWS), inputs, torch.tensor([-math.inf, math.inf])])
    assert_agree(tails.find_pieces, inputs, outputs, x[None], tail_slope)


@pytest.mark.parametrize("frequencies", [0, 3])
def test_networks_in_float64(frequencies):
    sizes = 5, 32, 3, 48
    parameters = sum(map(math.prod, networks.layer_shapes(sizes))) + frequencies * (1 + 2 * 32)
    visible = torch.tensor([0, 2, 4])
    none = visible.new_empty(3, 0)
    embedded = Embedded(torch.arange(frequencies), none, visible[:1])
    features = normal(ROWS, 4)
    features[0] *= 1e4
    arguments = normal(3, parameters) / 4, features, visible, none, sizes, embedded
    assert_agree(networks.run_networks, *arguments, atol=1e-9)


@pytest.mark.parametrize("kernel", ["evaluate", "differentiate", "invert"])
@pytest.mark.parametrize("family", ["mixture", "spline"])
def test_the_reference_stands_in_for_a_kernel_that_is_not_compiled(family, kernel, monkeypatch):
    scalar_map = maps.LogisticMixture() if family == "mixture" else maps.Spline()
    parameters = (scalar_map.start()[None, :, None] + 0.3).requires_grad_()
    z = torch.randn(1, 50)

    def sample_and_gradient():
        x = scalar_map.decode(z, parameters)
        return x, *torch.autograd.grad(x.square().sum(), parameters)

    def refuse(*arguments):
        raise NoTimeToCompile

    wanted = sample_and_gradient()
    monkeypatch.setattr(getattr(compiled, family), kernel, refuse)
    with compiling_until(0) as limit:
        torch.testing.assert_close(sample_and_gradient(), wanted, atol=1e-3, rtol=1e-3)
    assert limit.refused == {refuse}
