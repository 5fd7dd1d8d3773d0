"""The files that commands read and write. Heavy modules are imported on use, as in `commands`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import surflow

from ..errors import SurflowError
from ..files import replacing
from .console import tell


def open_model(path: Path) -> Any:
    model = surflow.load(path)
    if not isinstance(model, surflow.Model):
        raise SurflowError(f"{path} holds a hand-built flow, which works on tensors. Open it with surflow.load.")
    return model


def is_netcdf(path: Path) -> bool:
    return path.suffix.lower() in (".nc", ".nc4", ".cdf", ".netcdf")


def read_to_fit(
    path: Path, declared: dict[str, str], variables: Sequence[str], given: Sequence[str] = (), method: str = ""
) -> tuple[Any, Any]:
    """The data, and what `fit` takes as `given`."""
    from ..io import read_table
    from ..pictures import holds_images, read_arrays
    from ..recipes.arrays import SEQUENCE_METHODS

    if is_netcdf(path):
        return _read_field(path, [*variables, *given] if variables else []), given
    if holds_images(path) or variables or method in SEQUENCE_METHODS:
        if len(given) > 1 or len(variables) > 1:
            raise SurflowError("Images and sequences take one --variable, and one set of labels as --given.")
        return read_arrays(path, variables[0] if variables else None, given[0] if given else None)
    return read_table(
        path, [name for name, kind in declared.items() if kind.strip().lower() == "categorical"]
    ), given


def _read_field(path: Path, variables: Sequence[str] = ()) -> Any:
    from ..fields.netcdf import read_netcdf

    return read_netcdf(path, variables)


def read_for(
    models: Sequence[Any], path: Path, variable: str | None = None, given: str | None = None, verbatim: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The data as these models take it, and any labels as a keyword argument.

    `verbatim` also keeps the spelling of the columns that they do not read.
    """
    from ..io import read_table
    from ..pictures import read_arrays

    if _kind(models[0]) == "array":
        rows, labels = read_arrays(path, variable, given)
        return rows, {"given": labels}
    if given:
        raise SurflowError("This model takes what it is given from the data, so it needs no --given.")
    if _kind(models[0]) == "field":
        return _read_field(path, [variable])[variable] if variable else _read_field(path), {}
    if is_netcdf(path):
        raise SurflowError(f"The model was fitted to a table, so it cannot read the NetCDF file {path}.")
    if variable or path.suffix.lower() == ".npz":
        return read_arrays(path, variable, None)[0], {}
    texts = [
        str(name)
        for model in models
        for name, column in model.schema.items()
        if any(isinstance(label, str) for label in column.labels)
        or (verbatim and not column.modelled and not column.copy_of)
    ]
    return read_table(path, texts, names=list(models[0].schema)), {}


def read_conditions(model: Any, path: Path | None) -> Any:
    """What `sample` takes as `given`."""
    from ..io import read_table

    if _kind(model) != "array":
        return None if path is None else read_for([model], path)[0]
    if path is None:
        return sorted(model.schema["given"].labels, key=str) if "given" in model.schema else None
    return read_table(path).to_numpy()


def parse_operators(texts: Sequence[str]) -> list[Any] | None:
    return [_operator(text) for text in texts] or None


def _operator(text: str) -> Any:
    from .. import operators

    spelled, _, noise = text.lower().replace(" ", "").partition("+noise:")
    kind, _, settings = spelled.partition(":")
    try:
        rows = [[float(number) for number in row.split(",")] for row in settings.split(";")]
        (first, *others), level = rows[0], float(noise or 0)
        if kind in ("column", "linear") and len(set(map(len, rows))) == 1:
            return getattr(operators, kind.title())(rows if rows[1:] else rows[0], level)
        if kind == "coarsen" and not rows[1:]:
            sides = [int(side) if side.is_integer() else side for side in rows[0]]
            return operators.Coarsen(sides if others else sides[0], noise=level)  # type: ignore[arg-type]
        if kind == "quantize" and not (others or rows[1:]):
            return operators.Quantize(first, level)
    except SurflowError:
        raise
    except ValueError:
        pass
    raise SurflowError(
        f"Cannot read the operator {text!r}. Use coarsen:FACTOR, column:W1,W2,..., linear:ROW;ROW;... or "
        "quantize:STEP, and add +noise:SIGMA for noise."
    )


def _kind(model: Any) -> str:
    from ..models import ArrayModel, FrameModel

    return (
        "array" if isinstance(model, ArrayModel) else "table" if isinstance(model, FrameModel | None) else "field"
    )


def refuse_overwriting(output: Path, *inputs: Path | None) -> None:
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise SurflowError(f"{output} is also an input. Choose another name for the output.")


@contextmanager
def writing(output: Path, *inputs: Path | None, like: Any = None) -> Iterator[Any]:
    """A function that writes a table, or data like a model's. A bad path or format is refused before any work."""
    from ..io import table_writer
    from ..pictures import array_writer

    refuse_overwriting(output, *inputs)
    write: Any
    if _kind(like) != "field":
        write = array_writer(output) if _kind(like) == "array" else table_writer(output)
    elif is_netcdf(output):
        from ..fields.netcdf import write_netcdf as write
    else:
        raise SurflowError(f"Cannot write {output}: a field's results keep their coordinates, so name it .nc.")
    with replacing(output) as draft:
        yield lambda result: write(result, draft)
    tell(f"Wrote {output}.")
