"""The fused pass: draw the effects, follow each subject's records, observe and compare."""

from typing import Any

import numpy as np
from numba import types

from bqlsim_kernels import dosing, infusions, random
from bqlsim_kernels.compilation import inline, kernel, precision
from bqlsim_kernels.layout import (
    DOSE,
    FAULT,
    FAULTED,
    LEAST_RATE,
    MARGIN,
    OBSERVE,
    ON_LOG_SCALE,
    RESET,
    SWITCH_OFF,
    UPDATE_AFTER,
    UPDATE_BEFORE,
    Fault,
    Y,
)
from bqlsim_kernels.memory import (
    MACHINE_TYPE,
    RECORD_TYPE,
    Array,
    Machine,
    Pointer,
    Record,
    Rows,
    call_dosing,
    call_model,
    call_solver,
    fail,
    is_interrupted,
    numbers_at,
    rows_at,
    words,
)
from bqlsim_kernels.simd import absolute, anywhere, bits_of, is_screen, lane_count, where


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
    for lane in range(lane_count()):
        draw = words(frame + machine.replicates)[0, lane]
        if draw >= own.shape[1]:  # a division is slow, and the sampler needs none
            draw %= np.uint32(own.shape[1])
        for i in range(rows):
            frame[row + i, lane] = own[column + i, draw]


@inline
def _draw_occasions(
    frame: Rows, machine: Machine, subject: int, occasions: Array, sizes: Array, given: Array
) -> None:
    """Draw for each block whose entry is not -1: that is the number of the occasion to start."""
    row = machine.occasion_normals
    for block in range(len(sizes)):
        number, size = occasions[block], sizes[block]
        if number >= 0 and given.shape[1] > machine.subject_effects:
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
    valid = (frame[Y] if machine.takes_logarithms else absolute(frame[Y])) < np.inf
    fail(frame, ~valid, Fault.NOT_A_NUMBER.value)


@kernel
def _failed_lanes(frame: Rows) -> int:
    """A failed sample has no value. A fault in its own arithmetic spares the later samples."""
    failed = frame[FAULT] != 0
    frame[Y] = where(failed, np.nan, frame[Y])
    frame[FAULT] = where(frame[FAULT] == Fault.NOT_A_NUMBER.value, 0.0, frame[FAULT])
    return int(bits_of(failed))


@inline
def _start_tile(
    frame: Rows, machine: Machine, parameters: Array, replicates: Array, is_first: bool
) -> None:
    for lane in range(lane_count()):
        words(frame + machine.replicates)[0, lane] = replicates[lane]
    if is_first or len(parameters) > 1:
        for lane in range(lane_count()):
            row = replicates[lane] % len(parameters)
            for column in range(parameters.shape[1]):
                frame[machine.parameters + column, lane] = parameters[row, column]
        call_model(machine.setup, frame, numbers_at(0), frame)


@inline
def _start_subject(frame: Rows, machine: Machine, subject: int, given: Array) -> None:
    row, rows = machine.subject_normals, machine.subject_effects
    if len(given):
        _take_given(frame, machine, row, rows, given[subject], 0)
    else:
        _draw(frame, machine, row, rows, subject, random.SUBJECT_EFFECTS, 0)
    machine.residual_block = -1
    frame[FAULT], frame[FAULTED, 0], frame[Y] = 0.0, 0.0, 0.0
    call_model(machine.subject, frame, numbers_at(0), frame)


@inline
def _must_stop(frame: Rows, machine: Machine) -> bool:
    is_bad_input = anywhere(frame[FAULT] == Fault.LAG_BEYOND_INTERVAL.value)
    if is_bad_input:
        frame[FAULT] = Fault.LAG_BEYOND_INTERVAL.value
    return bool(is_bad_input or not machine.tolerant)


