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


def read_to_fit(
    path: Path, declared: dict[str, str], variable: str | None, given: Sequence[str] = (), method: str = ""
) -> tuple[Any, Any]:
    """The data, and what `fit` takes as `given`."""
    from ..io import read_table
    from ..pictures import holds_images, read_arrays
    from ..recipes.arrays import SEQUENCE_METHODS

    if holds_images(path) or variable or method in SEQUENCE_METHODS:
        if len(given) > 1:
            raise SurflowError("Images and sequences take one set of labels as --given.")
        return read_arrays(path, variable, given[0] if given else None)
    return read_table(
        path, [name for name, kind in declared.items() if kind.strip().lower() == "categorical"]
    ), given


def read_for(
    models: Sequence[Any], path: Path, variable: str | None = None, given: str | None = None, verbatim: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The data as these models take it, and any labels as a keyword argument.

    `verbatim` also keeps the spelling of the columns that they do not read.
    """
    from ..io import read_table
    from ..pictures import read_arrays

    if _of_arrays(models[0]):
        rows, labels = read_arrays(path, variable, given)
        return rows, {"given": labels}
    if given:
        raise SurflowError("A model of a table takes its given columns from the data, so it needs no --given.")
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

    if not _of_arrays(model):
        return None if path is None else read_for([model], path)[0]
    if path is None:
        return sorted(model.schema["given"].labels, key=str) if "given" in model.schema else None
    return read_table(path).to_numpy()


def _of_arrays(model: Any) -> bool:
    from ..models import ArrayModel

    return isinstance(model, ArrayModel)


def refuse_overwriting(output: Path, *inputs: Path | None) -> None:
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise SurflowError(f"{output} is also an input. Choose another name for the output.")


@contextmanager
def writing(output: Path, *inputs: Path | None, like: Any = None) -> Iterator[Any]:
    """A function that writes a table, or data like a model's. A bad path or format is refused before any work."""
    from ..io import table_writer
    from ..pictures import array_writer

    refuse_overwriting(output, *inputs)
    write = array_writer(output) if _of_arrays(like) else table_writer(output)
    with replacing(output) as draft:
        yield lambda result: write(result, draft)
    tell(f"Wrote {output}.")
