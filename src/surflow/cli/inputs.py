"""Opening a model, and reading data in the form that the model takes.

This needs PyTorch, so a command imports it only when it runs.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from surflow.api import load
from surflow.arrays.model import ArrayModel
from surflow.common.errors import SurflowError
from surflow.common.types import Field
from surflow.io.formats import is_field_path
from surflow.io.images.reading import read_arrays
from surflow.io.options import Reading
from surflow.io.tables import KnownColumns, TableFile
from surflow.model.base import Model
from surflow.schema.columns import ColumnInfo
from surflow.series.model import SeriesModel
from surflow.tables.model import FrameModel

from .paths import read_field, warn_of_unused_options

PIECE_VALUES = 2**20  # of an array or of samples, which are held in memory at once

TableModel: TypeAlias = FrameModel | SeriesModel


def open_model(path: Path, device: str = "cpu") -> Model:
    """Load a fitted model. A flow that was built by hand is refused."""
    model = load(path, device=device)
    if not isinstance(model, Model):
        raise SurflowError(
            f"{path} holds a hand-built flow, which works on tensors. Open it with surflow.load."
        )
    return model


def is_field_model(model: Model) -> bool:
    """Whether it is a model of fields. Their own classes are not imported, as they need xarray."""
    return not isinstance(model, ArrayModel | TableModel)


def reads_as_table(model: Model, path: Path) -> TypeGuard[TableModel]:
    """Whether the model is a table's, and takes this path as a `TableFile`."""
    if isinstance(model, SeriesModel):
        return not is_field_path(path)
    return isinstance(model, FrameModel) and path.suffix.lower() != ".npz"


def piece_seed(seed: int, piece: int) -> int:
    """A seed for each piece. The first gives the library's result, and none is another seed's."""
    return seed + (piece << 32)


class Batch(NamedTuple):
    """Observations, and the keyword arguments that go with them: `given` for images, or none."""

    data: Any  # a frame, an array or a field, as the model takes it
    keywords: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Input:
    """A command's DATA, to be read as its models take it.

    Attributes:
        models: one, or the two that are compared. The first decides the kind of data.
        path: a file or a folder.
        reading: the options for a table.
        variable: the one to read from an .npz or NetCDF file.
        given: where the labels of images are, as `read_arrays` takes it.
    """

    models: Sequence[Model]
    path: Path
    reading: Reading
    variable: str | None = None
    given: str | None = None

    def whole(self) -> Batch:
        source, keywords = self._open()
        data = source.whole() if isinstance(source, TableFile) else source
        return Batch(data, keywords)

    def pieces(self) -> Iterator[Batch]:
        """Batches that each fit in memory. A field is one batch, which Dask divides."""
        source, keywords = self._open()
        if isinstance(source, TableFile):
            for frame in source.pieces():
                yield Batch(frame, {})
        elif isinstance(source, np.ndarray) and source.ndim:
            size = max(1, PIECE_VALUES // max(1, source[:1].size))
            # Even an empty array makes one batch, so that the model sees it.
            for start in range(0, max(len(source), 1), size):
                rows = slice(start, start + size)
                labels = keywords.get("given")
                yield Batch(source[rows], keywords if labels is None else {"given": labels[rows]})
        else:
            yield Batch(source, keywords)

    def table(self) -> TableFile:
        """The file as a table, whose columns are read as they were when the models were fitted."""
        if is_field_path(self.path):
            raise SurflowError(
                f"The model was fitted to a table, so it cannot read the field in {self.path}."
            )
        columns = [column for model in self.models for column in model.schema.values()]
        numbers = {str(column.name) for column in columns if _holds_numbers(column)}
        options = {str(column.name): _remembered_options(column) for column in columns}
        for name, limit in self.reading.detection_limits().items():
            if any(str(column.name) == name and column.trace != limit for column in columns):
                raise SurflowError(
                    f"The model has no such detection limit for {name!r}. Give --trace when "
                    "fitting."
                )
        known = KnownColumns(
            is_text=lambda name: name not in numbers,
            numbers=numbers,
            names=list(self.models[0].schema),
            options=options,
        )
        # A row of a time series depends on the others, wherever they are in the file.
        is_series = any(isinstance(model, SeriesModel) for model in self.models)
        return TableFile(self.path, self.reading, known, in_one_piece=is_series)

    def _open(self) -> tuple[TableFile | np.ndarray | Field, dict[str, np.ndarray | None]]:
        """The data, still unread if its format allows, and the keywords for a `Batch`."""
        model = self.models[0]
        path = self.path
        variable = self.variable
        if not isinstance(model, TableModel):
            warn_of_unused_options(self.reading, path)
        if isinstance(model, ArrayModel):
            observations, labels = read_arrays(path, variable, self.given)
            return observations, {"given": labels}
        if self.given:
            raise SurflowError(
                "This model takes what it is given from the data, so it needs no --given."
            )
        if is_field_model(model):
            field = read_field(path, [variable])[variable] if variable else read_field(path)
            return field, {}
        if isinstance(model, SeriesModel) and is_field_path(path):
            return model._reader.table(read_field(path, [variable] if variable else [])), {}
        if (variable and not is_field_path(path)) or path.suffix.lower() == ".npz":
            rows, _ = read_arrays(path, variable, None)
            return rows, {}
        return self.table(), {}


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
