"""The commands that start from data alone. Their docstrings are their help."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from surflow.common.files import require_writable
from surflow.io.options import Reading

from .console import show, show_json, tell
from .options import Columns, Data, Device, Ignore, Json, Mask, Seed, Variables, reads_tables
from .parsing import parse_declarations, parse_operator, parse_validation
from .paths import refuse_overwriting

# What `inspect --json` gives of each column.
_JSON_FIELDS = (
    *("name", "kind", "step", "origin", "period", "bounds", "hard_bounds", "atoms", "labels"),
    *("missing", "missing_values", "trace", "listed", "copy_of", "evidence"),
)
_INTERRUPTED = 130  # the shell's exit status for Ctrl-C

Folder = Annotated[Path, Argument(metavar="[FOLDER]", help="Where its files go.")]


def demo(folder: Folder = Path("surflow-demo")) -> None:
    """Ask a chance, fill a gap and flag a fault in a year of New York weather."""
    from .tour import run

    run(folder)


@reads_tables
def inspect(
    data: Data,
    column: Columns = None,
    ignore: Ignore = None,
    variables: Variables = None,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Say what each column, channel or variable is, and why."""
    from surflow.inspection import inspect as inspect_data

    from .training_data import detection_limits, missing_codes, read_training_data

    declared = parse_declarations(column)
    rows, _ = read_training_data(data, reading, declared, ignore or (), variables or ())
    schema = inspect_data(
        rows,
        columns=declared,
        ignore=ignore or (),
        missing_values=missing_codes(reading, rows),
        trace=detection_limits(reading),
    )
    if as_json:
        described = {
            str(name): {field: getattr(info, field) for field in _JSON_FIELDS}
            | ({"rules": list(map(str, info.rules))} if info.rules else {})
            for name, info in schema.items()
        }
        show_json(described)
    else:
        show(schema)


@reads_tables
def fit(
    data: Data,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    column: Columns = None,
    ignore: Ignore = None,
    given: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Condition on this column, or on these labels of images."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="NAME", help="Spend the whole fit on predicting this column.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="NAME", help="The times, for a time series or maps.")
    ] = None,
    series: Annotated[
        str | None, Option(metavar="NAME", help="The column that tells several series apart.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Twice, for the dimensions of a field's maps: lat and lon."),
    ] = None,
    mask: Mask = None,
    rules: Annotated[
        list[str] | None,
        Option(
            "--rule",
            metavar="TEXT",
            help="A relation that every row keeps, such as 'tmin <= tmax' or 'total = net + tax'.",
        ),
    ] = None,
    no_find_rules: Annotated[
        bool, Option("--no-find-rules", help="Keep only the rules that --rule declares.")
    ] = False,
    variables: Variables = None,
    weights: Annotated[
        str | None, Option(metavar="NAME", help="The column of row weights.")
    ] = None,
    validation: Annotated[
        str | None,
        Option(
            metavar="SHARE|NAME", help="Hold out this share, or blocks of this column or dimension."
        ),
    ] = None,
    method: Annotated[
        str,
        Option(
            metavar="M",
            help="For tables: auto, autoregressive, rbig, gaussianization or spline. For images: "
            "flow++, realnvp or gaussianization. For an array of tokens: causal, argmax or "
            "diffusion.",
        ),
    ] = "auto",
    dequantization: Annotated[
        str, Option(metavar="D", help="A flow's noise: auto, uniform or variational.")
    ] = "auto",
    event_dims: Annotated[
        list[str] | None,
        Option("--event-dim", metavar="NAME", help="A dimension of one observation of a field."),
    ] = None,
    patch: Annotated[
        int | None, Option(metavar="N", help="Cut maps into tiles of this side.")
    ] = None,
    operators: Annotated[
        list[str] | None,
        Option(
            "--operator",
            metavar="OP",
            help="coarsen:4, column:W1,W2,..., linear:ROW;ROW or quantize:STEP.",
        ),
    ] = None,
    observed: Annotated[
        bool, Option("--observed", help="The data is the operator's output.")
    ] = False,
    prior: Annotated[
        Path | None, Option(metavar="MODEL", help="A fine model, for --observed.")
    ] = None,
    time_limit: Annotated[float | None, Option(metavar="S", help="Seconds for the fit.")] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Fit a model, and print its ledger for the held-out rows.

    After a kill, the same command goes on from MODEL.checkpoint. Ctrl-C writes the best model so
    far.
    """
    from surflow.model.options import TOKEN_METHODS, require_method

    from .training_data import check_columns, detection_limits, missing_codes, read_training_data

    declared = parse_declarations(column)
    refuse_overwriting(output, data, prior)
    require_method(method, dequantization)
    # What can be refused is refused before PyTorch is imported. Under torchrun, only the first
    # process reads and writes.
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or os.environ.get("RANK") == "0":
        require_writable(output)
        texts = [*(ignore or ()), *filter(None, [time, series])]  # read as they are spelled
        rows, conditions = read_training_data(
            data, reading, declared, texts, variables or (), given or (), method in TOKEN_METHODS
        )
        check_columns(rows, [*declared, *texts, *(given or ()), *filter(None, [target, weights])])

    from surflow.api import fit as fit_model
    from surflow.core.devices import usable_device
    from surflow.training import distributed

    from .inputs import open_model
    from .maps import read_mask

    checkpoint = Path(f"{output}.checkpoint")
    with distributed.joined(usable_device(device)) as own_device:
        if own_device is None:  # this process only helped the first to train
            return
        if checkpoint.exists():
            tell(f"Going on from {checkpoint}.")
        left_out = list(ignore or ())
        if mask in getattr(rows, "data_vars", ()):
            left_out.append(str(mask))
        model = fit_model(
            rows,
            columns=declared,
            ignore=left_out,
            given=conditions,
            target=target,
            time=time,
            series=series,
            grid=grid or None,
            mask=read_mask(mask, data),
            rules=rules or (),
            find_rules=not no_find_rules,
            weights=weights,
            validation=parse_validation(validation, rows),
            method=method,
            dequantization=dequantization,
            event_dims=event_dims,
            patch=patch,
            operator=[parse_operator(text) for text in operators or ()] or None,
            observed=observed,
            prior=open_model(prior, str(own_device)) if prior else None,
            time_limit=time_limit,
            seed=seed,
            device=own_device,
            checkpoint=checkpoint,
            missing_values=missing_codes(reading, rows),
            trace=detection_limits(reading),
        )
    model.save(output)
    if not model._interrupted:
        checkpoint.unlink(missing_ok=True)
    show(model.schema)
    if observed:
        show("\nOn some of the observations:")
    else:
        show("\nOn the rows held out to stop the training:")
    assert model.validation_ledger is not None
    show(model.validation_ledger)
    tell(f"Wrote {output}.")
    if model._interrupted:
        if checkpoint.exists():
            tell(
                f"The same command goes on from {checkpoint}. Delete that before a fit with other "
                "options."
            )
        raise typer.Exit(_INTERRUPTED)
