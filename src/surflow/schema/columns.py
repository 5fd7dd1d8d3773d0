"""What a column is: as a user declares it (`Column`), and as surflow finds it (`ColumnInfo`)."""

import math
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from surflow.common.errors import SurflowError
from surflow.common.registry import register

from .rule import Rule

Name = str | int
Label = str | int | float | bool
Bounds = tuple[float | None, float | None]

# The kinds that can be declared, each with the arguments of `Column` that it takes.
SETTINGS = {
    "continuous": ("bounds", "atoms"),
    "rounded": ("step", "origin", "bounds", "atoms"),
    "categorical": (),
    "circular": ("step", "origin", "period", "atoms"),
}
KINDS = tuple(SETTINGS)
# The arguments that follow a kind's name in a text such as "circular:360:10".
_SPELLED_SETTINGS = {"rounded": ["step"], "circular": ["period", "step"]}
_SPELLINGS = "continuous, rounded:STEP, categorical, circular:PERIOD or circular:PERIOD:STEP"

MAX_COLUMNS = 2000
MAX_LABELS = 20_000
MAX_MAGNITUDE = 1e150  # squares must stay finite
MIN_MAGNITUDE = 1e-290  # of a step or a whole column: fractions of it must keep their digits
MAX_CELLS = 2.0**50  # float64 must tell a cell from the next
# How far a value may lie from a lattice point, in steps. It allows for values that have been
# through float32 or written to few digits. It also decides which values a saved model scores -inf.
OFF_LATTICE = 0.02


@dataclass(frozen=True)
class Column:
    """A declaration of how a column was recorded, for the `columns` of `fit` and `inspect`.

    The kind decides what a value scores:

    - "continuous": the density at the value.
    - "rounded": the probability of the cell [x − step/2, x + step/2), on the lattice
      origin + step × k.
    - "categorical": the probability of the label. Labels have no order.
    - "circular": a density wrapped around the period, or with a step the probability of a cell.

    Whatever is left as None is inferred from the data. A simple declaration can also be a text,
    such as "rounded:0.1" or "circular:360".

    Args:
        kind: "continuous", "rounded", "categorical" or "circular".
        step: the spacing of the recorded values. For an angle, it must divide the period.
        origin: one value of the lattice. For an angle, where its sampled range begins.
        period: one full turn of an angle, such as 360.
        bounds: hard limits (lower, upper), each a number or None. Beyond them the probability is
            zero. With (None, None), no limit is inferred from the column's sign or its name.
        atoms: point masses: values with a probability of their own, such as zero rain. They may
            lie outside the bounds.

    Examples:
        Rain, recorded to a hundredth, never negative and often exactly zero:

        >>> Column("rounded", step=0.01, bounds=(0, None), atoms=[0]).atoms
        (0.0,)
    """

    kind: str
    step: float | None = None
    origin: float | None = None
    period: float | None = None
    bounds: Bounds | None = None
    atoms: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind not in KINDS:
            raise SurflowError(f"{self.kind!r} is not a kind of column. Use {_SPELLINGS}.")
        for setting in ("step", "origin", "period", "bounds", "atoms"):
            value = getattr(self, setting)
            if value is None:
                continue
            if setting not in SETTINGS[self.kind]:
                raise SurflowError(f"A {self.kind} column takes no {setting}.")
            object.__setattr__(self, setting, _parse_setting(setting, value))
        if self.kind == "circular" and self.period is None:
            raise SurflowError("A circular column needs its period, as in circular:360.")
        if self.period and self.step and not divides(self.step, self.period):
            raise SurflowError(
                f"The step {self.step:g} does not divide the period {self.period:g}."
            )


