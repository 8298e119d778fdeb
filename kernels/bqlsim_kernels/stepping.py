"""What the adaptive solver and its two methods share: their rows, and the right-hand side."""

import numpy as np

from bqlsim_kernels.compilation import inline
from bqlsim_kernels.layout import ODE_ROWS, ODE_VECTORS, STAGE_TIME
from bqlsim_kernels.memory import Machine, Rows, call_model
from bqlsim_kernels.simd import Lanes, absolute, lesser, splat

# Rows at the start of the solver's scratch.
(
    ORIGIN,  # the time at which the span to cover starts
    START,  # the time at which the step starts
    SIZE,  # of the step being tried: zero in a lane that sits it out
    INVERSE_SIZE,
    LEFT,  # of the span
    DONE,  # kept apart, since either may be tiny against the other
    VOTES,  # steps in this span in favour of the other method
    FORCED,  # steps accepted only because none can be shorter
    STEPS,  # tried in this span
    NEXT_STOP,  # which span this is, where there are several
    STIFFNESS,  # positive where the step's size times the fastest rate exceeds 1
    WANTED,  # the size to try next
    IS_STIFF,
    LARGEST,  # the largest amount so far in any compartment
) = range(ODE_ROWS)

# Vectors with a row per state. A method fills TRIAL and ERROR, and TRIAL_SLOPE in passing.
TRIAL, ERROR, PEAK, BORROWS, PREVIOUS, CHANGE, LARGEST_CHANGE, SLOPE = range(8)
TRIAL_SLOPE = SLOPE + 6  # the explicit method's stages lie between the two
INCREMENTS = TRIAL_SLOPE + 1  # eight of them, for the Rosenbrock method
assert INCREMENTS + 8 == ODE_VECTORS


@inline
def vector(frame: Rows, machine: Machine, which: int) -> Rows:
    return frame + (machine.scratch + ODE_ROWS + which * machine.states)


@inline
def resolution(time: Lanes) -> Lanes:
    """A few units in the last place of a time."""
    return 1e-15 * absolute(time) + 1e-100


@inline
def set_stage_time(frame: Rows, machine: Machine, fraction: float) -> None:
    """Stay just inside the step, so that a branch at either end is read from the right side."""
    if machine.reads_time:
        start, size = frame[machine.scratch + START], frame[machine.scratch + SIZE]
        margin = lesser(resolution(absolute(start) + size), 0.25 * size)
        frame[STAGE_TIME] = start + (fraction * size + (1 - 2 * fraction) * margin)


@inline
def evaluate(frame: Rows, machine: Machine, fraction: float, amounts: Rows, slopes: Rows) -> None:
    set_stage_time(frame, machine, fraction)
    call_model(machine.derivatives, frame, amounts, slopes)


@inline
def combination(weights: np.ndarray, count: int, vectors: Rows, states: int) -> Lanes:
    """The weighted sum of one state's row in `count` successive vectors."""
    total = splat(0.0)
    for j in range(count):
        total += weights[j] * vectors[j * states]
    return total
