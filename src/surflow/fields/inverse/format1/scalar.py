"""The distribution of one number given features.

A link function puts the number t on the whole line, as u. A linear regression on the whitened
features predicts u, and a network gives a mixture of logistics for the standardised residual r:

    p(t) = P(numeric) · mixture(r) · |du/dt| / spread,    r = (u - prediction) / spread.

The network also gives the probabilities of atoms at t = 0 and t = 1, in rows that allow them.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from surflow.conditionals.column.mixture import bounded_scales, sample_mixture
from surflow.core.modules import Float64Module
from surflow.core.stats import choose
from surflow.kernels.cells import log_cell_mass
from surflow.nets.dense import Dense

NARROW = 1e-6  # the mass of a cell this wide, over its width, is a density
OUTCOMES = 3
NUMERIC, ZERO, ONE = range(OUTCOMES)


class _Regression(Float64Module):
    """Whitens the features, and predicts a number linearly from them."""

    whitening: Tensor  # (features, 1 + features): an offset, and then a matrix
    slopes: Tensor  # (features,), on the whitened features
    spread: Tensor  # the residuals' mean and standard deviation

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_float64("whitening", torch.zeros(features, 1 + features))
        self.register_float64("slopes", torch.zeros(features))
        self.register_float64("spread", [0, 1])

    def whiten(self, features: Tensor) -> Tensor:
        return torch.addmm(self.whitening[:, 0], features, self.whitening[:, 1:].T)


class Scalar(nn.Module):
    """A mixture of logistics for one number given features, with optional atoms at 0 and 1.

    In every method `t` is (rows,), `features` is (rows, features), and `allowed` is (rows, 3):
    whether each row may be an ordinary number, exactly 0, and exactly 1.

    Args:
        features: the number of features.
        link: "identity", "log" for a positive number, or "logit" for one between 0 and 1.
        components: the number of logistic components.
        hidden: the widths of the network's hidden layers.
    """

    def __init__(
        self, features: int, link: str, components: int = 4, hidden: Sequence[int] = (64, 64)
    ) -> None:
        super().__init__()
        self.link = link
        self.frame = _Regression(features)
        outcome_logits = torch.zeros(OUTCOMES)
        logits = torch.zeros(components)
        locations = torch.linspace(-0.3, 0.3, components)
        log_scales = torch.linspace(-1.3, -0.3, components)
        start = torch.cat([outcome_logits, logits, locations, log_scales])
        self.network = Dense(features, hidden, start[None])

    def log_prob(self, t: Tensor, features: Tensor, allowed: Tensor) -> Tensor:
        """(rows,): the log density of an ordinary number, or the log probability of an atom."""
        tensors, log_jacobian = self._standardize(t, features, allowed)
        return self._network_log_prob(*tensors)[0] + log_jacobian

    def sample(self, features: Tensor, allowed: Tensor) -> Tensor:
        """Draw one number for each row."""
        white = self.frame.whiten(features)
        log_outcomes, (logits, locations, log_scales) = self._run_network(white, allowed)
        residual = sample_mixture(logits.softmax(0), locations, bounded_scales(log_scales)).value
        mean, spread = self.frame.spread
        t = self._invert_link(white @ self.frame.slopes + mean + spread * residual)
        codes = choose(log_outcomes.exp())
        return torch.where(codes == NUMERIC, t, (codes == ONE).double())

    def _apply_link(self, t: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's outcome, u, and log du/dt."""
        codes = torch.where((t >= 1) & allowed[:, ONE], ONE, NUMERIC)
        codes = torch.where((t <= 0) & allowed[:, ZERO], ZERO, codes)
        if self.link == "identity":
            return codes, t, torch.zeros_like(t)
        t = torch.where(codes == NUMERIC, t, 0.5)
        if self.link == "log":
            log_t = t.clamp(min=1e-300).log()
            return codes, log_t, -log_t
        log_t = t.clamp(min=1e-15).log()
        log_rest = (1 - t).clamp(min=1e-15).log()
        return codes, log_t - log_rest, -log_t - log_rest

    def _invert_link(self, u: Tensor) -> Tensor:
        if self.link == "identity":
            return u
        if self.link == "log":
            return u.clamp(max=200).exp()
        return u.clamp(-30, 30).sigmoid()

    def _standardize(
        self, t: Tensor, features: Tensor, allowed: Tensor
    ) -> tuple[tuple[Tensor, ...], Tensor]:
        """The tensors that `_network_log_prob` takes, and log dr/dt, which completes its score."""
        codes, u, log_slope = self._apply_link(t, allowed)
        white = self.frame.whiten(features)
        mean, spread = self.frame.spread
        residual = (u - white @ self.frame.slopes - mean) / spread
        log_jacobian = (log_slope - spread.log()) * (codes == NUMERIC)
        dtype = self.network.output_layer[0].dtype
        return (white.to(dtype), residual.to(dtype), codes, allowed), log_jacobian

    def _run_network(self, white: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """(outcomes, rows) log probabilities, and the mixture's (3, components, rows) outputs."""
        outputs = self.network(white.clamp(-8, 8).T)[0]
        log_outcomes = outputs[:OUTCOMES].masked_fill(~allowed.T, -1e9).log_softmax(0)
        return log_outcomes, outputs[OUTCOMES:].unflatten(0, (3, -1))

    def _network_log_prob(
        self, white: Tensor, residual: Tensor, codes: Tensor, allowed: Tensor
    ) -> Tensor:
        """The (1, rows) score of the outcome and the residual."""
        log_outcomes, mixture = self._run_network(white, allowed)
        cells = torch.stack([residual, residual, torch.full_like(residual, NARROW)])
        log_density = log_cell_mass(mixture[None], cells[None, :, None]) - math.log(NARROW)
        return log_outcomes.gather(0, codes[None]) + log_density * (codes == NUMERIC)
