"""Holding a network's tails within the marginal's, which are estimated from the data.

A network learns nothing of where it has no rows, so a wide or far-off component of its mixture may
put mass anywhere. Let S be a row's survival function under the network, M that of the marginal, and
t a point beyond both the marginal's bulk and the row's own. Past t the envelope is

    E(x) = S(t) M(x) / M(t),

the marginal's tail with the row's mass, and the row's survival function becomes min(S, E). A sharp
prediction falls faster than that and is left alone, also where a trend takes it beyond the data.
A row that is spread as widely as the marginal tells nothing about the tail, and takes E itself.
Between the two, a weight λ gives λ E + (1 - λ) min(S, E). The lower tail is the mirror image.

A network's whole bulk may be far off too, as after a rare combination of ordinary inputs. So t lies
not much beyond the record, unless the inputs are as extreme themselves.
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from surflow.kernels.tails import mean_between

from .coding import ON_AXIS, ON_MARGINAL, ColumnCoding
from .mixture import Mixture

# These are part of the model file's format: other values would change the scores of saved models.
BULK_SCALES = 1.5  # a component's bulk ends this many scales past its location
BULK_WEIGHTS = (0.75, 0.9)  # a row's ends where that of the components between these weights does
REACH_MARGIN = 2.0  # heights by which a row may be more extreme than its inputs,
TREND = 10.0  # unless they are this far beyond their data
DECILE = 2.2  # the height beyond which the marginal has a tenth of its mass
ALIKE = 0.4  # λ is 1 if a row's masses beyond both deciles are within exp(ALIKE) of that,
UNLIKE = 0.8  # and 0 if either is off by exp(UNLIKE)


class Mixed(Protocol):
    """A network's distribution for each row, mixed with the marginal."""

    coding: ColumnCoding
    mixture: Mixture
    reach: Tensor | None

    def mixed_tail(self, coordinate: Tensor, sign: Tensor | float, height: Tensor) -> Tensor: ...


