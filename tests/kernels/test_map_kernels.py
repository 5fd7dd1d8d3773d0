"""The kernels against their references in float64, and those against exact arithmetic."""

from functools import reduce

import mpmath
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from surflow import maps
from surflow.kernels.reflections import product_of_reflections

seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
any_map = st.one_of(st.integers(1, 9).map(maps.LogisticMixture), st.integers(2, 9).map(maps.Spline))
cases = (
    any_map,
    st.integers(0, 999),
    st.sampled_from([1, 7, 256, 600, 2100]),
    st.booleans(),
    st.sampled_from([1, 4, 40]),
)


def draw(scalar_map, seed, rows, shared, spread):
    torch.manual_seed(seed)
    start = scalar_map.start()[:, None]
    return torch.randn(3, rows) * spread, start + 0.7 * torch.randn(
        3, len(start), 1 if shared else rows
    )


def with_gradients(function, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    outputs = function(*inputs)
    loss = sum(
        (y * torch.linspace(-j, 1, y.numel()).view_as(y).to(y)).sum() for j, y in enumerate(outputs)
    )
    return *outputs, *torch.autograd.grad(loss, inputs)


@seeded
@given(*cases)
def test_values_and_gradients_match_the_reference(scalar_map, seed, rows, shared, spread):
    x, parameters = draw(scalar_map, seed, rows, shared, spread)
    found = with_gradients(scalar_map.encode, x, parameters)
    wanted = with_gradients(scalar_map.encode, x.double(), parameters.double())
    for one, other, tolerance in zip(found, wanted, [1e-5, 2e-4, 2e-3, 2e-3], strict=True):
        torch.testing.assert_close(
            one.double(), other, atol=tolerance * (1 + other.abs().mean().item()), rtol=tolerance
        )


@seeded
@given(*cases)
def test_the_inverse_finds_a_value_that_encodes_to_the_target(
    scalar_map, seed, rows, shared, spread
):
    z, parameters = draw(scalar_map, seed, rows, shared, spread)
    for dtype, digits in [(torch.float32, 1e-5), (torch.float64, 1e-12)]:
        x = scalar_map.decode(z.to(dtype), parameters.to(dtype)).double()
        again, log_slope = scalar_map.encode(x, parameters.double())
        assert ((again - z).abs() <= digits * (1 + z.abs() + (1 + x.abs()) * log_slope.exp())).all()


@pytest.mark.parametrize("scalar_map", [maps.LogisticMixture(), maps.Spline()])
def test_float32_on_the_cpu_uses_the_kernel(scalar_map):
    x, parameters = draw(scalar_map, 0, 10, True, 1)
    assert (
        type(scalar_map.encode(x.requires_grad_(), parameters)[0].grad_fn).__name__
        == "_FusedBackward"
    )


@pytest.mark.parametrize("x", [0.3, -3, 6, 20, -45, 70, 100, 1e4, 1e6, -1e6])
def test_the_mixture_map_keeps_its_digits_a_million_deviations_out(x):
    mixture = torch.tensor([[0.3, -0.3], [-1.0, 1.0], [-0.5, 0.0]])
    with mpmath.workdps(60):
        weights = [mpmath.exp(w) / (mpmath.exp(0.3) + mpmath.exp(-0.3)) for w in (0.3, -0.3)]
        parts = [
            (w, (x - m) / mpmath.exp(s), mpmath.exp(s))
            for w, m, s in zip(weights, (-1, 1), (-0.5, 0), strict=True)
        ]
        tail = sum(w * mpmath.sigmoid(-t * mpmath.sign(x)) for w, t, _ in parts)
        z = mpmath.findroot(
            lambda z: mpmath.log(mpmath.ncdf(-z) / tail), mpmath.sqrt(-2 * mpmath.log(tail))
        )
        density = sum(w * mpmath.sigmoid(t) * mpmath.sigmoid(-t) / s for w, t, s in parts)
        wanted = float(z * mpmath.sign(x)), float(mpmath.log(density / mpmath.npdf(z)))
    point, scalar_map = torch.tensor([[float(x)]], requires_grad=True), maps.LogisticMixture(2)
    z, log_slope = scalar_map.encode(point, mixture.view(1, 6, 1))
    assert z.item() == pytest.approx(wanted[0], rel=2e-6, abs=1e-6)
    assert log_slope.item() == pytest.approx(wanted[1], abs=3e-5)
    assert torch.autograd.grad(z, point)[0].log().item() == pytest.approx(wanted[1], abs=1e-4)
    assert scalar_map.decode(z.detach(), mixture.view(1, 6, 1)).item() == pytest.approx(x, rel=1e-5)


def test_the_mixture_map_crosses_a_gap_between_far_modes():
    mixture, x = (
        torch.tensor([0.0, 0, -500, 500, 0, 0]).view(1, 6, 1),
        torch.tensor([[-503.0, 0, 498, 520]]),
    )
    z, log_slope = maps.LogisticMixture(2).encode(x, mixture)
    assert log_slope[0, 1].item() == pytest.approx(-500 + 0.9189, abs=1e-3)
    torch.testing.assert_close(
        maps.LogisticMixture(2).decode(z, mixture)[0, [0, 2, 3]], x[0, [0, 2, 3]]
    )


def test_wild_splines_invert_to_finite_values_in_the_right_bin():
    spline, parameters, z = (
        maps.Spline(),
        10 * torch.randn(1, 23, 100_000),
        torch.rand(1, 100_000) * 10 - 5,
    )
    x = spline.decode(z, parameters)
    assert (x.abs() <= 5 + 1e-5).all()
    below, above = (
        spline.encode(x.double() + nudge, parameters.double())[0] for nudge in (-1e-3, 1e-3)
    )
    assert ((below <= z + 1e-4) & (z - 1e-4 <= above)).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_spline_outside_its_range_is_the_identity_with_finite_gradients(dtype):
    parameters, x = (
        torch.randn(1, 23, 1, dtype=dtype),
        torch.tensor([[0.0, 50, -1e30]], dtype=dtype),
    )
    z, log_slope, to_x, to_parameters = with_gradients(maps.Spline().encode, x, parameters)
    assert torch.equal(z[:, 1:], x[:, 1:]) and not log_slope[:, 1:].any()
    assert to_x.isfinite().all() and to_parameters.isfinite().all()
    assert torch.equal(maps.Spline().encode(x[:, 1:], parameters)[0], z[:, 1:])


@pytest.mark.parametrize("scalar_map", [maps.LogisticMixture(3), maps.Spline(4)])
@pytest.mark.parametrize("direction", ["encode", "decode"])
def test_second_derivatives_match_finite_differences(scalar_map, direction):
    def function(x, parameters):
        result = getattr(scalar_map, direction)(x, parameters + x.mean())
        return sum(result) if direction == "encode" else result

    def curvature(x, parameters):
        x, parameters = x.clone().requires_grad_(), parameters.clone().requires_grad_()
        (slope,) = torch.autograd.grad(function(x, parameters).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, parameters])

    x, parameters = draw(scalar_map, 0, 3, True, 1)
    assert torch.autograd.gradgradcheck(
        function, (x.double().requires_grad_(), parameters.double().requires_grad_())
    )
    for one, other in zip(
        curvature(x, parameters), curvature(x.double(), parameters.double()), strict=True
    ):
        torch.testing.assert_close(
            one.double(), other, atol=1e-3 * other.abs().max().item(), rtol=0
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("count", "size"), [(1, 1), (2, 5), (8, 8), (70, 70)])
def test_reflections_match_their_plain_product(count, size, dtype):
    def plain(vectors):
        each = [torch.eye(size).double() - 2 * v.outer(v) / v.dot(v) for v in vectors]
        return (reduce(torch.matmul, reversed(each)),)

    vectors = torch.randn(count, size)
    found = with_gradients(lambda v: (product_of_reflections(v[None])[0],), vectors.to(dtype))
    for one, other in zip(found, with_gradients(plain, vectors.double()), strict=True):
        torch.testing.assert_close(
            one.double(), other, atol=1e-5 * (1 + other.abs().max().item()), rtol=0
        )
