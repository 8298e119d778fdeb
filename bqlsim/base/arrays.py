"""Names for the kinds of NumPy array that annotations need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Counts = NDArray[np.integer[Any] | np.bool_]  # of any width; the last axis runs over groups


def by_replicate(tiles: NDArray[Any], replicates: int) -> NDArray[Any]:
    """From tiles x columns x lanes, as the kernels lay them out, to replicates x columns."""
    count, columns, lanes = tiles.shape
    return tiles.transpose(0, 2, 1).reshape(count * lanes, columns)[:replicates]
