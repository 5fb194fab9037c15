"""What the well-known finders would suggest on the same curve."""

import numpy as np


def steepest_slope(curve):
    """The rule of Lightning and torch-lr-finder: the rate at which the smoothed loss falls fastest."""
    rates, _ = curve.finite()
    smooth = curve.smoothed()
    return float(rates[np.gradient(smooth)[: smooth.argmin() + 1].argmin()])


def valley(curve):
    """fastai's rule: two thirds of the way along the longest falling run of points, with gaps allowed."""
    rates, _ = curve.finite()
    smooth = curve.smoothed()
    lengths = []
    for loss in smooth:
        lengths.append(
            1 + max((length for length, before in zip(lengths, smooth, strict=False) if before > loss), default=0)
        )
    end = int(np.argmax(lengths))
    length = lengths[end]
    third = length / 3
    return float(rates[max(end - length, 0) + int(third) + int(third / 2)])
