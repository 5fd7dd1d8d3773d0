"""Scalar maps: families of increasing bijections of the real line.

The literature also calls them transformers, or coupling functions. `layers.Marginal`,
`layers.Coupling` and `layers.Autoregressive` apply one to each coordinate, and differ in what its
parameters may depend on.
"""

import math

import torch
from torch import Tensor

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.core.stats import quantiles
from surflow.kernels import mixture, spline
from surflow.kernels.constants import MAX_LOG_SLOPE
from surflow.kernels.mixture_fit import fit_mixture, normal_start

__all__ = ["Affine", "LogisticMixture", "LogitMixture", "ScalarMap", "Spline"]

# The soft limit of an affine map's log scale. Changing it changes the scores of saved models.
MAX_LOG_SCALE = 5


class ScalarMap:
    """The base of scalar maps: a family z = f(x; θ) of increasing bijections of the real line.

    It holds no parameters θ: a layer owns them, or computes them with a conditioner network. They
    are unconstrained, so any real values must give a valid map. A new family needs `start`,
    `encode` and `decode`.

    Values are (coordinates, rows). Parameters are (coordinates, size, rows), where size is the
    number that one map has, and the last axis is 1 if all rows share them.

    Examples:
        >>> scalar_map = Affine()
        >>> identity = scalar_map.start().view(1, -1, 1)
        >>> z, log_derivative = scalar_map.encode(torch.tensor([[-1.0, 0.5, 2.0]]), identity)
        >>> z.tolist(), log_derivative.exp().tolist()
        ([[-1.0, 0.5, 2.0]], [[1.0, 1.0, 1.0]])
    """

    def start(self) -> Tensor:
        """The parameters, of shape (size,), that give the identity or nearly so."""
        raise NotImplementedError

    def encode(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the map.

        Args:
            x: (coordinates, rows).
            parameters: (coordinates, size, rows or 1).

        Returns:
            z = f(x) and log f′(x), each with the shape of x.
        """
        raise NotImplementedError

    def decode(self, z: Tensor, parameters: Tensor) -> Tensor:
        """Invert the map, and return x = f⁻¹(z).

        Args:
            z: (coordinates, rows).
            parameters: (coordinates, size, rows or 1).
        """
        raise NotImplementedError

    def fit(self, x: Tensor, shares: Tensor) -> Tensor:
        """Find parameters that make each coordinate about standard normal, to initialize a layer.

        By default they are those of `start`.

        Args:
            x: standardised data, (coordinates, rows).
            shares: the rows' weights, (rows,), which sum to 1.

        Returns:
            The parameters, (coordinates, size).
        """
        return self.start().to(x).expand(len(x), -1)


@register("maps.Affine")
class Affine(ScalarMap):
    """The shift and scale of Real NVP, with s kept softly within ±5 by a tanh.

        z = (x - m) exp(-s)
        log dz/dx = -s

    One layer stretches by at most e⁵, but the stretches of a stack multiply. So a row far outside
    the training data can overflow a deep stack: its score is then not finite, nor is the gradient
    of its batch. `Spline` is the identity out there, and stays finite at any depth.

    References:
        Dinh et al. (2017), Density estimation using Real NVP.
        <https://arxiv.org/abs/1605.08803>
    """

    def start(self) -> Tensor:
        return torch.zeros(2)  # m, and s before its limit

    def encode(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        log_slope = -MAX_LOG_SCALE * torch.tanh(parameters[:, 1] / MAX_LOG_SCALE)
        return (x - parameters[:, 0]) * log_slope.exp(), log_slope.expand_as(x)

    def decode(self, z: Tensor, parameters: Tensor) -> Tensor:
        shift = parameters[:, 0]
        log_scale = MAX_LOG_SCALE * torch.tanh(parameters[:, 1] / MAX_LOG_SCALE)
        return shift + z * log_scale.exp()


@register("maps.LogisticMixture")
class LogisticMixture(ScalarMap):
    """The marginal Gaussianization of a Gaussianization flow, by a mixture of logistics' CDF.

        F(x) = Σₖ wₖ sigmoid((x - μₖ) / sₖ)
        z = Φ⁻¹(F(x))
        log dz/dx = log F′(x) - log φ(z)

    Φ and φ are the standard normal CDF and density. F is never clipped, so far from the data z
    grows as √x. The inverse is found numerically, and is differentiable.

    Args:
        components: the number of logistics in the mixture.

    References:
        Meng et al. (2020), Gaussianization Flows.
        <https://arxiv.org/abs/2003.01941>
    """

    def __init__(self, components: int = 8) -> None:
        require_count("components", components, 1)
        self.components = components

    def start(self) -> Tensor:
        return normal_start(self.components).flatten()

    def encode(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        return mixture.encode(x, _unpack_mixture(parameters))

    def decode(self, z: Tensor, parameters: Tensor) -> Tensor:
        return mixture.decode(z, _unpack_mixture(parameters))

    def fit(self, x: Tensor, shares: Tensor) -> Tensor:
        return fit_mixture(x, shares, self.components).flatten(1)


@register("maps.LogitMixture")
class LogitMixture(ScalarMap):
    """The coupling function of Flow++: a mixture of logistics' CDF F, a logit, and an `Affine` map.

        z = (logit F(x) - m) exp(-s)
        log dz/dx = log F′(x) - log F(x) - log(1 - F(x)) - s

    Its tails are linear, which suits deep stacks of couplings.

    Args:
        components: the number of logistics in the mixture.

    References:
        Ho et al. (2019), Flow++: Improving Flow-Based Generative Models with Variational
        Dequantization and Architecture Design.
        <https://arxiv.org/abs/1902.00275>
    """

    def __init__(self, components: int = 4) -> None:
        require_count("components", components, 1)
        self.components = components

    def start(self) -> Tensor:
        levels = (torch.arange(self.components) + 0.5) / self.components
        locations = 0.6 * torch.special.ndtri(levels)
        logits = torch.zeros_like(locations)
        log_scales = torch.full_like(locations, -0.5)
        affine = torch.tensor([0.0, 0.35])  # brings the slope of logit F back near 1
        return torch.cat([affine, logits, locations, log_scales])

    def encode(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        affine, components = parameters.split([2, 3 * self.components], 1)
        # Going by way of Φ⁻¹(F(x)) reuses the kernel of `LogisticMixture`.
        normal, mixture_term = mixture.encode(x, _unpack_mixture(components))
        logit, logit_term = mixture.normal_to_logit(normal)
        z, affine_term = Affine().encode(logit, affine)
        return z, mixture_term + logit_term + affine_term

    def decode(self, z: Tensor, parameters: Tensor) -> Tensor:
        affine, components = parameters.split([2, 3 * self.components], 1)
        logit = Affine().decode(z, affine)
        normal = mixture.logit_to_normal(logit)
        return mixture.decode(normal, _unpack_mixture(components))


def _unpack_mixture(parameters: Tensor) -> Tensor:
    """View parameters as (coordinates, 3, components, rows): logits, locations and log scales."""
    return parameters.unflatten(1, (3, -1))


@register("maps.Spline")
class Spline(ScalarMap):
    """The monotonic rational-quadratic spline of a neural spline flow.

    It maps [-bound, bound] onto itself, and is the identity outside. Take a bin with the corner
    (x₀, z₀), the width w, the height h, and the slopes d₀ and d₁ at its ends. With s = h / w and
    t = (x - x₀) / w,

        z = z₀ + h (s t² + d₀ t (1 - t)) / (s + (d₀ + d₁ - 2s) t (1 - t))

    The parameters set the bins' widths and heights and the inner knots' slopes. The inverse is
    the root of a quadratic.

    Args:
        bins: the number of pieces.
        bound: half the width of the interval on which the map can bend.

    References:
        Durkan et al. (2019), Neural Spline Flows.
        <https://arxiv.org/abs/1906.04032>
    """

    def __init__(self, bins: int = 8, bound: float = 5.0) -> None:
        require_count("bins", bins, 2)
        if not 0 < bound < math.inf:
            raise SurflowError(f"A spline's bound must be a positive number, not {bound}.")
        self.bins = bins
        self.bound = float(bound)

    def start(self) -> Tensor:
        return torch.zeros(3 * self.bins - 1)

    def encode(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        return spline.encode(x, parameters, self.bound)

    def decode(self, z: Tensor, parameters: Tensor) -> Tensor:
        return spline.decode(z, parameters, self.bound)

    def fit(self, x: Tensor, shares: Tensor) -> Tensor:
        x_knots, z_knots = self._inner_knots(x, shares)
        widths = self._bin_sizes(x_knots)
        heights = self._bin_sizes(z_knots)
        secants = heights / widths
        # The harmonic mean of neighbouring secants keeps the spline from swinging between knots.
        slopes = 2 / (1 / secants[:, 1:] + 1 / secants[:, :-1])
        log_slopes = slopes.log().clamp(-5, 5)
        # The kernel limits the log slopes softly, and this is the inverse of that limit.
        raw_slopes = log_slopes / (1 - log_slopes.abs() / MAX_LOG_SLOPE)
        return torch.cat([widths.log(), heights.log(), raw_slopes], 1)

    def _inner_knots(self, x: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Space knots evenly along the normal Q-Q plot, so that both peaks and valleys get some.

        Returns:
            Their x and their z, each (coordinates, bins - 1).
        """
        scores = torch.linspace(-1, 1, 20 * self.bins).to(x) * min(self.bound, 3.2)
        values = quantiles(x, shares, torch.special.ndtr(scores)).clamp(-self.bound, self.bound)
        # Both rise, so their sum measures the distance along the curve.
        distances = (values + scores).contiguous()
        fractions = torch.linspace(0, 1, self.bins - 1).to(x)
        targets = distances[:, :1].lerp(distances[:, -1:], fractions)
        chosen = torch.searchsorted(distances, targets).clamp(max=len(scores) - 1)
        return values.gather(1, chosen), scores[chosen]

    def _bin_sizes(self, knots: Tensor) -> Tensor:
        """The distances from -bound through the inner knots to bound, kept away from zero."""
        ends = knots.new_full((len(knots), 1), self.bound)
        return knots.diff(prepend=-ends, append=ends).clamp(min=self.bound / 500)
