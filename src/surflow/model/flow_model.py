"""Scoring and sampling for the models that wrap one `Flow`: those of tables and of arrays."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from surflow.common.types import Table
from surflow.flows.chunking import row_chunks
from surflow.flows.flow import Flow
from surflow.schema.inspection import Schema

from .base import Model

SHOWN_VALUES = 2**18  # a report's plots draw about this many values,
SHOWN_ROWS = (200, 10_000)  # within these limits on the rows

Sampler = Callable[[int | tuple[int, ...], Tensor | None], Tensor]


class FlowModel(Model[Table]):
    """A model whose density is one flow.

    A subclass turns the user's data into tensors x, (rows, *event), and a context, (rows, *given)
    or None. The methods here run the flow on them in chunks of bounded memory, and return float64
    arrays, which the subclass puts back in the user's container.
    """

    def __init__(self, schema: Schema, flow: Flow) -> None:
        super().__init__(schema)
        self._flow = flow

    def _log_prob_rows(self, x: Tensor, context: Tensor | None, k: int) -> np.ndarray:
        """Score each row with k importance samples. The result is (rows,)."""
        return self._in_chunks(partial(self._flow.log_prob, k=k), x, context, k)

    def _terms_of_rows(self, x: Tensor, context: Tensor | None) -> np.ndarray:
        """Divide each row's score into its terms. The result is (rows, terms)."""
        return self._in_chunks(lambda x, context: self._flow.terms(x, context).T, x, context)

    def _sample_rows(
        self, n: int, context: Tensor | None, sampler: Sampler | None = None
    ) -> np.ndarray:
        """Draw n rows, or n for each row of the context in turn. By default the flow draws them."""
        sample = sampler or self._flow.sample
        rows = n
        if context is not None:
            context = context.repeat_interleave(n, 0)
            rows = len(context)
        # A view of one byte with the result's shape sets the sizes of the chunks.
        placeholder = self._tensor(np.zeros(1, np.uint8)).expand(rows, *self._flow.space.shape)

        def draw(chunk: Tensor, context: Tensor | None) -> Tensor:
            return sample(len(chunk) if context is None else (), context)

        return self._in_chunks(draw, placeholder, context)

    def _job(self, rows: int) -> AbstractContextManager[None]:
        """A context for work on so many rows, which may choose not to compile kernels for it."""
        return nullcontext()

    @torch.no_grad()
    def _in_chunks(
        self,
        function: Callable[[Tensor, Tensor | None], Tensor],
        x: Tensor,
        context: Tensor | None,
        k: int = 1,
    ) -> np.ndarray:
        """Apply a function to chunks of rows that leave room for k draws each, and join them."""
        with self._job(len(x)):
            results = [function(*chunk) for chunk in row_chunks(self._flow, x, context, k)]
        return torch.cat(results).double().cpu().numpy()

    @property
    def _rows_shown(self) -> int:
        return int(np.clip(SHOWN_VALUES // self._flow.space.size, *SHOWN_ROWS))

    @property
    def _schemes(self) -> str | None:
        return self._flow._schemes

    @property
    def _term_names(self) -> list[str]:
        return [account.name for account in self._flow.accounts]
