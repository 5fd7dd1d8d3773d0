"""One column's distribution for each row of a batch, whatever network predicted it."""

import copy
import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from surflow.core.randomness import uniform_like
from surflow.core.stats import choose, take_last

from .coding import ON_AXIS, SOONEST, VIEWS, ColumnCoding, Views
from .envelope import Envelope
from .inversion import invert_tail
from .mixture import Mixture, sample_mixture
from .outcomes import NUMERIC
from .reserve import tail_with_reserve


def both_sides(like: Tensor) -> Tensor:
    """The (2, 1) signs of the lower and the upper tail."""
    return like.new_tensor([[1], [-1]])


class Conditional:
    """A distribution over the learned outcomes, and over the ordinary numbers among them.

    With w the marginal weight, the numeric part is

        p(x | numeric) = (1 - w) mixture(x) + w marginal(x).

    Far from a row's bulk, its tails are held within those of the marginal: see `envelope`. The
    reserve is added only to scores, so samples hold neither wild values nor new outcomes.

    Args:
        coding: the column's outcomes, axis and marginal CDF.
        probabilities: (learned outcomes, rows) float64.
        mixture: the numeric part's mixture for each row, if there is one.
        marginal_weight: w, as a number or (rows,). Without a mixture it must be 1.
        reach: (rows,) how extreme the network's inputs are, as the size of a marginal's height. A
            row's bulk may lie only a little further out. With None it may follow any trend.

    Examples:
        >>> from surflow.conditionals.column.constants import ColumnConstants
        >>> from surflow.schema.columns import ColumnInfo
        >>> coding = ColumnCoding(ColumnInfo("rain", "continuous", atoms=(0.0,)), ColumnConstants())
        >>> surely_dry = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
        >>> Conditional(coding, surely_dry).sample()
        tensor([0., 0.], dtype=torch.float64)
    """

    def __init__(
        self,
        coding: ColumnCoding,
        probabilities: Tensor,
        mixture: Mixture | None = None,
        marginal_weight: float | Tensor = 1.0,
        reach: Tensor | None = None,
    ) -> None:
        if mixture is None:  # any will do, since the marginal has all the weight
            ones = probabilities.new_ones(VIEWS, 1, probabilities.shape[1])
            mixture = Mixture(ones, ones, ones)
        self.coding = coding
        self.probabilities = probabilities
        self.mixture = mixture
        self.marginal_weight = marginal_weight
        self.reach = reach
        self._is_marginal = not isinstance(marginal_weight, Tensor) and marginal_weight == 1
        self._has_envelope = coding.has_envelope and not self._is_marginal
        # (fields, sides, rows) of the envelopes that a CDF has needed, and NaN for the others.
        self._envelopes: Tensor | None = None

    def exclude_missing(self) -> Tensor:
        """Leave missing values out of later samples. Returns each row's log P(not missing)."""
        self.probabilities = self.probabilities[: self.coding.outcomes.missing]
        return self.probabilities.sum(0).log()

    def take(self, rows: Tensor) -> "Conditional":
        """The distributions of the rows at these positions, which may repeat."""
        taken = copy.copy(self)
        taken.probabilities = self.probabilities[:, rows]
        taken.mixture = Mixture(*(take_last(field, rows) for field in self.mixture))
        if isinstance(self.marginal_weight, Tensor):
            taken.marginal_weight = self.marginal_weight[rows]
        if self.reach is not None:
            taken.reach = self.reach[rows]
        if self._envelopes is not None:
            taken._envelopes = self._envelopes[..., rows]
        return taken

    def log_prob(self, x: Tensor) -> Tensor:
        """The score of each row's value. An outcome that training never showed has the reserve."""
        coding = self.coding
        codes = coding.outcomes.classify(x)
        probabilities = self.probabilities / self.probabilities.sum(0)
        last = len(probabilities) - 1
        log_outcome = probabilities.gather(0, codes.clamp(0, last)[None])[0].log()
        log_outcome = log_outcome.masked_fill(codes > last, -math.inf)  # an excluded missing value
        log_numeric = self._log_numeric(x, codes) if coding.outcomes.numeric else None
        return coding.log_prob(x, codes, log_outcome, log_numeric)

    def _log_numeric(self, x: Tensor, codes: Tensor) -> Tensor:
        """log p(x | numeric)."""
        views = self.coding.views(x, codes)
        if self._is_marginal:
            return views.log_marginal
        log_numeric = self._log_mixed(views)
        rows = self.coding.tail_rows(x, codes)
        if not len(rows):
            return log_numeric
        in_tail = self.take(rows).log_within_envelope(x[rows], log_numeric[rows])
        return log_numeric.index_put((rows,), in_tail)

    def log_within_envelope(self, x: Tensor, log_mixed: Tensor) -> Tensor:
        """log p(x | numeric) for the values that `coding.tail_rows` names.

        Args:
            x: (rows,) those values.
            log_mixed: (rows,) log((1 - w) mixture(x) + w marginal(x)).
        """
        views = self.coding.views(x, torch.full_like(x, NUMERIC, dtype=torch.long))
        lower = views.cells.lower[ON_AXIS]
        upper = views.cells.upper[ON_AXIS]
        outwards = self._side_of(views.centres[ON_AXIS])
        near = torch.where(outwards > 0, lower, upper)
        far = torch.where(outwards > 0, upper, lower)
        return Envelope.around(self, outwards).log_mass(
            self, near, far, log_mixed, views.log_marginal
        )

    def _side_of(self, coordinate: Tensor) -> Tensor:
        """1 for a coordinate in the upper tail, and -1 for one in the lower."""
        lower, upper = self.coding.tail_starts[:, SOONEST]
        return torch.where(coordinate > (upper - lower) / 2, 1, -1).to(coordinate)

    def _log_mixed(self, views: Views) -> Tensor:
        """log((1 - w) mixture(x) + w marginal(x))."""
        weights, locations, scales = self.mixture
        lower, upper, log_width = (field[:, None] for field in views.cells)

        # σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), and as the cell narrows that is the density.
        log_inside = log_width - scales.log()
        if self.coding.column.step:
            log_inside = torch.log(-torch.expm1(-log_inside.exp()))
        log_below = logsigmoid((upper - locations) / scales)
        log_above = logsigmoid((locations - lower) / scales)
        log_mixture = (weights.log() + log_below + log_above + log_inside).logsumexp((0, 1))
        if self.coding.axis.circular:
            log_mixture = log_mixture + math.log(2 * self.coding.constants.windings + 1)
        weight = torch.zeros_like(log_mixture) + self.marginal_weight
        return torch.logaddexp(log_mixture + (-weight).log1p(), views.log_marginal + weight.log())

    def sample(self) -> Tensor:
        """Draw one value for each row."""
        outcomes = self.coding.outcomes
        codes = choose(self.probabilities)
        x = self.probabilities.new_tensor(outcomes.values)[codes]
        if not outcomes.numeric:
            return x
        return torch.where(codes == NUMERIC, self._sample_numeric(), x)

    def _sample_numeric(self) -> Tensor:
        axis = self.coding.axis
        draw = sample_mixture(*(field.flatten(0, 1) for field in self.mixture))
        from_marginal = uniform_like(draw.value) < self.marginal_weight

        # The marginal's heights are standard logistic, or uniform on a circle.
        if axis.circular:
            point = torch.where(from_marginal, draw.level, draw.value % 1)
        else:
            point = torch.where(
                from_marginal, self.coding.height_at(draw.level.logit()), draw.value
            )

        components_on_axis = self.mixture.weights.shape[1]
        is_height = from_marginal | (draw.component >= components_on_axis)
        coordinate = torch.where(is_height, self.coding.marginal.coordinate(point), point)
        rows = self._rows_in_tail(coordinate)
        if len(rows):
            in_tail = self.take(rows)
            drawn = coordinate[rows]
            envelope = Envelope.around(in_tail, self._side_of(drawn))
            coordinate[rows] = envelope.draw_in(in_tail, drawn, uniform_like(drawn))
        return axis.value(coordinate)

    def numeric_tail(self, coordinate: Tensor, sign: Tensor | float) -> Tensor:
        """The numeric part's mass on one side of each row's coordinate on the axis.

        That is the CDF where `sign` is 1, and the survival function where it is -1. The signs of
        `both_sides` give both, as (2, rows), in the time of one.
        """
        height = self.coding.marginal.height(coordinate)
        tail = self.mixed_tail(coordinate, sign, height)
        rows = self._rows_in_tail(coordinate)
        rows = rows[height[rows].isfinite()]  # beyond any envelope, a tail is 0 or 1
        if not len(rows):
            return tail
        far = coordinate[rows]
        signs = torch.as_tensor(sign, device=tail.device).expand_as(tail)[..., rows]
        envelope = self._envelope(rows, self._side_of(far))
        limited = envelope.limit(tail[..., rows], far, self.coding.logit_cdf(height[rows]), signs)
        return tail.index_copy(-1, rows, limited)

    def _envelope(self, rows: Tensor, outwards: Tensor) -> Envelope:
        """The envelopes of these rows on these sides. They take time to find, so they are kept."""
        kept = self._envelopes
        if kept is None:
            shape = len(Envelope._fields), 2, self.probabilities.shape[1]
            kept = outwards.new_full(shape, math.nan)
        sides = (outwards > 0).long()
        is_new = kept[0, sides, rows].isnan()
        if is_new.any():
            found = Envelope.around(self.take(rows[is_new]), outwards[is_new])
            kept = kept.clone()
            kept[:, sides[is_new], rows[is_new]] = torch.stack(found)
        self._envelopes = kept
        return Envelope(*kept[:, sides, rows])

    def scored_tails(self, coordinate: Tensor) -> Tensor:
        """(2, rows): the integrals of `log_prob`'s numeric part below and above each coordinate.

        Unlike `numeric_tail`, they include the reserve for wild values.
        """
        signs = both_sides(coordinate)
        tails = self.numeric_tail(coordinate, signs)
        return tail_with_reserve(self.coding.axis, coordinate, signs, tails)

    def mixed_tail(self, coordinate: Tensor, sign: Tensor | float, height: Tensor) -> Tensor:
        """`numeric_tail` without the envelope, given also the marginal's height there."""
        is_lower = torch.as_tensor(sign, device=height.device) > 0
        points = torch.stack([coordinate, height])
        below, above = self.mixture.tails(points)
        if not self.coding.axis.circular:
            marginal_tail = torch.sigmoid(sign * self.coding.logit_cdf(height))
            return torch.where(is_lower, below, above).lerp(marginal_tail, self.marginal_weight)

        # On a circle a tail ends at the seam, which is 0 for the lower tail and 1 for the upper.
        below_start, _ = self.mixture.tails(torch.zeros_like(points))
        below_end, above_end = self.mixture.tails(torch.ones_like(points))
        mixture_tail = torch.where(is_lower, below - below_start, above - above_end)
        mixture_tail = mixture_tail / (below_end - below_start)
        marginal_tail = torch.where(is_lower, height, 1 - height)
        return mixture_tail.lerp(marginal_tail, self.marginal_weight).clamp(0, 1)

    def numeric_quantile(self, tail: Tensor, sign: Tensor) -> Tensor:
        """The column's value at which `numeric_tail` reaches `tail`."""
        axis = self.coding.axis
        if axis.circular:
            guess = torch.where(sign > 0, tail, 1 - tail)
            spread = torch.full_like(tail, 0.1)
        else:
            logit = sign * tail.logit(eps=1e-15)
            guess, further = self._rough_quantiles(torch.stack([logit, logit + 1]))
            spread = further - guess

        # An envelope takes time to find, and moves no mass across the soonest start of a tail.
        plain = copy.copy(self)
        plain._has_envelope = False
        found = invert_tail(plain, tail, sign, axis.ends, guess, spread)
        rows = self._rows_in_tail(found)
        if len(rows):
            start = (found[rows], spread[rows])
            found[rows] = invert_tail(self.take(rows), tail[rows], sign[rows], axis.ends, *start)
        return axis.value(found)

    def _rows_in_tail(self, coordinate: Tensor) -> Tensor:
        """The rows whose coordinates an envelope may cover."""
        if not self._has_envelope:
            return coordinate.new_zeros(0, dtype=torch.long)
        lower, upper = self.coding.tail_starts[:, SOONEST]
        return ((coordinate < -lower) | (coordinate > upper)).nonzero()[:, 0]

    def _rough_quantiles(self, logits: Tensor) -> Tensor:
        """The mean of the components' quantiles at (levels, rows) logits, as coordinates."""
        weights, locations, scales = self.mixture
        shares = weights.sum(1).clamp(min=1e-300)
        location = (weights * locations).sum(1) / shares
        scale = (weights * scales).sum(1) / shares
        on_axis, height = location[:, None] + scale[:, None] * logits
        coordinate = self.coding.marginal.coordinate
        mixed = on_axis.lerp(coordinate(height), shares[1] / shares.sum(0))
        return mixed.lerp(coordinate(self.coding.height_at(logits)), self.marginal_weight)
