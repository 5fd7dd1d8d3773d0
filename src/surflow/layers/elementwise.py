"""Layers that apply a scalar map f to each coordinate, so that their Jacobians are triangular.

They differ in what the map's parameters θ may depend on. The network that computes θ is called the
conditioner.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.maps import ScalarMap
from surflow.nets.choice import Hidden, build_conditioner, coordinate_axis
from surflow.nets.dense import Conditioner

from .vector import VectorLayer

TAIL_MARGIN = 0.5  # standard deviations between the data's range and a linear tail


class _Elementwise(VectorLayer):
    def __init__(self, map: ScalarMap, hidden: Hidden | None, axis: int | None = None) -> None:
        network_axis = coordinate_axis(hidden)
        super().__init__(axis if network_axis is None else network_axis)
        if not isinstance(map, ScalarMap):
            raise SurflowError(
                f"{type(self).__name__} takes a scalar map such as maps.Spline(), not {map!r}."
            )
        self.map = map
        self.hidden = hidden

    def _build_conditioner(
        self, inputs: int, coordinates: int, ranks: Tensor | None = None
    ) -> Conditioner:
        """Make a network that gives θ for so many coordinates, and starts near the identity map."""
        start = self.map.start().expand(coordinates, -1)
        return build_conditioner(self.hidden, inputs, start, self.layout, ranks)


@register("layers.Marginal")
class Marginal(_Elementwise):
    """Marginal Gaussianization: an elementwise bijection, with a scalar map for each coordinate.

        zᵢ = f((xᵢ - mᵢ) / sᵢ; θᵢ(context))
        term = Σ (log f′ - log sᵢ)

    It maps `Real` to `Real` of the same shape. `initialize` sets m and s to a mean and standard
    deviation that resist outliers, and fits θ to make each coordinate about standard normal.
    Training then changes only θ.

    Args:
        map: the family of f, from `surflow.maps`.
        hidden: the widths of the network that computes θ from the flow's context, if there is one,
            or a network from `surflow.nets`. None ignores the context.
        linear_tails: continue f with slope 1 beyond the range that `initialize` saw, which until
            then is ±5. Use it in deep stacks: the inverse of a mixture's tail is a square, and many
            squares in turn overflow.
        axis: share the maps among positions: 0 gives one for each channel of an image, and -1 one
            for each feature of a set's items.

    Examples:
        >>> from surflow import Flow, densities, maps, spaces
        >>> flow = Flow(spaces.Real(1), [Marginal(maps.LogisticMixture())], densities.Normal())
        >>> x = 500 + torch.randn(5000, 1).exp()
        >>> flow.initialize(x)
        >>> round(flow.encode(x)[0].std().item(), 1)
        1.0

    References:
        Laparra et al. (2011), Iterative Gaussianization: from ICA to Random Rotations.
        <https://arxiv.org/abs/1602.00229>

        Meng et al. (2020), Gaussianization Flows.
        <https://arxiv.org/abs/2003.01941>
    """

    centre: Tensor  # m, (coordinates, 1)
    scale: Tensor  # s, (coordinates, 1)
    limits: Tensor  # where the linear tails begin, in standardised units, (2, coordinates, 1)

    def __init__(
        self,
        map: ScalarMap,
        hidden: Hidden | None = (64,),
        linear_tails: bool = False,
        axis: int | None = None,
    ) -> None:
        super().__init__(map, hidden, axis)
        self.linear_tails = linear_tails

    def create_parameters(self, size: int, features: int) -> None:
        self.register_buffer("centre", torch.zeros(size, 1))
        self.register_buffer("scale", torch.ones(size, 1))
        self.register_buffer("limits", torch.tensor([-5.0, 5.0]).view(2, 1, 1).repeat(1, size, 1))
        self.network = self._build_conditioner(features, size)

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        x = (x - self.centre) / self.scale
        inside = x.clamp(*self.limits) if self.linear_tails else x
        z, log_slope = self.map.encode(inside, self.network(context))
        if self.linear_tails:
            z = z + (x - inside)
            log_slope = log_slope * (x == inside)
        return z, log_slope.sum(0) - self.scale.log().sum()

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        parameters = self.network(context)
        if self.linear_tails:
            x = self._decode_with_linear_tails(z, parameters)
        else:
            x = self.map.decode(z, parameters)
        return torch.addcmul(self.centre, self.scale, x)

    def _decode_with_linear_tails(self, z: Tensor, parameters: Tensor) -> Tensor:
        x_low, x_high = self.limits
        rows = parameters.shape[-1]
        z_low, _ = self.map.encode(x_low.expand(-1, rows), parameters)
        z_high, _ = self.map.encode(x_high.expand(-1, rows), parameters)
        inside = z.clamp(z_low, z_high)
        x = self.map.decode(inside, parameters)
        # A tail starts exactly at its limit, which a numerical inverse would only come near.
        x = torch.where(z > z_high, x_high, x)
        x = torch.where(z < z_low, x_low, x)
        return x + (z - inside)

    def fit_columns(self, x: Tensor, context: Tensor | None, shares: Tensor) -> None:
        self.centre, self.scale = _winsorized_moments(x, shares)
        x = (x - self.centre) / self.scale
        self.limits = torch.stack([x.amin(1) - TAIL_MARGIN, x.amax(1) + TAIL_MARGIN])[..., None]
        self.network.reset_output(self.map.fit(x, shares))


def _winsorized_moments(x: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Each coordinate's mean and standard deviation, after clamping outliers that dominate them."""
    for _ in range(30):
        centre = (x @ shares)[:, None]
        squares = (x - centre).square_()
        scale = (squares @ shares).sqrt()[:, None]
        mean_distance = (squares.sqrt_() @ shares)[:, None]
        # Outliers make the standard deviation far larger than the mean distance from the centre.
        has_outliers = (4 * mean_distance < scale) & (scale > 0)
        if not has_outliers.any():
            break
        x = torch.where(has_outliers, x.clamp(centre - scale, centre + scale), x)
    varies = scale > 1e-7 * centre.abs()  # by more than rounding
    return centre, torch.where(varies, scale, centre.abs().clamp(min=1))


