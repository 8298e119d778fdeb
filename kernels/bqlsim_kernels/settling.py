"""Steady state of a non-linear model: the regimen is repeated until the amounts settle."""

import numpy as np

from bqlsim_kernels import cycles
from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import (
    AMOUNTS,
    CLOCK,
    FAULT,
    HISTORY_SINCE_ZERO,
    MAX_CYCLES,
    WHOLE_HISTORY,
    Fault,
)
from bqlsim_kernels.memory import Machine, Rows, fail, is_interrupted, times
from bqlsim_kernels.simd import (
    Lanes,
    Mask,
    absolute,
    anywhere,
    by_precision,
    floor,
    greater,
    lesser,
    narrow,
    splat,
    where,
)
from bqlsim_kernels.stepping import AFTER_JOLT, CHANGE, LARGEST_CHANGE, PREVIOUS, WANTED, vector
from bqlsim_kernels.tolerance import absolute_tolerance, scale_of

_MOST_DOUBLINGS = 60
_SOLVER_NOISE, _PATIENCE = 100.0, 20  # in tolerances, and in cycles
_FORGOTTEN = 20.0  # tolerances, between the amounts that two starts lead to


@kernel
def _measure_change(frame: Rows, machine: Machine) -> tuple[Lanes, Lanes, Mask]:
    """The last cycle's change against the tolerance, and over the change of the cycle before.

    The third result says whether it has died down. Amounts that grow without end would pass a
    relative test sooner or later, but their change never does.
    """
    change, largest = vector(frame, machine, CHANGE), vector(frame, machine, LARGEST_CHANGE)
    size, overlap, before = splat(0.0), splat(0.0), splat(by_precision(1e-100, 1e-30))
    died_down = size == 0
    for i in range(machine.states):
        x, tolerance = frame[AMOUNTS + i], absolute_tolerance(frame, machine, i)
        new, scale = x - vector(frame, machine, PREVIOUS)[i], tolerance + machine.rtol * absolute(x)
        size = greater(absolute(new) / scale, size)
        overlap += (new / scale) * (change[i] / scale)
        before += (change[i] / scale) * (change[i] / scale)
        change[i], largest[i] = new, greater(absolute(new), largest[i])
        died_down &= (absolute(new) <= 1e-3 * largest[i]) | (largest[i] <= 10 * scale)
    return size, overlap / before, died_down


@kernel
def _leap(frame: Rows, machine: Machine, cycles_ahead: Lanes) -> None:
    """Add that many more of the last change, but take no amount most of the way to zero."""
    x, change = frame + AMOUNTS, vector(frame, machine, CHANGE)
    for i in range(machine.states):
        room = where(x[i] * change[i] < 0, -0.8 * x[i] / change[i], np.inf)
        cycles_ahead = lesser(room, cycles_ahead)
    for i in range(machine.states):
        x[i] = where(cycles_ahead > 0, x[i] + cycles_ahead * change[i], x[i])
        change[i] = where(cycles_ahead > 0, 0.0, change[i])


@inline
def _run_cycle(frame: Rows, machine: Machine, cycle: cycles.Cycle, span: Lanes) -> None:
    # The same first step each time keeps the solver's own error out of the change.
    own = frame + machine.scratch
    for row in (WANTED, AFTER_JOLT):
        own[row] = where(span > 0, 0.01 * span, own[row])
    cycles.run(frame, machine, cycle, span)


def settle(frame: Rows, machine: Machine) -> None:
    for i in range(machine.states):
        frame[AMOUNTS + i] = frame[machine.initial + i]
        vector(frame, machine, CHANGE)[i], vector(frame, machine, LARGEST_CHANGE)[i] = 0.0, 0.0
    if machine.settling >= WHOLE_HISTORY:
        _follow_history(frame, machine)
    else:
        _repeat_interval(frame, machine)


@inline
def _other_start(frame: Rows, machine: Machine, state: int) -> Lanes:
    """Far from the initial amount, but among those that the compartment has held."""
    initial, scale = frame[machine.initial + state], greater(scale_of(frame, machine, state), 1e-30)
    return 0.5 * where(scale > 4 * absolute(initial), scale, initial)


