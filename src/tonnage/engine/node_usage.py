"""Usage on one time axis, and what it adds up to on nodes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Ints, Longs, kernel

#: [row, step], the newest step first. Negative where there is no sample.
Matrix = NDArray[np.float32]


class TimeAxis(NamedTuple):
    #: [series]: its row, or -1.
    rows: Ints
    #: When step 0 ends.
    end_ms: int
    step_ms: int


@kernel
def keep_highest(
    matrix: Matrix, axis: TimeAxis, series: Ints, timestamps_ms: Longs, values: Floats
) -> None:
    """Samples with no row, a step outside the matrix or no value are passed over."""
    span_ms = matrix.shape[1] * axis.step_ms
    for index in range(len(values)):
        row, age_ms = axis.rows[np.uint32(series[index])], axis.end_ms - timestamps_ms[index]
        if row >= 0 and 0 <= age_ms < span_ms:
            # Floats divide several times as fast, and exactly enough below 2**53.
            cell = np.uint32(row), np.uint64(age_ms / axis.step_ms)
            if values[index] > matrix[cell]:
                matrix[cell] = values[index]


@kernel
def add_to_nodes(matrix: Matrix, first_step: int, rows: Ints, nodes: Ints, totals: Matrix) -> None:
    """Add each row, from `first_step` on, to its node's row of `totals`."""
    for index in range(len(rows)):
        row, node = np.uint32(rows[index]), np.uint32(nodes[index])
        # Unsigned indexes and a plain choice let the loop be vectorised.
        for step in range(totals.shape[1]):
            used = matrix[row, np.uint64(first_step + step)]
            totals[node, step] += used if used > 0 else np.float32(0)
