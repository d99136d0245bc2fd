"""The loops that a query runs once for each row. NumPy would take several passes for each of them."""

import numpy as np
from numpy.typing import NDArray

from tailsift.kernels.compiler import kernel

Codes = NDArray[np.uint32]  # unsigned, so that numba does not look for negative indexes
Mask = NDArray[np.bool_]
Scores = NDArray[np.float32]
Integers = NDArray[np.int64]


@kernel
def mark_rows(is_wanted: Mask, codes: Codes, marks: Mask) -> None:
    for row in range(len(codes)):
        marks[row] = is_wanted[codes[row]]


@kernel
def list_rows(marks: Mask, rows: Codes) -> None:
    """`rows` has room for one more than are marked, which spares the loop a branch."""
    listed = np.uint32(0)
    for row in range(len(marks)):
        rows[listed] = row
        listed = np.uint32(listed + marks[row])


@kernel
def add_values(worths: tuple[Scores, ...], codes: tuple[Codes, ...], rows: Codes, sums: Scores) -> None:
    """For three fields at once, since a pass is as slow as memory is."""
    (one, two, three), (ones, twos, threes) = worths, codes
    for place in range(len(rows)):
        row = rows[place]
        sums[place] += one[ones[row]] + two[twos[row]] + three[threes[row]]


@kernel
def count_values(codes: Codes, rows: Codes, step: int, counts: Integers) -> None:
    for row in rows:
        counts[codes[row]] += step


@kernel
def count_over_time(
    times: Integers, kinds: Codes, rows: Codes, start: int, step: int, counts: Integers
) -> None:
    """`counts` is [step, kind]. Times beyond it count in its first or its last step."""
    place, first = 0, start
    for row in rows:
        if not first <= times[row] < first + step:  # rows are nearly in order, and dividing is slow
            place = min(max((times[row] - start) // step, 0), len(counts) - 1)
            first = start + place * step
        counts[place, kinds[row]] += 1


@kernel
def find_best(scores: Scores, best: Integers) -> None:
    """Fill `best` with the places of the highest scores, in order. Of equal ones, the earlier comes first."""
    held, bar = 0, -np.inf
    for place in range(len(scores)):
        if scores[place] > bar:
            held = min(held + 1, len(best))
            at = held - 1
            while at and scores[best[at - 1]] < scores[place]:
                best[at] = best[at - 1]
                at -= 1
            best[at] = place
            if held == len(best):
                bar = scores[best[-1]]