@inline
def _follow(
    frame: Rows,
    machine: Machine,
    subject: int,
    record: Record,
    data: Pointer,
    occasions: Array,
    occasion_sizes: Array,
    given: Array,
) -> None:
    """Bring the subject to this record, and give its dose."""
    flags = record.flags
    if flags & RESET:
        dosing.restart(frame, machine, record.time)
    if flags & UPDATE_BEFORE:
        _draw_occasions(frame, machine, subject, occasions, occasion_sizes, given)
        _update(frame, machine, data)
    if flags & RESET:
        dosing.set_initial_amounts(frame, machine)
    else:
        dosing.run_until(frame, machine, record)
    if flags & UPDATE_AFTER:
        _draw_occasions(frame, machine, subject, occasions, occasion_sizes, given)
        _update(frame, machine, data)
    if flags & DOSE:
        dosing.give(frame, machine, record)


def walk(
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
    limits: Array,
    replicates: Array,
    tasks: Array,
    below: Array,
    failed: Array,
    doubts: Array,
    values: Array,
) -> bool:
    """Simulate any list of tiles, in either precision. Returns whether it finished.

    memory: the frame, whose leading rows take the `constants`.
    interruption: one number, which another thread sets to stop the walk.
    parameters: draws x parameters; replicate m takes row m modulo their number.
    given: subjects x normals x draws, taken likewise in place of random ones. May be empty.
    starts: each subject's first record, then the number of records.
    data: records x the values that the model derives from the study's columns.
    limits: one for each sample, which is an observed record.
    replicates: tiles x lanes. Spare lanes repeat another, so they cannot fail on their own.
    tasks: for each tile its first subject, the one after its last, and a place in the outputs.
    below (out): at that place plus the sample's number, a bit for each lane that is BQL.
    failed (out): likewise, if `tolerant`. It must start as zeros.
    doubts (out): from the screen, tiles x subjects: a bit for each lane that needs confirming.
    values (out): a row at each place. Left alone if empty.

    A fault stops a precise walk that is not `tolerant`, with the frame as it was and
    `failed_record` set.
    """
    machine, frame = machines[0], rows_at(memory.ctypes.data)
    machine.interruption, machine.records = interruption.ctypes.data, records.ctypes.data
    for row in range(len(constants)):
        frame[row] = constants[row]
    for tile in range(len(tasks)):
        _start_tile(frame, machine, parameters, replicates[tile], tile == 0)
        for subject in range(tasks[tile, 0], tasks[tile, 1]):
            if is_interrupted(machine):
                return False
            _start_subject(frame, machine, subject, given)
            close_calls = 0
            for index in range(starts[subject], starts[subject + 1]):
                record = records[index]
                own = numbers_at(data.ctypes.data + index * data.strides[0])
                _follow(
                    frame, machine, subject, record, own, occasions[index], occasion_sizes, given
                )
                if record.flags & OBSERVE:
                    _observe(frame, machine, record, own, subject)
                    limit, place = limits[record.sample], tasks[tile, 2] + record.sample
                    if is_screen():
                        scale = 1.0 if record.flags & ON_LOG_SCALE else abs(limit)
                        close_calls |= bits_of(absolute(frame[Y] - limit) <= frame[MARGIN] * scale)
                    elif frame[FAULTED, 0] and machine.tolerant:
                        failed[place] = _failed_lanes(frame)
                    below[place] = bits_of(frame[Y] < limit)
                    if len(values):
                        rows_at(values.ctypes.data)[place] = frame[Y]
                if record.flags & SWITCH_OFF:
                    call_dosing(machine.switch_off, frame, machine, record)
                if not is_screen() and frame[FAULTED, 0] and _must_stop(frame, machine):
                    machine.failed_record = index
                    return False
            if is_screen():
                doubts[tile, subject] = close_calls | bits_of(frame[FAULT] != 0)
    return True


def walk_arguments() -> tuple[Any, ...]:
    f8, i4, i8, u4 = types.float64, types.int32, types.int64, types.uint32
    return (
        *(MACHINE_TYPE[::1], f8[:, ::1], i4[::1]),
        *(f8[::1], f8[:, ::1], types.float32[:, :, ::1], i8[::1]),
        *(RECORD_TYPE[::1], f8[:, ::1], i4[:, ::1], i8[::1], f8[::1], u4[:, ::1], i8[:, ::1]),
        *(u4[::1], u4[::1], u4[:, ::1], getattr(types, precision().real)[:, ::1]),
    )
