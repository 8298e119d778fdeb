"""What the adaptive solver and its two methods share: their rows, and the right-hand side."""

from bqlsim_kernels.compilation import inline
from bqlsim_kernels.layout import ODE_ROWS, ODE_VECTORS, ROOT_SLACK, ROWS_PER_TIME, STAGE_TIME
from bqlsim_kernels.memory import Machine, Rows, call_model, times
from bqlsim_kernels.simd import Lanes, absolute, by_precision, greater, lesser, narrow, where

# The solver's scratch starts with two times: those at which the span and the step start.
ORIGIN, START = range(2)
(
    ELAPSED,  # the largest time from which the step's start is reckoned, which sets its rounding
    SHORTEST,  # the shortest step that the clock can tell
    INSET,  # how far inside the step its first and last stages lie
    SIZE,  # of the step being tried: zero in a lane that sits it out
    INVERSE_SIZE,
    LEFT,  # of the span
    DONE,  # kept apart, since either may be tiny against the other
    VOTES,  # steps in this span in favour of the other method
    FORCED,  # steps accepted only because none can be shorter
    CHECKPOINT,  # how much was done when progress was last checked
    AIM,  # the most that the next step may be, to stop at a switch; 0 if there is none
    STEPS,  # tried in this span
    NEXT_STOP,  # which span this is, where there are several
    STIFFNESS,  # the step's size times the fastest rate
    MOVEMENT,  # the largest relative change of an amount in the step
    WANTED,  # the size to try next
    IS_STIFF,
    JOLTED,  # whether the slopes have jumped since the last step, as at a dose
    AFTER_JOLT,  # the size that the last such step could have had
    LARGEST,  # the largest amount so far in any compartment
) = range(2 * ROWS_PER_TIME, ODE_ROWS)

# Vectors with a row per state. A method fills TRIAL and ERROR, and TRIAL_SLOPE in passing.
TRIAL, ERROR, PEAK, BORROWS, SHARE, PREVIOUS, CHANGE, LARGEST_CHANGE, SLOPE, TRIAL_SLOPE = range(10)
INCREMENTS = TRIAL_SLOPE + 1  # eight of them, for the Rosenbrock method
assert INCREMENTS + 8 == ODE_VECTORS

_TRACE, _ANY_SLACK = 1e-6, 1e290


@inline
def vector(frame: Rows, machine: Machine, which: int) -> Rows:
    return frame + (machine.scratch + ODE_ROWS + which * machine.states)


@inline
def resolution(time: Lanes) -> Lanes:
    """A few units in the last place of a time."""
    return by_precision(1e-15, 4e-7) * time + by_precision(1e-100, 1e-30)


@inline
def start_step(frame: Rows, machine: Machine) -> None:
    """The clock is double in both precisions, but what is DONE of the span is not."""
    own = frame + machine.scratch
    own[ELAPSED] = own[DONE]
    if machine.reads_time:
        times(own)[START] = start = times(own)[ORIGIN] + own[DONE]
        own[ELAPSED] = greater(narrow(absolute(start)) * by_precision(1.0, 2.0**-29), own[DONE])
    own[SHORTEST] = resolution(own[ELAPSED])


@inline
def set_size(frame: Rows, machine: Machine, size: Lanes) -> None:
    own = frame + machine.scratch
    own[SIZE] = size
    if machine.reads_time:
        own[INSET] = lesser(resolution(own[ELAPSED] + size), 0.25 * size)


@inline
def set_stage_time(frame: Rows, machine: Machine, fraction: float) -> None:
    """Stay just inside the step, so that a branch at either end is read from the right side."""
    if machine.reads_time:
        own = frame + machine.scratch
        offset = fraction * own[SIZE] + (1 - 2 * fraction) * own[INSET]
        times(frame)[STAGE_TIME] = times(own)[START] + offset


@inline
def evaluate(frame: Rows, machine: Machine, fraction: float, amounts: Rows, slopes: Rows) -> None:
    set_stage_time(frame, machine, fraction)
    call_model(machine.derivatives, frame, amounts, slopes)


@inline
def forgive_roots(frame: Rows) -> None:
    """Within a step the base of a root may dip below zero, and then counts as zero."""
    frame[ROOT_SLACK] = _ANY_SLACK


@inline
def check_roots(frame: Rows, machine: Machine) -> None:
    """At the step's end only a trace is forgiven, so that a real fault still shows."""
    if machine.has_roots:
        frame[ROOT_SLACK] = where(frame[machine.scratch + LARGEST] > 0, _TRACE, _ANY_SLACK)