@kernel
def _give_regimen(frame: Rows, machine: Machine, end: Lanes, back: Lanes, most: int) -> None:
    """Up to `end`, for `back` intervals. No lane has more than `most`."""
    cycle = cycles.stored_cycle(frame)
    if cycle.dose == 0:  # a constant infusion, or none: one long span
        times(frame)[CLOCK] = end - back * cycle.interval
        _run_cycle(frame, machine, cycle, back * cycle.interval)
        return
    for left in range(most, 0, -1):
        times(frame)[CLOCK] = end - left * cycle.interval
        _run_cycle(frame, machine, cycle, where(back >= left, cycle.interval, 0.0))


@kernel
def _follow_history(frame: Rows, machine: Machine) -> None:
    """Give the regimen up to the clock from two starts, ever further back, until they agree.

    A longer run that changes nothing would be no proof: a slow compartment may rest at its initial
    value through a quiet stretch. Negative times are tried last, as equations may not hold then.
    """
    cycle, end = cycles.stored_cycle(frame), times(frame)[CLOCK]
    since_zero = narrow(floor(end / cycle.interval))
    furthest = splat(2.0**_MOST_DOUBLINGS if cycle.dose == 0 else float(MAX_CYCLES))
    if machine.settling == HISTORY_SINCE_ZERO:
        furthest = lesser(since_zero, furthest)
    back, remembers = where(cycle.interval > 0, 1.0, 0.0), end < end
    for number in range(_MOST_DOUBLINGS + 2):
        remembers |= (back > 0) & (back > furthest)
        back = where(remembers, 0.0, back)
        if not anywhere(back > 0) or is_interrupted(machine):
            break
        for is_own in (number == 0, True):  # the other start needs the peaks of a first run
            for i in range(machine.states):
                vector(frame, machine, PREVIOUS)[i] = frame[AMOUNTS + i]
                start = frame[machine.initial + i] if is_own else _other_start(frame, machine, i)
                frame[AMOUNTS + i] = where(back > 0, start, frame[AMOUNTS + i])
            _give_regimen(frame, machine, end, back, min(2**number, 2 * MAX_CYCLES))
        size, _, died_down = _measure_change(frame, machine)
        settled = died_down & (size < _FORGOTTEN) & (splat(number) >= 2)
        further = where(back < since_zero, lesser(2 * back, since_zero), 2 * back)
        further = where(back < furthest, lesser(further, furthest), further)
        back = where(settled | (frame[FAULT] != 0), 0.0, further)
    times(frame)[CLOCK] = end
    fail(frame, remembers, Fault.REMEMBERS_START.value)


@kernel
def _repeat_interval(frame: Rows, machine: Machine) -> None:
    cycle, start = cycles.stored_cycle(frame), times(frame)[CLOCK]
    endless = cycle.dose == 0  # a constant infusion, or none: follow it for ever longer spans
    span, earlier_ratio, slowest = cycle.interval, splat(0.0), splat(0.5)
    for number in range(_MOST_DOUBLINGS if endless else MAX_CYCLES):
        for i in range(machine.states):
            vector(frame, machine, PREVIOUS)[i] = frame[AMOUNTS + i]
        times(frame)[CLOCK] = start
        _run_cycle(frame, machine, cycle, span)
        size, ratio, died_down = _measure_change(frame, machine)

        # Once the change shrinks by a steady ratio, the rest of it is a geometric series.
        steady = (absolute(ratio - earlier_ratio) < 0.1 * (1 - ratio)) & (ratio > 0.3) & (span > 0)
        slowest = where(steady, ratio, slowest)
        settled = (size < 5 * (1 - slowest)) & (splat(number) >= 2)
        # A step that is taken in one cycle and not the next leaves a small change that alternates.
        settled |= (ratio < 0) & (size < _SOLVER_NOISE) & (splat(number) >= _PATIENCE)
        settled &= died_down
        span = where(settled | (frame[FAULT] != 0), 0.0, 2 * span if endless else span)
        if not anywhere(span > 0) or is_interrupted(machine):
            return
        if not endless:
            ahead = lesser(ratio / (1 - ratio), 10.0 * (number + 1))
            _leap(frame, machine, where(steady & (span > 0), ahead, 0.0))
        earlier_ratio = ratio
    fail(frame, span > 0, Fault.NO_STEADY_STATE.value)
