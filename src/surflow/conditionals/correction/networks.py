"""The networks that correct a Gaussian answer for a cell into its column's own distribution."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from surflow.conditionals.autoregressive.constants import TableConstants
from surflow.conditionals.autoregressive.factors import (
    MIN_MARGINAL_WEIGHT,
    Factors,
    NumericFactors,
    OutcomeFactors,
    Size,
)
from surflow.conditionals.column.axis import Cell
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.column.mixture import FAR, Mixture, scale_cells
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.core.modules import ModuleList
from surflow.training import Rows, Task

from .features import UNITS, CellFeatures


class Start(NamedTuple):
    """The point from which a mixture is measured, and its unit. Both are (views, rows)."""

    centres: Tensor
    spreads: Tensor

    @classmethod
    def of(cls, features: CellFeatures, means: Tensor, deviations: Tensor) -> "Start":
        """From a Gaussian answer for the first two of a cell's features."""
        if features.circular:
            cosine, sine = means
            turns = torch.atan2(sine, cosine) / (2 * math.pi)
            height = features.coding.marginal.height(turns % 1) - (turns < 0).to(turns)
            return cls(torch.stack([turns, height]), torch.ones_like(means))
        units = means.new_tensor(UNITS)[:, None]
        return cls(means * units, (deviations * units).expand_as(means))


class Examples(NamedTuple):
    """Known cells of one column or of alike ones, as the networks are scored on them.

    Attributes:
        codes: (rows,) their outcomes.
        cells: (rows, 3, views) edges and widths, measured from the start in its units.
        log_stretch: (rows,) as `scale_cells` gives it.
    """

    codes: Tensor
    cells: Tensor
    log_stretch: Tensor

    @classmethod
    def of(
        cls, features: CellFeatures, x: Tensor, leave_one_out: Tensor, start: Start
    ) -> "Examples":
        coding = features.coding
        codes = coding.outcomes.classify(x)
        if not features.has_numbers:
            return cls(codes, x.new_zeros(len(x), 0), torch.zeros_like(x))
        lower, upper, log_width = coding.views(x, codes, leave_one_out).cells
        measured = Cell(lower - start.centres, upper - start.centres, log_width)
        cells, log_stretch = scale_cells(measured, start.spreads, bool(coding.column.step))
        return cls(codes, cells.clamp(-FAR, FAR).movedim(-1, 0), log_stretch)


