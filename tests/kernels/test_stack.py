"""The fused Gaussianization flow, against its layers one by one in float64."""

import copy

import pytest
import torch

from surflow import Flow, densities, layers, maps, spaces
from surflow.kernels import mixture, tabulation

FEW, MANY = 200, 1100  # rows that the kernels compute in full, and that they read from tables


def marginal(**options):
    return layers.Marginal(maps.LogisticMixture(5), hidden=None, **options)


def skewed(*shape):
    x = torch.randn(shape)
    return 300 + 4 * (x + x.roll(1, -1).mul(0.7).exp())


def gaussianization():
    stack = [marginal(), layers.Householder(), marginal(), layers.Householder(2), marginal()]
    return Flow(spaces.Real(5), [*stack, marginal()], densities.Normal())


def rbig_with_context():
    stack = [layers.Linear()]
    for _ in range(3):
        stack += [marginal(linear_tails=True), layers.Linear(), layers.Rotation("random")]
    return Flow(spaces.Real(18), [*stack, marginal(linear_tails=True)], densities.Normal(), 2)


def over_channels():
    stack = [marginal(axis=0), layers.Linear(axis=0), marginal(axis=0, linear_tails=True)]
    return Flow(spaces.Real((3, 2)), stack, densities.Normal())


@pytest.fixture(params=[gaussianization, rbig_with_context, over_channels])
def case(request):
    """A fitted flow, its copy in float64, and rows with their context. Some lie far out."""
    flow = request.param()
    x = skewed(MANY, *flow.space.shape)
    context = torch.randn(MANY, 2) if flow.context else None
    flow.initialize(x, context)
    for parameter in flow.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    x = skewed(*x.shape)
    x[3, 0] += 100
    x[150, 1] -= 3000
    return flow, copy.deepcopy(flow).double(), x, context


def first(rows, *tensors, dtype=torch.float32):
    return [x if x is None else x[:rows].to(dtype).clone() for x in tensors]


def assert_close(found, wanted, tolerance):
    torch.testing.assert_close(found.double(), wanted, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("rows", [FEW, MANY])
@torch.no_grad()
def test_scores_latents_and_each_layers_term_agree(case, rows):
    flow, exact, *data = case
    single, double = first(rows, *data), first(rows, *data, dtype=torch.float64)
    assert_close(flow.log_prob(*single), exact.log_prob(*double), 2e-4)
    assert_close(flow.terms(*single), exact.terms(*double), 2e-4)
    assert_close(flow.encode(*single)[0], exact.encode(*double)[0], 2e-4)
    (stack,) = flow._stacks
    assert (stack.maps.kept is not None) == (rows == MANY)


def test_gradients_agree_by_parameters_rows_and_context(case):
    flow, exact, *data = case

    def gradients(flow, dtype):
        inputs = first(FEW, *data, dtype=dtype)
        wanted = [x.requires_grad_() for x in inputs if x is not None] + list(flow.parameters())
        terms = flow.terms(*inputs)
        weights = torch.linspace(-1, 2, len(terms), dtype=dtype)
        return torch.autograd.grad(weights @ terms.clamp(min=-50).mean(1), wanted)

    pairs = zip(gradients(flow, torch.float32), gradients(exact, torch.float64), strict=True)
    for found, wanted in pairs:
        assert (found - wanted).abs().max() <= 1e-3 * wanted.abs().max()


def test_the_stack_is_one_node_and_has_second_derivatives():
    flow = gaussianization()
    x = torch.randn(FEW, 5)
    z, _ = flow.encode(x)
    (transposed, _), *_ = z.grad_fn.next_functions
    assert type(transposed).__name__ == "_FusedBackward"
    assert transposed.next_functions[0][0] is None  # its input is x itself

    def curvature(flow, x):
        (slope,) = torch.autograd.grad(flow.log_prob(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), flow.layers[1].vectors)[0]

    wanted = curvature(copy.deepcopy(flow).double(), x.double().requires_grad_())
    assert (curvature(flow, x.requires_grad_()) - wanted).abs().max() < 1e-3 * wanted.abs().max()


@torch.no_grad()
def test_decoding_agrees_in_the_bulk_and_far_out(case):
    flow, exact, x, context = case
    z = torch.randn_like(x)
    z[5, 0] = 7
    z[6, 1] = -11
    found = flow.decode(z, context)
    assert flow._stacks[0].inverses.kept is not None
    assert_close(found, exact.decode(*first(MANY, z, context, dtype=torch.float64)), 1e-4)


@torch.no_grad()
def test_tables_follow_any_change_of_the_parameters():
    flow = gaussianization()
    x = torch.randn(MANY, 5)
    before = flow.log_prob(x)
    flow.layers[2].network.shared.data[1, 7] += 1  # PyTorch counts no new version for this
    assert not torch.allclose(flow.log_prob(x), before, atol=1e-3)
    assert_close(flow.log_prob(x), copy.deepcopy(flow).double().log_prob(x.double()), 1e-4)
    assert copy.deepcopy(flow)._stacks[0].maps.kept is None


def test_a_subclass_is_not_fused():
    class Doubled(layers.Rotation):
        def encode_columns(self, x, context):
            return 2 * x, len(x) * torch.tensor(2.0).log()

    flow = Flow(spaces.Real(2), [marginal(), Doubled(), marginal()], densities.Normal())
    x = torch.randn(FEW, 2)
    assert_close(flow.log_prob(x), copy.deepcopy(flow).double().log_prob(x.double()), 1e-4)


def test_every_piece_that_a_table_keeps_has_the_accuracy_of_float32():
    # From broad components to some far narrower than a piece, and one too light to show in z.
    log_scales = torch.linspace(-0.5, -6, 40)[:, None] + torch.randn(40, 6) / 2
    log_scales[:, 0] = 0
    mixtures = torch.stack([torch.randn(40, 6), 1.5 * torch.randn(40, 6), log_scales], 1)[..., None]
    mixtures[0, :, 1, 0] = torch.tensor([-17, 0.27, -15])
    offsets = torch.linspace(-0.5, 0.5, 51, dtype=torch.float64)
    grid = (torch.arange(-40, 41)[:, None] + offsets).flatten().expand(40, -1) / 8

    def evaluate(table):
        return (
            (table[:, 1:].double() @ torch.linalg.vander(offsets, N=8).T).movedim(2, 0).flatten(2)
        )

    z, log_slope = evaluate(tabulation.tabulate_maps(mixtures))
    (x,) = evaluate(tabulation.tabulate_inverses(mixtures))
    wanted = *mixture.encode(grid, mixtures.double()), mixture.decode(grid, mixtures.double())
    # Rounding z to float32 moves x by so much more.
    steepness = mixture.encode(wanted[2], mixtures.double())[1].neg().exp()
    limits = 3e-6, 2e-5, 3e-6 * (1 + steepness)
    for found, exact, limit in zip((z, log_slope, x), wanted, limits, strict=True):
        kept = found.isfinite()
        assert 0.5 < kept.double().mean() < 1
        assert ((found - exact).abs() < limit)[kept].all()
    assert log_slope[0, (grid[0] - 0.27).abs() < 0.01].isnan().all()
