"""The table model's networks: small ones for each factor of the likelihood, run side by side.

A column has up to two factors: P(outcome) and p(x | numeric), each given the columns before it.
A factor has one or more networks, its members, whose distributions are averaged. Factors of one
shape are held together, so that one call of a kernel runs all their networks.

Networks are numbered factor by factor. An argument `networks` holds the numbers of those to run,
or is None for all of them.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor, nn

from surflow.conditionals.column.coding import VIEWS
from surflow.conditionals.column.mixture import starting_parameters, wrap_parameters
from surflow.core.randomness import draw_with
from surflow.core.stats import mixing_weights
from surflow.kernels.cells import log_cell_mass
from surflow.kernels.embeddings import Embedded, embedding_shapes
from surflow.kernels.networks import layer_shapes, run_networks
from surflow.training.holdout import FOLDS

from .constants import TableConstants

CACHED_OUTPUTS = 2**20  # as many as stay in the processor's cache
MIN_MARGINAL_WEIGHT = 1e-4  # limits what one wild row can cost


class Size(NamedTuple):
    hidden: int  # units in each hidden layer
    depth: int  # hidden layers
    members: int  # networks for each factor


class Embed(NamedTuple):
    """The inputs for which each network learns an embedding of its own.

    Attributes:
        numbers: for each learnt frequency, the input that it multiplies, in rising order.
        labels: for each feature that holds a label's position, the number of labels.
        deviations: those of the first frequencies, in cycles. The networks take them in turn.
    """

    numbers: Sequence[int] = ()
    labels: Mapping[int, int] = MappingProxyType({})
    deviations: Sequence[float] = (0.1,)


NO_EMBEDDINGS = Embed()


class Factors(nn.Module):
    """Networks that share no parameters. Each sees only the features before its own column.

    Args:
        columns: the position in the table of each factor's column.
        visible: how many features come before each factor's column.
        size: that of each factor's networks.
        bias: (outputs,) what every network gives before training.
        constants: those of the table.
        embed: the inputs that the networks embed.

    Attributes:
        weights: (networks, parameters). One row holds all of a network's parameters, so that
            choosing, updating or averaging it is one operation.
        visible: (networks,) how many inputs each reads.
        chosen: (networks, max_inputs) the features that each reads. It has no columns if every
            network can read all the features before its column.
        numbers, labels, starts: what the networks embed, as in `kernels.embeddings.Embedded`.
            Labels are positions among the features.
        marginal_weight: (factors,) the weight of the column's marginal, mixed into each factor.
    """

    visible: Tensor
    chosen: Tensor
    numbers: Tensor
    labels: Tensor
    starts: Tensor
    marginal_weight: Tensor

    def __init__(
        self,
        columns: list[int],
        visible: list[int],
        size: Size,
        bias: Tensor,
        constants: TableConstants,
        embed: Embed = NO_EMBEDDINGS,
    ) -> None:
        super().__init__()
        self.columns = columns
        self.members = size.members
        self.constants = constants
        limit = constants.max_inputs
        inputs = [min(count, limit) for count in visible for _ in range(size.members)]
        self.inputs = max(*inputs, 1)
        self.width = len(bias)
        self.sizes = (
            self.inputs,
            _round_up(size.hidden, constants.padding),
            size.depth,
            _round_up(self.width, constants.padding),
        )

        first_features = torch.arange(limit if max(visible) > limit else 0, dtype=torch.int32)
        self.register_buffer("visible", torch.tensor(inputs), persistent=False)
        self.register_buffer("chosen", first_features.repeat(len(inputs), 1))
        self.register_buffer("marginal_weight", torch.full((len(columns),), 0.5))

        numbers = [feature for feature in embed.numbers if feature < max(visible)]
        labels = {feature: n for feature, n in embed.labels.items() if feature < max(visible)}
        starts = [0, *accumulate(labels.values())]
        for name, values in [("numbers", numbers), ("labels", list(labels)), ("starts", starts)]:
            self.register_buffer(name, torch.tensor(values, dtype=torch.int64), persistent=False)

        layers = self._draw_layers(inputs, bias)
        embeddings = self._draw_embeddings(inputs, list(labels.values()), embed)
        self.weights = nn.Parameter(torch.cat([layers, embeddings], 1))

    def _draw_embeddings(self, inputs: list[int], labels: list[int], embed: Embed) -> Tensor:
        """Random frequencies and matrices. Vectors start at 0, so a rare label changes little."""
        shapes = embedding_shapes(len(self.numbers), labels, self.sizes[1])
        frequencies, vectors, matrices = (torch.zeros(len(inputs), *shape) for shape in shapes)
        if matrices.numel():
            deviations = torch.tensor(embed.deviations).repeat(len(inputs))[: len(inputs), None]
            draw_with(frequencies.normal_).mul_(deviations)
            draw_with(matrices.normal_, 0, matrices.shape[1] ** -0.5)
        return torch.cat([frequencies, vectors.flatten(1), matrices.flatten(1)], 1)

    def _draw_layers(self, inputs: list[int], bias: Tensor) -> Tensor:
        """Random hidden layers, and a last layer that gives `bias` whatever the inputs."""
        # Each layer is (networks, 1 + inputs, outputs), with its bias first.
        layers = [torch.zeros(len(inputs), *shape) for shape in layer_shapes(self.sizes)]
        first, *inner, last = layers
        for layer, count in zip(first, inputs, strict=True):
            draw_with(layer[0].normal_, 0, 0.5)
            draw_with(layer[1 : 1 + count].normal_, 0, max(count, 1) ** -0.5)
        for layer in inner:
            hidden = layer.shape[2]
            draw_with(layer[:, 1:].normal_, 0, hidden**-0.5)
        last[:, 0, : self.width] = bias
        return torch.cat([layer.flatten(1) for layer in layers], 1)

    @property
    def held_folds(self) -> Tensor:
        """(networks,) the fold that each holds out, in an ensemble over folds."""
        return torch.arange(len(self.weights), device=self.weights.device) % self.members % FOLDS

    @torch.no_grad()
    def forget_held_out(self) -> None:
        """Replace each member by one that held out fold 0, in which the held-out rows are."""
        networks = torch.arange(len(self.weights), device=self.weights.device)
        self.weights.copy_(self.weights[networks - self.held_folds])

    def select(self, factor: int, features: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """One factor's networks, and their (rows, inputs) out of the table's (features, rows)."""
        first = factor * self.members
        networks = torch.arange(self.members, device=features.device) + first
        visible = int(self.visible[first])
        inputs = (
            features[self.chosen[first, :visible]] if self.chosen.shape[1] else features[:visible]
        )
        if dtype == torch.float64:  # that kernel reads the features as they lie
            return networks, inputs.T
        return networks, inputs.T.to(dtype, memory_format=torch.contiguous_format)

    def outputs(self, networks: Tensor | None, features: Tensor) -> Tensor:
        """(networks, outputs, rows) from (rows, features), in the features' dtype."""
        weights = _take(self.weights, networks).to(features.dtype)
        chosen = _take(self.chosen, networks)
        embedded = Embedded(self.numbers, self._label_inputs(chosen), self.starts)
        if features.shape[1] <= self.inputs:  # these are the networks' inputs already
            chosen = chosen[:, :0]
        visible = _take(self.visible, networks)
        outputs = run_networks(weights, features, visible, chosen, self.sizes, embedded)
        is_padded = self.sizes[3] > self.width
        return outputs[:, : self.width] if is_padded else outputs

    def _label_inputs(self, chosen: Tensor) -> Tensor:
        """Where each network has each embedded label among its inputs, or else their number."""
        if not chosen.shape[1] or not len(self.labels):
            return self.labels.expand(len(chosen), -1)
        is_found, position = (chosen[:, None] == self.labels[:, None]).max(2)
        return position.where(is_found, self.inputs)

    def log_prob(self, networks: Tensor | None, features: Tensor, *targets: Tensor) -> Tensor:
        """Each network's (networks, rows) scores, which are 0 where its factor does not apply.

        The features are (rows, features), and the targets (rows, factors, ...). The last target is
        1 in the rows to which a factor applies, and 0 in the others.
        """
        raise NotImplementedError

    def ensemble_log_prob(self, features: Tensor, targets: list[Tensor]) -> Tensor:
        """Each factor's (factors, rows) scores: the log of its members' mean probability."""
        rows_at_once = max(256, CACHED_OUTPUTS // (len(self.weights) * self.width))
        pieces = [tensor.split(rows_at_once) for tensor in (features, *targets)]
        scores = torch.cat([self.log_prob(None, *piece) for piece in zip(*pieces, strict=True)], 1)
        if self.members == 1:
            return scores
        return scores.unflatten(0, (-1, self.members)).logsumexp(1) - math.log(self.members)

    def mix_with_marginal(self, log_network: Tensor, log_marginal: Tensor) -> Tensor:
        """log((1 - w) network + w marginal) for (factors, rows) scores and marginal weights w."""
        weight = self.marginal_weight.double()[:, None]
        return torch.logaddexp(log_network + (-weight).log1p(), log_marginal + weight.log())

    def fit_marginal_weight(
        self, log_network: Tensor, log_marginal: Tensor, applies: Tensor, weights: Tensor
    ) -> None:
        """Find each factor's best mix of two (factors, rows) scores, where it applies.

        The log-likelihood is concave in the weight, so bisection finds where its slope is 0. Half
        a row's worth of evidence for each side keeps the weight off the ends.
        """
        marginal = (log_marginal - log_network).sigmoid().where(applies, 0.5)
        network = 1 - marginal  # only the ratio of the two likelihoods matters
        counts = weights.double() * applies
        counts = counts * applies.sum(1, keepdim=True) / counts.sum(1, keepdim=True).clamp(1e-300)
        low = marginal.new_full((len(marginal),), MIN_MARGINAL_WEIGHT)
        high = 1 - low
        for _ in range(24):
            weight = (low + high) / 2
            mixed = network.lerp(marginal, weight[:, None])
            slope = (
                (counts * (marginal - network) / mixed).sum(1) + 0.5 / weight - 0.5 / (1 - weight)
            )
            low = weight.where(slope > 0, low)
            high = high.where(slope > 0, weight)
        self.marginal_weight[:] = weight

    def _per_network(self, networks: Tensor | None, per_factor: Tensor) -> Tensor:
        """(networks, ...) from (factors, ...): each network gets its factor's entry."""
        if networks is not None:
            return per_factor.index_select(0, networks // self.members)
        if self.members > 1:
            return per_factor.repeat_interleave(self.members, 0)
        return per_factor

    def _network_targets(self, networks: Tensor | None, *targets: Tensor) -> list[Tensor]:
        """(networks, ..., rows) targets from (rows, factors, ...) ones."""
        return [self._per_network(networks, target.movedim(0, -1)) for target in targets]


class OutcomeFactors(Factors):
    """P(outcome): a softmax over each column's learned outcomes, whose numbers are `counts`.

    Attributes:
        prior: (factors, outcomes, 1) the marginal log frequencies, to which the networks' outputs
            are added. It rules out the places that a column with fewer outcomes does not use.
    """

    prior: Tensor

    def __init__(
        self,
        columns: list[int],
        visible: list[int],
        size: Size,
        counts: list[int],
        constants: TableConstants,
        embed: Embed = NO_EMBEDDINGS,
    ) -> None:
        super().__init__(columns, visible, size, torch.zeros(max(counts)), constants, embed)
        unused = torch.arange(max(counts)) >= torch.tensor(counts)[:, None]
        self.register_buffer("prior", (unused * -1e9)[..., None])

    def log_probabilities(self, networks: Tensor | None, features: Tensor) -> Tensor:
        """(networks, outcomes, rows) from (rows, features)."""
        logits = self.outputs(networks, features) + self._per_network(networks, self.prior)
        return logits.log_softmax(1)

    def log_prob(self, networks: Tensor | None, features: Tensor, *targets: Tensor) -> Tensor:
        codes, applies = self._network_targets(networks, *targets)
        log_probabilities = self.log_probabilities(networks, features)
        return log_probabilities.gather(1, codes[:, None])[:, 0] * applies


class NumericFactors(Factors):
    """p(x | numeric): a mixture of logistics for each column, which on a circle is wrapped."""

    def __init__(
        self,
        columns: list[int],
        visible: list[int],
        size: Size,
        components: int,
        circular: bool,
        constants: TableConstants,
        embed: Embed = NO_EMBEDDINGS,
    ) -> None:
        bias = starting_parameters(components, circular).flatten()
        super().__init__(columns, visible, size, bias, constants, embed)
        self.circular = circular
        # The copies of a wrapped component share its weight, though each should have all of it.
        self.log_copies = math.log(2 * constants.column.windings + 1) if circular else 0.0

    @torch.no_grad()
    def weigh_views(self, features: Tensor, targets: Sequence[Tensor], weights: Tensor) -> None:
        """Before training, give each view the share of the mixture that suits these rows.

        From few rows the networks stop before they have moved the weight there themselves.
        """
        cells, _, applies = (target.movedim(0, -1) for target in targets)
        first_members = torch.arange(0, len(self.weights), self.members, device=features.device)
        by_view = self.mixture_parameters(first_members, features).chunk(VIEWS, 2)
        scores = [log_cell_mass(by_view[view], cells[:, :, view, None]) for view in range(VIEWS)]
        likelihoods = torch.stack(scores, 1).double().softmax(1)

        *hidden_layers, _ = layer_shapes(self.sizes)
        start = sum(map(math.prod, hidden_layers))  # of the last layer's bias
        logits = self.weights[:, start : start + self.width // 3]
        logits = logits.unflatten(1, (VIEWS, -1)).unflatten(0, (-1, self.members))
        for factor, rows in enumerate(applies > 0):
            prior = 0.02 + 10 / (1 + int(rows.sum()))  # so that no view is lost for good
            shares = mixing_weights(likelihoods[factor][:, rows], weights[rows], prior=prior)
            logits[factor] = (shares.log() - shares.log().mean())[:, None]

    def mixture_parameters(self, networks: Tensor | None, features: Tensor) -> Tensor:
        """(networks, 3, components, rows) logits, locations and log scales."""
        parameters = self.outputs(networks, features).unflatten(1, (3, -1))
        return wrap_parameters(parameters, self.constants.column) if self.circular else parameters

    def log_prob(self, networks: Tensor | None, features: Tensor, *targets: Tensor) -> Tensor:
        cells, log_stretch, applies = self._network_targets(networks, *targets)
        log_mass = log_cell_mass(self.mixture_parameters(networks, features), cells)
        return (log_mass + (self.log_copies - log_stretch)) * applies


def _round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def _take(per_network: Tensor, networks: Tensor | None) -> Tensor:
    return per_network if networks is None else per_network.index_select(0, networks)
