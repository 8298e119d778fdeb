"""Turns the walk's bits into counts."""

from typing import Any

from numba import types

from bqlsim_kernels.layout import WIDTH
from bqlsim_kernels.memory import Array, rows_at
from bqlsim_kernels.simd import bit_count, mask_of, where


def count(
    bits: Array, width: int, groups: Array, memory: Array, counts: Array, tallies: Array
) -> None:
    """bits: tiles x samples, each with a bit for each of `width` replicates.

    groups: each sample's, or -1 where it is not counted.
    memory: a row for each group, and one more.
    counts (out): replicates x groups.
    tallies (added to): for each sample, the replicates in which it is set. Left alone if empty.
    """
    counters = rows_at(memory.ctypes.data) + 1
    for first in range(0, len(counts), WIDTH):
        own, shift, lanes = bits[first // width], first % width, min(WIDTH, len(counts) - first)
        for group in range(-1, counts.shape[1]):
            counters[group] = 0.0
        for sample in range(len(own)):
            word, group = own[sample] >> shift & (1 << lanes) - 1, groups[sample]
            counters[group] += where(mask_of(word), 1.0, 0.0)
            if len(tallies):
                tallies[sample] += bit_count(word)
        for group in range(counts.shape[1]):
            for lane in range(lanes):
                counts[first + lane, group] = counters[group, lane]


def count_arguments() -> tuple[Any, ...]:
    i4, i8 = types.int32, types.int64
    return types.uint32[:, ::1], i8, i4[::1], types.float64[:, ::1], i4[:, ::1], i8[::1]
