"""A flow of real vectors as a model of a table's rows."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .core import Account, Density, batch_shape, build_once
from .flow import Flow
from .registry import register
from .spaces import Space
from .table.density import TableModel
from .table.line import Line


@register("Marginals")
class Marginals(TableModel):
    """Independent columns, each with a way to the real line, by way of noise if it is discrete.

    A `plain` column is only standardised, with uniform noise inside a lattice's cell, so linear relations
    survive. Any other goes through its marginal CDF and Φ⁻¹, which deals with atoms, gaps, bounds and heaps.
    """

    def __init__(self, plain: Sequence[bool]) -> None:
        super().__init__(members=0)
        self.plain = plain

    def lift(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Rows as real vectors, and the term for that step."""
        y, terms = x.new_empty(x.shape[::-1]), x.new_empty(x.shape[::-1])
        for j, (encoder, values) in enumerate(zip(self.encoders, x.T.contiguous(), strict=True)):
            codes = encoder.outcomes.classify(values)
            if self.plain[j]:
                lower, upper, log_width = encoder.axis.cell(values)
                y[j] = lower.lerp(upper, torch.rand_like(lower)) if encoder.column.step else lower
                terms[j] = log_width + encoder.outcomes.log_unreserved
            else:
                y[j] = self._line(j, values).score(values)
                terms[j] = encoder.score_alone(values) - _log_normal(y[j])
            if (unseen := (codes < 0) | (codes >= encoder.outcomes.learned)).any():
                # Such a value has no place on the line. It scores from the reserve, and a draw stands in for it.
                y[j, unseen] = draws = torch.randn_like(values[unseen])
                terms[j, unseen] = encoder.score_alone(values[unseen]) - _log_normal(draws)
        return y.T, terms.sum(0)

    def lower(self, y: Tensor) -> Tensor:
        """The rows whose cells hold these vectors."""
        columns = [
            self.encoders[j].axis.value(values) if self.plain[j] else self._line(j, values).value(values)
            for j, values in enumerate(y.T.double())
        ]
        return torch.stack(columns, 1)

    def features(self, batch: Sequence[int], context: Tensor | None) -> Tensor | None:
        """The given columns as a flow's (rows, features) context."""
        if context is None:
            return None
        return self.blank_features(batch, context)[: max(self.given[-1].start + self.given[-1].width, 1)].T

    def _line(self, j: int, like: Tensor) -> Line:
        return Line(self.conditional(j, like.new_empty(0, len(like))), sliver=0)


def _log_normal(z: Tensor) -> Tensor:
    return -(z.square() + math.log(2 * math.pi)) / 2


@register("Bridge")
class Bridge(Density):
    """Lifts each row to a real vector, and scores that by a flow. It is a bound if any column is discrete."""

    def __init__(self, marginals: Marginals, flow: Flow) -> None:
        super().__init__()
        self.marginals, self.flow = marginals, flow

    def build(self, space: Space, context: Space | None) -> None:
        build_once(self.marginals, space, context)

    @property
    def accounts(self) -> list[Account]:
        if noisy := sum(encoder.column.measure != "density" for encoder in self.marginals.encoders):
            columns = Account("columns", "bound", f"their scales, and the noise that dequantises {noisy} of them")
        else:
            columns = Account("columns", "exact", "their scales")
        return [columns, *self.flow.accounts]

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.terms(x, context).sum(0)

    def terms(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        y, term = self.marginals.lift(x.reshape(-1, x.shape[-1]))
        terms = torch.cat([term[None], self.flow.terms(y, self.marginals.features(x.shape[:-1], context))])
        return terms.reshape(len(terms), *x.shape[:-1])

    @torch.no_grad()
    def sample(self, n: int | tuple[int, ...], context: Tensor | None = None) -> Tensor:
        batch = batch_shape(n, context, self.marginals.context)
        features = self.marginals.features(batch, context)
        y = self.flow.sample(math.prod(batch) if features is None else (), features)
        return self.marginals.lower(y).reshape(*batch, y.shape[1])

    def gaussianize(self, x: Tensor, context: Tensor | None) -> Tensor:
        return self._precise().encode(self.marginals.lift(x)[0], self.marginals.features(x.shape[:-1], context))[0]

    def degaussianize(self, z: Tensor, context: Tensor | None) -> Tensor:
        return self.marginals.lower(self._precise().decode(z, self.marginals.features(z.shape[:-1], context)))

    def _precise(self) -> Flow:
        """Each layer draws outliers in, so the way back from a deep stack needs float64."""
        return copy.deepcopy(self.flow).double()
