"""The likelihood of fine fields, or a bound on that of observations alone, as terms of a ledger.

Below, x is a fine field, y = A x its noise-free observation, and y′ the recorded observation. Rows
are arrays of (rows, 1, *event). If the model has patches, each patch gets a score of its own.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surflow.core.importance import Weighed, merged, weigh
from surflow.core.interfaces import Account
from surflow.core.ledger import Ledger
from surflow.fields.model import OTHER_GRID, FieldModel, Placement
from surflow.flows.accounting import ledger_of
from surflow.schema.columns import ColumnInfo

from .bounds import CLIP_ADVICE
from .factorised import FactorisedDensity, StaticFields
from .problem import NOT_IDENTIFIED, InverseProblem


class _Draws(NamedTuple):
    """The importance samples of some patches, summed up."""

    patches: Tensor
    sizes: Tensor  # how many values of each patch are scored
    weighed: Weighed | None  # of the patches that have such values, or None if none has
    mean_score: Tensor  # of one draw, for those patches

    def for_all_patches(self, values: Tensor) -> np.ndarray:
        """Results for the patches that were scored, with NaN put in for the others."""
        result = values.new_full((len(self.sizes), *values.shape[1:]), math.nan)
        return result.index_put_((self.sizes > 0,), values).cpu().numpy()


class Scorer:
    """Turns draws of the ledger's terms into scores, terms and ledgers. A subclass draws them.

    Attributes:
        column: the description of the data that is scored.
        accounts: the name, status and reason of each term.
        coarse: whether that data is the operator's output.
        scheme: the dequantization noise in words, if there is any.
    """

    column: ColumnInfo
    accounts: list[Account]
    coarse: bool
    scheme: str | None = None

    def __init__(self, problem: InverseProblem) -> None:
        self.problem = problem

    @property
    def status(self) -> str:
        return "bound" if self.coarse or self.scheme else "exact"

    def log_prob(self, rows: np.ndarray, placement: Placement, k: int) -> np.ndarray:
        """Each patch's score. If it is a bound, it is importance-weighted over k draws."""
        k = k if self.status == "bound" else 1
        draws = self._draw(rows, placement, k)
        if draws.weighed is None:
            return draws.for_all_patches(draws.mean_score)
        return draws.for_all_patches(draws.weighed.log_sum - math.log(k))

    def terms(self, rows: np.ndarray, placement: Placement) -> np.ndarray:
        """One draw of the terms, of shape (patches, terms)."""
        draws = self._draw(rows, placement, 1)
        if draws.weighed is None:
            return draws.for_all_patches(draws.mean_score.view(0, len(self.accounts)))
        return draws.for_all_patches(draws.weighed.terms.T)

    def ledger(self, rows: np.ndarray, placement: Placement, k: int) -> Ledger | None:
        """The ledger of the patches that have values to score, or None if none has."""
        k = k if self.status == "bound" else 1
        patches, sizes, weighed, mean_score = self._draw(rows, placement, k)
        if weighed is None:
            return None
        lattice = None
        if self.column.step:
            measure = "mass"
            lattice = f"step {self.column.step:.6g}"
        else:
            measure = "mixed" if self.column.atoms else "density"
        mean_size = sizes.sum().item() / len(mean_score)
        ledger, _ = ledger_of(self.accounts, [(weighed, mean_score)], k, measure, mean_size)

        notes = []
        unscored = int(patches.isfinite().sum() - sizes.sum())
        if unscored:
            notes.append(
                "Blocks and profiles that have a gap have no observation, nor have cells outside "
                f"the domain: {_format_values(unscored)} unscored."
            )
        notes += self._notes(patches)
        if self.problem.by_place and not placement.on_training_grid:
            notes.append(OTHER_GRID)
        return replace(ledger, lattice=lattice, scheme=self.scheme)._noting(*notes)

    @torch.no_grad()
    def _draw(self, rows: np.ndarray, placement: Placement, k: int) -> _Draws:
        fields = self.problem.to_fields(rows)
        density, static = self.problem.density_for(fields, placement, self.coarse)
        patches, static = self.problem.to_patches(fields, static, self.coarse)
        sizes = self._scored_values(density, patches, static).isfinite().sum((1, 2, 3))
        scored = patches[sizes > 0]
        static = StaticFields(*(part[sizes > 0] for part in static))
        mean_score = scored.new_zeros(len(scored))

        def draw_once() -> Weighed:
            terms = self._draw_terms(density, scored, static)
            mean_score.add_(terms.sum(0) / k)
            return weigh(terms[:, None])

        weighed = merged(draw_once() for _ in range(k)) if len(scored) else None
        return _Draws(patches, sizes, weighed, mean_score)

    def _scored_values(
        self, density: FactorisedDensity, data: Tensor, static: StaticFields
    ) -> Tensor:
        """The data, with NaN for the values that get no score."""
        raise NotImplementedError

    def _draw_terms(self, density: FactorisedDensity, data: Tensor, static: StaticFields) -> Tensor:
        """One draw of the terms, of shape (terms, patches)."""
        raise NotImplementedError

    def _notes(self, data: Tensor) -> list[str]:
        """What else the ledger should say."""
        raise NotImplementedError


