"""The manual's examples run, with less data and shorter fits."""

import re
from pathlib import Path

import matplotlib.pyplot
import pytest

import surflow as sf

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [page for page in [ROOT / "README.md", *MANUAL] if "```python" in page.read_text("utf-8")]
SMALLER = {"YEARS": 3, "DAYS": 200, "MAPS": 12, "REFITS": 2, "STEPS": 3, "DRAWS": 200_000}


@pytest.mark.filterwarnings("ignore::surflow.SurflowWarning")
@pytest.mark.filterwarnings("error::DeprecationWarning:example")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}-{page.stem}")
def test_the_examples_run(page, tmp_path, monkeypatch, weather, one_step, few_pictures):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    source = "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    is_series = 'time="time_hour"' in source
    few = weather.groupby("origin").head(200) if is_series else weather[::25]
    monkeypatch.setattr(sf, "example_weather", few.copy)
    source = re.sub(r", time_limit=\d+", "", source)
    for name, value in SMALLER.items():
        source = re.sub(rf"(?m)^{name} = \S+", f"{name} = {value}", source)
    exec(source, {"__name__": "example"})
    matplotlib.pyplot.close("all")

    if page.parent.name == "tutorials":
        picture = f"{page.stem}.png"
        assert Path(picture).exists() and f"(../pictures/{picture})" in text


def test_the_navigation_has_every_page():
    listed = re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8"))
    assert sorted(ROOT / "docs" / name for name in listed) == MANUAL