@register("ColumnInfo")
@dataclass(frozen=True)
class ColumnInfo:
    """One column of a `Schema`: its declaration, completed from the data.

    Attributes:
        name: the column's name, or its position in an array.
        kind: one of the four that `Column` declares; "constant", which is modelled as a single
            label; "copy", which is left out of the score and rebuilt in samples; or one that is
            left out altogether: "row number", "timestamp", "text", "empty" or "ignored". A time
            series also has a "time", and may have a "series".
        step: the spacing of the lattice origin + step × k that the values lie on, if they do.
        origin: one value of that lattice. For an angle, where its sampled range begins.
        period: one full turn of an angle.
        bounds: the limits (lower, upper) of the values, each a number or None.
        hard_bounds: whether each limit was declared. Beyond a declared limit the probability is
            zero, and beyond an inferred one a little is kept in reserve.
        atoms: point masses: values with a probability of their own.
        labels: the values of a categorical column.
        missing: the share of rows in which the value is missing.
        evidence: sentences that say why the column was read in this way.
        copy_of: for a copy, (source, slope, offset): it equals slope × source + offset.
        missing_values: codes, such as -9999, that are read as missing values.
        trace: a detection limit. Amounts between 0 and it are one atom, at half of it.
        listed: whether the atoms are a short list of all the values that occur. Only they are
            sampled, and any other number scores from the reserve.
        rules: not public. Use `Schema.rules`.

    Examples:
        >>> import surflow as sf
        >>> depth = sf.inspect({"depth": [0.25 * k for k in range(3, 40)]})["depth"]
        >>> depth.kind, depth.step
        ('rounded', 0.25)
    """

    name: Name
    kind: str
    step: float | None = None
    origin: float | None = None
    period: float | None = None
    bounds: Bounds = (None, None)
    hard_bounds: tuple[bool, bool] = (False, False)
    atoms: tuple[float, ...] = ()
    labels: tuple[Label, ...] = ()
    missing: float = 0.0
    evidence: str = ""
    decimals: int | None = None  # lattice values are written to this many places
    tolerance: float = 0.0  # a value this near to a lattice point is on it
    copy_of: tuple[Name, float, float] | None = None
    dtype: str = "float64"
    categories: tuple[Label, ...] = ()  # of a pandas categorical, used or not
    missing_values: tuple[str | int | float, ...] = ()
    trace: float | None = None
    listed: bool = False
    rules: tuple[Rule, ...] = field(default=(), repr=False)

    @property
    def modelled(self) -> bool:
        """Whether the column has a term in the score."""
        return self.kind in KINDS or self.kind == "constant"

    @property
    def measure(self) -> str:
        """What its term is the log of: a "mass", a "density", or "mixed" if there are both."""
        if self.labels or self.step:
            return "mass"
        return "mixed" if self.atoms or self.missing else "density"

    @property
    def summary(self) -> str:
        """The kind as it would be declared, such as "rounded:0.1"."""
        numbers = [number for number in (self.period, self.step) if number]
        return ":".join([self.kind, *(f"{number:.10g}" for number in numbers)])


def parse_column(declaration: "str | Column") -> Column:
    """The `Column` that a text such as "rounded:0.1" spells. A `Column` is returned as it is."""
    if isinstance(declaration, Column):
        return declaration
    kind, *numbers = (part.strip() for part in str(declaration).lower().split(":"))
    names = _SPELLED_SETTINGS.get(kind, [])
    if kind in KINDS and len(numbers) > len(names):
        raise SurflowError(f"Cannot read {declaration!r}. Use {_SPELLINGS}.")
    settings: dict[str, Any] = dict(zip(names, numbers, strict=False))
    return Column(kind, **settings)


def _parse_setting(setting: str, value: Any) -> float | Bounds | tuple[float, ...]:
    """An argument of `Column` as checked floats."""
    try:
        if setting == "atoms":
            return tuple(sorted({_parse_number("atom", atom) for atom in value}))
        if setting != "bounds":
            return _parse_number(setting, value)
        lower, upper = (
            None if bound is None or bound == unbounded else _parse_number("bound", bound)
            for bound, unbounded in zip(value, (-math.inf, math.inf), strict=True)
        )
        if lower is None or upper is None or lower < upper:
            return lower, upper
    except (TypeError, ValueError, OverflowError):
        pass
    wanted = {
        "atoms": "a list of finite numbers",
        "bounds": "a pair (lower, upper) in rising order",
        "origin": "a finite number",
    }
    raise SurflowError(
        f"The {setting} must be {wanted.get(setting, 'a positive number')}, not {value!r}."
    )


def _parse_number(setting: str, value: float | str) -> float:
    number = float(value)
    too_small = setting in ("step", "period") and number <= MIN_MAGNITUDE
    if too_small or not abs(number) < MAX_MAGNITUDE:
        raise ValueError(value)
    return number


def require_few_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise SurflowError(
            f"The table has {count:,} columns; the limit is {MAX_COLUMNS:,}. Are its rows columns?"
        )


def divides(step: float, period: float) -> bool:
    """Whether the period is a whole number of steps, two or more, to within 1% of a step."""
    cells = period / step
    return 1.5 <= cells <= MAX_CELLS and abs(cells - round(cells)) < 0.01


def are_atoms(values: np.ndarray, atoms: tuple[float, ...]) -> np.ndarray:
    """Which values are the atoms, or stand for one that went through float32."""
    rounded = [through_float32(atom) for atom in atoms if atom not in values]
    return np.isin(values, [*atoms, *rounded])


def through_float32(value: float) -> float:
    """The value as float32 holds it; or unchanged, if it lies outside that type's range."""
    if not 1.2e-38 < abs(value) < 3.4028235e38 * (1 + 1e-8):
        return value
    return float(struct.unpack("f", struct.pack("f", value))[0])
