"""Opening a model, and reading data in the form that the model takes.

This needs PyTorch, so a command imports it only when it runs.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from surflow.api import load
from surflow.common.errors import SurflowError
from surflow.common.types import Field
from surflow.io.formats import is_field_path
from surflow.io.images.reading import read_arrays
from surflow.io.options import Reading
from surflow.io.tables import TableFile
from surflow.model.base import Model

from .early import table_for_schemas
from .paths import read_field, warn_of_unused_options

if TYPE_CHECKING:
    from surflow.series.model import SeriesModel
    from surflow.tables.model import FrameModel

PIECE_VALUES = 2**20  # of an array or of samples, which are held in memory at once

TableModel: TypeAlias = "FrameModel | SeriesModel"


def open_model(path: Path, device: str = "cpu") -> Model:
    """Load a fitted model. A flow that was built by hand is refused."""
    model = load(path, device=device)
    if not isinstance(model, Model):
        raise SurflowError(
            f"{path} holds a hand-built flow, which works on tensors. Open it with surflow.load."
        )
    return model


def is_field_model(model: Model) -> bool:
    return model._kind == "field"


def is_series_model(model: Model) -> TypeGuard["SeriesModel"]:
    return model._kind == "series"


def reads_as_table(model: Model, path: Path) -> TypeGuard[TableModel]:
    """Whether the model is a table's, and takes this path as a `TableFile`."""
    if is_series_model(model):
        return not is_field_path(path)
    return model._kind == "table" and path.suffix.lower() != ".npz"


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
        # A row of a time series depends on the others, wherever they are in the file.
        is_series = any(is_series_model(model) for model in self.models)
        schemas = [list(model.schema.values()) for model in self.models]
        return table_for_schemas(self.path, self.reading, schemas, in_one_piece=is_series)

    def _open(self) -> tuple[TableFile | np.ndarray | Field, dict[str, np.ndarray | None]]:
        """The data, still unread if its format allows, and the keywords for a `Batch`."""
        model = self.models[0]
        path = self.path
        variable = self.variable
        if model._kind not in ("table", "series"):
            warn_of_unused_options(self.reading, path)
        if model._kind == "array":
            observations, labels = read_arrays(path, variable, self.given)
            return observations, {"given": labels}
        if self.given:
            raise SurflowError(
                "This model takes what it is given from the data, so it needs no --given."
            )
        if is_field_model(model):
            field = read_field(path, [variable])[variable] if variable else read_field(path)
            return field, {}
        if is_series_model(model) and is_field_path(path):
            return model._reader.table(read_field(path, [variable] if variable else [])), {}
        if (variable and not is_field_path(path)) or path.suffix.lower() == ".npz":
            rows, _ = read_arrays(path, variable, None)
            return rows, {}
        return self.table(), {}
