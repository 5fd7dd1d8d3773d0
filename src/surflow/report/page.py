"""Renders the report as HTML, from the template `page.html`, which escapes all that it is given."""

import html
import math
from collections.abc import Sequence

import jinja2
import numpy as np

from surflow.common.display import printable
from surflow.common.files import replacing
from surflow.common.types import FilePath
from surflow.core.ledger import Ledger, cells, remarks, units, verdict
from surflow.schema.inspection import Schema
from surflow.training import LearningCurve

from .checks import (
    SIGNIFICANCE,
    check_ledger,
    check_normal_scores,
    check_plausibility,
    check_samples,
    is_fault,
)
from .exhibits import Exhibits, format_p_value
from .figures import draw_pictures
from .two_sample import MIN_ROWS, tell_apart
from .verdicts import judge
from .verification import check_verification


class Report(str):
    """The page of HTML that `Model.report` returns, as a string.

    It needs no other file and runs no script. A notebook shows it as a page.
    """

    def save(self, path: FilePath) -> None:
        """Write the page to a file.

        Args:
            path: where to write it. An earlier file is replaced only once the new one is whole.
        """
        with replacing(path) as draft:
            draft.write_text(self, encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Report of {len(self):,} characters of HTML>"

    def _repr_html_(self) -> str:
        style = "width:100%;height:80vh;border:0"
        return f'<iframe sandbox srcdoc="{html.escape(self)}" style="{style}"></iframe>'


def render_report(
    title: str,
    schema: Schema,
    ledger: Ledger,
    validation: Ledger | None,
    curves: Sequence[LearningCurve],
    scores: np.ndarray,
    exhibits: Exhibits,
) -> Report:
    """Run the two-sample test and the checks, draw the pictures, and fill in the page.

    Args:
        title: the page's heading.
        schema: the description of the training data.
        ledger: that of the report's data.
        validation: that of the rows held out in training, if it can be compared.
        curves: the model's learning curves.
        scores: the log-likelihood of each row of the report's data.
        exhibits: what else the model has to show.
    """
    test = None
    telling: list[str] = []
    sides = exhibits.two_sample_sides
    if sides is not None and min(map(len, sides)) >= MIN_ROWS:
        test, telling = tell_apart(*sides, seed=None)  # the caller's seed holds
        if exhibits.real is None or test.p_value > SIGNIFICANCE:  # no columns, or no difference
            telling = []

    checks = []
    for found in exhibits.verifications:
        checks += check_verification(found, named=len(exhibits.verifications) > 1)
    checks += check_ledger(ledger, validation, scores)
    if exhibits.z is not None:
        checks += check_normal_scores(exhibits.z)
    if test is not None:
        checks.append(check_samples(test, telling))
    if exhibits.plausibility is not None:
        checks.append(check_plausibility(exhibits.plausibility))

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("surflow.report", "."),
        autoescape=True,
        trim_blocks=True,
        finalize=_spell_out_unprintable,
    )
    templates.filters.update(digits=_with_digits_of, p_value=format_p_value)
    templates.filters.update(cells=cells, remarks=remarks, units=units, verdict=verdict)
    page = templates.get_template("page.html").render(
        title=title,
        schema=schema,
        ledger=ledger,
        verdicts=judge(ledger, exhibits),
        checks=checks,
        test=test,
        telling=telling,
        is_fault=is_fault,
        shown=exhibits,
        pictures=draw_pictures(ledger, curves, exhibits),
    )
    return Report(page)


def _with_digits_of(value: float, like: float) -> str:
    """Write a number to the decimal places that give `like` three digits, and itself two."""
    if not 1e-4 < like < 1e9:
        return f"{value:.3g}"
    places = 2 - math.floor(math.log10(like))
    if value > like / 1e5:
        places = max(places, 1 - math.floor(math.log10(value)))
    return f"{abs(value):,.{max(places, 0)}f}"


def _spell_out_unprintable(value: object) -> object:
    """Make control characters in plain text visible. A macro's markup, a subclass, stays."""
    if type(value) is str and not value.isprintable():
        return printable(value)
    return value
