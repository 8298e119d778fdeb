"""How much error each compartment may have, and how much a trial step has."""

import numpy as np

from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import AMOUNTS, LARGEST_DOSE, ORDINARY, REGROWS
from bqlsim_kernels.memory import Machine, Rows, doubt
from bqlsim_kernels.simd import Lanes, absolute, greater, lesser, splat, where
from bqlsim_kernels.stepping import (
    BORROWS,
    ERROR,
    INCREMENTS,
    LARGEST,
    MOVEMENT,
    PEAK,
    SHARE,
    SHORTEST,
    SIZE,
    STIFFNESS,
    TRIAL,
    TRIAL_SLOPE,
    vector,
)

# Of the largest amount anywhere, as the peak of a compartment that starts empty.
_BORROWED, _BORROWED_TO_GROW = 1e-6, 1e-15
_NEAR_UNDERFLOW = 1e6  # times `atol`, which the screen has far sooner than the precise walk
_TRACE = 0.5  # of the absolute tolerance


@inline
def scale_of(frame: Rows, machine: Machine, state: int) -> Lanes:
    borrowed = vector(frame, machine, BORROWS)[state] * frame[machine.scratch + LARGEST]
    return greater(vector(frame, machine, PEAK)[state], borrowed)


@inline
def absolute_tolerance(frame: Rows, machine: Machine, state: int) -> Lanes:
    """By default a share of the compartment's own peak, so that units change nothing."""
    return vector(frame, machine, SHARE)[state] * scale_of(frame, machine, state) + machine.atol


@inline
def trace(frame: Rows, machine: Machine, state: int) -> Lanes:
    """An amount that falls below this is too small for the solver to follow any further."""
    floor = _TRACE * vector(frame, machine, SHARE)[state] * vector(frame, machine, PEAK)[state]
    return lesser(floor, frame[AMOUNTS + state])


@kernel
def restart(frame: Rows, machine: Machine) -> None:
    for i in range(machine.states):
        borrows = _BORROWED_TO_GROW if frame[machine.growth + i, 0] == REGROWS else _BORROWED
        vector(frame, machine, BORROWS)[i] = where(frame[machine.initial + i] == 0, borrows, 0.0)
        vector(frame, machine, PEAK)[i], vector(frame, machine, SHARE)[i] = 0.0, machine.peak_share


@inline
def note_peaks(frame: Rows, machine: Machine) -> None:
    peak, largest = vector(frame, machine, PEAK), frame[LARGEST_DOSE]
    for i in range(machine.states):
        peak[i] = highest = greater(absolute(frame[AMOUNTS + i]), peak[i])
        largest = greater(highest, largest)
    frame[machine.scratch + LARGEST] = largest
    if machine.regrows or machine.has_roots:
        _rescale(frame, machine)


@kernel
def _rescale(frame: Rows, machine: Machine) -> None:
    """What grows back magnifies its error at the nadir, and that of whatever seeds it.

    So their tolerances fall as far as the deepest such compartment has fallen from its peak.
    """
    depth, peak = splat(1.0), vector(frame, machine, PEAK)
    for i in range(machine.states):
        frame[machine.scale + i] = scale_of(frame, machine, i)
        if frame[machine.growth + i, 0] == REGROWS:
            size = absolute(frame[AMOUNTS + i])
            depth = lesser(size / peak[i], depth)  # which skips 0 / 0
            doubt(frame, size < lesser(peak[i], _NEAR_UNDERFLOW * machine.atol))
    for i in range(machine.states):
        if frame[machine.growth + i, 0] != ORDINARY:
            vector(frame, machine, SHARE)[i] = machine.peak_share * depth


@kernel
def hold_above_underflow(frame: Rows, machine: Machine) -> None:
    """Zero would be final. Should it grow back even from `atol`, a tighter solution will differ."""
    trial = vector(frame, machine, TRIAL)
    for i in range(machine.states):
        if frame[machine.growth + i, 0] == REGROWS:
            least = lesser(frame[AMOUNTS + i], machine.atol)
            trial[i] = where((trial[i] >= 0) & (trial[i] < least), least, trial[i])


@kernel
def borrow_from_trial(frame: Rows, machine: Machine) -> None:
    """Where all amounts start from nothing, and with no dose, the trial must set the scale."""
    largest = splat(0.0)
    for i in range(machine.states):
        largest = greater(absolute(vector(frame, machine, TRIAL)[i]), largest)
    known = frame[machine.scratch + LARGEST]
    frame[machine.scratch + LARGEST] = where(known > 0, known, largest)


@inline
def judge(frame: Rows, machine: Machine, rtol: float, stiff: bool) -> tuple[Lanes, Lanes]:
    """The trial's largest error against its tolerance: NaN if anything is not finite.

    The second result is negative where the trial takes some amount below its `trace`. On the way it
    notes the step's MOVEMENT and, for the explicit method, its STIFFNESS.
    """
    own, slope, rise, run = (
        frame + machine.scratch,
        vector(frame, machine, TRIAL_SLOPE),
        splat(0.0),
        splat(0.0),
    )
    x, trial = frame + AMOUNTS, vector(frame, machine, TRIAL)
    worst, poison, lowest, change = splat(1e-12), splat(0.0), splat(np.inf), splat(0.0)
    for i in range(machine.states):
        size = greater(absolute(x[i]), absolute(trial[i]))
        allowed = absolute_tolerance(frame, machine, i) + rtol * size
        if machine.reads_time:  # no step can be more accurate than the clock is
            allowed += own[SHORTEST] * absolute(slope[i])
        weight = 1.0 / allowed
        ratio = absolute(vector(frame, machine, ERROR)[i]) * weight
        worst, change = greater(ratio, worst), greater(absolute(trial[i] - x[i]) * weight, change)
        poison += 0.0 * (ratio + trial[i] + slope[i])
        lowest = lesser(trial[i] - where(x[i] >= 0, trace(frame, machine, i), trial[i]), lowest)
        rise += absolute(vector(frame, machine, INCREMENTS + 1)[i]) * weight
        run += absolute(vector(frame, machine, INCREMENTS)[i]) * weight
    own[MOVEMENT] = change * rtol
    if not stiff:
        own[STIFFNESS] = own[SIZE] * rise / run
    return worst + poison, lowest
