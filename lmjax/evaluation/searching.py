"""Fitting one positive number, when each try is costly."""

import math
from collections.abc import Callable

MOST_STEPS = 8


def downhill(loss: Callable[[float], float], start: float, factor: float) -> float:
    """Step by `factor`, up or else down, for as long as the loss falls. From an infinite loss, the way is down."""
    best, least = start, loss(start)
    for step in (1 / factor,) if least == math.inf else (factor, 1 / factor):
        for _ in range(MOST_STEPS):
            found = loss(best * step)
            if not (found < least or found == least == math.inf):
                break
            best, least = best * step, found
        if best != start:
            break
    return best
