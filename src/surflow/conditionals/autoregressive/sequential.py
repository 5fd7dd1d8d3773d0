"""What goes through a table's columns one at a time: sampling, normal scores, and the rules."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from surflow.conditionals.column.cdf import RESERVE_MASS, ConditionalCDF
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.column.restricted import Restricted
from surflow.conditionals.rules import RuleSet
from surflow.core.modules import ModuleList
from surflow.core.randomness import uniform_like

from .encoder import Encoder

REDRAWS = 30  # at most, of a row that met a dead end


class Autoregressive(Protocol):
    """What these functions need of `AutoregressiveTable`."""

    order: list[int]
    encoders: ModuleList[Encoder]
    rules: RuleSet

    def allocate_features(self, batch: Sequence[int], context: Tensor | None) -> Tensor: ...

    def conditional(
        self, j: int, features: Tensor, precise: bool = False, to_sample: bool = False
    ) -> Conditional: ...


def sample(
    table: Autoregressive, batch: Sequence[int], context: Tensor | None, missing: bool
) -> Tensor:
    """Draw (rows, columns) by ancestral sampling. Without `missing`, every cell gets a value.

    Rules that share columns can leave no value for a later one. Such a row is drawn again.
    """
    x, stuck = _draw(table, batch, context, missing)
    if not stuck.any():
        return x
    rows = stuck.nonzero()[:, 0]
    if context is not None:
        context = context.expand(*batch, -1).reshape(len(x), -1)
        nothing_drawn = torch.cat([torch.full_like(x[rows], torch.nan), context[rows]], 1)
        rows = rows[~table.rules.broken(nothing_drawn)]  # no draw could mend those
    for _ in range(REDRAWS):
        if not len(rows):
            break
        given = None if context is None else context[rows]
        x[rows], stuck = _draw(table, rows.shape, given, missing)
        rows = rows[stuck]
    return x


def _draw(
    table: Autoregressive, batch: Sequence[int], context: Tensor | None, missing: bool
) -> tuple[Tensor, Tensor]:
    """Draw (rows, columns), and mark the rows in which the rules left some cell no value."""
    stuck = []

    def draw(j: int, conditional: Conditional) -> Tensor:
        if not missing:
            conditional.exclude_missing()
        if isinstance(conditional, Restricted):
            stuck.append(conditional.stuck)
        return conditional.sample()

    x = _each_column(table, batch, context, draw, precise=False)
    return x, torch.stack([x.new_zeros(len(x), dtype=torch.bool), *stuck]).any(0)


def gaussianize(table: Autoregressive, x: Tensor, context: Tensor | None, missing: bool) -> Tensor:
    """The normal scores of (rows, columns) values: zⱼ = Φ⁻¹(F(xⱼ | the columns before it)).

    With `missing`, F gives a missing value an interval at the median, as wide as its probability.
    Without it, F is conditional on the value being present, and NaN stays NaN. A value that rules
    determine has all of F, so its score is a fresh normal draw.
    """
    z = torch.empty_like(x)

    def score(j: int, conditional: Conditional) -> Tensor:
        values = x[:, j].contiguous()
        cdf = ConditionalCDF(conditional, missing=missing)
        z[:, j] = cdf.normal_score(values)
        if isinstance(conditional, Restricted) and conditional.coding.outcomes.numeric:
            z[:, j] = _spread_points(cdf, conditional, values, z[:, j])
        return values

    _each_column(table, x.shape[:-1], context, score, precise=True)
    return z


def _spread_points(cdf: ConditionalCDF, conditional: Restricted, x: Tensor, z: Tensor) -> Tensor:
    """The scores z, with a draw among all those that give x wherever the rules determine it."""
    region = conditional.region
    is_determined = region.is_point & region.contains(conditional.coding.column, x)
    if not is_determined.any():
        return z
    share = uniform_like(x) * (1 - 2e-6) + 1e-6
    # Only a missing value takes scores away from it. They lie on one side of z.
    is_gap = cdf.codes == cdf.outcomes.missing
    gap_start = cdf.beside_jumps[0, is_gap][0]
    gap = cdf.masses[is_gap][0]
    level = share * (1 - gap)
    level = level + gap * (level > gap_start)
    return torch.where(is_determined, torch.special.ndtri(level), z)


def degaussianize(
    table: Autoregressive, z: Tensor, context: Tensor | None, missing: bool
) -> Tensor:
    """The rows that have these normal scores: the inverse of `gaussianize`."""

    def invert(j: int, conditional: Conditional) -> Tensor:
        values = ConditionalCDF(conditional, missing=missing).value(z[:, j].nan_to_num(0))
        return values.masked_fill(z[:, j].isnan(), torch.nan)

    return _each_column(table, z.shape[:-1], context, invert, precise=True)


def within_rules(
    table: Autoregressive, terms: list[Tensor], x: Tensor, context: Tensor | None, features: Tensor
) -> list[Tensor]:
    """Each column's (rows,) terms, renormalised to what the rules and the earlier columns allow.

    Args:
        terms: the scores of x without the rules.
        x: (*batch, columns) values.
        features: (features, rows) those of x and the context.
    """
    if not table.rules:
        return terms
    known = _nothing_known(table, x.shape[:-1], context, features)
    rows = x.reshape(len(known), len(terms))
    restricted = list(terms)
    for j in table.order:
        if j in table.rules.members:
            with torch.no_grad():
                conditional = table.rules.restrict(table.conditional(j, features), j, known)
                assert isinstance(conditional, Restricted)
                known[:, j] = rows[:, j]
                score = conditional.rescore(rows[:, j].contiguous(), terms[j])
            # Gradients are those of the conditional before it was restricted.
            restricted[j] = score + (terms[j] - terms[j].detach()).nan_to_num(0)
    return restricted


def _each_column(
    table: Autoregressive,
    batch: Sequence[int],
    context: Tensor | None,
    values_of: Callable[[int, Conditional], Tensor],
    precise: bool,
) -> Tensor:
    """Build (rows, columns), with each column's values from its distribution given those before.

    `precise` is for normal scores, which need float64, and a place for values that break a rule.
    """
    features = table.allocate_features(batch, context)
    known = _nothing_known(table, batch, context, features)
    leak = RESERVE_MASS if precise else 0.0
    for j in table.order:
        conditional = table.rules.restrict(
            table.conditional(j, features, precise, to_sample=not precise), j, known, leak
        )
        values = values_of(j, conditional)
        known[:, j] = values
        table.encoders[j].encode(values, features)  # for the later columns to read
    return known[:, : len(table.order)].contiguous()


def _nothing_known(
    table: Autoregressive, batch: Sequence[int], context: Tensor | None, features: Tensor
) -> Tensor:
    """(rows, modelled + given columns) with only the given ones filled, and each contiguous."""
    rows = features.shape[1]
    columns = features.new_full((len(table.order), rows), torch.nan)
    if context is None:
        return columns.T
    given = context.expand(*batch, -1).reshape(rows, context.shape[-1])
    return torch.cat([columns, given.T]).T
