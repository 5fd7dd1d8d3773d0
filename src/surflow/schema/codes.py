"""Numbers such as -9999, which stand for a gap in many records."""

import re

import numpy as np

_CODE = re.compile(
    r"-9{2,}(\.9+)?|9{3,}(\.9+)?|99\.9+|-999\.25|-3276[78]|-?(1e\+[23]0|9\.96921e\+36|3\.40282\d?e\+38)"
)


def fill_code(numbers: np.ndarray) -> float | None:
    """The least or the greatest value, if it is spelled like such a code and lies well apart from the others."""
    numbers = numbers[np.isfinite(numbers)]
    for sign in (-1, 1) if len(numbers) else ():
        code = sign * (sign * numbers).max()
        if sign * code > 0 and _CODE.fullmatch(f"{code:.7g}"):
            others = np.unique(-sign * numbers[numbers != code])  # the nearest first
            if not len(others):
                return float(code) if abs(code) > 9000 else None
            # Values thin out towards a real extreme. A positive code is less sure, so it must lie further out.
            # The next value may be a second code.
            reach = 3 * np.ptp(others[1:6] if len(others) > 2 else others) if sign < 0 else np.ptp(others)
            if abs(code) + others[0] > reach or (sign < 0 <= others[:3].max()):
                return float(code)
    return None
