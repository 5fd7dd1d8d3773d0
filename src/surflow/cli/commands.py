"""The commands. Each imports what it needs when it runs, so that the help does not wait for PyTorch."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import surflow

from ..errors import SurflowError
from ..files import replacing
from .console import show, show_json, tell
from .inputs import (
    is_netcdf,
    open_model,
    parse_operators,
    read_conditions,
    read_for,
    read_to_fit,
    refuse_overwriting,
    writing,
)

app = typer.Typer(
    help="Fit probability models to real data, and account for every nat of the score.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A table (.csv, .tsv, .npy), images (.npy, .npz, a folder) or NetCDF."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that 'surflow fit' wrote.")]
Output = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        help="The file to write: .csv, .tsv, .npy, .png for images, .nc for fields.",
    ),
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="NAME=KIND", help="continuous, rounded:STEP, categorical or circular:PERIOD."),
]
Variable = Annotated[str | None, Option(metavar="NAME", help="The variable to read from an .npz or NetCDF file.")]
Labels = Annotated[
    str | None, Option(metavar="NAME", help="The images' labels: an array of the .npz, or 'folder'.")
]
Draws = Annotated[int, Option("-k", metavar="N", help="Importance samples, for a model that gives a bound.")]
Variables = Annotated[list[str] | None, Option("--variable", metavar="NAME", help="Use only these of the file's.")]
Ignore = Annotated[list[str] | None, Option(metavar="NAME", help="Leave this column out.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        show(f"surflow {surflow.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where its files go.")] = Path("surflow-demo"),
) -> None:
    """Inspect, fit, score and sample a year of New York weather."""
    from .demo import run

    run(folder)


@app.command()
def inspect(
    data: Data, column: Columns = None, ignore: Ignore = None, variables: Variables = None, as_json: Json = False
) -> None:
    """Say what each column, channel or variable is, and why."""
    declared = _declarations(column)
    schema = surflow.inspect(read_to_fit(data, declared, variables or ())[0], columns=declared, ignore=ignore or ())
    if as_json:
        fields = "name kind step origin period bounds hard_bounds atoms labels missing copy_of evidence"
        show_json({str(name): {f: getattr(info, f) for f in fields.split()} for name, info in schema.items()})
    else:
        show(schema)


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    column: Columns = None,
    ignore: Ignore = None,
    given: Annotated[
        list[str] | None, Option(metavar="NAME", help="Condition on this column, or on these labels of images.")
    ] = None,
    variables: Variables = None,
    weights: Annotated[str | None, Option(metavar="NAME", help="The column of row weights.")] = None,
    validation: Annotated[
        str | None,
        Option(metavar="SHARE|NAME", help="Hold out this share, or blocks of this column or dimension."),
    ] = None,
    method: Annotated[
        str,
        Option(
            metavar="M",
            help="For tables: auto, autoregressive, rbig, gaussianization or spline. For images: flow++, realnvp "
            "or gaussianization. For an array of tokens: causal, argmax or diffusion.",
        ),
    ] = "auto",
    dequantization: Annotated[
        str, Option(metavar="D", help="A flow's noise: auto, uniform or variational.")
    ] = "auto",
    event_dims: Annotated[
        list[str] | None, Option("--event-dim", metavar="NAME", help="A dimension of one observation of a field.")
    ] = None,
    patch: Annotated[int | None, Option(metavar="N", help="Cut maps into tiles of this side.")] = None,
    operators: Annotated[
        list[str] | None,
        Option("--operator", metavar="OP", help="coarsen:4, column:W1,W2,..., linear:ROW;ROW or quantize:STEP."),
    ] = None,
    observed: Annotated[bool, Option("--observed", help="The data is the operator's output.")] = False,
    prior: Annotated[Path | None, Option(metavar="MODEL", help="A fine model, for --observed.")] = None,
    time_limit: Annotated[float | None, Option(metavar="S", help="Seconds for the fit.")] = None,
    seed: Seed = 0,
) -> None:
    """Fit a model, and print its ledger for the held-out rows."""
    declared = _declarations(column)
    refuse_overwriting(output, data, prior)
    with replacing(output) as draft:
        frame, conditions = read_to_fit(data, declared, variables or (), given or (), method)
        model = surflow.fit(
            frame,
            columns=declared,
            ignore=ignore or (),
            given=conditions,
            weights=weights,
            validation=validation
            if validation in [None, *map(str, getattr(frame, "columns", ()))]
            else _share(validation),
            method=method,
            dequantization=dequantization,
            event_dims=event_dims,
            patch=patch,
            operator=parse_operators(operators or ()),
            observed=observed,
            prior=open_model(prior) if prior else None,
            time_limit=time_limit,
            seed=seed,
        )
        model.save(draft)
    show(model.schema)
    show("\nOn the rows held out to stop the training:")
    show(model.validation_ledger)
    tell(f"Wrote {output}.")


@app.command()
def score(
    model: ModelFile,
    data: Data,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT", help="Also write each row's log-likelihood.")
    ] = None,
    variable: Variable = None,
    given: Labels = None,
    k: Draws = 1,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Print the ledger: the mean log-likelihood, term by term."""
    import pandas as pd

    fitted = open_model(model)
    rows, labels = read_for([fitted], data, variable, given)
    ledger = fitted.ledger(rows, k=k, seed=seed, **labels)
    if output:
        with writing(output, model, data, like=fitted if is_netcdf(data) else None) as write:
            scores = fitted.log_prob(rows, k=k, seed=seed, **labels)
            write(scores if is_netcdf(data) else pd.Series(scores, name="log_likelihood"))
    if as_json:
        show_json(dataclasses.asdict(ledger))
    else:
        show(ledger)


