"""The exact table model as a density on the spaces of hand-built flows.

Each coordinate of the space is described as a column, and each observation becomes a row.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.conditionals.autoregressive.constants import DEFAULT_CONSTANTS, TableConstants
from surflow.conditionals.autoregressive.density import AutoregressiveTable
from surflow.core.batches import batch_shape
from surflow.core.building import build_once
from surflow.core.interfaces import Account, Density
from surflow.core.randomness import random_permutation
from surflow.schema.columns import MAX_LABELS, ColumnInfo, require_few_columns
from surflow.spaces import (
    Circle,
    Interval,
    Labels,
    Lattice,
    Positive,
    Product,
    Real,
    Record,
    Rectified,
    Space,
)

MARGINAL_WEIGHT = 1e-3  # the weight of each coordinate's marginal in its conditional


@register("densities.Table")
class Table(Density):
    """The autoregressive model that `fit` uses for tables, as a base or a decoder.

        p(x | context) = Πᵢ p(xᵢ | the coordinates before it, context)

    Each coordinate has a network of its own, which gives a softmax for a label and a mixture of
    logistics for a number. It is exact on any space but `Ordered` and `Permutations`, products
    included. `initialize` fits each coordinate's marginal and its linear prediction.

    Args:
        hidden: the width of each coordinate's network.
        components: the logistic components in each mixture; an even number.
        order: the coordinates' positions, in the order in which they are modelled.
        _constants: not public. It is an argument so that a model file records it.

    Examples:
        >>> from surflow import Flow, spaces
        >>> flow = Flow(spaces.Labels(2, 3), [], Table())
        >>> every_pair = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0))
        >>> round(flow.log_prob(every_pair).exp().sum().item(), 4)
        1.0

    References:
        Uria et al. (2013), RNADE: The real-valued neural autoregressive density-estimator.
        <https://arxiv.org/abs/1306.0186>
    """

    pathwise = False
    _like: Tensor  # has the density's dtype and device

    def __init__(
        self,
        hidden: int = 32,
        components: int = 8,
        order: Sequence[int] | None = None,
        *,
        _constants: TableConstants = DEFAULT_CONSTANTS,
    ) -> None:
        super().__init__()
        constants = _constants
        if isinstance(constants, TableConstants):  # the model refuses anything else
            # It is trained through its score and its samples follow that, so it fits no tails.
            column = replace(constants.column, tail_share=0, wild_reserve=0)
            constants = replace(constants, column=column)
        self.model = AutoregressiveTable(order, hidden, components=components, constants=constants)
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def build(self, space: Space, context: Space | None) -> None:
        self.space = space
        self.context = context
        build_once(self.model, _as_record(space), None if context is None else _as_record(context))
        # These spaces have no missing values or new labels, so their reserve goes back to the rest.
        self.log_unreserved = sum(coding.log_unreserved for coding in self.model.codings)
        for factors in self.model.factors:
            factors.marginal_weight.fill_(MARGINAL_WEIGHT)

    @property
    def accounts(self) -> list[Account]:
        return [Account("Table", "exact", "each coordinate, given those before it")]

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        rows = x.flatten(-len(self.space.shape)).double()
        score = self.model.log_prob(rows, self._given_columns(context))
        return (score - self.log_unreserved).to(self._like.dtype)

    def sample(self, n: int | tuple[int, ...], context: Tensor | None = None) -> Tensor:
        # The model samples under no_grad, which does not stop forward-mode derivatives.
        rows = self.model.sample(n, self._given_columns(context)).detach()
        x = rows.view(*batch_shape(n, context, self.context), *self.space.shape)
        return self.space.cast(x, self._like.dtype)

    @torch.no_grad()
    def initialize(
        self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None
    ) -> None:
        # The model holds out its last rows, here a random fifth.
        shuffle = random_permutation(len(x), device=x.device)
        training = len(x) - len(x) // 5
        rows = x.flatten(1).double()[shuffle]
        given = self._given_columns(context)
        if given is not None:
            given = given.expand(len(x), -1)[shuffle]
        if weights is None:
            weights = x.new_ones(len(x))
        self.model.prepare(rows, given, weights.double()[shuffle], training)

    def _given_columns(self, context: Tensor | None) -> Tensor | None:
        if context is None or self.context is None:
            return None
        return context.flatten(-len(self.context.shape)).double()


def _as_record(space: Space) -> Record:
    """The space of a table whose columns are this space's coordinates, named by their positions."""
    require_few_columns(space.size)
    return Record(tuple(replace(column, name=j) for j, column in enumerate(_columns(space))))


def _columns(space: Space) -> list[ColumnInfo]:
    if isinstance(space, Product):
        return [column for part in space.parts for column in _columns(part)]
    if isinstance(space, Lattice):
        return _lattice_columns(space)
    return [_common_column(space)] * space.size


def _lattice_columns(space: Lattice) -> list[ColumnInfo]:
    """A lattice's coordinates may differ in their step, their origin and their number of cells."""
    steps, origins, counts = (
        space.spread(setting, torch.empty(0)).expand(space.shape).flatten().tolist()
        for setting in (space.step, space.origin, space.cells or (0,))
    )
    columns = []
    for step, origin, cells in zip(steps, origins, counts, strict=True):
        column = ColumnInfo(0, "rounded", step, origin, tolerance=step / 100)
        if cells:
            bounds = (origin, origin + (cells - 1) * step)
            column = replace(column, bounds=bounds, hard_bounds=(True, True))
        columns.append(column)
    return columns


def _common_column(space: Space) -> ColumnInfo:
    """The column that describes every coordinate of a space in which they are all alike."""
    if isinstance(space, Labels):
        require_count("The number of classes", space.classes, 2, MAX_LABELS)
        return ColumnInfo(0, "categorical", labels=tuple(range(space.classes)))
    if isinstance(space, Circle):
        return ColumnInfo(0, "circular", origin=0.0, period=space.period)
    if isinstance(space, Interval):
        bounds = (space.lower, space.upper)
        return ColumnInfo(0, "continuous", bounds=bounds, hard_bounds=(True, True))
    if isinstance(space, Positive | Rectified):
        column = ColumnInfo(0, "continuous", bounds=(0.0, None), hard_bounds=(True, False))
        return replace(column, atoms=(0.0,)) if isinstance(space, Rectified) else column
    if isinstance(space, Real):
        return ColumnInfo(0, "continuous")
    raise SurflowError(
        f"its coordinates are free to vary one by one, so on {space} it would lose mass."
    )
