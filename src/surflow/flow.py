"""A flow: layers that lead from a data space to a base density."""

import math
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from . import modelfile
from .core import Account, Density, Layer, build_once, require_count, seeded
from .errors import SurflowError
from .ledger import Ledger, Term
from .registry import register
from .spaces import Real, Space

CHUNK_VALUES = 2**17  # coordinates handled at once when no gradient is kept, so that memory stays flat


@register("Flow")
class Flow(Density):
    """score(x) = log base(z) + Σ terms, where the layers encode x to z in turn.

    The space is passed through the layers at once, so they need no sizes and a mismatch fails here.

    >>> from surflow import densities, spaces
    >>> round(Flow(spaces.Real(2), [], densities.Normal()).log_prob(torch.zeros(2)).item(), 3)
    -1.838

    Args:
        context: the number of features to condition on, or their space.
    """

    layers: Any  # a ModuleList of Layer
    _like: Tensor

    def __init__(
        self, space: Space, layers: Sequence[Layer], base: Density, context: int | Space | None = None
    ) -> None:
        super().__init__()
        self.space = space
        self.context = (Real(context) if context else None) if isinstance(context, int) else context
        self.layers, self.base = nn.ModuleList(layers), base
        self.register_buffer("_like", torch.empty(0), persistent=False)  # follows .to() and .double()
        for position, layer in enumerate(layers, 1):
            space = _built(layer, Layer, f"layer {position}", space, self.context)
        _built(base, Density, "the base", space, self.context)
        self.latent = space

    def build(self, space: Space, context: Space | None) -> None:
        if space != self.space or self.context not in (None, context):
            raise SurflowError(
                f"it is a flow on {self.space} with context {self.context}, "
                f"but here the space is {space} and the context {context}."
            )

    @property
    def accounts(self) -> list[Account]:
        layers = [
            Account(f"{position} {type(layer).__name__}", layer.status, layer.reason)
            for position, layer in enumerate(self.layers, 1)
        ]
        return layers + self.base.accounts

    def encode(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The latent, and the sum of the layers' terms."""
        z, terms = self._through_layers(*self._checked(x, context))
        return z, sum(terms, z.new_zeros(z.shape[: -len(self.latent.shape)]))

    def decode(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        z, context = self._checked(z, context, self.latent)
        for layer in reversed(self.layers):
            z = layer.decode(z, context)
        return z

    def terms(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        x, context = self._checked(x, context)
        x, outside = self.space.restrict(x)
        z, terms = self._through_layers(x, context)
        stacked = torch.stack(torch.broadcast_tensors(*terms, *self.base.terms(z, context)))
        if outside is None:
            return stacked
        return torch.cat([stacked[:1].masked_fill(outside, -math.inf), stacked[1:]])

    def log_prob(self, x: Tensor, context: Tensor | None = None, *, k: int = 1, seed: int | None = None) -> Tensor:
        """The score of each observation, in nats. A bound tightens with k importance samples."""
        k = self._draws(k)
        with seeded(seed):
            if k == 1:
                return self.terms(x, context).sum(0)
            x, context = self._checked(x, context)
            return self.terms(x.expand(k, *x.shape), context).sum(0).logsumexp(0) - math.log(k)

    @torch.no_grad()
    def ledger(self, x: Tensor, context: Tensor | None = None, *, k: int = 1, seed: int | None = None) -> Ledger:
        """The mean score, divided among the layers and the base."""
        k = self._draws(k)
        accounts, scores = self.accounts, []
        sums = torch.zeros(len(accounts) + 3, dtype=torch.float64)
        with seeded(seed):
            for rows, given in self.chunks(x, context, k):
                terms = self.terms(rows.expand(k, *rows.shape), given).double()
                draws = terms.sum(0)
                # An impossible row has no best draw, and a draw of weight zero adds nothing.
                weights = draws.softmax(0).nan_to_num(1 / k)
                shares = (weights * terms.masked_fill(weights == 0, 0)).sum(1)
                spread = torch.special.entr(weights).sum(0) - math.log(k)
                extras = torch.stack([spread, 1 / weights.square().sum(0), draws.mean(0)])
                sums += torch.cat([shares, extras]).sum(1).cpu()
                scores.append(draws.logsumexp(0) - math.log(k))
        score = torch.cat(scores)
        if not len(score):
            raise SurflowError("A ledger needs at least one row.")
        *values, weighting, effective, single = (sums / len(score)).tolist()
        rows_of_ledger = [Term(a.name, v, a.status, a.reason) for a, v in zip(accounts, values, strict=True)]
        if k > 1:
            rows_of_ledger.append(Term("weights", weighting, "bound", "their entropy, minus log k"))
        mean = score.mean().item()
        return Ledger(
            rows=len(score),
            mean_log_likelihood=mean,
            standard_error=score.std().item() / math.sqrt(len(score)) if len(score) > 1 else math.nan,
            status=self.status,
            measure=self.space.measure,
            terms=tuple(rows_of_ledger),
            k=k,
            effective_sample_size=effective,
            gain=mean - single if k > 1 else 0.0,
        )

    def sample(self, n: int | tuple[int, ...], context: Tensor | None = None, *, seed: int | None = None) -> Tensor:
        """Draws of shape (n, *context's batch axes, *space.shape). Gradients flow through them."""
        for size in n if isinstance(n, tuple) else (n,):
            require_count("The number of samples", size, 0)
        context = self._checked_context(context)
        with seeded(seed):
            return self.decode(self.base.sample(n, context), context)

    @torch.no_grad()
    def initialize(self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None) -> None:
        x, context = self._checked(x, context)
        if isinstance(self.space, Real) and not x.isfinite().all():
            raise SurflowError(f"Row {int((~x.isfinite()).nonzero()[0, 0])} holds NaN or infinity.")
        for layer in self.layers:
            layer.initialize(x, context, weights)
            x = layer.encode(x, context)[0]
        self.base.initialize(x, context, weights)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file that `surflow.load` opens."""
        modelfile.save(self, path)

    def chunks(self, x: Tensor, context: Tensor | None, k: int = 1) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Rows and their contexts, in pieces small enough to draw k times each."""
        x, context = self._checked(x, context)
        size = max(1, CHUNK_VALUES // (self._draws(k) * self.space.size))
        pieces = x.reshape(-1, *self.space.shape).split(size)
        if context is None:
            return ((piece, None) for piece in pieces)
        context = context.expand(*x.shape[: -len(self.space.shape)], -1).reshape(-1, context.shape[-1])
        return zip(pieces, context.split(size), strict=True)

    def _through_layers(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        terms = []
        for layer in self.layers:
            x, term = layer.encode(x, context)
            terms.append(term)
        return x, terms

    def _draws(self, k: int) -> int:
        require_count("k", k, 1)
        return 1 if k == 1 or self.status == "exact" else k

    def _checked(
        self, x: Tensor, context: Tensor | None, space: Space | None = None
    ) -> tuple[Tensor, Tensor | None]:
        space = space or self.space
        x, context = self._cast("The data", x, space), self._checked_context(context)
        if context is None:
            return x, None
        batch = x.shape[: -len(space.shape)]
        try:
            return x.expand(*torch.broadcast_shapes(batch, context.shape[:-1]), *space.shape), context
        except RuntimeError:
            raise SurflowError(
                f"The context's batch shape {tuple(context.shape[:-1])} does not match the data's {tuple(batch)}."
            ) from None

    def _checked_context(self, context: Tensor | None) -> Tensor | None:
        if self.context is None:
            if context is not None and not hasattr(self, "_built_for"):  # a nested flow may ignore it
                raise SurflowError("This flow takes no context. Build it with context=FEATURES.")
            return None
        if context is None:
            raise SurflowError(f"This flow needs a context of {self.context.size} features.")
        return self._cast("The context", context, self.context)

    def _cast(self, what: str, x: Tensor, space: Space) -> Tensor:
        x = torch.as_tensor(x, device=self._like.device)
        if x.shape[-len(space.shape) :] != space.shape:
            raise SurflowError(f"{what} has shape {tuple(x.shape)}, but must end in {space.shape}.")
        return space.cast(x, self._like.dtype)


def _built(part: Any, kind: type, where: str, space: Space, context: Space | None) -> Any:
    try:
        if not isinstance(part, kind):
            raise SurflowError(f"it is not a {kind.__name__}.")
        return build_once(part, space, context)  # type: ignore[arg-type]
    except SurflowError as error:
        raise SurflowError(f"Cannot build {where} ({type(part).__name__}): {error}") from None
