"""Picks the screened lanes that the precise walk must repeat, and takes over its answers.

A screened chunk has `doubts`, tiles x subjects, and `below`, tiles x samples. Each word of them
has a bit for each replicate of the tile. `sample_starts` has each subject's first sample, and then
the number of samples.
"""

from typing import Any

from numba import types

from bqlsim_kernels.compilation import inline
from bqlsim_kernels.layout import AUDITED_EVERY, SINGLE, WIDTH
from bqlsim_kernels.memory import Array
from bqlsim_kernels.simd import bit_count

_SCREEN_WIDTH = SINGLE.width
_STAGGER = 97  # odd, so that successive subjects are audited in ever different replicates


@inline
def _audited(first: int, subject: int) -> int:
    """The lane, if any, of the tile from replicate `first`."""
    lane = (_STAGGER * subject - first) % AUDITED_EVERY
    return 1 << lane if lane < _SCREEN_WIDTH else 0


def list_lanes(
    doubts: Array,
    first: int,
    size: int,
    phase: int,
    sample_starts: Array,
    replicates: Array,
    tasks: Array,
) -> tuple[int, int, int]:
    """Fill the walk's `replicates` and `tasks`, as far as they have room.

    `phase` shifts the audit to other replicates.
    Returns the numbers of lanes, of tiles, and of the samples in those tiles.
    """
    lanes = tiles = samples = 0
    for subject in range(doubts.shape[1]):
        lane = 0
        for start in range(0, size, _SCREEN_WIDTH):
            audited = _audited(first + start, subject + phase)
            chosen = doubts[start // _SCREEN_WIDTH, subject] | audited
            chosen &= (1 << min(_SCREEN_WIDTH, size - start)) - 1
            while chosen:
                if lane == 0:
                    tiles += 1
                    if tiles <= len(tasks):
                        task = tasks[tiles - 1]
                        task[0], task[1] = subject, subject + 1
                        task[2] = samples - sample_starts[subject]
                    samples += sample_starts[subject + 1] - sample_starts[subject]
                if tiles <= len(tasks):
                    for spare in range(lane, WIDTH):
                        replicates[tiles - 1, spare] = (
                            first + start + bit_count(~chosen & chosen - 1)
                        )
                lane, lanes, chosen = (lane + 1) % WIDTH, lanes + 1, chosen & chosen - 1
    return lanes, tiles, samples


def list_arguments() -> tuple[Any, ...]:
    u4, i8 = types.uint32, types.int64
    return u4[:, ::1], i8, i8, i8, i8[::1], u4[:, ::1], i8[:, ::1]


def correct(
    screened: Array,
    doubts: Array,
    first: int,
    sample_starts: Array,
    replicates: Array,
    tasks: Array,
    precise: Array,
) -> int:
    """Put the listed lanes' `precise` bits in `screened`. Returns how many changed undoubted."""
    disagreements = 0
    for listed in range(len(tasks)):
        subject, place = tasks[listed, 0], tasks[listed, 2]
        for lane in range(WIDTH):
            tile, bit = divmod(replicates[listed, lane] - first, _SCREEN_WIDTH)
            own, changes = screened[tile], 0
            for sample in range(sample_starts[subject], sample_starts[subject + 1]):
                if (own[sample] >> bit ^ precise[place + sample] >> lane) & 1:
                    own[sample] ^= 1 << bit
                    changes += 1
            if not doubts[tile, subject] >> bit & 1:
                disagreements += changes
    return disagreements


def correct_arguments() -> tuple[Any, ...]:
    u4, i8 = types.uint32, types.int64
    return u4[:, ::1], u4[:, ::1], i8, i8[::1], u4[:, ::1], i8[:, ::1], u4[::1]
