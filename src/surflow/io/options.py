"""What a user can say of a table file, where the file alone is ambiguous."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import SurflowError

_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "point": "."}


@dataclass(frozen=True)
class Reading:
    """Each field is a command-line option of the same name. None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip_lines: str | None = None
    missing: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    sheet: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for name, allowed in [("separator", r'[^"\r\n]'), ("decimal", "[.,]"), ("thousands", "[.,' ]")]:
            if (text := getattr(self, name)) is not None:
                if not re.fullmatch(allowed, mark := _NAMES.get(text.lower(), text)):
                    raise SurflowError(f"--{name} takes one character, such as ',', not {text!r}.")
                object.__setattr__(self, name, mark)
        if self.decimal and self.decimal == self.thousands:
            raise SurflowError("--decimal and --thousands must differ.")
        if self.skip_lines is not None and not re.fullmatch(r"( *\d+(-\d+)? *(,|$))+", self.skip_lines):
            raise SurflowError(f"--skip-lines takes line numbers, as in 1-3,7, not {self.skip_lines!r}.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise SurflowError(f"There is no encoding {self.encoding!r}. Try cp1252, latin-1 or utf-16.") from None

    @property
    def skipped(self) -> list[range]:
        spans = re.findall(r"(\d+)(?:-(\d+))?", self.skip_lines or "")
        return [range(int(first), int(last or first) + 1) for first, last in spans]
