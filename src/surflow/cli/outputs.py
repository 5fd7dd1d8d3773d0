"""Opening a command's output, in a format that suits the model, and never over an input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from surflow.common.errors import SurflowError
from surflow.common.files import replacing
from surflow.io.formats import NETCDF_SUFFIXES
from surflow.io.output import writers
from surflow.model.base import Model

from .console import tell
from .inputs import is_field_model
from .paths import refuse_overwriting


@contextmanager
def writing(
    output: Path, *inputs: Path | None, like: Model | None, rows: int = 0, as_field: bool = False
) -> Iterator[Callable[..., None]]:
    """Give a function that writes pieces of the result. A field must come in one piece.

    Args:
        output: the file to write.
        *inputs: the paths that the command reads.
        like: the model whose kind of data the result is, or None for a table.
        rows: how many will come, if that is known.
        as_field: whether the result is a field, whatever the model.
    """
    refuse_overwriting(output, *inputs)
    if not as_field and (like is None or not is_field_model(like)):
        images = like is not None and like._kind == "array"
        with writers.writing(output, images=images, rows=rows) as append:
            yield append
    elif output.suffix.lower() in NETCDF_SUFFIXES:
        from surflow.fields.netcdf.files import write_netcdf  # it needs xarray, which is optional

        with replacing(output) as draft:
            yield lambda field: write_netcdf(field, draft)
    else:
        raise SurflowError(
            f"Cannot write {output}: a field's results keep their coordinates, so name it .nc."
        )
    tell(f"Wrote {output}.")
