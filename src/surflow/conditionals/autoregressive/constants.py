"""The numbers that shape the table model's features and networks, and are not fitted."""

from dataclasses import dataclass, fields

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.conditionals.column.constants import ColumnConstants
from surflow.kernels.constants import TILE

DEFAULT_COLUMN = ColumnConstants()


@register("TableConstants")
@dataclass(frozen=True, repr=False)
class TableConstants:
    """A model file records these, so a change of a default leaves saved models as they were.

    Attributes:
        column: the constants of each column's own distribution.
        one_hot_limit: the most outcomes of a column that get a feature each.
        code_length: the bits of the hash code that tells outcomes apart beyond that limit.
        small_lattice: the most cells of a lattice, such as months or hours, that get a feature
            each.
        max_inputs: the most features that one network reads. 320 are about 50 columns' worth.
        outcome_hidden: the greatest width of a softmax's network, which overfits sooner than a
            mixture's.
        many_outcomes: a softmax over more outcomes takes most of the time, so it gets a single
            network.
        circular_components: the most components of a mixture on a circle.
        padding: hidden and output layers are widened to a multiple of this, since the kernel
            works on whole vectors.
    """

    column: ColumnConstants = DEFAULT_COLUMN
    one_hot_limit: int = 64
    code_length: int = 16
    small_lattice: int = 32
    max_inputs: int = 320
    outcome_hidden: int = 32
    many_outcomes: int = 500
    circular_components: int = 8
    padding: int = TILE

    def __post_init__(self) -> None:
        if not isinstance(self.column, ColumnConstants):
            raise SurflowError(f"column must be a ColumnConstants, not {self.column!r}.")
        for field in fields(self):
            if field.type is int:
                require_count(field.name, getattr(self, field.name), 1, 2**14)
        require_count("code_length", self.code_length, 1, 63)
        for name, multiple in [("circular_components", 2), ("padding", TILE)]:
            value = getattr(self, name)
            if value % multiple:
                raise SurflowError(f"{name} must be a multiple of {multiple}, not {value}.")

    def __repr__(self) -> str:
        """Shows only what differs from the defaults, which keeps signatures short."""
        changed = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in fields(self)
            if getattr(self, field.name) != field.default
        ]
        return f"TableConstants({', '.join(changed)})"


DEFAULT_CONSTANTS = TableConstants()
