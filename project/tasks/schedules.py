"""Learning-rate schedules: the share of the full rate, as progress goes from 0 to 1.

They hold no state, so a resumed run can be given more epochs.
"""

import math


def constant(progress: float) -> float:
    return 1.0


def linear(progress: float) -> float:
    return 1 - progress


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def one_cycle(progress: float) -> float:
    """Up for the first fifth, then down along a cosine."""
    return 0.04 + 0.96 * progress / 0.2 if progress < 0.2 else cosine((progress - 0.2) / 0.8)