class CellNetworks(nn.Module):
    """For each group of alike columns, networks for the outcome and for the ordinary numbers.

    Args:
        groups: the features of the columns in each group. The first has the most outcomes.
        reads: for each group, the positions of its networks' inputs in a row of all the inputs.
        size: that of each factor.
        components: those of each mixture.
        with_missing: whether a missing value is one of the outcomes.
        constants: the other numbers that shape the networks.
    """

    factors: ModuleList[Factors]
    _like: Tensor  # has the networks' dtype and device

    def __init__(
        self,
        groups: Sequence[Sequence[CellFeatures]],
        reads: Sequence[Sequence[int]],
        size: Size,
        components: int,
        with_missing: bool,
        constants: TableConstants,
    ) -> None:
        super().__init__()
        self.groups = groups
        self.with_missing = with_missing
        self.reads = [list(own)[: constants.max_inputs] for own in reads]
        outcomes = [first.coding.outcomes for first, *_ in groups]
        self.counts = [own.learned if with_missing else own.missing for own in outcomes]

        shapes: dict[tuple[str, int], list[int]] = defaultdict(list)
        for group, (first, *_) in enumerate(groups):
            if self.counts[group] > 1:
                shapes["outcomes", math.ceil(self.counts[group] / constants.padding)].append(group)
            if first.has_numbers:
                shapes["numbers", first.circular].append(group)
        self.factors = ModuleList()
        for (kind, variant), members in shapes.items():
            visible = [len(self.reads[group]) for group in members]
            factors: Factors
            if kind == "numbers":
                count = min(components, constants.circular_components) if variant else components
                factors = NumericFactors(members, visible, size, count, bool(variant), constants)
            else:
                narrow = size._replace(hidden=min(size.hidden, constants.outcome_hidden))
                counts = [self.counts[group] for group in members]
                factors = OutcomeFactors(members, visible, narrow, counts, constants)
            padded = [(self.reads[g] + [0] * factors.inputs)[: factors.inputs] for g in members]
            chosen = torch.tensor(padded).int().repeat_interleave(size.members, 0)
            factors.register_buffer("chosen", chosen, persistent=False)
            self.factors.append(factors)
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def conditional(
        self,
        group: int,
        features: CellFeatures,
        inputs: Tensor,
        start: Start,
        reach: Tensor | None,
        marginal_weight: float = MIN_MARGINAL_WEIGHT,
    ) -> Conditional:
        """The distribution of one of a group's columns, from its own (rows, inputs).

        The marginal's weight only limits what a wild value costs. In a path it would be a jump.
        """
        coding = features.coding
        count = coding.outcomes.learned if self.with_missing else coding.outcomes.missing
        frequencies = coding.log_frequencies[:count].softmax(0)[:, None]
        probabilities = frequencies.expand(-1, len(inputs))
        mixture = None
        for factors in self.factors:
            if group not in factors.columns:
                continue
            networks = torch.arange(factors.members, device=inputs.device)
            networks += factors.columns.index(group) * factors.members
            padded = nn.functional.pad(inputs, (0, factors.inputs - inputs.shape[1]))
            padded = padded.to(self._like.dtype).contiguous()
            if isinstance(factors, OutcomeFactors):
                members = factors.log_probabilities(networks, padded)[:, : len(frequencies)]
                ensemble = members.double().softmax(1).mean(0)
                probabilities = ensemble.lerp(frequencies, marginal_weight)
            elif isinstance(factors, NumericFactors):
                parameters = factors.mixture_parameters(networks, padded)
                mixture = Mixture.from_parameters(parameters, *start)
        if mixture is None:
            return Conditional(coding, probabilities)
        return Conditional(coding, probabilities, mixture, marginal_weight, reach)

    # Training

    def rows(self, inputs: Tensor, examples: Sequence[Examples], weights: Tensor) -> list[Rows]:
        """The rows of each task, from (rows, all inputs) and an example of each group in each."""
        dtype = self._like.dtype
        inputs = inputs.to(dtype)
        rows = []
        for factors in self.factors:
            targets = []
            for group in factors.columns:
                codes, cells, log_stretch = examples[group]
                if isinstance(factors, NumericFactors):
                    targets.append([cells.to(dtype), log_stretch, (codes == NUMERIC).to(dtype)])
                else:
                    learnt = codes.clamp(0, self.counts[group] - 1)
                    targets.append([learnt, (learnt == codes).to(dtype)])
            stacked = (torch.stack(same, 1) for same in zip(*targets, strict=True))
            rows.append(Rows((inputs, *stacked), weights))
        return rows

    @torch.no_grad()
    def tasks(self, training: Sequence[Rows], held_out: Sequence[Rows]) -> list[Task]:
        """Start the networks at the columns' frequencies and best views, and give their tasks."""
        tasks = []
        for factors, rows, held in zip(self.factors, training, held_out, strict=True):
            codings = [self.groups[group][0].coding for group in factors.columns]
            if isinstance(factors, OutcomeFactors):
                for prior, coding, group in zip(
                    factors.prior, codings, factors.columns, strict=True
                ):
                    prior[: self.counts[group], 0] = coding.log_frequencies[: self.counts[group]]
            elif isinstance(factors, NumericFactors):
                some = rows.subset(slice(None, None, 1 + len(rows) // 4000)).contiguous()
                factors.weigh_views(some.x, some.tensors[1:], some.weights)
            names = []
            for coding in codings:
                names += [f"column {coding.column.name!r}"] * factors.members
            share = 1 / factors.members
            tasks.append(Task(factors, type(factors).log_prob, rows, held, names, share))
        return tasks
