"""The commands. Each imports what it needs when it runs, so that the help does not wait for PyTorch."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import surflow

from ..errors import SurflowError
from ..files import replacing
from .console import show, show_json, tell

app = typer.Typer(
    help="Fit probability models to real data, and account for every nat of the score.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(metavar="DATA", help="A table: .csv, .tsv (either may be gzipped) or .npy.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that 'surflow fit' wrote.")]
Output = Annotated[Path, Option("--output", "-o", metavar="OUT", help="The table to write: .csv, .tsv or .npy.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="NAME=KIND", help="continuous, rounded:STEP, categorical or circular:PERIOD."),
]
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
def inspect(data: Data, column: Columns = None, ignore: Ignore = None, as_json: Json = False) -> None:
    """Say what each column is, and why."""
    from ..io import read_table

    declared = _declarations(column)
    schema = surflow.inspect(read_table(data, _labelled(declared)), columns=declared, ignore=ignore or ())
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
    given: Annotated[list[str] | None, Option(metavar="NAME", help="Condition on this column.")] = None,
    weights: Annotated[str | None, Option(metavar="NAME", help="The column of row weights.")] = None,
    validation: Annotated[
        str | None,
        Option(metavar="SHARE|NAME", help="Hold out this share of rows, or groups of this column."),
    ] = None,
    method: Annotated[
        str, Option(metavar="M", help="auto, autoregressive, rbig, gaussianization or spline.")
    ] = "auto",
    time_limit: Annotated[float | None, Option(metavar="S", help="Seconds for the fit.")] = None,
    seed: Seed = 0,
) -> None:
    """Fit a model, and print its ledger for the held-out rows."""
    from ..io import read_table

    declared = _declarations(column)
    _refuse_overwriting(output, data)
    with replacing(output) as draft:
        frame = read_table(data, _labelled(declared))
        model = surflow.fit(
            frame,
            columns=declared,
            ignore=ignore or (),
            given=given or (),
            weights=weights,
            validation=validation if validation in [None, *map(str, frame)] else _share(validation),
            method=method,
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
    k: Annotated[int, Option("-k", metavar="N", help="Importance samples, for a model that gives a bound.")] = 1,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Print the ledger: the mean log-likelihood, term by term."""
    import pandas as pd

    fitted, frame = _open(model, data)
    ledger = fitted.ledger(frame, k=k, seed=seed)
    if output:
        with _writing(output, model, data) as write:
            write(pd.Series(fitted.log_prob(frame, k=k, seed=seed), name="log_likelihood"))
    if as_json:
        show_json(dataclasses.asdict(ledger))
    else:
        show(ledger)


@app.command()
def sample(
    model: ModelFile,
    n: Annotated[int, Option("-n", metavar="N", help="Rows to draw; with --given, for each of its rows.")],
    output: Output,
    given: Annotated[Path | None, Option(metavar="DATA", help="Values of the given columns.")] = None,
    seed: Seed = 0,
) -> None:
    """Draw new rows."""
    with _writing(output, model, given) as write:
        fitted, frame = _open(model, given)
        write(fitted.sample(n, given=frame, seed=seed))


@app.command()
def gaussianize(model: ModelFile, data: Data, output: Output, seed: Seed = 0) -> None:
    """Map each row to scores that are close to independent and standard normal."""
    with _writing(output, model, data) as write:
        fitted, frame = _open(model, data)
        write(fitted.gaussianize(frame, seed=seed))


@app.command()
def impute(
    model: ModelFile,
    data: Data,
    output: Output,
    k: Annotated[int, Option("-k", metavar="N", help="Proposals for each row with gaps.")] = 64,
    seed: Seed = 0,
) -> None:
    """Fill the gaps with draws that agree with the rest of each row."""
    with _writing(output, model, data) as write:
        fitted, frame = _open(model, data, verbatim=True)
        filled = fitted.impute(frame, k=k, seed=seed)
        write(filled)
        gaps = int(frame.isna().sum().sum() - filled.isna().sum().sum())
        effective = filled.attrs["effective_sample_size"]
        tell(f"Filled {gaps:,} gaps. Of {k} proposals a row, {effective:.1f} were effective on average.")


def _declarations(options: list[str] | None) -> dict[str, str]:
    if malformed := [option for option in options or () if "=" not in option]:
        raise SurflowError(f"--column takes NAME=KIND, as in wind_dir=circular:360, not {malformed[0]!r}.")
    return {name.strip(): kind for name, _, kind in (option.rpartition("=") for option in options or ())}


def _labelled(declared: dict[str, str]) -> list[str]:
    return [name for name, kind in declared.items() if kind.strip().lower() == "categorical"]


def _share(text: str | None) -> Any:
    try:
        return float(str(text))
    except ValueError:
        return text  # fit names the missing column


def _open(model: Path, data: Path | None, verbatim: bool = False) -> tuple[Any, Any]:
    """The model and its data. `verbatim` also keeps the spelling of the columns that it does not read."""
    from ..io import read_table

    fitted = surflow.load(model)
    if not isinstance(fitted, surflow.Model):
        raise SurflowError(f"{model} holds a hand-built flow, which works on tensors. Open it with surflow.load.")
    if data is None:
        return fitted, None
    texts = [
        str(name)
        for name, column in fitted.schema.items()
        if any(isinstance(label, str) for label in column.labels)
        or (verbatim and not column.modelled and not column.copy_of)
    ]
    return fitted, read_table(data, texts, names=list(fitted.schema))


def _refuse_overwriting(output: Path, *inputs: Path | None) -> None:
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise SurflowError(f"{output} is also an input. Choose another name for the output.")


@contextmanager
def _writing(output: Path, *inputs: Path | None) -> Iterator[Any]:
    """A function that writes the output table. A bad path or format is refused before any work is done."""
    from ..io import table_writer

    _refuse_overwriting(output, *inputs)
    write = table_writer(output)
    with replacing(output) as draft:
        yield lambda table: write(table, draft)
    tell(f"Wrote {output}.")
