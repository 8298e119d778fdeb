"""Order statistics of simulated values, for all lanes at once."""

from typing import Any

from numba import types

from bqlsim_kernels.compilation import inline
from bqlsim_kernels.memory import Array, Rows, rows_at
from bqlsim_kernels.simd import greater, lesser


@inline
def _sort(rows: Rows, size: int) -> None:
    """Batcher's merge exchange (Knuth, TAOCP 5.2.2 M), whose comparisons ignore the values."""
    top = 1
    while 2 * top < size:
        top *= 2
    bit = top
    while bit:
        merged, distance, wanted = top, bit, 0
        while True:
            # The places that have the wanted value of that bit, one after the other.
            low = wanted
            while low + distance < size:
                first, second = rows[low], rows[low + distance]
                rows[low], rows[low + distance] = lesser(first, second), greater(second, first)
                low += 1
                low += (low & bit) ^ wanted
            if merged == bit:
                break
            merged, distance, wanted = merged >> 1, merged - bit, bit
        bit >>= 1


def select(tiles: Array, members: Array, ranks: Array, memory: Array, chosen: Array) -> None:
    """tiles: tiles x samples x lanes, with no NaN.

    members: groups x the samples in each.
    ranks: those to pick in each group, from 0.
    memory: a row for each member of one group.
    chosen (out): tiles x (groups x ranks) x lanes.
    """
    rows, size = rows_at(memory.ctypes.data), members.shape[1]
    for tile in range(len(tiles)):
        values, out = rows_at(tiles[tile].ctypes.data), rows_at(chosen[tile].ctypes.data)
        for group in range(len(members)):
            for place in range(size):
                rows[place] = values[members[group, place]]
            _sort(rows, size)
            for number in range(len(ranks)):
                out[group * len(ranks) + number] = rows[ranks[number]]


def select_arguments() -> tuple[Any, ...]:
    f8, i8 = types.float64, types.int64
    return f8[:, :, ::1], i8[:, ::1], i8[::1], f8[:, ::1], f8[:, :, ::1]
