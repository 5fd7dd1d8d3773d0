"""Finding where a table starts, and whether its first row holds names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from ..columns import Name
from ..errors import SurflowError
from .options import Reading
from .records import NUMBER, Record
from .values import GAPS, WEAK_GAPS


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
    named = _holds_names(rows, names, line) if reading.header is None else reading.header
    if not named and reading.header is None and not reading.separator and titles:
        above, fields = sample[titles - 1]
        if any(fields) and fields[0][:1] != "#" and all(re.fullmatch(r"[-\d, ]*", "".join(row)) for row in rows):
            raise SurflowError(
                f"line {above} is a title above columns without names, or the name of one column whose numbers "
                "hold commas or spaces. Use --no-header for the first, or --separator ';' for the second."
            )
    header = [first[0].removeprefix("# "), *first[1:]]  # as NumPy writes one
    return header if named else None, sample[titles:]


def _count_titles(records: list[Record]) -> int:
    """Blank lines, comments and lines with one cell of text come before the table."""
    rows = [fields for _, fields in records if any(fields) and not fields[0].startswith("#")]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    used = sorted({j for fields in rows if len(fields) == width for j, field in enumerate(fields) if field})
    for position, (_, fields) in enumerate(records):
        if filled := [j for j, field in enumerate(fields) if field]:
            after = next((f for _, f in records[position + 1 :] if any(f)), None)
            names_follow = after is not None and not any(map(NUMBER.fullmatch, after))
            is_comment = fields[0].startswith("#") and (len(fields) != width or names_follow)
            is_title = len(used) > 1 and filled[-1] <= used[0] and not NUMBER.fullmatch(fields[filled[-1]])
            if not (is_comment or is_title):
                return position
    return len(records)


def _holds_names(rows: list[list[str]], names: Sequence[Name], line: int) -> bool:
    """It does, unless it is like the rows under it."""
    first, below = rows[0], rows[1:]
    if first in ([str(i) for i in range(len(first))], ["", *map(str, range(len(first) - 1))]) and (
        len(first) > 2 or not all(field.isdigit() for row in below for field in row)
    ):
        return True  # as pandas and surflow write an array's
    if names and set(map(str, names)) <= set(first) and first not in below:
        return True
    columns = [column for column in zip(*rows, strict=False) if column[0] not in GAPS | WEAK_GAPS]
    numeric = [
        j
        for j, (_, *values) in enumerate(columns)
        if 2 * sum(bool(NUMBER.fullmatch(value)) or value in GAPS for value in values) >= len(values)
    ]
    if not numeric:
        return not all(column.count(column[0]) > 2 for column in columns)
    if not all(NUMBER.fullmatch(columns[j][0]) for j in numeric):
        return True
    if len(numeric) > 2 and [_evenly_rising([columns[j][i] for j in numeric]) for i in (0, -1)] == [True, False]:
        raise SurflowError(
            f"the numbers in line {line} could be names, such as years. Use --header or --no-header."
        )
    return False


def _evenly_rising(texts: list[str]) -> bool:
    if not all(text.isdecimal() and len(text) > 2 for text in texts):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(texts)}
    return len(steps) == 1 and min(steps) > 0
