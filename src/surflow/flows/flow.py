"""`Flow`: layers that lead from a space of data to a base density, and the score that they give.

The score itself is `Flow._score`. Around it, `inputs` checks arguments, `importance_sampling`
combines several draws of a bound, and `accounting` averages the terms into a ledger.
`@runs_layers` applies a method's `seed` argument, and turns off autocast.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.utils.parametrize import is_parametrized

from surflow.common.errors import SurflowError, SurflowWarning
from surflow.common.registry import register
from surflow.common.types import FilePath
from surflow.core import modelfile
from surflow.core.batches import without_repeats
from surflow.core.building import build_part, has_foreign_code
from surflow.core.importance import weigh
from surflow.core.interfaces import MAX_BRANCHES, Account, Density, Layer
from surflow.core.ledger import Ledger
from surflow.core.modules import ModuleList
from surflow.core.randomness import draw_with, seeded
from surflow.layers.fusion import find_stacks
from surflow.spaces import Space

from . import inputs
from .accounting import flow_ledger, noise_cost
from .distribution import FlowDistribution
from .environment import runs_layers
from .importance_sampling import importance_weighted_score
from .truncation import describe_leak


@register("Flow")
class Flow(Density):
    """A SurVAE flow: a normalizing flow whose layers may also be surjective or stochastic.

    The layers encode the data x to a latent z in turn, and each adds one term to the score:

        score(x) = log base(z) + Σ terms

    A bijection's term is log |det ∂z/∂x|. With bijections, inference surjections (`Drop`) and
    enumerated generative surjections (`Sum`), the score is log p(x), and `status` is "exact". If a
    layer draws z at random (`Draw`, `Stochastic`), the score's mean is a lower bound on log p(x),
    and `status` is "bound". In either case exp(score) is an unbiased estimate of p(x).

    The space is passed through the layers at once, so they need no sizes and a mismatch fails here.
    The layers and the base are then fixed. For other ones, build another flow.

    Args:
        space: the shape and support of one observation. It is None for a flow inside another, as
            its base, p or q, which then takes its space and context from there.
        layers: in order from the data to the base.
        base: the density of the last layer's output.
        context: the number of features to condition on, or their space.

    Attributes:
        latent: the space of the last layer's output.
        branches: the product of all its sums' numbers of preimages, nested flows included.
        sum_axes: how many of its own layers enumerate branches. Each adds a leading axis.
        chooses: whether a layer draws discrete values, which need a score-function gradient.
        pathwise: whether samples have a reparameterised gradient.

    Examples:
        >>> from surflow import densities, layers, spaces, splits
        >>> flow = Flow(spaces.Real(2), [], densities.Normal())
        >>> round(flow.log_prob(torch.zeros(2)).item(), 3)
        -1.838
        >>> half_normal = Flow(spaces.Positive(1), [layers.Sum(splits.Abs())], densities.Normal())
        >>> half_normal.status, round(half_normal.log_prob(torch.ones(1)).exp().item(), 3)
        ('exact', 0.484)

    References:
        Nielsen et al. (2020), SurVAE Flows: Surjections to Bridge the Gap between VAEs and Flows.
        <https://arxiv.org/abs/2007.02731>

        Papamakarios et al. (2021), Normalizing Flows for Probabilistic Modeling and Inference.
        <https://arxiv.org/abs/1912.02762>
    """

    _like: Tensor

    def __init__(
        self,
        space: Space | None,
        layers: Sequence[Layer],
        base: Density,
        context: int | Space | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(space, Space | None):
            raise SurflowError(
                f"A flow's first argument is a space such as spaces.Real(2), not {space!r}."
            )
        self.context = inputs.context_space(context)
        self.layers = ModuleList(layers)
        self.base = base
        self.spaces: list[Space] = []  # before each layer, and after the last
        self.nested = False  # whether it is part of another flow
        self.outer_context = self.context  # what that flow passes in, which this one may ignore
        self.inherits_context = space is None and context is None
        self._has_foreign_code = has_foreign_code(self)
        # An empty tensor that follows .to() and .double(), and so tells the dtype and the device.
        self.register_buffer("_like", torch.empty(0), persistent=False)
        if space is not None:
            self._assemble(space)

    # Scoring

    @runs_layers
    def log_prob(
        self, x: Tensor, context: Tensor | None = None, *, k: int = 1, seed: int | None = None
    ) -> Tensor:
        """Compute the score of each observation, in nats: log p(x), or a lower bound on it.

        A bound tightens with k importance samples, as log((1/k) Σ exp scoreᵢ). Its gradient is
        unbiased for any k, through discrete draws too.

        Args:
            x: observations of shape (*batch, *space.shape).
            context: for a conditional flow. Its batch axes broadcast against those of x.
            k: importance samples for each observation. An exact flow needs only one.
            seed: makes the draws of a bound repeatable.

        Returns:
            Scores of shape (*batch). A value outside the space scores -inf, and NaN scores NaN.

        References:
            Burda et al. (2016), Importance Weighted Autoencoders.
            <https://arxiv.org/abs/1509.00519>
        """
        k = inputs.checked_k(self, k)
        x, context = inputs.checked_data(self, x, context)
        # A sum's branches multiply the memory, so the outermost flow divides its rows into chunks.
        needs_chunks = self.branches > 1 and not self.nested
        if k > 1 or self.chooses or needs_chunks:
            return importance_weighted_score(self, x, context, k)
        return self._score(x, context)

    def _score(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Compute one draw of the score: the layers' terms plus the base's log density."""
        z, terms, penalty = self._encode_for_base(x, context)
        terms.append(self.base.log_prob(z, context))
        score = _stack(terms, penalty).sum(0)
        if self.sum_axes:  # p(x) is the sum over all branches, which lie along the first axes
            score = score.flatten(0, self.sum_axes - 1).logsumexp(0)
        return score

    def _encode_layers(
        self, x: Tensor, context: Tensor | None, each_layer: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """Pass x through the layers, and return the latent and the terms.

        Layers that are fused give one term between them, unless `each_layer` must have its own.
        """
        layers = list(self.layers)
        stacks = {stack.positions[0]: stack for stack in self._stacks}
        terms = []
        done = range(0)
        for position, layer in enumerate(layers):
            if position in done:
                continue
            x = self._cast_for(layer, position, x)
            stack = stacks.get(position)
            if stack and (fused := stack.encode(layers, x, context, each_layer)):
                x, fused_terms = fused
                terms += fused_terms
                done = stack.positions
                continue
            x, term = layer.encode(x, context)
            if term.ndim > len(self.spaces[position + 1].batch(x)):
                raise SurflowError(
                    f"Layer {position + 1} ({layer.name}) gave a term of shape "
                    f"{tuple(term.shape)}, but each observation has just one. "
                    "space.total sums over its coordinates."
                )
            terms.append(term.to(self._like.dtype))
        return x, terms

    def _encode_for_base(
        self, x: Tensor, context: Tensor | None, each_layer: bool = False
    ) -> tuple[Tensor, list[Tensor], Tensor | None]:
        """Return the latent, the layers' terms and, if the space has bounds, a penalty.

        An observation outside the space is moved inside, where the layers are defined. Its penalty
        is -inf, or NaN if it holds one. That of the others is 0.
        """
        # The k draws of a row stay views of one, so that a proposal's network reads it only once.
        _, distinct = without_repeats(x, self.space, context=None, context_space=None)
        inside, outside = self.space.restrict(distinct)
        if inside.ndim != x.ndim:  # the k copies were collapsed, so restore them
            inside = inside.expand_as(x)
        z, terms = self._encode_layers(inside, context, each_layer)
        z = self.latent.cast(z, self._like.dtype)
        if outside is None:
            return z, terms, None
        has_nan = self.space.total(x.isnan()) > 0
        impossible = torch.where(has_nan, math.nan, -math.inf).to(self._like)
        return z, terms, torch.where(outside, impossible, 0)

    def _cast_for(self, layer: Layer, position: int, x: Tensor) -> Tensor:
        """Keep values from a lattice in float64 until a layer needs them in its own dtype."""
        return x if layer.any_dtype else self.spaces[position].cast(x, self._like.dtype)

    @runs_layers
    def objective(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """Compute what training maximises, which has the mean of `log_prob` but may be cheaper.

        A diffusion base, for one, draws a single timestep here. Never report it as a score.

        Args:
            x: observations of shape (*batch, *space.shape).
            context: as for `log_prob`.
        """
        if self.sum_axes or self.chooses:
            return self.log_prob(x, context)
        x, context = inputs.checked_data(self, x, context)
        z, terms, penalty = self._encode_for_base(x, context)
        terms.append(self.base.objective(z, context))
        return _stack(terms, penalty).sum(0)

    # The score, term by term

    @runs_layers
    def terms(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """Compute the parts of one draw of the score: each layer's term, and then the base's.

        With a `Sum`, each term is its mean over the branches, weighted by their posterior
        probabilities. A last term holds the entropy of those, so that the terms still add up.

        Args:
            x: observations of shape (*batch, *space.shape).
            context: as for `log_prob`.

        Returns:
            A tensor of shape (terms, *batch), in the order of the ledger's rows.
        """
        x, context = inputs.checked_data(self, x, context)
        z, terms, penalty = self._encode_for_base(x, context, each_layer=True)
        terms.extend(self.base.terms(z, context))
        stacked = _stack(terms, penalty)
        if not self.sum_axes:
            return stacked
        branches = weigh(stacked.flatten(1, self.sum_axes))
        return torch.cat([branches.terms, branches.entropy[None]])

    @property
    def accounts(self) -> list[Account]:
        """The name, status and reason of each of `terms`."""
        accounts = [
            Account(f"{position} {layer.name}", layer.status, layer.reason)
            for position, layer in enumerate(self.layers, 1)
        ]
        accounts += self.base.accounts
        if self.sum_axes:
            accounts.append(Account("branches", "exact", "the entropy of their weights"))
        return accounts

    def ledger(
        self, x: Tensor, context: Tensor | None = None, *, k: int = 1, seed: int | None = None
    ) -> Ledger:
        """Compute the mean score, divided among the layers and the base.

        Args:
            x: observations of shape (*batch, *space.shape). The mean is over all batch axes.
            context: as for `log_prob`.
            k: importance samples for each observation, for a flow that gives a bound.
            seed: makes the draws of a bound repeatable.
        """
        ledger, _ = self._ledger_and_scores(x, context, k=k, seed=seed)
        return ledger

    @runs_layers
    @torch.no_grad()
    def _ledger_and_scores(
        self, x: Tensor, context: Tensor | None, *, k: int, seed: int | None = None
    ) -> tuple[Ledger, Tensor]:
        k = inputs.checked_k(self, k)
        x, context = inputs.checked_rows(self, x, context)
        if not len(x):
            raise SurflowError("A ledger needs at least one row.")
        ledger, scores = flow_ledger(self, x, context, k)
        if ledger.scheme:  # it dequantises, so estimate how far the bound lies under log p(x)
            ledger = replace(ledger, noise_cost=noise_cost(self, x, context, k))
        return ledger, scores

    @property
    def _schemes(self) -> str | None:
        """The names of the noise with which the flow and its parts dequantize."""
        names = (part.scheme for part in self.modules() if isinstance(part, Layer | Density))
        distinct = dict.fromkeys(name for name in names if name)
        return " and ".join(distinct) or None

    @torch.no_grad()
    def leak(self, context: Tensor | None) -> str | None:
        """Say how much mass a truncated sum leaves out, if that is enough to matter."""
        return describe_leak(self, context)

    # Between data and latents

    @runs_layers
    def encode(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Map data to latents, in the inference direction.

        Args:
            x: observations of shape (*batch, *space.shape).
            context: as for `log_prob`.

        Returns:
            The latent z, and the sum of the layers' terms, which for bijections is
                log |det ∂z/∂x|. Each `Sum` adds a first axis to both, for its branches.
        """
        x, context = inputs.checked_data(self, x, context)
        z, terms = self._encode_layers(x, context)
        return z, sum(terms, self._like.new_zeros(self.latent.batch(z)))

    @runs_layers
    def decode(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        """Map latents to data, in the generative direction. What `encode` dropped is drawn afresh.

        Args:
            z: latents of shape (*batch, *latent.shape).
            context: as for `log_prob`.
        """
        z, context = inputs.checked_latent(self, z, context)
        layers = list(self.layers)
        stacks = {stack.positions[-1]: stack for stack in self._stacks}
        done = range(0)
        for position, layer in reversed(list(enumerate(layers))):
            if position in done:
                continue
            z = self._cast_for(layer, position + 1, z)  # that space is the layer's output
            stack = stacks.get(position)
            if stack and (x := stack.decode(layers, z, context)) is not None:
                z = x
                done = stack.positions
            else:
                z = layer.decode(z, context)
        return self.space.cast(z, self._like.dtype)

    @runs_layers
    def sample(
        self, n: int | tuple[int, ...], context: Tensor | None = None, *, seed: int | None = None
    ) -> Tensor:
        """Draw from the base, and decode. Gradients flow through continuous samples.

        Args:
            n: the number of samples for each context, or the shape of their batch.
            context: for a conditional flow, of shape (*batch, *context.shape).
            seed: makes the samples repeatable.

        Returns:
            Samples of shape (*n, *batch, *space.shape).
        """
        shape, context = inputs.checked_sample_shape(self, n, context)
        return self.decode(self.base.sample(shape, context), context)

    @runs_layers
    def draw(
        self, n: int | tuple[int, ...], context: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draw samples with their scores, in a single pass where the layers allow it."""
        if self.sum_axes or not self.pathwise or self.status == "bound":
            return super().draw(n, context)
        shape, context = inputs.checked_sample_shape(self, n, context)
        x, score = self.base.draw(shape, context)
        # Counted from 1, so that spaces[position] is the layer's output.
        for position, layer in reversed(list(enumerate(self.layers, 1))):
            x, term = layer.generate(self._cast_for(layer, position, x), context)
            score = score + term.to(score.dtype)
        return self.space.cast(x, self._like.dtype), score

    def distribution(self, context: Tensor | None = None, *, k: int = 1) -> Distribution:
        """Wrap the flow as a `torch.distributions.Distribution`.

        Args:
            context: for a conditional flow. Its batch shape becomes the distribution's.
            k: importance samples for each `log_prob`, for a flow that gives a bound.
        """
        return FlowDistribution(self, inputs.checked_context(self, context), k)

    # Initializing and saving

    @runs_layers
    def initialize(
        self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None
    ) -> None:
        """Set the parameters from data, each layer's from the output of the one before it.

        This data-dependent initialization never happens as a side effect of scoring.

        Args:
            x: observations of shape (rows, *space.shape).
            context: for a conditional flow, of shape (rows, *context.shape).
            weights: of shape (rows,). By default the rows count equally.
        """
        parametrized = [name for name, part in self.named_modules() if is_parametrized(part)]
        if parametrized and not self.nested:
            message = (
                f"initialize cannot set the parametrized tensors of {', '.join(parametrized)}. "
                "Call it before registering parametrizations, and train with initialize=False."
            )
            warnings.warn(message, SurflowWarning, stacklevel=3)
        # Buffers made in inference mode could not take part in training.
        with torch.inference_mode(self._like.is_inference()), torch.no_grad():
            x, context = inputs.checked_data(self, x, context)
            self.space.require_members(x)
            x, _ = self.space.restrict(x)
            for position, layer in enumerate(self.layers):
                x = self._cast_for(layer, position, x)
                layer.initialize(x, context, weights)
                x = layer.typical_output(x, context, weights)
            self.base.initialize(self.latent.cast(x, self._like.dtype), context, weights)

    def save(self, path: FilePath) -> None:
        """Write a model file that `surflow.load` opens.

        Args:
            path: the file. Nothing is written unless it would load with the same scores.
        """
        self._require_assembled()
        modelfile.save(self, path, behaviour=Flow._fingerprint)

    @torch.no_grad()
    def _fingerprint(self) -> Tensor:
        """Score a few fixed points, by which a saved flow is compared with this one."""
        with seeded(0):
            x = _arbitrary_points(self.space)
            context = None if self.context is None else _arbitrary_points(self.context)
            return self.log_prob(x, context)

    # Building

    def build(self, space: Space, context: Space | None) -> None:
        """Take a place inside another flow, which offers this space and this context."""
        self.nested = True
        self.outer_context = context
        if self.inherits_context:
            self.context = context
        if not self.spaces:
            self._assemble(space)
        self._require_assembled()
        if space != self.space or self.context not in (None, context):
            raise SurflowError(
                f"it is a flow on {self.space} with context {self.context}, but here the space is "
                f"{space} and the context {context}. Give None as its space, and it takes both "
                "from here."
            )

    def _assemble(self, space: Space) -> None:
        """Build each layer on the output space of the one before it, and the base on the last."""
        self.space = space
        self.spaces = [space]
        self.branches = 1
        self._assembled = (*self.layers, self.base)
        for position, layer in enumerate(self.layers, 1):
            output = build_part(layer, Layer, f"layer {position}", self.spaces[-1], self.context)
            self.spaces.append(output)
            self._count_branches(layer, f"layer {position} ({layer.name})")
        self.latent = self.spaces[-1]
        self._stacks = find_stacks(list(self.layers))
        build_part(self.base, Density, "the base", self.latent, self.context)
        self._count_branches(self.base, "the base")

        self._has_foreign_code = has_foreign_code(self)  # building may have added parts
        self.sum_axes = sum(layer.branches > 1 for layer in self.layers)
        self.chooses = any(part.chooses for part in self.modules() if isinstance(part, Layer))
        self.pathwise = all(layer.pathwise for layer in self.layers) and self.base.pathwise

        # Training draws the mass into a truncated sum's range. Without parameters, nothing will.
        is_fixed = self.context is None and not list(self.parameters())
        leak = self.leak(None) if is_fixed else None
        if leak:
            raise SurflowError(f"Cannot build the flow: {leak}")

    def _count_branches(self, part: nn.Module, where: str) -> None:
        layers = (layer for layer in part.modules() if isinstance(layer, Layer))
        self.branches *= math.prod(layer.branches for layer in layers)
        if self.branches > MAX_BRANCHES:
            raise SurflowError(
                f"Cannot build {where}: with the sums before it, the flow has {self.branches:,} "
                f"branches, and the budget is {MAX_BRANCHES:,}. Use Draw in place of one Sum, "
                "which gives a bound."
            )

    def _require_assembled(self) -> None:
        """Refuse parts that were not built: spaces, branches and status hold for no others."""
        if not self.spaces:
            raise SurflowError(
                "This flow has no space yet. Give it one, or use it inside another flow."
            )
        changed = (*self.layers, self.base) != self._assembled
        if changed and not getattr(self, "_is_replica", False):  # DataParallel copies every part
            raise SurflowError(
                "This flow's layers or base were changed after it was built. Make a new one, as in "
                "Flow(flow.space, list(flow.layers), flow.base, flow.context). "
                "They keep their weights."
            )


def _stack(terms: list[Tensor], penalty: Tensor | None) -> Tensor:
    """Stack the terms to the shape (terms, *branches, *batch). The first takes any penalty."""
    if penalty is not None:
        terms = [terms[0] + penalty, *terms[1:]]
    return torch.stack(torch.broadcast_tensors(*terms))


def _arbitrary_points(space: Space) -> Tensor:
    noise = draw_with(torch.randn, 2, *space.shape, dtype=torch.float64)
    whole_numbers = noise.abs().round()  # a discrete space would move all of the noise to 0
    points, _ = space.restrict(torch.cat([noise, whole_numbers]))
    return points
