"""Finds where the equations switch on a state or on a curved function of time.

Each switch is a function whose sign decides. A step in which one changes sign, or may have dipped
across and back, is tried again so as to end just short of that. One tiny step then crosses.
A denominator is a switch too, which only the shortest possible step may cross.
"""

import numpy as np

from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import AMOUNTS, SWITCH_ROWS
from bqlsim_kernels.memory import Machine, Rows, call_model
from bqlsim_kernels.simd import Lanes, absolute, floor, greater, lesser, splat, where
from bqlsim_kernels.stepping import (
    AIM,
    DONE,
    INCREMENTS,
    LEFT,
    SHORTEST,
    SIZE,
    SLOPE,
    TRIAL,
    TRIAL_SLOPE,
    set_stage_time,
    vector,
)
from bqlsim_kernels.tolerance import absolute_tolerance

_VALUE, _SLOPE, _NOISE = range(SWITCH_ROWS)
_CROSSING_SHARE = 1e-4  # the step that crosses, in units of rtol times the span
_SHORT_OF = 0.99  # of the distance that the slope predicts


@kernel
def _evaluate(
    frame: Rows, machine: Machine, fraction: float, amounts: Rows, slopes: Rows, switches: Rows
) -> None:
    states, inputs = machine.states, vector(frame, machine, INCREMENTS)
    for i in range(states):
        allowed = absolute_tolerance(frame, machine, i) + machine.rtol * absolute(amounts[i])
        inputs[i], inputs[states + i], inputs[2 * states + i] = amounts[i], slopes[i], allowed
    set_stage_time(frame, machine, fraction)
    call_model(machine.switches, frame, inputs, switches)


@inline
def _time_to_zero(value: Lanes, slope: Lanes) -> Lanes:
    time = -value / slope
    return where(time > 0, time, np.inf)


@kernel
def locate(frame: Rows, machine: Machine, error: Lanes) -> Lanes:
    """Return the trial's error as the switches judge it, and aim the next step."""
    own, before = frame + machine.scratch, frame + machine.switch_values
    after, size = before + SWITCH_ROWS * machine.switch_count, own[SIZE]
    _evaluate(frame, machine, 0.0, frame + AMOUNTS, vector(frame, machine, SLOPE), before)
    trial, trial_slope = vector(frame, machine, TRIAL), vector(frame, machine, TRIAL_SLOPE)
    _evaluate(frame, machine, 1.0, trial, trial_slope, after)

    crossed = passed = at_pole = size < 0
    retry, onward = splat(np.inf), splat(np.inf)
    for number in range(machine.switch_count):
        start, end = before + SWITCH_ROWS * number, after + SWITCH_ROWS * number
        # A rounding comes as two switches: at the whole numbers below and above it.
        level = floor(start[_VALUE]) + number % 2 if number < machine.rounding_count else splat(0.0)
        first, last, noise = start[_VALUE] - level, end[_VALUE] - level, start[_NOISE]
        side = where(first > 0, 1.0, where(first < 0, -1.0, where(last > 0, -1.0, 1.0)))
        crosses = (side * last <= 0) & ((first < last) | (first > last))
        # The cubic through both ends and their slopes lies within these two points and the ends.
        inner = lesser(
            side * (first + size / 3 * start[_SLOPE]), side * (last - size / 3 * end[_SLOPE])
        )
        if number >= machine.switch_count - machine.pole_count:  # no crossing is too slight
            at_pole, noise = at_pole | crosses, splat(0.0)
        is_clear = greater(absolute(first), absolute(last)) > noise
        passes = (crosses & is_clear) | (~crosses & (inner < -noise))
        ahead = _time_to_zero(first, start[_SLOPE])
        guess = where(first == 0, 0.1 * size, lesser(_SHORT_OF * ahead, 0.7 * size))
        retry = where(passes, lesser(where(crosses, guess, 0.5 * size), retry), retry)
        onward = lesser(_time_to_zero(last, end[_SLOPE]), onward)
        crossed, passed = crossed | crosses, passed | passes

    tiny = _CROSSING_SHARE * machine.rtol * (own[DONE] + own[LEFT])
    tiny = greater(where(at_pole, 0.0, tiny), 4 * own[SHORTEST])
    is_tiny, missed = size <= 1.01 * tiny, passed & (size > 1.01 * tiny)
    error = where(crossed & is_tiny & (error == error), 0.01, error)
    error = where(missed, greater(2.0, error), error)
    accepted = (error <= 1) & (size > 0)
    closing_in = accepted & ~crossed & (own[AIM] > 0) & (onward < size)
    aim = where(closing_in, greater(_SHORT_OF * onward, tiny), where(accepted, 0.0, own[AIM]))
    own[AIM] = where(missed, greater(retry, tiny), aim)
    return error
