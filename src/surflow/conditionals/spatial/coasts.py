"""Local means of maps that have land, and their continuation onto it."""

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter


def local_mean(values: np.ndarray, wraps: bool = False) -> np.ndarray:
    """The mean of the known cells among the 3 × 3 around each, or NaN if there are none.

    The last two axes are a map's.
    """
    size = (1,) * (values.ndim - 2) + (3, 3)
    modes = ["constant"] * (values.ndim - 1) + ["wrap" if wraps else "constant"]
    known = ~np.isnan(values)
    share = uniform_filter(known.astype(values.dtype), size, mode=modes)
    total = uniform_filter(np.where(known, values, 0), size, mode=modes)
    return total / np.where(share > 0.05, share, np.nan)


def extended(values: np.ndarray, rings: int, wraps: bool = False) -> np.ndarray:
    """Continue maps into their unknown cells, one ring of cells at a time."""
    for _ in range(rings):
        unknown = np.isnan(values)
        if unknown.any():
            values = np.where(unknown, local_mean(values, wraps), values)
    return values


def high_pass(values: np.ndarray, width: float, wraps: bool) -> np.ndarray:
    """Each value less a mean of the known cells around it, with Gaussian weights of this width."""
    widths = (0,) * (values.ndim - 2) + (width, width)
    modes = ["constant"] * (values.ndim - 1) + ["wrap" if wraps else "constant"]
    known = ~np.isnan(values)
    total = gaussian_filter(np.where(known, values, 0), widths, mode=modes)
    return values - total / gaussian_filter(known.astype(values.dtype), widths, mode=modes).clip(
        1e-6
    )
