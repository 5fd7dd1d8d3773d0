"""The models and data that commands read. Commands import this when they run, since it needs PyTorch."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import SurflowError
from ..io.options import Reading
from ..io.parquet import Parquet, is_parquet
from ..io.pictures import holds_images, read_arrays
from ..io.tables import TableFile
from ..models import ArrayModel, FrameModel, Model, load
from ..recipes.arrays import SEQUENCE_METHODS

PIECE_VALUES = 2**20

Piece = tuple[Any, dict[str, Any]]  # observations, and any labels as a keyword argument


def open_model(path: Path, device: str = "cpu") -> Any:
    model = load(path, device=device)
    if not isinstance(model, Model):
        raise SurflowError(f"{path} holds a hand-built flow, which works on tensors. Open it with surflow.load.")
    return model


def is_netcdf(path: Path) -> bool:
    return path.suffix.lower() in (".nc", ".nc4", ".cdf", ".netcdf")


def is_of_fields(model: Model) -> bool:
    return not isinstance(model, ArrayModel | FrameModel)


def piece_seed(seed: int, piece: int) -> int:
    """The first piece has the library's result for the seed, and none repeats another seed's."""
    return seed + (piece << 32)


def _read_field(path: Path, variables: Sequence[str] = ()) -> Any:
    from ..fields.netcdf import read_netcdf

    return read_netcdf(path, variables)


def read_to_fit(
    path: Path,
    reading: Reading,
    declared: dict[str, str],
    ignore: Sequence[str],
    variables: Sequence[str],
    given: Sequence[str] = (),
    method: str = "",
) -> tuple[Any, Any]:
    """The data, and what `fit` takes as `given`."""
    if is_netcdf(path):
        return _read_field(path, [*variables, *given] if variables else []), given
    labelled = [name for name, kind in declared.items() if kind.strip().lower() == "categorical"]
    table = TableFile(path, reading, {*labelled, *ignore}.__contains__)
    if is_parquet(path):
        deque(table.pieces(), maxlen=0)  # which refuses a code for a gap
        return Parquet(path, table.tidy), given
    if holds_images(path) or variables or method in SEQUENCE_METHODS:
        if len(given) > 1 or len(variables) > 1:
            raise SurflowError("Images and sequences take one --variable, and one set of labels as --given.")
        return read_arrays(path, variables[0] if variables else None, given[0] if given else None)
    return table.whole(), given


@dataclass(frozen=True)
class Input:
    """A file, as these models take it."""

    models: Sequence[Model]
    path: Path
    reading: Reading
    variable: str | None = None
    given: str | None = None

    def whole(self) -> Piece:
        data, labels = self._opened()
        return data.whole() if isinstance(data, TableFile) else data, labels

    def pieces(self) -> Iterator[Piece]:
        """A field is one piece, which Dask divides."""
        data, labels = self._opened()
        if isinstance(data, TableFile):
            yield from ((piece, {}) for piece in data.pieces())
        elif is_of_fields(self.models[0]) or not data.ndim:
            yield data, labels
        else:
            size = max(1, PIECE_VALUES // max(1, data[:1].size))
            for start in range(0, len(data) or 1, size):
                rows = slice(start, start + size)
                yield data[rows], {key: value if value is None else value[rows] for key, value in labels.items()}

    def _opened(self) -> Piece:
        model, path, variable = self.models[0], self.path, self.variable
        if isinstance(model, ArrayModel):
            rows, labels = read_arrays(path, variable, self.given)
            return rows, {"given": labels}
        if self.given:
            raise SurflowError("This model takes what it is given from the data, so it needs no --given.")
        if is_of_fields(model):
            return _read_field(path, [variable])[variable] if variable else _read_field(path), {}
        if is_netcdf(path):
            raise SurflowError(f"The model was fitted to a table, so it cannot read the NetCDF file {path}.")
        if variable or path.suffix.lower() == ".npz":
            return read_arrays(path, variable, None)[0], {}
        columns = [column for model in self.models for column in model.schema.values()]
        numeric = {str(c.name) for c in columns if (c.modelled or c.copy_of) and str not in map(type, c.labels)}
        known = [str(value) for c in columns for value in (*c.atoms, *c.labels)]  # training took these as real
        reading = replace(self.reading, keep=[*(self.reading.keep or ()), *known])
        return TableFile(path, reading, lambda name: name not in numeric, list(model.schema)), {}


def sample_calls(model: Any, n: int, path: Path | None, reading: Reading) -> tuple[Iterator[tuple[int, Any]], int]:
    """The sizes and conditions of calls of `sample` that each fit in memory, and the fewest rows they give."""
    given: Any = None
    if isinstance(model, ArrayModel) and path:
        given = TableFile(path, reading).whole().to_numpy()
    elif isinstance(model, ArrayModel):
        given = sorted(model.schema["given"].labels, key=str) if "given" in model.schema else None
    if is_of_fields(model):
        return iter([(n, Input([model], path, reading).whole()[0] if path else None)]), n
    size = max(1, PIECE_VALUES // model._flow.space.size)
    tables = (piece for piece, _ in Input([model], path, reading).pieces()) if path and given is None else [given]

    def calls() -> Iterator[tuple[int, Any]]:
        for table in tables:
            step = max(1, size // max(n, 1))
            for start in [0] if table is None else range(0, len(table), step):
                rows = None if table is None else getattr(table, "iloc", table)[start : start + step]
                yield from ((min(size, n - done), rows) for done in range(0, max(n, 1), size))

    return calls(), n * (1 if given is None else len(given))
