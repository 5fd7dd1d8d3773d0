"""Exponentially weighted moving averages that start again with each run of steps."""

import numpy as np

from .compiled.simd import one_thread


def moving_average(
    values: np.ndarray, ages: np.ndarray, timescale: float, stride: int = 1
) -> np.ndarray:
    """a[t] = a[t - stride] + (values[t] - a[t - stride]) / timescale, with 0 before a run starts.

    Args:
        values: (steps, features), finite.
        ages: (steps,) how many steps of its own run come before each step.
        timescale: in strides.
        stride: the distance between the steps that are averaged.

    >>> moving_average(np.ones((4, 1)), np.array([0, 1, 2, 0]), 2)[:, 0].tolist()
    [0.5, 0.75, 0.875, 0.5]
    """
    averages = np.array(values, np.float32, order="C")
    _average(averages, np.array(ages, np.int64), np.float32(1 / timescale), stride)
    return averages


@one_thread
def _average(values: np.ndarray, ages: np.ndarray, rate: float, stride: int) -> None:
    for step in range(len(values)):
        for feature in range(values.shape[1]):
            before = values[step - stride, feature] if ages[step] >= stride else np.float32(0)
            average = before + rate * (values[step, feature] - before)
            # Over a long gap it would decay into subnormal numbers, which are slow.
            values[step, feature] = average if abs(average) > 1e-20 else 0
