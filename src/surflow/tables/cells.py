"""`Cells`: the one source of a table model's answers about a cell, given the cells that are known.

Rows are (rows, modelled + given columns) matrices, in which NaN is an unknown cell.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from surflow.conditionals.autoregressive.density import AutoregressiveTable
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.masked.joining import Answer, join_rows
from surflow.conditionals.masked.table import MaskedTable
from surflow.conditionals.rules import RuleSet
from surflow.core.interfaces import Density
from surflow.kernels.dispatch import job_of

from .impute import impute
from .joint import (
    asks_for_own,
    joint_conditional,
    own_conditional,
    proposed_conditional,
    split_row,
    with_given_drawn,
)

JOINT_ROWS_AT_ONCE = 256  # each has a mixture of some hundred components


class Cells:
    """Gives and draws from the distribution of any modelled cell, given any others in its row.

    Args:
        table: the exact model, or the marginals of a flow.
        density: the joint, which may be the same.
        masked: the networks for any known cells. Without them, answers come from the joint.

    Attributes:
        codings: those of the modelled columns, and then those of the given ones.
        rules: those among the columns. Every answer keeps them.
        rows_at_once: the most rows to ask about in one call.
        source: which model answers, in words.
    """

    def __init__(
        self, table: AutoregressiveTable, density: Density, masked: MaskedTable | None
    ) -> None:
        self.table = table
        self.density = density
        self.masked = masked
        self.codings = [*table.codings, *(encoder.coding for encoder in table.given)]
        columns = [coding.column for coding in self.codings]
        self.rules = RuleSet(columns[: len(table.codings)], columns[len(table.codings) :])
        assert table.rows_at_once
        if masked is None:
            self.rows_at_once = min(JOINT_ROWS_AT_ONCE, table.rows_at_once)
            self.source = "the joint model"
        else:
            self.rows_at_once = min(masked.rows_at_once, table.rows_at_once)
            self.source = "the networks for any known cells"
            if len(table.codings) == 1:
                self.source = "the joint model, and for incomplete rows " + self.source

    def job(self, rows: int) -> AbstractContextManager[None]:
        """A context for work on so many rows. Only the exact model's references are quick."""
        is_exact = self.density is self.table
        return job_of(rows * len(self.codings)) if is_exact else nullcontext()

    @torch.no_grad()
    def conditional(self, j: int, x: Tensor) -> Conditional:
        """Column j's distribution given each row's other known cells, with no missing outcome."""
        masked = self.masked
        if masked is None:
            return self._answer(j, x, lambda rows: self._from_joint(j, x[rows]))
        return self._answer(j, x, lambda rows: masked.conditional(j, masked.read(x[rows])))

    def conditionals(self, x: Tensor) -> Iterator[Conditional]:
        """`conditional` for each modelled column in turn, with one Gaussian solve for them all."""
        masked = self.masked
        if masked is None:
            yield from (self.conditional(j, x) for j in range(len(self.table.codings)))
            return
        evidence = masked.read(x)
        answers = masked.gaussian_answers(evidence)

        @torch.no_grad()
        def conditional(j: int) -> Conditional:
            return self._answer(
                j, x, lambda rows: masked.conditional(j, evidence, rows, answers[j])
            )

        yield from map(conditional, range(len(answers)))

    def _answer(self, j: int, x: Tensor, usual: Answer) -> Conditional:
        """Column j's distribution within the rules.

        It is the likelihood's own factor in rows that ask for just that, unless that is worse.
        `usual` answers for the other rows, at the positions that it is given.
        """
        is_better = self.density is self.table if self.masked is None else self.masked.defers[j]
        is_own = x.new_zeros(len(x), dtype=torch.bool)
        if is_better:
            is_own = asks_for_own(self.table, j, x)
        joined = join_rows(is_own, lambda rows: own_conditional(self.table, j, x[rows]), usual)
        return self.rules.restrict(joined, j, x)

    def _from_joint(self, j: int, x: Tensor) -> Conditional:
        unknown = x.isnan()
        unknown[:, j] = False
        return join_rows(
            unknown.any(1),
            lambda rows: proposed_conditional(self.table, self.density, self.rules, j, x[rows]),
            lambda rows: joint_conditional(self.table, self.density, j, x[rows]),
        )

    @torch.no_grad()
    def impute(self, x: Tensor, n: int, k: int) -> tuple[Tensor, Tensor]:
        """Complete each row's modelled cells n times. What the rules determine is solved first.

        Args:
            x: (rows, modelled + given columns).
            n: the number of completions.
            k: the number of proposals for each row, in a model that has only its joint. Otherwise
                it is the most attempts at a row in which the rules leave a later cell no value.

        Returns:
            The completions, (n, rows, modelled columns), and the effective sample size of each row
            that had a gap to draw. Direct draws need no weights, so for them it is k.
        """
        if self.rules and len(x):
            x = torch.cat([self.rules.solve(piece) for piece in x.split(self.rows_at_once)])
        modelled, context = split_row(self.table, x)
        if self.masked is None:
            return impute(self.table, self.density, self.rules, modelled, context, n, k)
        incomplete = modelled.isnan().any(1).nonzero()[:, 0]
        completions = modelled.repeat(n, 1, 1)
        for places in self._in_pieces(n * len(incomplete), x):
            rows = incomplete[places // n]
            drawn = self._draw_within_rules(self.masked, x[rows], k)
            completions[places % n, rows], _ = split_row(self.table, drawn)
        return completions, x.new_full((len(incomplete),), k)

    @torch.no_grad()
    def sample(self, x: Tensor, n: int, k: int) -> tuple[Tensor, Tensor]:
        """Like `impute`, but (rows × n, modelled columns) with proposals of its own for each."""
        drawn = x.new_empty(n * len(x), len(self.table.codings))
        effective = []
        for places in self._in_pieces(len(drawn), x):
            rows = x[places // n]
            if self.masked is None:
                rows = with_given_drawn(self.table, rows)
            (drawn[places],), sizes = self.impute(rows, 1, k)
            effective.append(sizes)
        return drawn, torch.cat([x.new_empty(0), *effective])

    def _in_pieces(self, count: int, like: Tensor) -> Iterator[Tensor]:
        """The numbers under `count`, as many at a time as there is room for rows."""
        for start in range(0, count, self.rows_at_once):
            yield torch.arange(start, min(start + self.rows_at_once, count), device=like.device)

    def _draw_within_rules(self, masked: MaskedTable, x: Tensor, attempts: int) -> Tensor:
        """Rules that share unknown cells can lead a row to a dead end. It is then drawn again."""
        drawn = self._draw(masked, x)
        rows = self.rules.broken(drawn).nonzero()[:, 0]
        rows = rows[~self.rules.broken(x[rows])]  # no draw could mend those
        for _ in range(attempts - 1):
            if not len(rows):
                break
            drawn[rows] = self._draw(masked, x[rows])
            rows = rows[self.rules.broken(drawn[rows])]
        return drawn

    def _draw(self, masked: MaskedTable, x: Tensor) -> Tensor:
        """Draw the unknown modelled cells one after another, each then counting as known."""
        x = x.clone()
        evidence = masked.read(x)

        def draw_column(j: int, rows: Tensor) -> None:
            def from_networks(some: Tensor) -> Conditional:
                return masked.conditional(j, evidence, rows[some])

            values = self._answer(j, x[rows], from_networks).sample()
            x[rows, j] = values
            masked.reveal(evidence, j, masked.inputs[j].encode(values), rows)

        for j in self.table.order:
            unknown = x[:, j].isnan().nonzero()[:, 0]
            if len(unknown):
                draw_column(j, unknown)
        return x