class FineScorer(Scorer):
    """log p(x) = log p(y) + log p(x | y). It is exact, or for a field on a lattice a bound."""

    coarse = False

    def __init__(self, problem: InverseProblem) -> None:
        super().__init__(problem)
        self.column = problem.column
        observation = "the operator's output, before any noise"
        if problem.operator.step:
            observation += ", as their density times their cells' size"
        self.accounts = [
            Account("observation", "exact", observation),
            Account("detail", "exact", "the full field, given that"),
        ]
        if self.column.step:
            self.scheme = "uniform"
            noise = Account("dequantisation", "bound", "uniform noise within the field's cells")
            self.accounts.insert(0, noise)

    def _scored_values(
        self, density: FactorisedDensity, data: Tensor, static: StaticFields
    ) -> Tensor:
        return density.mask_unobserved(data, static)

    def _draw_terms(self, density: FactorisedDensity, data: Tensor, static: StaticFields) -> Tensor:
        problem = self.problem
        scale = 1.0 if problem.extremes is None else problem.extremes.range.diff().item() / 10
        x, past_bounds = problem.bounds.confine(density.mask_unobserved(data, static), scale)
        x, dequantization = problem.dequantize(x)
        y = problem.bounds.snap(density.observe(x, static))
        # This moves from the detail to the observation, so that a rounded one's term is a mass.
        log_volume = problem.bounds.is_continuous(y).sum((1, 2, 3)) * math.log(
            problem.operator.step or 1
        )
        observation = density.observation_log_prob(y, static) + log_volume
        detail = density.detail_log_prob(x, static) - log_volume
        terms = [observation + past_bounds, detail]
        return torch.stack([dequantization, *terms] if self.column.step else terms)

    def _notes(self, data: Tensor) -> list[str]:
        bounds = self.problem.bounds
        notes = []
        sides = zip(bounds.excess(data), (bounds.low, bounds.high), ("min", "max"), strict=True)
        for past, bound, keyword in sides:
            if count := int((past > 0).sum()):
                advice = CLIP_ADVICE.format(f"{keyword}={bound:g}")
                notes.append(f"Past the bound of {bound:g}: {_format_values(count)} here. {advice}")
        is_beside = bounds.in_blocks_with(data == bounds.low, self.problem.operator.factors)
        if not self.column.step and (is_beside & (data == bounds.high)).any():
            notes.append(
                "Some blocks reach both bounds. A mean of just such values is an atom, which is "
                "scored as if it were a density. Declare a step to avoid that."
            )
        return notes


class ObservationScorer(Scorer):
    """A lower bound on log p(y′), from a fine field that is drawn to match the observation.

        log p(y′) ≥ E[log p(x) + log p(y′ | y) − log q(y | y′) − log q(x | y)]

    This is a generative surjection. The problem's own density gives both q.

    Args:
        problem: the fitted state.
        prior: the model of p(x), or None if the problem's own density is that too.
    """

    coarse = True

    def __init__(self, problem: InverseProblem, prior: FieldModel | None) -> None:
        super().__init__(problem)
        self.prior = prior
        operator = problem.operator
        self.column = ColumnInfo(
            problem.column.name,
            "rounded" if operator.step else "continuous",
            step=operator.step,
            origin=0.0,
            atoms=() if operator.noise else problem.column.atoms,
            evidence="The operator's output.",
        )
        self.accounts = [
            Account("prior", "exact", "the fine model's score of the drawn field"),
            Account("detail", "bound", "the draw of what the observation does not determine"),
        ]

    def _scored_values(
        self, density: FactorisedDensity, data: Tensor, static: StaticFields
    ) -> Tensor:
        self.problem.require_observable(data)
        return data

    def _draw_terms(self, density: FactorisedDensity, data: Tensor, static: StaticFields) -> Tensor:
        data = self.problem.bounds.snap(data)
        y = density.denoise(data, static)
        x = density.refine(y, static)
        detail = density.detail_log_prob(x, static)
        if self.prior is None:
            prior = density.observation_log_prob(y, static) + detail
        else:
            prior = self._prior_log_density(self.prior, x)
        return torch.stack([prior, density.denoising_log_weight(y, data, static) - detail])

    def _prior_log_density(self, prior: FieldModel, x: Tensor) -> Tensor:
        problem = self.problem
        rows = x.cpu().numpy().reshape(len(x), 1, *problem.geometry.fine.observation_shape)
        scores = torch.from_numpy(prior._row_scores(rows, Placement(on_training_grid=False), 1)).to(
            x.device
        )
        # The probabilities of a lattice's cells are a density that is flat within each.
        return scores - problem.bounds.is_continuous(x).sum((1, 2, 3)) * math.log(
            problem.column.step or 1
        )

    def _notes(self, data: Tensor) -> list[str]:
        return [NOT_IDENTIFIED]


def _format_values(count: int) -> str:
    return "1 value" if count == 1 else f"{count:,} values"
