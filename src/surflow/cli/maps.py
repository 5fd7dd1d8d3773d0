"""What the commands do only for maps: reading a mask, and listing the strangest cells."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from surflow.common.display import grid
from surflow.common.errors import SurflowError
from surflow.io.formats import is_field_path
from surflow.report.exhibits import format_p_value

from .console import show
from .findings import LEVEL, SHOWN
from .paths import read_field

if TYPE_CHECKING:
    import xarray as xr


def read_mask(text: str | None, data: Path) -> "xr.DataArray | None":
    """--mask: a file with one variable, FILE:VARIABLE, or a variable of the data."""
    if text is None:
        return None
    path, _, name = text.rpartition(":")
    if is_field_path(Path(text)):
        path, name = text, ""
    elif not is_field_path(Path(path or "none")):
        path, name = str(data), text
    if not is_field_path(Path(path)):
        raise SurflowError(f"--mask is for fields, and {path} holds none.")
    from surflow.fields import cf  # it needs xarray, which is optional

    dataset = read_field(Path(path), [name] if name else [])
    masks = [dataset[name]] if name else cf.quantities(dataset)
    if len(masks) != 1:
        raise SurflowError(f"{path} has several variables. Choose one, as in --mask {path}:sea.")
    return masks[0]


def show_strangest_cells(found: "xr.Dataset") -> None:
    """Print the cells with the least p-values, from the result of `Model.anomalies`."""
    from surflow.fields.exhibits import describe_place

    scores = found["score"].compute()
    flat = scores.to_numpy().ravel()
    order = np.argsort(-flat)[: min(SHOWN, np.isfinite(flat).sum())]
    if len(order):
        indices = np.unravel_index(order, scores.shape)
        points = {
            dim: type(scores)(own, dims="cell")
            for dim, own in zip(scores.dims, indices, strict=True)
        }
        cells = found.isel(points).compute()
        faults = found["fault"].attrs["flag_meanings"].split()
        lines = []
        for number, position in enumerate(order):
            cell = {name: float(values[number]) for name, values in cells.data_vars.items()}
            finding = (
                f"{faults[int(cell['fault'])]}: observed {cell['value']:.6g}, "
                f"expected {cell['low']:.6g} to {cell['high']:.6g}"
            )
            lines.append(
                [describe_place(scores, position), format_p_value(cell["p_value"]), finding]
            )
        show(grid(["where", "p", "finding"], lines, right=[1]))
    total = int(np.isfinite(flat).sum())
    show(
        f"Cells with p < {LEVEL}: {int((flat > -np.log(LEVEL)).sum()):,} of {total:,}. "
        f"If all were sound, there would be about {LEVEL * total:,.0f}."
    )
