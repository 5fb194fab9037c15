"""Go smoothly from the value that won one trial to the value that won the next, so that a plan has no cliffs."""

from collections.abc import Mapping

import numpy as np


def ramp(size: float, points: Mapping[float, float]) -> float:
    """Interpolate between `points` on a logarithmic scale of sizes, to two decimals. Beyond them it is constant.

    >>> [ramp(epochs, {2: 0, 8: 0.1}) for epochs in (1, 4, 100)]
    [0.0, 0.05, 0.1]
    """
    return round(float(np.interp(np.log(size), np.log(list(points)), list(points.values()))), 2)


def power_law(size: float, points: Mapping[float, float]) -> float:
    """Interpolate between `points` with both scales logarithmic. Beyond them it is constant.

    >>> round(power_law(10, {1: 100, 100: 1}))
    10
    """
    return float(np.exp(np.interp(np.log(size), np.log(list(points)), np.log(list(points.values())))))