class Envelope(NamedTuple):
    """The envelope on one side of each row. Each field is (rows,).

    Attributes:
        outwards: 1 for the upper side, and -1 for the lower.
        start: t, as a coordinate.
        ratio: S(t) / M(t).
        weight: λ.
    """

    outwards: Tensor
    start: Tensor
    ratio: Tensor
    weight: Tensor

    @classmethod
    def around(cls, rows: Mixed, outwards: Tensor) -> "Envelope":
        """The envelope of these rows' distributions."""
        coding = rows.coding
        soonest, usual, latest = coding.tail_starts[(outwards > 0).long()].T
        if rows.reach is not None:
            like_inputs = coding.marginal.coordinate(outwards * (rows.reach + REACH_MARGIN))
            like_inputs = (outwards * like_inputs).clamp(usual, latest)
            latest = torch.where(rows.reach < TREND, like_inputs, latest)
        start = outwards * _end_of_bulk(rows, outwards, latest).maximum(soonest)
        own, marginal = _survival(rows, start, outwards)
        return cls(outwards, start, own / marginal.clamp(min=1e-300), _likeness(rows))

    def limit(
        self, tail: Tensor, coordinate: Tensor, logit_cdf: Tensor, sign: Tensor | float
    ) -> Tensor:
        """The mass below (`sign` 1) or above (-1) each coordinate, from that with no envelope."""
        is_outer = sign * self.outwards < 0
        own = torch.where(is_outer, tail, 1 - tail)
        limited = self._blend(own, torch.sigmoid(-self.outwards * logit_cdf))
        limited = torch.where(is_outer, limited, 1 - limited)
        return torch.where(self._covers(coordinate), limited, tail)

    def log_mass(
        self, rows: Mixed, near: Tensor, far: Tensor, log_own: Tensor, log_marginal: Tensor
    ) -> Tensor:
        """The log mass of each row's cell, or its log density.

        Args:
            rows: the distributions that the envelope is around.
            near, far: the coordinates of the cell's inner and outer edges.
            log_own, log_marginal: its score without an envelope, and under the marginal.
        """
        own, marginal = _survival(rows, near, self.outwards)
        log_envelope = log_marginal + self.ratio.log()
        log_lighter = torch.where(own < self.ratio * marginal, log_own, log_envelope)
        log_mass = torch.logaddexp(
            log_envelope + self.weight.log(), log_lighter + (-self.weight).log1p()
        )
        if rows.coding.column.step:
            # The two tails may cross within a cell, unless it is too narrow for that to show.
            outside_near = torch.where(self._covers(near), self._blend(own, marginal), own)
            mass = outside_near - self._blend(*_survival(rows, far, self.outwards))
            is_wide = (mass > 1e-8 * outside_near) & (mass > 1e-290)
            log_mass = torch.where(is_wide, mass.clamp(min=1e-300).log(), log_mass)
        return torch.where(self._covers(far), log_mass, log_own)

    def draw_in(self, rows: Mixed, coordinate: Tensor, uniform: Tensor) -> Tensor:
        """Turn draws without an envelope into draws with one.

        A draw's S is uniform, so the point at which E has that value is a draw from E, and the
        inner of the two is a draw from min(S, E).
        """
        own, _ = _survival(rows, coordinate, self.outwards)
        level = (own / self.ratio.clamp(min=1e-300)).clamp(1e-300, 1 - 1e-16)
        height = rows.coding.height_at(-self.outwards * level.logit())
        on_envelope = rows.coding.marginal.coordinate(height)
        is_inner = self.outwards * on_envelope < self.outwards * coordinate
        moves = self._covers(coordinate) & (is_inner | (uniform < self.weight))
        return torch.where(moves, on_envelope, coordinate)

    def _covers(self, coordinate: Tensor) -> Tensor:
        return self.outwards * coordinate > self.outwards * self.start

    def _blend(self, own: Tensor, marginal: Tensor) -> Tensor:
        """λ E + (1 - λ) min(S, E), from S and M."""
        envelope = self.ratio * marginal
        return self.weight * envelope + (1 - self.weight) * own.minimum(envelope)


def _survival(rows: Mixed, coordinate: Tensor, outwards: Tensor) -> tuple[Tensor, Tensor]:
    """S and M: the mass beyond each coordinate under the row's distribution and the marginal."""
    height = rows.coding.marginal.height(coordinate)
    marginal = torch.sigmoid(-outwards * rows.coding.logit_cdf(height))
    return rows.mixed_tail(coordinate, -outwards, height), marginal


def _end_of_bulk(rows: Mixed, outwards: Tensor, latest: Tensor) -> Tensor:
    """About each row's 90% quantile, as a coordinate that is counted outwards.

    Components with little weight have no say in it, however far off they are.
    """
    weights, locations, scales = rows.mixture
    ends = locations + (BULK_SCALES * outwards) * scales
    ends = torch.cat([ends[ON_AXIS], rows.coding.marginal.coordinate(ends[ON_MARGINAL])])
    return mean_between((outwards * ends).minimum(latest), weights.flatten(0, 1), *BULK_WEIGHTS)


def _likeness(rows: Mixed) -> Tensor:
    """λ: how alike each row and the marginal are in their masses beyond the marginal's deciles."""
    ones = torch.ones_like(rows.mixture.weights[0, 0])
    heights = rows.coding.height_at(ones.new_tensor([-DECILE, DECILE]))
    deciles = rows.coding.marginal.coordinate(heights)
    below = rows.mixed_tail(deciles[0] * ones, 1, heights[0] * ones)
    above = rows.mixed_tail(deciles[1] * ones, -1, heights[1] * ones)
    log_ratios = (torch.stack([below, above]) * (1 + math.exp(DECILE))).clamp(min=1e-300).log()
    return ((UNLIKE - log_ratios.abs().amax(0)) / (UNLIKE - ALIKE)).clamp(0, 1)
