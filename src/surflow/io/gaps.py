"""Values that stand for a gap: those that the user names, and numbers that only look like such codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import SurflowError
from ..schema.codes import fill_code
from ..schema.frames import locate
from .options import Reading
from .records import NUMBER

EXTREMES = 8


def _numbers(texts: Sequence[str] | None) -> list[float]:
    """Each also as it is after float32."""
    numbers = [float(text.replace(",", ".")) for text in texts or () if NUMBER.fullmatch(text)]
    with np.errstate(over="ignore"):
        return [*numbers, *np.array(numbers, np.float32).tolist()]


def with_gaps(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    for name, column in list(frame.items()) if reading.missing else ():
        if (
            gaps := column.isin(_numbers(reading.missing) if column.dtype.kind in "iuf" else reading.missing)
        ).any():
            frame[name] = column.mask(gaps)
    return frame


class Extremes:
    """Each column's few least and greatest values, since a code can be told only from the whole of it."""

    def __init__(self) -> None:
        self.columns: dict[Any, pd.Series] = {}

    def add(self, column: pd.Series) -> None:
        if column.dtype.kind in "iuf":
            known = [self.columns[column.name]] if column.name in self.columns else []
            distinct = pd.concat([*known, column.dropna().astype(float)]).drop_duplicates()
            self.columns[column.name] = pd.concat([distinct.nsmallest(EXTREMES), distinct.nlargest(EXTREMES)])

    def refuse_codes(self, reading: Reading) -> None:
        for column in self.columns.values():
            code = fill_code(column[~column.isin(_numbers(reading.keep))].to_numpy())
            if code is not None and not 0 < code < 1e19:  # 999 may well be a price
                spelled = f"{code:.7g}" if np.float32(f"{code:.7g}") == np.float32(code) else repr(code)
                raise SurflowError(
                    f"{locate(column, column == code)}, which looks like a code for a gap. Use "
                    f"--missing={spelled}, or --keep={spelled} if it is a real value."
                )
