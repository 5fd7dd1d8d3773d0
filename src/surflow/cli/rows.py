"""`impute` and `sample --given` for a table: their outputs repeat cells of the user's own file."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from surflow.io.output.formatting import format_cells
from surflow.io.output.rewriting import Changes, original_cells, rewriting, verbatim_separator
from surflow.io.output.writers import writing
from surflow.io.tables import Piece, TableFile
from surflow.schema.traces import spelled_as_trace

from .console import tell
from .inputs import TableModel, is_series_model, piece_seed
from .sampling import divide_draws

if TYPE_CHECKING:
    from surflow.series.model import SeriesModel


def write_imputed(model: TableModel, table: TableFile, output: Path, k: int, seed: int) -> None:
    """Write the table with its missing values drawn, each row's from among k proposals."""
    filled_cells = 0
    missing_cells = 0
    effective_total = 0.0  # the effective sample size, summed over the filled cells
    pieces = start_reading(model, table)
    with rewriting(table, output) as rewrite:
        for number, piece in enumerate(pieces):
            imputed: pd.DataFrame = model.impute(piece.values, k=k, seed=piece_seed(seed, number))
            is_filled = piece.values.isna() & imputed.notna()
            rewrite(piece, _filled_values(model, piece.values, imputed, is_filled))
            count = int(is_filled.to_numpy().sum())
            filled_cells += count
            missing_cells += int(imputed.isna().to_numpy().sum())
            effective_total += count * imputed.attrs["effective_sample_size"]
    tell(f"Wrote {output}.")
    if filled_cells and is_series_model(model):
        tell(f"Filled {filled_cells:,} gaps.")
    elif filled_cells:
        tell(
            f"Filled {filled_cells:,} gaps. Of {k} proposals a row, "
            f"{effective_total / filled_cells:.1f} were effective on average."
        )
    if missing_cells:
        tell(f"Left {missing_cells:,} gaps as they were, in columns that the model does not draw.")


def write_completed(
    model: "SeriesModel", table: TableFile, output: Path, k: int, seed: int
) -> None:
    """Write a series with its gaps drawn. If it lacks rows, that is no edited copy."""
    (piece,) = start_reading(model, table)
    record = model._reader.read(piece.values)
    added = len(record.timeline) - len(piece.values)
    if not added:
        write_imputed(model, table, output, k, seed)
        return
    with writing(output, rows=len(record.timeline)) as append:
        append(model.impute(piece.values, seed=seed))
    tell(f"Wrote {output}, with its gaps filled and the rows that it lacked: {added:,}.")


def write_samples(
    model: TableModel,
    table: TableFile,
    output: Path,
    n: int,
    seed: int,
    known: Mapping[str, str] | None = None,
    complete: bool = False,
) -> None:
    """Write n samples for each row. They repeat its given cells as they were read."""
    pieces = start_reading(model, table)
    separator = verbatim_separator(table, output)
    given_names = {str(column.name) for column in model._given}
    seeds = (piece_seed(seed, number) for number in itertools.count())
    with writing(output, rows=n, verbatim_separator=separator) as append:
        for piece in pieces:
            cells = original_cells(table, piece, output).rename(columns=str)
            for size, rows in divide_draws(model, n, piece.values):
                drawn = model.sample(
                    size, given=rows, known=known, missing=not complete, seed=next(seeds)
                )
                samples = model._converted(drawn).set_axis(rows.index.repeat(size))
                for name in samples:
                    if str(name) in given_names:
                        samples[name] = cells[str(name)].loc[samples.index]
                    elif separator:
                        samples[name] = format_cells(samples[name], table.decimal)
                append(samples)
    tell(f"Wrote {output}.")


def start_reading(model: TableModel, table: TableFile) -> Iterator[Piece]:
    """The table's pieces. The first is read at once, as the output depends on the file's marks."""
    floats = {str(name) for name, column in model.schema.items() if "float" in column.dtype.lower()}

    def restore_floats(piece: Piece) -> Piece:
        # One piece of a column of fractions may hold only whole numbers.
        integers = piece.values.select_dtypes("integer")
        dtypes = {name: float for name in integers if str(name) in floats}
        return piece._replace(values=piece.values.astype(dtypes))

    pieces = map(restore_floats, table.pieces_with_cells())
    return itertools.chain([next(pieces)], pieces)


def _filled_values(
    model: TableModel, original: pd.DataFrame, imputed: pd.DataFrame, is_filled: pd.DataFrame
) -> Changes:
    """The new values of each column that has any."""
    limits = {str(name): column.trace for name, column in model.schema.items()}
    changes = {}
    for name, rows in is_filled.items():
        if rows.any():
            values = imputed[name][rows]
            limit = limits.get(str(name))
            changes[name] = _respell_traces(values, original[name], limit) if limit else values
    return changes


def _respell_traces(drawn: pd.Series, original: pd.Series, limit: float) -> pd.Series:
    """Spell drawn traces, which a model gives as half the limit, like the column's first trace."""
    traces = original[spelled_as_trace(original, limit)]
    if traces.empty:
        return drawn
    return drawn.astype(object).mask(drawn == limit / 2, traces.iloc[0])
