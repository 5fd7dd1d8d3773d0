"""The outcomes that one cell of a column can have, and which of them a value is.

Each outcome has an integer code. In order, the codes stand for:

    numeric column:  an ordinary number, each atom, a missing value, past each inferred bound
    labelled column: each label, a missing value, any new label

An atom is a single value with a probability of its own, such as no rain. The outcomes that
training showed come first, and their probabilities are learned. Each of the others is scored
from the reserve, which is a small fixed probability. In a listed column every value of training is
an atom, so there an ordinary number scores from the reserve too.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from surflow.common.errors import SurflowError
from surflow.schema.columns import MAX_CELLS, ColumnInfo, through_float32

NUMERIC = 0  # the code of an ordinary number, in a numeric column
IMPOSSIBLE = -1  # the code of a value beyond a declared bound


class Outcomes:
    """The codes of one column's outcomes.

    Attributes:
        numeric: whether the column holds numbers and not labels.
        values: each outcome as a value of the column, or NaN where it has no single value.
        count: the number of outcomes.
        learned: how many of the first outcomes have fitted probabilities.
        reserved: how many outcomes score from the reserve.
        missing: the code of a missing value.
        new_label: the code of any label that training never showed, in a labelled column.
        beyond: the codes of values past the lower and the upper bound, where those are inferred.
        special: the numbers that are read as another outcome, each with its code. No ordinary
            number may be written as one of them.
    """

    def __init__(self, column: ColumnInfo) -> None:
        self.column = column
        self.numeric = not column.labels
        if self.numeric:
            self.values = [math.nan, *column.atoms]
        else:
            self.values = [float(code) for code in range(len(column.labels))]

        self.missing = self._add(math.nan)
        self.learned = self.missing + 1 if column.missing > 0 else self.missing
        self.new_label = None if self.numeric else self._add(len(column.labels))
        self.beyond = [
            None if bound is None or declared else self._add(math.nan)
            for bound, declared in zip(column.bounds, column.hard_bounds, strict=True)
        ]
        self.count = len(self.values)
        self.reserved = self.count - self.learned + column.listed

        self.special: list[tuple[float, int]] = []
        if self.numeric:
            for value in column.missing_values:
                if not isinstance(value, str):
                    self.special.append((float(value), self.missing))
            self.special += [(atom, code) for code, atom in enumerate(column.atoms, 1)]

    def _add(self, value: float) -> int:
        """Append an outcome, and return its code."""
        self.values.append(value)
        return len(self.values) - 1

    def classify(self, x: Tensor) -> Tensor:
        """The code of each value's outcome. In `x`, labels are positions and NaN is missing."""
        column = self.column
        if not self.numeric:
            is_new = x >= len(column.labels)
            return torch.where(is_new, self.count - 1, x.nan_to_num(self.missing)).long()

        codes = torch.where(x.isnan(), self.missing, NUMERIC)
        for sign, bound, beyond in zip((-1, 1), column.bounds, self.beyond, strict=True):
            if bound is None:
                continue
            if beyond is not None and column.step:  # an inferred bound includes its whole cell
                excess = self.nearest(x) - self.nearest(x.new_tensor(bound))
            else:
                excess = x - bound
            outside = (sign * excess > 0) & ~self._equals(x, bound)
            if beyond is not None and not column.step:
                outside |= x == bound  # it lies at infinity on the axis, where there is no density
            codes.masked_fill_(outside, IMPOSSIBLE if beyond is None else beyond)

        for value, code in self.special:
            if self.takes_its_cell(value):
                in_cell = self.nearest(x) == self.nearest(x.new_tensor(value))
                codes.masked_fill_(in_cell & (codes != IMPOSSIBLE), code)

        # Atoms come last, so that one may lie beyond a bound. Exact matches come last of all,
        # since one atom's float32 form may be another atom.
        for code, atom in enumerate(column.atoms, 1):
            rounded = self._after_float32(atom)
            if rounded != atom:
                codes.masked_fill_(x == rounded, code)
        for code, atom in enumerate(column.atoms, 1):
            codes.masked_fill_(x == atom, code)
        return codes

    def is_reserved(self, codes: Tensor) -> Tensor:
        """Which of these outcomes score from the reserve."""
        unseen = codes >= self.learned
        return unseen | (codes == NUMERIC) if self.column.listed else unseen

    def nearest(self, x: Tensor) -> Tensor:
        """The index of the nearest lattice point, counted from the origin."""
        assert self.column.step and self.column.origin is not None
        return ((x - self.column.origin) / self.column.step + 0.5).floor()

    def off_lattice(self, x: Tensor) -> Tensor:
        """Which values lie further from every lattice point than the column's tolerance."""
        assert self.column.step and self.column.origin is not None
        offset = x - self.column.origin - self.nearest(x) * self.column.step
        return offset.abs() > self.column.tolerance

    def takes_its_cell(self, value: float) -> bool:
        """Whether a special value replaces a cell of the lattice.

        One that lies on a lattice point does, except on a circle, where 0 and 360 must both exist.
        """
        on_a_line = bool(self.column.step) and not self.column.period
        return on_a_line and not self.off_lattice(torch.tensor(value, dtype=torch.float64))

    def _equals(self, x: Tensor, value: float) -> Tensor:
        """Which of x equal the value, also if they have been through float32."""
        return (x == value) | (x == self._after_float32(value))

    def _after_float32(self, value: float) -> float:
        """The value as float32 holds it, unless that is another lattice point with its own mass."""
        column = self.column
        rounded = through_float32(value)
        if not column.step or abs(rounded - value) <= column.tolerance:
            return rounded
        countable = abs(value) < 8 * MAX_CELLS * column.step
        on_lattice = not self.off_lattice(torch.tensor(rounded, dtype=torch.float64))
        return value if countable and on_lattice else rounded


