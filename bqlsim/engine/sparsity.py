"""Index lists for the kernels' sparse products, from the pattern of a matrix."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Index = tuple[int, int]


def encode(entries: Iterable[Sequence[Index]]) -> NDArray[np.int32]:
    """Pack each entry's (left, right) pairs as `bqlsim_kernels.sparse.product_entry` reads them."""
    runs = list(entries)
    bounds = len(runs) + 1 + 2 * np.cumsum([0, *map(len, runs)])
    return np.array([*bounds, *(i for run in runs for pair in run for i in pair)], dtype=np.int32)


def _product(
    left: Sequence[Index], right: Sequence[Index], wanted: Sequence[Index]
) -> list[list[Index]]:
    in_row = defaultdict(list)
    for position, (row, column) in enumerate(left):
        in_row[row].append((position, column))
    position_of = {index: position for position, index in enumerate(right)}
    return [
        [(at, position_of[k, column]) for at, k in in_row[row] if (k, column) in position_of]
        for row, column in wanted
    ]


def linear_programs(
    pattern: Sequence[Index], states: int
) -> tuple[dict[str, NDArray[np.int32]], int]:
    """The products of `bqlsim_kernels.linear`, and how many entries a power of the matrix has."""
    reaches = np.zeros((states, states), dtype=bool)
    for index in pattern:
        reaches[index] = True
    for via in range(states):
        reaches |= reaches[:, [via]] & reaches[[via], :]
    power = [(i, i) for i in range(states)]
    power += [(int(i), int(j)) for i, j in np.argwhere(reaches) if i != j]
    vector = [(i, 0) for i in range(states)]
    squares = _product(power, power, power)
    for i in range(states):
        squares[i].remove((i, i))
    programs = {
        "rate_times_vector": _product(pattern, vector, vector),
        "rate_times_power": _product(pattern, power, power),
        "power_times_vector": _product(power, vector, vector),
        "power_times_power": squares,
    }
    return {name: encode(program) for name, program in programs.items()}, len(power)
