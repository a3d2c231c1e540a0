"""One curve. It stands apart from the tables so that reading a run's log needs no pandas."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Trace(NamedTuple):
    """One metric of one run, in order of step."""

    steps: NDArray[np.int64]
    values: Floats
