import base64
import html.parser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from fixtures.write import data_sets
from matplotlib.figure import Figure
from scipy import stats

import surflow as sf
from surflow.core.ledger import Ledger, Term
from surflow.report import checks
from surflow.report.figures import most_dependent_pairs


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.drawn, self.links = set(), "", "", []
        self.ids = set()
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.ids.add(dict(attributes).get("id"))
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "img":
            svg = ElementTree.fromstring(
                base64.b64decode(dict(attributes)["src"].partition(",")[2])
            )
            self.drawn += "".join(svg.itertext())

    def handle_data(self, data):
        self.text += data


def test_a_report_passes_fresh_rows_and_names_the_fault_in_spoiled_ones(
    model, fresh_records, few_pictures
):
    rows = fresh_records.head(600).copy()
    page = Page(model.report(rows))
    assert "No check found a fault" in page.text
    assert f"{model.log_prob(rows).mean():.2f}".replace("-", "−") in page.text
    opening = " ".join(page.text.partition("No check found")[0].split())
    ledger = model.ledger(rows)
    assert "✓ Predictions" in opening and "natural log" in opening
    assert f"by itself, by {ledger.mean_log_likelihood - ledger.baseline:.2f} nats" in opening
    assert {link[1:] for link in page.links if link.startswith("#")} <= page.ids
    assert all(link.startswith(("data:", "#")) for link in page.links) and "script" not in page.tags
    rows["rain"] *= 8
    rows.loc[17, "level"] = 400.0
    text = " ".join(Page(model.report(rows)).text.split()).partition("checks need")[2]
    assert "! Calibration" in text and "(in rain)" in text and "! Like the training data" in text
    first = text.partition("finding row ")[2].partition(" row ")[0]
    assert first.startswith("17") and "level observed 400, expected" in first


def test_names_and_labels_stay_text_in_the_page_the_plots_and_a_workbook(surflow, rng, briefly):
    odd = ["<script>", "$x_1$", "=1+1", "[red]", "$\\frac$", "雨"]
    frame = pd.DataFrame(
        {odd[0]: rng.choice(odd, 80), odd[1]: rng.normal(size=80), odd[2]: rng.normal(size=80)}
    )
    frame.to_parquet("odd.parquet")
    surflow("fit odd.parquet -o m --method rbig")
    surflow("report m odd.parquet -o r.html")
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags and all(name in page.text for name in odd[:3])
    assert all(name in page.drawn for name in odd)
    surflow("sample m -n 80 -o new.xlsx")
    new = pd.read_excel("new.xlsx")  # a formula would come back as a missing value
    assert list(new) == odd[:3] and set(new[odd[0]]) == set(odd)


def test_the_waterfall_adds_up_and_hatches_its_bounds():
    terms = Term("a", -2.0, "exact", ""), Term("b", 0.5, "bound", "")
    ax = sf.plots.ledger(Ledger(9, -1.5, 0.1, "bound", "mixed", terms), Figure().subplots())
    bars = [(bar.get_x(), bar.get_width(), bool(bar.get_hatch())) for bar in ax.patches]
    assert bars == [(0, -2, False), (-2, 0.5, True), (0, -1.5, True)]


def test_calibration_is_the_kolmogorov_distance_and_each_fault_has_its_check(rng):
    z = pd.DataFrame(rng.normal(size=(4000, 3)))
    wide = z.assign(wide=1.4 * z.pop(2))
    worst = sf.plots.calibration(wide, Figure().subplots()).lines[-1].get_ydata()
    assert np.abs(worst).max() / 100 == pytest.approx(
        stats.kstest(wide["wide"], "norm").statistic, abs=0.006
    )
    linked = z.assign(linked=0.3 * z[0] + 0.95 * rng.normal(size=4000))
    flagged = [
        [check.title for check in checks.check_normal_scores(table) if not check.passed]
        for table in (z, wide, linked)
    ]
    assert flagged == [[], ["Calibration", "Extremes"], ["Relations"]]


def test_plots_count_the_rows_of_a_dict_of_columns(rng):
    table = {"a": rng.normal(size=100), "b": rng.normal(size=100)}
    left, _ = sf.plots.pair(table, table, "a", "b", Figure().subplots(1, 2))
    assert len(left.collections[0].get_offsets()) == 100
    band = sf.plots.calibration(table, Figure().subplots()).collections[0]
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(15)  # 3 standard errors


def test_the_most_dependent_pair_need_not_be_correlated(rng):
    x = rng.normal(size=(2000, 3))
    table = pd.DataFrame(
        {"a": x[:, 0], "b": 0.5 * x[:, 0] + x[:, 1], "c": x[:, 2], "d": x[:, 2] ** 2 > 1}
    )
    assert list(most_dependent_pairs(table))[:2] == [("c", "d"), ("a", "b")]


@pytest.mark.parametrize(
    ("name", "shown"),
    [("images", "the least likely"), ("field", "the first map"), ("coarsened", "a reconstruction")],
)
def test_images_get_grids_and_fields_get_maps(name, shown, briefly, few_pictures):
    folder = Path(__file__).parents[1] / "fixtures/format-1"
    data = data_sets()[{"coarsened": "rain"}.get(name, name)]
    page = Page(sf.load(folder / f"{name}.surflow").report(data))
    assert shown in page.drawn and "normal quantile" in page.drawn