@register("layers.Coupling")
class Coupling(_Elementwise):
    """A coupling layer: half of the coordinates are mapped, with parameters from the other half.

        z₁ = x₁
        z₂ = f(x₂; θ(x₁, context))
        term = Σ log f′

    It maps `Real` to `Real` of the same shape, and runs the conditioner θ once in either direction.
    Of D coordinates, x₁ is the first D // 2. With `maps.Affine` it is the layer of Real NVP, with
    `maps.LogitMixture` that of Flow++, and with `maps.Spline` that of a neural spline flow.

    Args:
        map: the family of f, from `surflow.maps`.
        hidden: the widths of the conditioner's hidden layers, or a network from `surflow.nets`.
            With one for images or sets, the halves are those of the channels or the features.
        swap: map the first half, given the second. Alternate it from layer to layer.

    Examples:
        >>> from surflow import Flow, densities, maps, spaces
        >>> couplings = [Coupling(maps.Affine(), swap=swap) for swap in (False, True)]
        >>> flow = Flow(spaces.Real(4), couplings, densities.Normal())
        >>> flow.log_prob(torch.randn(10, 4)).shape
        torch.Size([10])

    References:
        Dinh et al. (2014), NICE: Non-linear Independent Components Estimation.
        <https://arxiv.org/abs/1410.8516>

        Dinh et al. (2017), Density estimation using Real NVP.
        <https://arxiv.org/abs/1605.08803>
    """

    def __init__(self, map: ScalarMap, hidden: Hidden = (128, 128), swap: bool = False) -> None:
        super().__init__(map, hidden)
        self.swap = swap

    def create_parameters(self, size: int, features: int) -> None:
        first = size // 2
        if size == 1 and self.swap:
            first = 1  # a single coordinate is always the one that is mapped
        self.half_sizes = [first, size - first]
        changed = first if self.swap else size - first
        kept = size - changed
        self.network = self._build_conditioner(kept + features, changed)

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the half that is kept, and the half that is changed."""
        first, second = x.split(self.half_sizes)
        return (second, first) if self.swap else (first, second)

    def _join(self, kept: Tensor, changed: Tensor) -> Tensor:
        return torch.cat([changed, kept] if self.swap else [kept, changed])

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        kept, changed = self._split(x)
        parameters = self.network(_with_context(kept, context))
        changed, log_slope = self.map.encode(changed, parameters)
        return self._join(kept, changed), log_slope.sum(0)

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        kept, changed = self._split(z)
        parameters = self.network(_with_context(kept, context))
        return self._join(kept, self.map.decode(changed, parameters))

    def generate_columns(self, z: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        kept, changed = self._split(z)
        parameters = self.network(_with_context(kept, context))
        changed = self.map.decode(changed, parameters)
        _, log_slope = self.map.encode(changed, parameters)
        return self._join(kept, changed), log_slope.sum(0)


@register("layers.Autoregressive")
class Autoregressive(_Elementwise):
    """A masked autoregressive layer: each coordinate is mapped, given those before it.

        zᵢ = f(xᵢ; θᵢ(x₁ … xᵢ₋₁, context))
        term = Σ log f′

    It maps `Real` to `Real` of the same shape. The conditioner θ has masked weights, as in MADE, so
    scoring runs it once. Sampling runs it once for each coordinate. With `maps.Affine` this is the
    layer of a masked autoregressive flow (MAF). Put a `Permutation` between two, to vary the order.

    Args:
        map: the family of f, from `surflow.maps`.
        hidden: the widths of the conditioner's hidden layers.

    Examples:
        >>> from surflow import Flow, densities, layers, maps, spaces
        >>> affine = maps.Affine()
        >>> stack = [Autoregressive(affine), layers.Permutation(), Autoregressive(affine)]
        >>> Flow(spaces.Real(3), stack, densities.Normal()).sample(5).shape
        torch.Size([5, 3])

    References:
        Papamakarios et al. (2017), Masked Autoregressive Flow for Density Estimation.
        <https://arxiv.org/abs/1705.07057>

        Germain et al. (2015), MADE: Masked Autoencoder for Distribution Estimation.
        <https://arxiv.org/abs/1502.03509>
    """

    def __init__(self, map: ScalarMap, hidden: Sequence[int] = (128, 128)) -> None:
        super().__init__(map, hidden)

    def create_parameters(self, size: int, features: int) -> None:
        # An input's rank is the first coordinate whose parameters may depend on it.
        coordinate_ranks = torch.arange(1, size + 1)
        context_ranks = torch.zeros(features, dtype=torch.long)
        ranks = torch.cat([coordinate_ranks, context_ranks])
        self.network = self._build_conditioner(size + features, size, ranks)

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        parameters = self.network(_with_context(x, context))
        z, log_slope = self.map.encode(x, parameters)
        return z, log_slope.sum(0)

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        x = torch.zeros_like(z)
        for j in range(len(z)):
            parameters = self.network(_with_context(x, context))
            coordinate = self.map.decode(z[j : j + 1], parameters[j : j + 1])
            x = torch.cat([x[:j], coordinate, x[j + 1 :]])  # not in place, for autograd's sake
        return x


def _with_context(x: Tensor, context: Tensor | None) -> Tensor:
    return x if context is None else torch.cat([x, context])
