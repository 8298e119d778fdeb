"""The fused pass: draw the effects, follow each subject's records, observe and count."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from bqlsim_kernels import dosing, infusions, random
from bqlsim_kernels.compilation import entry_point, inline, kernel
from bqlsim_kernels.layout import (
    ALIGNMENT,
    DOSE,
    FAULT,
    FAULTED,
    LEAST_RATE,
    MACHINE,
    OBSERVE,
    RECORD,
    RESET,
    SWITCH_OFF,
    UPDATE_AFTER,
    UPDATE_BEFORE,
    WIDTH,
    Fault,
    Y,
)
from bqlsim_kernels.memory import (
    Machine,
    Pointer,
    Record,
    Rows,
    call_model,
    call_solver,
    fail,
    is_interrupted,
    numbers_at,
    rows_at,
)
from bqlsim_kernels.simd import anywhere, convert, count, lane_numbers, lesser, view, where

Array = Any


@kernel
def _update(frame: Rows, machine: Machine, data: Pointer) -> None:
    call_model(machine.individual, frame, data, frame)
    fail(frame, frame[LEAST_RATE] < 0, Fault.NEGATIVE_RATE.value)
    call_solver(machine.prepare, frame, machine)
    if machine.infusion_count or machine.has_source:
        infusions.follow_model(frame, machine)


@inline
def _draw(
    frame: Rows, machine: Machine, row: int, rows: int, subject: int, purpose: int, block: int
) -> None:
    replicates = frame + machine.replicates
    random.draw_normals(frame + row, rows, replicates, subject, purpose, block, machine.seed)


@kernel
def _take_given(
    frame: Rows, machine: Machine, row: int, rows: int, own: Array, column: int
) -> None:
    """Read normals from the subject's own table in place of drawing them."""
    for lane in range(WIDTH):
        draw = int(frame[machine.given_draws, lane])
        for i in range(rows):
            frame[row + i, lane] = own[draw, column + i]


@inline
def _draw_occasions(
    frame: Rows, machine: Machine, subject: int, occasions: Array, sizes: Array, given: Array
) -> None:
    """Draw for each block whose entry is not -1: that is the number of the occasion to start."""
    row = machine.occasion_normals
    for block in range(len(sizes)):
        number, size = occasions[block], sizes[block]
        if number >= 0 and given.shape[2] > machine.subject_effects:
            column = number * machine.occasion_effects + row - machine.occasion_normals
            _take_given(frame, machine, row, size, given[subject], machine.subject_effects + column)
        elif number >= 0:
            purpose = random.FIRST_OCCASION_BLOCK + block
            _draw(frame, machine, row, size, subject, purpose, number * (size >> 2))
        row += size


@inline
def _observe(frame: Rows, machine: Machine, record: Record, data: Pointer, subject: int) -> None:
    stride, normals = machine.residual_stride, machine.residual_normals
    address = record.position * stride
    if address >> 2 != machine.residual_block:
        machine.residual_block = address >> 2
        _draw(frame, machine, normals, stride, subject, random.RESIDUALS, address >> 2)
    call_model(machine.observation, frame, data, frame + (normals + (address & 3)))
    # Minus infinity is the logarithm of a zero prediction. On a plain scale it is an overflow.
    valid = (frame[Y] < np.inf) & (frame[Y] >= machine.least_result)
    fail(frame, ~valid, Fault.NOT_A_NUMBER.value)


@kernel
def _count_failed(frame: Rows, machine: Machine, group: int) -> None:
    """A failed sample has no value. A fault in its own arithmetic spares the later samples."""
    failed = frame[FAULT] != 0
    frame[Y] = where(failed, np.nan, frame[Y])
    if group >= 0:
        frame[machine.counters + machine.groups + group] += where(failed, 1.0, 0.0)
    frame[FAULT] = where(frame[FAULT] == Fault.NOT_A_NUMBER.value, 0.0, frame[FAULT])


@inline
def _start_tile(
    frame: Rows, machine: Machine, parameters: Array, draws: int, first: int, last: int
) -> None:
    # Spare lanes repeat the last replicate, so they cannot fail on their own.
    replicates = convert(lesser(lane_numbers() + first, last), np.int64)
    frame[machine.replicates] = view(replicates, np.float64)
    for lane in range(WIDTH):
        replicate = min(first + lane, last)
        frame[machine.given_draws, lane] = replicate % max(draws, 1)
        for column in range(parameters.shape[1]):
            frame[machine.parameters + column, lane] = parameters[
                replicate % len(parameters), column
            ]
    call_model(machine.setup, frame, numbers_at(0), frame)


@inline
def _start_subject(frame: Rows, machine: Machine, subject: int, given: Array) -> None:
    row, rows = machine.subject_normals, machine.subject_effects
    if len(given):
        _take_given(frame, machine, row, rows, given[subject], 0)
    else:
        _draw(frame, machine, row, rows, subject, random.SUBJECT_EFFECTS, 0)
    machine.residual_block = -1
    frame[FAULT], frame[FAULTED, 0] = 0.0, 0.0
    call_model(machine.subject, frame, numbers_at(0), frame)


