"""Finds what is wrong with a command's files before the seconds that PyTorch takes to import.

These checks call what the command itself calls later, so the messages are the same.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from surflow.common.errors import SurflowError
from surflow.common.registry import rebuild
from surflow.core.header import read_header
from surflow.core.upgrades import FORMAT, upgrade_description
from surflow.io.formats import is_field_path
from surflow.io.options import Reading
from surflow.io.tables import KnownColumns, TableFile
from surflow.schema.columns import ColumnInfo
from surflow.schema.frames import to_matrix
from surflow.schema.inspection import Schema
from surflow.tables.reader import FrameReader

SMALL_FILE = 2**18  # bytes. A larger one is not read twice


def check_table(model: Path, data: Path, reading: Reading, complete: bool = True) -> None:
    """Read a small table as a table's model would.

    Args:
        model: the model's file, of which only the header is read.
        data: the table.
        reading: its options.
        complete: whether the command needs all the model's columns.
    """
    is_table = not is_field_path(data) and data.suffix.lower() != ".npz"
    if not (is_table and data.is_file() and data.stat().st_size < SMALL_FILE):
        return
    columns = _table_columns(model)
    if columns:
        frame = table_for_schemas(data, reading, [columns]).whole()
        if complete:
            modelled = tuple(column for column in columns if column.modelled)
            to_matrix(FrameReader(Schema(columns), modelled, ()).frame(frame), modelled)


def _table_columns(model: Path) -> Sequence[ColumnInfo]:
    """The columns of a table's model. Another kind of model has none."""
    header = read_header(model, "model", FORMAT)
    try:
        description: Any = upgrade_description(header.structure["model"], header.version)
        if description["class"] != "FrameModel":
            return ()
        columns = rebuild(description["settings"]["columns"])
        return [column for column in columns if isinstance(column, ColumnInfo)]
    except Exception:  # the file was altered, and loading it says how
        return ()


def table_for_schemas(
    path: Path,
    reading: Reading,
    schemas: Sequence[Sequence[ColumnInfo]],
    in_one_piece: bool = False,
) -> TableFile:
    """A table whose columns are read as they were when models with these schemas were fitted."""
    columns = [column for schema in schemas for column in schema]
    numbers = {str(column.name) for column in columns if _holds_numbers(column)}
    options = {str(column.name): _remembered_options(column) for column in columns}
    for name, limit in reading.detection_limits().items():
        if any(str(column.name) == name and column.trace != limit for column in columns):
            raise SurflowError(
                f"The model has no such detection limit for {name!r}. Give --trace when fitting."
            )
    known = KnownColumns(
        is_text=lambda name: name not in numbers,
        numbers=numbers,
        names=[column.name for column in schemas[0]],
        options=options,
    )
    return TableFile(path, reading, known, in_one_piece=in_one_piece)


def _holds_numbers(column: ColumnInfo) -> bool:
    """Whether the model reads the column, and as numbers. Others are kept as they are spelled."""
    has_texts = any(type(label) is str for label in column.labels)
    return bool(column.modelled or column.copy_of) and not has_texts


def _remembered_options(column: ColumnInfo) -> Reading:
    """The options that read a column as training did, which took its atoms and labels as real."""
    return Reading(
        missing=[str(code) for code in column.missing_values],
        keep=[str(value) for value in (*column.atoms, *column.labels)],
        trace=[f"{column.name}={column.trace:.15g}"] if column.trace else None,
    )
