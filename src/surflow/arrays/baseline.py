"""What a model of images or sequences has to beat: each channel's values, taken one by one."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import entr

from surflow.core.ledger import Ledger

from .info import count_values


def with_baseline(ledger: Ledger, x: np.ndarray) -> Ledger:
    """Add the score of (rows, channels, ...) under a histogram or a normal for each channel.

    Those are fitted to the same rows, which favours the baseline.
    """
    is_discrete = ledger.measure == "mass"
    entropy = 0.0
    for channel in x.swapaxes(0, 1):
        if is_discrete:
            _, counts = count_values(channel)
            entropy += entr(counts / counts.sum()).sum()
        else:
            variance = max(channel.var(dtype=float), np.finfo(float).tiny)
            entropy += math.log(2 * math.pi * math.e * variance) / 2
    source = "a histogram" if is_discrete else "a normal distribution"
    note = f"A row is one image or sequence. The baseline is {source} of the values."
    return replace(ledger._noting(note), baseline=float(-entropy * x[0, 0].size))