@app.command()
def compare(
    first: ModelFile,
    second: ModelFile,
    data: Data,
    variable: Variable = None,
    given: Labels = None,
    k: Draws = 1,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Print the paired difference of two models' scores, and what follows from it."""
    models = open_model(first), open_model(second)
    rows, labels = read_for(models, data, variable, given)
    comparison = surflow.compare(*models, rows, k=k, seed=seed, **labels)
    if as_json:
        show_json(dataclasses.asdict(comparison))
    else:
        show(repr(comparison))


@app.command()
def sample(
    model: ModelFile,
    n: Annotated[int, Option("-n", metavar="N", help="Rows to draw; with --given, for each of its rows.")],
    output: Output,
    given: Annotated[Path | None, Option(metavar="DATA", help="Values of the given columns, or labels.")] = None,
    seed: Seed = 0,
) -> None:
    """Draw new rows or images. A model of labelled images draws N for each label, unless some are given."""
    fitted = open_model(model)
    with writing(output, model, given, like=fitted) as write:
        write(fitted.sample(n, given=read_conditions(fitted, given), seed=seed))


@app.command()
def gaussianize(
    model: ModelFile, data: Data, output: Output, variable: Variable = None, given: Labels = None, seed: Seed = 0
) -> None:
    """Map each row to scores that are close to independent and standard normal."""
    fitted = open_model(model)
    with writing(output, model, data, like=fitted) as write:
        rows, labels = read_for([fitted], data, variable, given)
        write(fitted.gaussianize(rows, seed=seed, **labels))


@app.command()
def impute(
    model: ModelFile,
    data: Data,
    output: Output,
    k: Annotated[int, Option("-k", metavar="N", help="Proposals for each row with gaps.")] = 64,
    seed: Seed = 0,
) -> None:
    """Fill the gaps with draws that agree with the rest of each row."""
    fitted = open_model(model)
    with writing(output, model, data, like=fitted) as write:
        frame = read_for([fitted], data, verbatim=True)[0]
        filled = fitted.impute(frame, k=k, seed=seed)
        write(filled)
        if is_netcdf(data):
            return
        gaps = int(frame.isna().sum().sum() - filled.isna().sum().sum())
        effective = filled.attrs["effective_sample_size"]
        tell(f"Filled {gaps:,} gaps. Of {k} proposals a row, {effective:.1f} were effective on average.")


@app.command()
def observe(model: ModelFile, data: Data, output: Output, variable: Variable = None, seed: Seed = 0) -> None:
    """Apply the model's operator to a fine field."""
    fitted = open_model(model)
    with writing(output, model, data, like=fitted) as write:
        write(fitted.observe(read_for([fitted], data, variable)[0], seed=seed))


@app.command()
def reconstruct(
    model: ModelFile,
    data: Data,
    output: Output,
    n: Annotated[int, Option("-n", metavar="N", help="Members for each observation.")] = 20,
    variable: Variable = None,
    seed: Seed = 0,
) -> None:
    """Draw fine fields that reproduce the observations."""
    fitted = open_model(model)
    with writing(output, model, data, like=fitted) as write:
        write(fitted.reconstruct(read_for([fitted], data, variable)[0], n=n, seed=seed))


def _declarations(options: list[str] | None) -> dict[str, str]:
    if malformed := [option for option in options or () if "=" not in option]:
        raise SurflowError(f"--column takes NAME=KIND, as in wind_dir=circular:360, not {malformed[0]!r}.")
    return {name.strip(): kind for name, _, kind in (option.rpartition("=") for option in options or ())}


def _share(text: str | None) -> Any:
    try:
        return float(str(text))
    except ValueError:
        return text  # fit names the missing column