@inline
def _must_stop(frame: Rows, machine: Machine) -> bool:
    is_bad_input = anywhere(frame[FAULT] == Fault.LAG_BEYOND_INTERVAL.value)
    if is_bad_input:
        frame[FAULT] = Fault.LAG_BEYOND_INTERVAL.value
    return bool(is_bad_input or not machine.tolerant)


def _walk(
    machines: Array,
    memory: Array,
    interruption: Array,
    constants: Array,
    parameters: Array,
    given: Array,
    starts: Array,
    records: Array,
    data: Array,
    occasions: Array,
    occasion_sizes: Array,
    first: int,
    replicates: int,
    counts: Array,
    tallies: Array,
    values: Array,
) -> int:
    """Simulate `replicates` replicates from number `first`; return how many were finished.

    memory: room for the aligned frame, whose leading rows take the `constants`.
    interruption: one number, which another thread sets to stop the walk.
    parameters: draws x parameters; replicate m takes row m modulo their number.
    given: subjects x draws x normals, taken likewise in place of random ones. May be empty.
    starts: each subject's first record, then the number of records.
    data: records x the values that the model derives from the study's columns.
    counts (out): replicates x groups, followed if `tolerant` by the failed samples in each.
    tallies (added to): per observed record, the replicates in which it was BQL.
    values (out): tiles x observed records x WIDTH. Left alone if empty, as are the tallies.

    Otherwise a fault stops the walk at once, with the frame as it was and `failed_record` set.
    """
    address = np.int64(memory.ctypes.data)
    machine, frame = machines[0], rows_at(address + -address % ALIGNMENT)
    machine.interruption, machine.records = interruption.ctypes.data, records.ctypes.data
    for row in range(len(constants)):
        frame[row] = constants[row]
    for done in range(0, replicates, WIDTH):
        lanes = min(WIDTH, replicates - done)
        in_use = lane_numbers() < lanes
        tile_values = rows_at(values.ctypes.data) + done // WIDTH * values.shape[1]
        _start_tile(
            frame, machine, parameters, given.shape[1], first + done, first + replicates - 1
        )
        for column in range(counts.shape[1]):
            frame[machine.counters + column] = 0.0
        for subject in range(len(starts) - 1):
            if is_interrupted(machine):
                return done
            _start_subject(frame, machine, subject, given)
            for index in range(starts[subject], starts[subject + 1]):
                record = records[index]
                flags = record.flags
                row_data = numbers_at(data.ctypes.data + index * data.strides[0])
                if flags & RESET:
                    dosing.restart(frame, machine, record.time)
                if flags & UPDATE_BEFORE:
                    _draw_occasions(
                        frame, machine, subject, occasions[index], occasion_sizes, given
                    )
                    _update(frame, machine, row_data)
                if flags & RESET:
                    dosing.set_initial_amounts(frame, machine)
                else:
                    dosing.run_until(frame, machine, record)
                if flags & UPDATE_AFTER:
                    _draw_occasions(
                        frame, machine, subject, occasions[index], occasion_sizes, given
                    )
                    _update(frame, machine, row_data)
                if flags & DOSE:
                    dosing.give(frame, machine, record)
                if flags & OBSERVE:
                    _observe(frame, machine, record, row_data, subject)
                    if frame[FAULTED, 0] and machine.tolerant:
                        _count_failed(frame, machine, record.group)
                    below = frame[Y] < record.lower
                    if record.group >= 0:
                        frame[machine.counters + record.group] += where(below, 1.0, 0.0)
                    if len(tallies):
                        tallies[record.sample] += count(below & in_use)
                    if len(values):
                        tile_values[record.sample] = frame[Y]
                if flags & SWITCH_OFF:
                    dosing.switch_off(frame, machine, record.compartment)
                if frame[FAULTED, 0] and _must_stop(frame, machine):
                    machine.failed_record = index
                    return done
        for group in range(counts.shape[1]):
            for lane in range(lanes):
                counts[done + lane, group] = frame[machine.counters + group, lane]
    return replicates


@cache
def walk() -> Any:
    """The compiled walk, which serves every model."""
    f8, i4, i8 = types.float64, types.int32, types.int64
    arguments = (
        *(numba.from_dtype(MACHINE)[::1], f8[::1], i4[::1]),
        *(f8[::1], f8[:, ::1], types.float32[:, :, ::1], i8[::1]),
        *(numba.from_dtype(RECORD)[::1], f8[:, ::1], i4[:, ::1], i8[::1], i8, i8),
        *(i4[:, ::1], i8[::1], f8[:, :, ::1]),
    )
    return entry_point(_walk, i8(*arguments))
