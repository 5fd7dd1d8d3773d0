"""Runs the marginal and linear layers of a Gaussianization flow or an RBIG stack in one pass.

One layer at a time, most of such a flow's time goes into PyTorch's overhead and into moving the
rows through memory. `kernels.stack` does the same work at once.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor

from surflow.core.derivatives import may_have_derivative
from surflow.core.interfaces import Layer
from surflow.kernels import stack
from surflow.kernels.compiling import NoTimeToCompile
from surflow.kernels.dispatch import can_fuse
from surflow.kernels.reflections import product_of_reflections
from surflow.kernels.tabulation import LastTable, tabulate_inverses, tabulate_maps
from surflow.maps import LogisticMixture
from surflow.nets.dense import Constant

from .elementwise import Marginal
from .linear import Householder, Linear, Rotation, affine_maps

MIN_ROWS = 64  # fewer do not repay compiling the kernels
# Making the tables takes as long as so many rows do layer by layer. The choice goes by size alone,
# so that a result does not depend on whether an earlier call left its tables.
TABULATED_ROWS = 1024
MAX_COORDINATES = 128  # beyond that the products of matrices dominate, and BLAS does them better


def find_stacks(layers: Sequence[Layer]) -> list["FusedStack"]:
    """The longest runs of layers that can be fused, each from one `Marginal` to another."""
    runs: list[list[int]] = []
    for position, layer in enumerate(layers):
        if not _is_shared_mixture(layer):
            continue
        if runs and _continues(layers[runs[-1][-1] : position + 1]):
            runs[-1].append(position)
        else:
            runs.append([position])
    return [FusedStack(layers, marginals) for marginals in runs if len(marginals) > 1]


def _is_shared_mixture(layer: Layer) -> bool:
    # The types are exact, since a subclass may compute something else.
    if type(layer) is not Marginal or type(layer.map) is not LogisticMixture:
        return False
    return type(layer.network) is Constant and layer.layout.size <= MAX_COORDINATES


def _continues(layers: Sequence[Layer]) -> bool:
    """Whether only linear layers lie between two marginal ones, and all have the same shapes."""
    if any(type(layer) not in (Householder, Rotation, Linear) for layer in layers[1:-1]):
        return False
    first, *_, last = cast(Sequence[Marginal], layers)
    same_axis = all(layer.axis == first.axis for layer in layers)
    return same_axis and len(first.map.start()) == len(last.map.start())


class FusedStack:
    """Marginal layers with linear ones between them, which `kernels.stack` runs together.

    It holds only their positions in a flow, and reads their parameters at each call. The linear
    layers between two marginal ones are multiplied into one matrix.

    Args:
        layers: all of the flow's.
        marginals: the positions of the marginal layers.
    """

    def __init__(self, layers: Sequence[Layer], marginals: list[int]) -> None:
        self.marginals = marginals
        self.positions = range(marginals[0], marginals[-1] + 1)
        self.maps = LastTable(tabulate_maps)
        self.inverses = LastTable(tabulate_inverses)

        # Layers of one kind and shape get their matrices from one batched computation.
        groups: dict[tuple[type, object], list[int]] = {}
        for position in self.positions:
            if position not in marginals:
                layer = layers[position]
                shape = layer.vectors.shape if isinstance(layer, Householder) else None
                groups.setdefault((type(layer), shape), []).append(position)
        self.groups = [(kind, positions) for (kind, _), positions in groups.items()]
        self.linear = [position for positions in groups.values() for position in positions]
        self.has_shifts = (Linear, None) in groups

        # factors[j][stage] is the j-th of that stage's linear layers, as an index into
        # `self.linear`. The index after the last stands for the identity.
        between = [range(a + 1, b) for a, b in pairwise(marginals)]
        identity = len(self.linear)
        self.factors = [
            [self.linear.index(stage[j]) if j < len(stage) else identity for stage in between]
            for j in range(max(1, *map(len, between)))
        ]

    def encode(
        self, layers: Sequence[Layer], x: Tensor, context: Tensor | None, each_layer: bool
    ) -> tuple[Tensor, list[Tensor]] | None:
        """The output, with each layer's term or their sum. None if the kernels do not serve."""
        first = cast(Marginal, layers[self.positions[0]])
        prepared = self._prepare(layers, x, context, MIN_ROWS)
        if prepared is None:
            return None
        columns, features, parameters, log_dets = prepared
        table = None
        has_gradient = may_have_derivative(columns, features, *parameters)
        if columns.shape[1] >= TABULATED_ROWS and not has_gradient:
            table = self.maps(parameters.mixtures.flatten(0, 1))
        z, log_slopes = stack.encode(columns, features, parameters, table)

        log_scales = parameters.scaling[..., 1].log().sum(1)
        if each_layer:
            by_position = dict(zip(self.marginals, log_slopes - log_scales[:, None], strict=True))
            by_position.update(zip(self.linear, log_dets, strict=True))
            terms = [by_position[position] for position in self.positions]
        else:
            terms = [log_slopes.sum(0) + (log_dets.sum() - log_scales.sum())]
        layout = first.layout
        batch = layout.space.batch(x)
        return layout.from_columns(z, batch), [layout.total(term, batch) for term in terms]

    def decode(self, layers: Sequence[Layer], z: Tensor, context: Tensor | None) -> Tensor | None:
        """The input that gives z, or None if the kernels do not serve."""
        layout = cast(Marginal, layers[self.positions[0]]).layout
        prepared = self._prepare(layers, z, context, TABULATED_ROWS)
        if prepared is None:
            return None
        columns, features, parameters, _ = prepared
        if may_have_derivative(columns, features, *parameters):
            return None
        table = self.inverses(parameters.mixtures.flatten(0, 1))
        try:
            x = stack.decode(columns, features, parameters, table)
        except NoTimeToCompile:
            return None

        if math.isnan(x.sum()):  # the layers themselves reach further into the tails
            far = x.isnan().any(0)
            far_context = features[1:, far] if len(features) > 1 else None
            far_x = columns[:, far]
            for position in reversed(self.positions):
                far_x = cast(Marginal, layers[position]).decode_columns(far_x, far_context)
            x[:, far] = far_x
        return layout.from_columns(x, layout.space.batch(z))

    def _prepare(
        self, layers: Sequence[Layer], x: Tensor, context: Tensor | None, min_rows: int
    ) -> tuple[Tensor, Tensor, stack.Stack, Tensor] | None:
        """The kernels' arguments and the linear layers' terms, if the kernels can take them."""
        marginals = [cast(Marginal, layers[position]) for position in self.marginals]
        if not can_fuse(x) or x.numel() < min_rows * marginals[0].layout.size:
            return None
        columns, features = marginals[0].to_columns(x, context if self.has_shifts else None)
        ones = columns.new_ones(int(self.has_shifts), columns.shape[1])
        features = ones if features is None else torch.cat([ones, features])

        mixtures = torch.stack([layer.network(None) for layer in marginals]).unflatten(2, (3, -1))
        scaling = _scaling(marginals)
        matrices, log_dets = self._matrices(layers, mixtures, len(features))
        parameters = stack.Stack(matrices, mixtures, scaling)
        if not can_fuse(features, *parameters) or scaling.requires_grad:
            return None
        return columns, features, parameters, log_dets

    def _matrices(
        self, layers: Sequence[Layer], like: Tensor, features: int
    ) -> tuple[Tensor, Tensor]:
        """Each stage's matrix, and the term of each layer in `self.linear`."""
        size = like.shape[1]
        matrices = []
        log_dets = []
        for kind, positions in self.groups:
            group = [layers[position] for position in positions]
            if kind is Linear:
                matrix, log_det = affine_maps(cast(list[Linear], group))
            else:
                matrix = _rotations(group)
                log_det = like.new_zeros(len(group))
                if features:
                    matrix = torch.nn.functional.pad(matrix, (0, features))
            matrices.append(matrix)
            log_dets.append(log_det)
        matrices.append(
            torch.eye(size, size + features, dtype=like.dtype, device=like.device)[None]
        )
        log_dets.append(like.new_zeros(0))

        bank = torch.cat(matrices)
        product = bank.index_select(0, torch.tensor(self.factors[0], device=like.device))
        for indices in self.factors[1:]:
            factor = bank.index_select(0, torch.tensor(indices, device=like.device))
            shifts = torch.nn.functional.pad(factor[..., size:], (size, 0))
            product = torch.baddbmm(shifts, factor[..., :size], product)
        return product, torch.cat(log_dets)


def _rotations(layers: Sequence[Layer]) -> Tensor:
    if isinstance(layers[0], Householder):
        vectors: list[Tensor] = [cast(Householder, layer).vectors for layer in layers]
        return product_of_reflections(torch.stack(vectors))
    return torch.stack([cast(Rotation, layer).matrix for layer in layers])


def _scaling(marginals: Sequence[Marginal]) -> Tensor:
    centres = torch.stack([layer.centre for layer in marginals])
    scales = torch.stack([layer.scale for layer in marginals])
    no_limits = torch.empty_like(marginals[0].limits)
    no_limits[0] = -math.inf
    no_limits[1] = math.inf
    limits = torch.stack([layer.limits if layer.linear_tails else no_limits for layer in marginals])
    return torch.cat([centres, scales, *limits.unbind(1)], dim=2)
