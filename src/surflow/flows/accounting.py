"""Computing a flow's ledger: its mean score, and the mean of each term in it.

With k draws for a row, each term is averaged under the draws' normalised importance weights. One
more term holds the entropy of those weights minus log k, so that the terms add up to the score.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from surflow.core.importance import Weighed, merged, weigh
from surflow.core.interfaces import Account
from surflow.core.ledger import Ledger, Term
from surflow.core.randomness import random_permutation

from .chunking import draw_chunks, row_chunks
from .protocol import FlowLike

# The work spent on estimating what the noise costs, in coordinates and in rows.
COST_VALUES = 2**18
MIN_COST_ROWS = 8
MAX_COST_ROWS = 1000


def flow_ledger(flow: FlowLike, x: Tensor, context: Tensor | None, k: int) -> tuple[Ledger, Tensor]:
    """Compute the ledger and the scores of (rows, *space.shape), with k draws for each."""
    chunks = (_weigh_draws(flow, rows, given, k) for rows, given in row_chunks(flow, x, context, k))
    ledger, scores = ledger_of(flow.accounts, chunks, k, flow.space.measure, flow.space.size)
    ledger = replace(ledger, lattice=flow.space.lattice, scheme=flow._schemes)
    leak = flow.leak(context)
    if leak:
        ledger = ledger._as_bound(f"It is a bound because {leak}")
    return ledger, scores


def ledger_of(
    accounts: list[Account],
    chunks: Iterable[tuple[Weighed, Tensor]],
    k: int,
    measure: str,
    size: float,
) -> tuple[Ledger, Tensor]:
    """Average the terms of rows that come in chunks, and give each row's score too.

    Args:
        accounts: the heading of each term.
        chunks: for the rows of each, their k draws combined, and their mean score from one draw.
        k: the draws for each row.
        measure: "mass", "density" or "mixed".
        size: the number of values in a row, for bits per dimension.
    """
    chunk_scores = []
    sums = torch.zeros(len(accounts) + 3, dtype=torch.float64)
    for weighed, single in chunks:
        extras = torch.stack([weighed.entropy - math.log(k), weighed.effective_number, single])
        sums += torch.cat([weighed.terms, extras]).sum(1).cpu()
        chunk_scores.append(weighed.log_sum - math.log(k))
    scores = torch.cat(chunk_scores)
    rows = len(scores)
    *values, weights_term, effective_size, one_draw_score = (sums / rows).tolist()

    terms = [
        Term(account.name, value, account.status, account.reason)
        for account, value in zip(accounts, values, strict=True)
    ]
    if k > 1:
        terms.append(Term("weights", weights_term, "bound", "their entropy, minus log k"))
    mean = scores.mean().item()
    ledger = Ledger(
        rows=rows,
        mean_log_likelihood=mean,
        standard_error=scores.std().item() / math.sqrt(rows) if rows > 1 else math.nan,
        status="exact" if all(account.status == "exact" for account in accounts) else "bound",
        measure=measure,
        terms=tuple(terms),
        k=k,
        effective_sample_size=effective_size,
        gain=mean - one_draw_score if k > 1 else 0.0,
        bits_per_dimension=-mean / (size * math.log(2)) if measure == "mass" else None,
    )
    return ledger, scores


def _weigh_draws(
    flow: FlowLike, x: Tensor, context: Tensor | None, k: int
) -> tuple[Weighed, Tensor]:
    """Return each row's k draws combined, and its mean score from one draw."""
    single = x.new_zeros(len(x), dtype=torch.float64)

    def weigh_chunk(draws: int) -> Weighed:
        terms = flow.terms(x.expand(draws, *x.shape), context).double()
        single.add_(terms.sum((0, 1)) / k)
        return weigh(terms)

    return merged(map(weigh_chunk, draw_chunks(flow, x, k))), single


def noise_cost(flow: FlowLike, x: Tensor, context: Tensor | None, k: int) -> float:
    """Estimate the gap between the bound from k draws and the true log-likelihood.

    Some rows get g groups of k draws. If the gap shrinks like 1/k, pooling the groups closes the
    share 1 - 1/g of it. It shrinks no faster than that, so this errs low where the importance
    weights are uneven.
    """
    groups = 16 if k <= 4 else 4
    values_per_row = groups * k * flow.space.size * flow.base.passes
    count = min(max(COST_VALUES // values_per_row, MIN_COST_ROWS), MAX_COST_ROWS)
    chosen = random_permutation(len(x))[:count]
    if context is not None:
        context = context[chosen]
    gains = []
    for rows, given in row_chunks(flow, x[chosen], context, groups * k):
        scores = flow.log_prob(rows.expand(groups, *rows.shape), given, k=k).double()
        pooled = scores.logsumexp(0) - math.log(groups)
        gains.append(pooled - scores.mean(0))
    return torch.cat(gains).nanmean().item() * groups / (groups - 1)
