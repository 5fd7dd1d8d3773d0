"""Reading and writing tables: CSV and TSV, plain or gzipped, and .npy."""

import csv
import gzip
import io
import itertools
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .columns import Name
from .errors import SurflowError, SurflowWarning
from .files import require_file
from .schema.frames import as_frame

SEPARATORS = ["\t", ";", ",", "|"]  # where two fit equally, commas are the likelier to be part of a value
GAPS = ["", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "-nan", "NULL", "null", "<NA>"]
SAMPLE_LINES = 200
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_FORMULA = re.compile(r"'*([=@\t\r]|[-+].)")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)

Record = tuple[int, list[str]]  # a line number and its fields


def read_table(path: Path, texts: Sequence[str] = (), names: Sequence[Name] = ()) -> pd.DataFrame:
    """The file's table. A text file's rows are indexed by line number, so that messages can point at them.

    Args:
        texts: columns to keep exactly as they are spelled.
        names: the columns that a model expects. They settle whether a row of numbers is a header.
    """
    require_file(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".zip", ".json", ".surflow"):
        raise SurflowError(f"Cannot read {path}: tables must be CSV, TSV or .npy files.")
    try:
        frame = _read_array(path, names) if path.suffix.lower() == ".npy" else _read_text(path, texts, names)
    except SurflowError as error:
        raise SurflowError(f"Cannot read {path}: {error}") from None
    except UnicodeDecodeError:
        raise SurflowError(f"Cannot read {path}: it is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (OSError, EOFError, ValueError, csv.Error, zlib.error) as error:
        raise SurflowError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
    if frame.empty:
        raise SurflowError(f"{path} has no rows of data.")
    return frame


def _read_array(path: Path, names: Sequence[Name]) -> pd.DataFrame:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    frame = as_frame(array.astype(array.dtype.newbyteorder("=")))
    if names and array.dtype.names is None and frame.shape[1] == len(names):
        frame.columns = list(names)
    elif names and frame.shape[1] > len(names) and array.dtype.names is None:
        raise SurflowError(f"it has {frame.shape[1]} columns, but the model takes {len(names)}.")
    return frame


def _read_text(path: Path, texts: Sequence[str], names: Sequence[Name]) -> pd.DataFrame:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        start = list(itertools.islice(file, SAMPLE_LINES))
        separator = max(SEPARATORS, key=lambda candidate: _fit_of(candidate, start))
        reader = csv.reader(itertools.chain(start, file), delimiter=separator, skipinitialspace=True)
        records = ((reader.line_num, [_unquoted(field.strip()) for field in fields]) for fields in reader)
        sample = _after_titles(list(itertools.islice(records, SAMPLE_LINES)))
        if not sample:
            return pd.DataFrame()
        header = _header([fields for _, fields in sample if any(fields)], names)
        if header is None:
            warnings.warn(
                f"{path} has no header, so its columns are named 0, 1 and so on.",
                SurflowWarning,
                stacklevel=2,
            )
        width = len(sample[0][1])
        # pandas pads short rows and shifts long ones in silence, so it is handed only checked ones.
        clean, lines, dropped, pending = io.StringIO(), [], 0, 0
        writer = csv.writer(clean)
        for line, fields in itertools.chain(sample[header is not None :], records):
            if not any(fields) and (width > 1 or not fields):
                pending += 1
            elif len(fields) >= width and not any(fields[width:]):
                writer.writerow(fields[:width])
                lines.append(line)
                dropped, pending = dropped + pending, 0
            elif not fields[0].startswith("#"):
                raise SurflowError(
                    f"line {line} has {len(fields)} fields, but line {sample[0][0]} has {width}. "
                    "Remove titles and footnotes, and quote values that hold the separator."
                )
    if dropped:
        warnings.warn(
            f"Dropped {dropped:,} empty row{'s' * (dropped > 1)} of {path}.", SurflowWarning, stacklevel=2
        )
    if not lines:
        return pd.DataFrame()
    clean.seek(0)
    columns = [name or f"Unnamed: {i}" for i, name in enumerate(header)] if header else list(range(width))
    frame = pd.read_csv(
        clean,
        header=None,
        dtype={i: str for i, name in enumerate(columns) if str(name) in texts},
        na_values=GAPS,
        keep_default_na=False,
        skip_blank_lines=False,
        decimal="," if separator != "," and _has_decimal_commas(sample) else ".",
        low_memory=False,
    )
    frame = frame.set_axis(columns, axis=1).set_axis(pd.Index(lines, name="line"))
    first = frame.iloc[:, 0]
    if _SUMMARY.fullmatch(str(first.iloc[-1])) and (first == first.iloc[-1]).sum() == 1:
        raise SurflowError(f"line {lines[-1]} starts with {first.iloc[-1]!r}, like a summary row. Remove it.")
    # A separator at the end of every line makes a column with neither name nor values.
    return as_frame(
        frame.loc[:, [bool(header and header[i]) or frame.iloc[:, i].notna().any() for i in range(width)]]
    )


def _fit_of(separator: str, lines: list[str]) -> tuple[bool, float]:
    """Does the separator divide most lines into several fields, and how many of them equally?"""
    rows = csv.reader((line for line in lines if line.strip() and not line.startswith("#")), delimiter=separator)
    widths = Counter(len(row) for row in rows)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return width > 1, count if width > 1 else separator == ","


def _after_titles(records: list[Record]) -> list[Record]:
    """The records from the header on. Blank lines, comments and lines with one cell of text come before it."""
    widths = Counter(len(fields) for _, fields in records if any(fields) and not fields[0].startswith("#"))
    width = widths.most_common(1)[0][0] if widths else 0
    for position, (_, fields) in enumerate(records):
        if not any(fields):
            continue
        after = [f for _, f in records[position + 1 :] if any(f)][:1]
        names_follow = bool(after) and not any(_NUMBER.fullmatch(field) for field in after[0])
        is_comment = fields[0].startswith("#") and (len(fields) != width or names_follow)
        is_title = width > 1 and not any(fields[1:]) and not _NUMBER.fullmatch(fields[0])
        if not (is_comment or is_title):
            if fields[0].startswith("# "):  # as NumPy writes a header
                fields[0] = fields[0][2:]
            return records[position:]
    return []


def _header(rows: list[list[str]], names: Sequence[Name]) -> list[str] | None:
    """The first row, unless it holds numbers wherever the rows under it do."""
    first = rows[0]
    if first in ([str(i) for i in range(len(first))], ["", *map(str, range(len(first) - 1))]) and (
        len(first) > 2 or (rows[1:] and not all(field.isdigit() for row in rows[1:] for field in row))
    ):
        return first  # as pandas and surflow write an array's
    if names and set(map(str, names)) <= set(first) and not any(row == first for row in rows[1:]):
        return first
    numeric = [
        name for name, *below in zip(*rows, strict=False)
        if name not in GAPS and 2 * sum(bool(_NUMBER.fullmatch(v)) or v in GAPS for v in below) >= len(below)
    ]  # fmt: skip
    return None if numeric and all(_NUMBER.fullmatch(name) for name in numeric) else first


def _has_decimal_commas(sample: list[Record]) -> bool:
    """1,234 alone could be a thousand and more, so it decides nothing, and is refused later as text."""
    numbers = [field for _, fields in sample for field in fields if _NUMBER.fullmatch(field)]
    return any("," in n and not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", n) for n in numbers) and not any(
        "." in n for n in numbers
    )


def table_writer(path: Path) -> Callable[[Any, Path], None]:
    """A function that writes a table in the format that this name asks for."""
    name = path.name.lower()
    if name.endswith(".npy"):
        return _write_array
    if not name.removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
        raise SurflowError(f"Cannot write {path}: the name must end in .csv, .tsv, .csv.gz, .tsv.gz or .npy.")
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","

    def write(table: Any, draft: Path) -> None:
        frame = as_frame(table).rename(columns=_as_text)
        for label in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
            frame[label] = frame[label].map(_as_text)
        frame.to_csv(draft, sep=separator, index=False, compression="gzip" if name.endswith(".gz") else None)

    return write


def _as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return (
        f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
    )


def _unquoted(field: str) -> str:
    """Undoes `_as_text`."""
    return field[1:] if field[:1] == "'" and _FORMULA.match(field) else field


def _write_array(table: Any, draft: Path) -> None:
    try:
        array = np.asarray(table)
        array = array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError):
        raise SurflowError("A .npy file cannot hold this table's labels. Write a .csv file.") from None
    with draft.open("wb") as file:
        np.save(file, array, allow_pickle=False)
