"""Finding where a table starts, and whether its first row holds names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from ..columns import Name
from ..errors import SurflowError
from .options import Reading
from .records import NUMBER, Record
from .values import is_gap, is_number, unquoted


def find_heading(
    sample: list[Record], reading: Reading, names: Sequence[Name]
) -> tuple[list[str] | None, list[Record]]:
    """The header, if there is one, and the records from the table's first line on.

    Args:
        names: the columns that a model expects. They settle whether a row of numbers is a header.
    """
    titles = _count_titles(sample)
    rows = [fields for _, fields in sample[titles:] if any(fields)]
    if not rows:
        return None, []
    line, first = sample[titles]
    rows = [first, *(row for row in rows[1:] if len(row) >= len(first) and not row[0].startswith("# "))]
    named = _holds_names(rows, names, line, reading) if reading.header is None else reading.header
    if not named and reading.header is None and not reading.separator and titles:
        above, fields = sample[titles - 1]
        if any(fields) and fields[0][:1] != "#" and all(re.fullmatch(r"[-\d, ]*", "".join(row)) for row in rows):
            raise SurflowError(
                f"line {above} is a title above columns without names, or the name of one column whose numbers "
                "hold commas or spaces. Use --no-header for the first, or --separator ';' for the second."
            )
    header = [unquoted(name) for name in [first[0].removeprefix("# "), *first[1:]]]  # NumPy starts one so
    return header if named else None, sample[titles:]


def _count_titles(records: list[Record]) -> int:
    """Blank lines, comments and lines with one cell of text come before the table."""
    rows = [fields for _, fields in records if any(fields)]
    rows = [fields for fields in rows if fields[0][:1] != "#"] or rows
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    used = sorted({j for _, fields in records if len(fields) == width for j, field in enumerate(fields) if field})
    for position, (_, fields) in enumerate(records):
        if filled := [j for j, field in enumerate(fields) if field]:
            after = next((f for _, f in records[position + 1 :] if any(f)), None)
            names_follow = after is not None and not any(map(NUMBER.fullmatch, after))
            remark = fields[0].startswith("# ") and any(map(NUMBER.fullmatch, fields))
            is_comment = fields[0][:1] == "#" and (
                len(fields) != width or remark or (names_follow and fields[0] != "#")
            )
            is_title = len(used) > 1 and filled[-1] <= used[0] and not NUMBER.fullmatch(fields[filled[-1]])
            if not (is_comment or is_title):
                return position
    return len(records)


def _holds_names(rows: list[list[str]], names: Sequence[Name], line: int, reading: Reading) -> bool:
    """It does, unless it is like the rows under it."""
    first, below = rows[0], rows[1:]
    if names and set(map(str, names)) <= set(first) and first not in below:
        return True
    # As pandas and surflow write an array's.
    counts = first in ([str(i) for i in range(len(first))], ["", *map(str, range(len(first) - 1))])
    whole = all(field.isdigit() for row in below for field in row)
    if counts and (len(first) > 2 or (len(first) == 2 and not whole)):
        return True
    columns = [column for column in zip(*rows, strict=False) if not is_gap(column[0], reading)]
    numeric = [
        c for c in columns if 2 * sum(is_number(v, reading) or is_gap(v, reading) for v in c[1:]) >= len(below)
    ]
    if not numeric:
        return not all(column.count(column[0]) > 2 for column in columns)
    if not all(is_number(column[0], reading) for column in numeric):
        return True
    if (counts and not whole) or _like_years(numeric):
        raise SurflowError(f"the numbers in line {line} could be names. Use --header or --no-header.")
    return False


def _like_years(columns: list[tuple[str, ...]]) -> bool:
    """Rising whole numbers, each outside the range of the values under it."""
    if len(columns) < 2 or not all(re.fullmatch(r"\d{3,9}", column[0]) for column in columns):
        return False
    heads = [int(column[0]) for column in columns]
    values = [[float(v.replace(",", ".")) for v in column[1:] if NUMBER.fullmatch(v)] for column in columns]
    apart = all(under and not min(under) <= head <= max(under) for head, under in zip(heads, values, strict=True))
    return apart and all(a < b for a, b in pairwise(heads))