def require_possible(columns: Sequence[ColumnInfo], x: Tensor, where: str) -> None:
    """Refuse rows that break a declared bound, for tasks in which a score of -inf is no answer.

    Args:
        columns: the description of each column.
        x: (rows, columns) values.
        where: names the rows in the message, as in "in the data".
    """
    for column, values in zip(columns, x.T, strict=True):
        if not any(column.hard_bounds):
            continue
        impossible = Outcomes(column).classify(values) == IMPOSSIBLE
        if impossible.any():
            raise SurflowError(
                f"Column {column.name!r} holds {values[impossible][0].item():g} {where}, "
                f"beyond its declared bounds {column.bounds}."
            )


def describe_unusual_values(column: ColumnInfo, x: Tensor) -> list[str]:
    """A ledger's notes on those of a column's values that its model was not fitted for."""
    outcomes = Outcomes(column)
    codes = outcomes.classify(x)
    reserved = "scored as very unlikely"

    events = {"beyond a declared bound, which has probability zero": codes == IMPOSSIBLE}
    if not column.missing:
        events[f"missing, where training had no gap; {reserved}"] = codes == outcomes.missing
    if outcomes.numeric:
        events[f"beyond the limits that training kept; {reserved}"] = codes > outcomes.missing
    if column.listed:
        events[f"off the column's list of values; {reserved}"] = codes == NUMERIC
    if outcomes.new_label is not None:
        # The reserve cannot be divided among labels that nobody has listed.
        event = (
            f"with a label that training never showed; {reserved}, "
            'as the one outcome "any new label"'
        )
        events[event] = codes == outcomes.new_label
    if column.step:
        is_atom = torch.isin(x, x.new_tensor(column.atoms))
        between = outcomes.off_lattice(x) & ~is_atom & (codes != IMPOSSIBLE)
        events["between two steps, counted as the nearest"] = between

    notes = []
    for event, rows in events.items():
        count = int(rows.sum())
        if count:
            noun = "value" if count == 1 else "values"
            notes.append(f"{column.name}: {count:,} {noun} {event}.")
    return notes
