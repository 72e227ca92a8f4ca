"""Usage on one time axis, and what it adds up to on nodes."""

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Ints, Longs, kernel

#: [row, step], the newest step first. Negative where there is no sample.
Matrix = NDArray[np.float32]


@kernel
def keep_highest(matrix: Matrix, rows: Ints, steps: Longs, values: Floats) -> None:
    """Samples with a negative row, a step outside the matrix or no value are passed over."""
    for index in range(len(values)):
        row, step = rows[index], steps[index]
        if row >= 0 and 0 <= step < matrix.shape[1] and values[index] > matrix[row, step]:
            matrix[row, step] = values[index]


@kernel
def add_to_nodes(matrix: Matrix, first_step: int, rows: Ints, nodes: Ints, totals: Matrix) -> None:
    """Add each row, from `first_step` on, to its node's row of `totals`."""
    for index in range(len(rows)):
        usage, total = matrix[rows[index], first_step:], totals[nodes[index]]
        for step in range(len(total)):
            total[step] += max(usage[step], np.float32(0))
