import gzip

import pandas as pd
import pytest

from surflow import SurflowError, SurflowWarning
from surflow.io.tables import TableFile

CLEAN = "site,temp,n\nNone,1.5,3\nhill,,4\nhill,-2.25,5\n"
WANTED = pd.DataFrame({"site": ["None", "hill", "hill"], "temp": [1.5, None, -2.25], "n": [3, 4, 5]})
SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "comments": "# made by a, b and c\n# second line\n" + CLEAN,
    "title": "Station records\n\n" + CLEAN,
    "spreadsheet title": "Station records,,\n,,\n" + CLEAN + ",,\n",
    "closing separators": CLEAN.replace("\n", ",\n"),
    "a spelled gap": CLEAN.replace(",,", ",#N/A,"),
}


def read(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return TableFile(tmp_path / name).whole().reset_index(drop=True)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_gives_the_clean_table(tmp_path, spelling):
    pd.testing.assert_frame_equal(read(tmp_path, SPELLINGS[spelling]), WANTED)


def test_gzip(tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, gzip.compress(CLEAN.encode()), "table.CSV.GZ"), WANTED)
    with pytest.raises(SurflowError, match="Cannot read"):
        read(tmp_path, gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz")


def test_empty_rows_are_dropped_and_counted(tmp_path):
    with pytest.warns(SurflowWarning, match="Dropped 2 empty rows"):
        pd.testing.assert_frame_equal(read(tmp_path, CLEAN.replace("3\n", "3\n\n,,\n")), WANTED)


def test_a_file_without_a_header_keeps_its_first_row(tmp_path):
    with pytest.warns(SurflowWarning, match="no header"):
        pd.testing.assert_frame_equal(read(tmp_path, CLEAN.partition("\n")[2]), WANTED.set_axis([0, 1, 2], axis=1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "hill,3\n", "line 5 has 2 fields"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 4 fields"),
        (CLEAN.replace("temp", "n"), "More than one column is named 'n'"),
        (CLEAN + "Total,-0.75,12\n", "line 5 starts with 'Total'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(SurflowError, match=cause):
        read(tmp_path, text)
