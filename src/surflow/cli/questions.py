"""The commands that ask a table's model about single cells. Their docstrings are their help."""

from pathlib import Path
from typing import Annotated

from typer import Option

from surflow.common.errors import SurflowError
from surflow.io.options import Reading

from .options import Data, Device, ModelFile, Output, reads_tables
from .paths import refuse_overwriting


@reads_tables
def predict(
    model: ModelFile,
    data: Data,
    output: Output,
    target: Annotated[
        str | None,
        Option(metavar="NAME", help="The column to predict, unless the model was fitted for one."),
    ] = None,
    levels: Annotated[
        list[float] | None,
        Option("--quantile", metavar="Q", help="A level from 0 to 1. By default 0.05 and 0.95."),
    ] = None,
    thresholds: Annotated[
        list[float] | None,
        Option("--above", metavar="X", help="Also write the probability of a value over this."),
    ] = None,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Predict one column from the rest of each row, and write the rows with the predictions."""
    from .early import check_table

    check_table(model, data, reading, complete=False)

    from .inputs import Input, open_model, reads_as_table
    from .predictions import write_predictions

    fitted = open_model(model, device)
    if not reads_as_table(fitted, data):
        raise SurflowError(
            "predict takes a model of a table, and a CSV, TSV, xlsx, Parquet or .npy file."
        )
    refuse_overwriting(output, model, data)
    table = Input([fitted], data, reading).table()
    write_predictions(fitted, table, output, target, levels or (), thresholds or ())


@reads_tables
def anomalies(
    model: ModelFile,
    data: Data,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT", help="Write every row here, with its findings."),
    ] = None,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Find the strangest rows, and in each the cell that is most likely to be wrong. In maps,
    find the strangest cells.
    """
    from .early import check_table

    check_table(model, data, reading, complete=False)

    from .findings import show_strangest, write_anomalies
    from .inputs import Input, is_field_model, open_model, reads_as_table
    from .maps import show_strangest_cells
    from .outputs import writing

    fitted = open_model(model, device)
    if is_field_model(fitted):
        found = fitted.anomalies(Input([fitted], data, reading).whole().data)
        if output is None:
            show_strangest_cells(found)
            return
        with writing(output, model, data, like=fitted) as write:
            write(found)
        return
    if not reads_as_table(fitted, data):
        raise SurflowError(
            "anomalies takes a model of a table, and a CSV, TSV, xlsx, Parquet or .npy file, or a "
            "model of maps and a field."
        )
    if output is None:
        show_strangest(fitted, Input([fitted], data, reading).table())
        return
    refuse_overwriting(output, model, data)
    write_anomalies(fitted, Input([fitted], data, reading).table(), output)
