"""What a model hands over for its report, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

Side: TypeAlias = pd.DataFrame | np.ndarray | list[str]  # a table, images or texts


class Culprit(NamedTuple):
    """An unlikely row, and the part of it that is most to blame."""

    where: str  # the row's name or place
    score: float  # the row's log-likelihood
    part: str  # the name of the column or layer
    value: str  # that column's value in this row, or ""
    term: float  # the part's term of the score
    usual: float  # its term in a typical row
    expected: str = ""  # the range in which the other columns put that value
    p_value: float | None = None  # the share of sound rows that are as strange


class Skill(NamedTuple):
    """How well one column is predicted by the model, and by a plain method."""

    column: str
    is_labelled: bool  # the loss is then half the Brier score, and otherwise the CRPS
    rows: int
    loss: float
    baseline_loss: float
    coverage: float  # of the model's central 90% interval

    @property
    def saving(self) -> float:
        """The share of the baseline's loss that the model removes: the skill score."""
        return 1 - self.loss / self.baseline_loss if self.baseline_loss > 0 else 0.0


class Skills(NamedTuple):
    """Those of some columns."""

    columns: list[Skill]
    left_out: int  # how many more columns were not tried
    task: str  # what follows "Asked to"
    baseline: str  # the plain method


class Map(NamedTuple):
    """A two-dimensional field, to be drawn in colour."""

    title: str
    values: np.ndarray  # with the top row first
    scale: str  # its colour bar's label. Maps that share it share their limits


class Band(NamedTuple):
    """A curve of the record, to be drawn over the band that an ensemble's curves make."""

    title: str
    x_label: str
    y_label: str
    x: np.ndarray
    record: np.ndarray
    members: np.ndarray  # (members, x)
    log: str = ""  # the axis that is logarithmic, if any


class Errors(NamedTuple):
    """Those of an ensemble, in the variable's units."""

    crps: float
    rmse: float  # of its mean


class Verification(NamedTuple):
    """How an ensemble of maps did against the truth.

    Attributes:
        name, units: the variable's.
        task: what was predicted from what, in a sentence or two.
        cells: how many were judged.
        errors: the model's, and then those of plain methods, by name.
        spreads, errors_by_spread: root mean squares, for cells in bins of rising spread.
        ranks: the share of the cells in which the truth has each rank among the members.
        wavelengths, spectra: in cells, and the power at each, by what it is of.
    """

    name: str
    units: str
    task: str
    cells: int
    errors: dict[str, Errors]
    spreads: np.ndarray
    errors_by_spread: np.ndarray
    ranks: np.ndarray
    wavelengths: np.ndarray
    spectra: dict[str, np.ndarray]

    @property
    def coverage(self) -> float:
        """The share of the cells within the members' range."""
        return float(self.ranks[1:-1].sum())


class Breach(NamedTuple):
    """One way in which samples leave what is possible."""

    what: str  # such as "wind is under 0"
    in_samples: int  # how many do so
    samples: int  # of how many
    in_data: int  # the same for the report's data
    rows: int
    sure: bool  # whether one is too many. If not, the data may only happen to lack such rows


class Plausibility(NamedTuple):
    """How many samples were examined, and what was found in them."""

    samples: int
    breaches: list[Breach]


@dataclass
class Exhibits:
    """The material for a report. A model leaves out whatever does not apply to its kind of data.

    Attributes:
        culprits: the least likely rows.
        real: a table of data, whose marginals and most dependent pairs are drawn.
        samples: a table of samples with the same columns, which are drawn beside those.
        two_sample_sides: the data and the samples for the two-sample test.
        z: normal scores, with a column for each thing whose calibration is judged.
        plausibility: the samples that could not be true.
        skills: how well each column is predicted.
        units: those of the columns that have them, by name.
        images: sets of images, by their titles.
        texts: sets of texts, by their titles.
        maps: fields to draw.
        verifications: for each of some variables, how well its maps were filled or downscaled.
        bands: for some columns of a time series, the record beside simulations.
        remarks: sentences for the page, by their section: "samples", "time", "calibration"
            or "unlikely".
        like_validation: whether a row is the same kind of thing as in the model's validation
            ledger, so that the two scores can be compared.
    """

    culprits: list[Culprit]
    real: pd.DataFrame | None = None
    samples: pd.DataFrame | None = None
    two_sample_sides: tuple[Side, Side] | None = None
    z: pd.DataFrame | None = None
    plausibility: Plausibility | None = None
    skills: Skills | None = None
    units: dict[str, str] = field(default_factory=dict)
    images: dict[str, np.ndarray] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)
    maps: list[Map] = field(default_factory=list)
    verifications: list[Verification] = field(default_factory=list)
    bands: dict[str, list[Band]] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    like_validation: bool = True


def find_culprits(
    names: Sequence[str],
    scores: np.ndarray,
    terms: pd.DataFrame,
    usual: pd.Series,
) -> list[Culprit]:
    """For each of some unlikely rows, find the term that lies furthest under its usual value.

    Args:
        names: what to call each row.
        scores: the rows' log-likelihoods, (rows,).
        terms: the terms of those, (rows, parts).
        usual: each part's term in a typical row, (parts,).
    """
    excess = terms.to_numpy() - usual.fillna(0).to_numpy()
    return [
        Culprit(
            where=names[row],
            score=scores[row],
            part=str(terms.columns[part]),
            value="",
            term=terms.iloc[row, part],
            usual=usual.iloc[part],
        )
        for row, part in enumerate(excess.argmin(1))
    ]


def format_p_value(p: float) -> str:
    """To two digits, or where it is far beyond any held-out sample as a limit."""
    return f"{p:.2g}" if p >= 1e-9 else "< 1e-09"
