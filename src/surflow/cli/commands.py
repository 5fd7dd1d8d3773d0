"""The commands that use a fitted model. Their docstrings are their help."""

import dataclasses
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from surflow.common.errors import SurflowError
from surflow.common.files import require_writable
from surflow.io.options import Reading

from .console import show, show_json, tell
from .options import (
    Data,
    Device,
    Draws,
    Json,
    Labels,
    Mask,
    Members,
    ModelFile,
    Output,
    Proposals,
    Samples,
    Seed,
    Variable,
    reads_tables,
)
from .paths import read_field, refuse_overwriting


@reads_tables
def score(
    model: ModelFile,
    data: Data,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT", help="Also write each row's log-likelihood."),
    ] = None,
    variable: Variable = None,
    given: Labels = None,
    k: Draws = 1,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Print the ledger: the mean log-likelihood, term by term."""
    from .early import check_table

    check_table(model, data, reading)

    import pandas as pd

    from surflow.core.pooling import combined

    from .inputs import Input, is_field_model, open_model, piece_seed
    from .outputs import writing

    fitted = open_model(model, device)
    source = Input([fitted], data, reading, variable, given)
    # A field's scores are a field, and any others a table of one column.
    is_field = is_field_model(fitted)
    like = fitted if is_field else None
    ledgers = []
    with writing(output, model, data, like=like) if output else nullcontext() as write:
        for number, (rows, keywords) in enumerate(source.pieces()):
            own_seed = piece_seed(seed, number)
            if write:
                ledger, scores = fitted._ledger_and_scores(rows, k=k, seed=own_seed, **keywords)
                write(scores if is_field else pd.Series(scores, name="log_likelihood"))
            else:
                ledger = fitted.ledger(rows, k=k, seed=own_seed, **keywords)
            ledgers.append(ledger)
    ledger = combined(ledgers)
    if as_json:
        show_json(dataclasses.asdict(ledger))
    else:
        show(ledger)


@reads_tables
def compare(
    first: ModelFile,
    second: ModelFile,
    data: Data,
    variable: Variable = None,
    given: Labels = None,
    k: Draws = 1,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Print the paired difference of two models' scores, and what follows from it."""
    from surflow.metrics.comparison import compare as compare_models

    from .inputs import Input, open_model

    models = (open_model(first, device), open_model(second, device))
    rows, keywords = Input(models, data, reading, variable, given).whole()
    comparison = compare_models(*models, rows, k=k, seed=seed, **keywords)
    if as_json:
        show_json(dataclasses.asdict(comparison))
    else:
        show(repr(comparison))


@reads_tables
def report(
    model: ModelFile,
    data: Data,
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="The .html file to write.")
    ],
    variable: Variable = None,
    given: Labels = None,
    k: Draws = 1,
    seed: Seed = 0,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Write a page that shows whether to trust the model. Use data that it was not fitted to."""
    from .early import check_table

    if output.suffix.lower() not in (".html", ".htm"):
        raise SurflowError(f"Cannot write {output}: a report is a web page, so name it .html.")
    refuse_overwriting(output, model, data)
    require_writable(output)
    check_table(model, data, reading)

    from .inputs import Input, open_model

    fitted = open_model(model, device)
    rows, keywords = Input([fitted], data, reading, variable, given).whole()
    page = fitted.report(rows, title=f"{model.name} on {data.name}", k=k, seed=seed, **keywords)
    page.save(output)
    tell(f"Wrote {output}.")


@reads_tables
def sample(
    model: ModelFile,
    n: Samples,
    output: Output,
    given: Annotated[
        Path | None, Option(metavar="DATA", help="Values of the given columns, or labels.")
    ] = None,
    known: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A value that every row is to have.")
    ] = None,
    complete: Annotated[
        bool, Option("--complete", help="Draw no gaps, even if the training data had them.")
    ] = False,
    seed: Seed = 0,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Draw new rows or images. A model of labelled images draws N for each label, unless some are
    given.
    """
    from .inputs import Input, is_field_model, open_model, piece_seed, reads_as_table
    from .outputs import writing
    from .rows import write_samples
    from .sampling import divide_draws, parse_known, read_conditions

    fitted = open_model(model, device)
    values = parse_known(known)
    if given and reads_as_table(fitted, given):
        refuse_overwriting(output, model, given)
        write_samples(
            fitted, Input([fitted], given, reading).table(), output, n, seed, values, complete
        )
        return
    conditions = read_conditions(fitted, given, reading)
    rows = n if conditions is None or is_field_model(fitted) else n * len(conditions)
    with writing(output, model, given, like=fitted, rows=rows) as write:
        for number, (size, own_conditions) in enumerate(divide_draws(fitted, n, conditions)):
            own_seed = piece_seed(seed, number)
            write(
                fitted.sample(
                    size, given=own_conditions, known=values, missing=not complete, seed=own_seed
                )
            )


@reads_tables
def gaussianize(
    model: ModelFile,
    data: Data,
    output: Output,
    variable: Variable = None,
    given: Labels = None,
    seed: Seed = 0,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Map each row to scores that are close to independent and standard normal."""
    from .early import check_table

    check_table(model, data, reading)

    from .inputs import Input, open_model, piece_seed
    from .outputs import writing

    fitted = open_model(model, device)
    source = Input([fitted], data, reading, variable, given)
    with writing(output, model, data, like=fitted) as write:
        for number, (rows, keywords) in enumerate(source.pieces()):
            write(fitted.gaussianize(rows, seed=piece_seed(seed, number), **keywords))


@reads_tables
def impute(
    model: ModelFile,
    data: Data,
    output: Output,
    k: Proposals = 64,
    mask: Mask = None,
    seed: Seed = 0,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Fill the gaps with draws that agree with the rest of each row. Every other cell stays as it
    is.
    """
    from .early import check_table

    check_table(model, data, reading)

    from .inputs import Input, is_series_model, open_model, reads_as_table
    from .maps import read_mask
    from .outputs import writing
    from .rows import write_completed, write_imputed

    fitted = open_model(model, device)
    source = Input([fitted], data, reading)
    domain = read_mask(mask, data)
    if reads_as_table(fitted, data):
        refuse_overwriting(output, model, data)
        if is_series_model(fitted):
            write_completed(fitted, source.table(), output, k, seed)
        else:
            write_imputed(fitted, source.table(), output, k, seed)
        return
    is_series = is_series_model(fitted)  # in a NetCDF file, as the result is then too
    with writing(output, model, data, like=fitted, as_field=is_series) as write:
        field = read_field(data) if is_series else source.whole().data
        write(fitted.impute(field, k=k, mask=domain, seed=seed))


def observe(
    model: ModelFile,
    data: Data,
    output: Output,
    variable: Variable = None,
    mask: Mask = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Apply the model's operator to a fine field."""
    from .inputs import Input, open_model
    from .maps import read_mask
    from .outputs import writing

    fitted = open_model(model, device)
    source = Input([fitted], data, Reading(), variable)
    with writing(output, model, data, like=fitted) as write:
        write(fitted.observe(source.whole().data, mask=read_mask(mask, data), seed=seed))


def reconstruct(
    model: ModelFile,
    data: Data,
    output: Output,
    n: Members = 20,
    variable: Variable = None,
    mask: Mask = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Draw fine fields that reproduce the observations."""
    from .inputs import Input, open_model
    from .maps import read_mask
    from .outputs import writing

    fitted = open_model(model, device)
    source = Input([fitted], data, Reading(), variable)
    with writing(output, model, data, like=fitted) as write:
        write(fitted.reconstruct(source.whole().data, n=n, mask=read_mask(mask, data), seed=seed))
