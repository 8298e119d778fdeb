"""The solver for non-linear equations: a step size and a method for each lane.

A lane starts with the explicit method and changes to the stiff one, and back, on the evidence
of its own steps. What other lanes do decides only when it is served.
"""

from functools import cache
from typing import Any

import numpy as np

from bqlsim_kernels import rosenbrock, runge_kutta
from bqlsim_kernels.compilation import callback, inline, kernel
from bqlsim_kernels.layout import (
    AMOUNTS,
    CLOCK,
    EXPLICIT_ONLY,
    FAULT,
    LARGEST_DOSE,
    MAX_STEPS,
    STAGE_TIME,
    STEP,
    STIFF_ONLY,
    Fault,
)
from bqlsim_kernels.memory import SOLVER_SIGNATURE, Machine, Rows, call_model, fail, is_interrupted
from bqlsim_kernels.simd import (
    Lanes,
    Mask,
    absolute,
    anywhere,
    convert,
    greater,
    lesser,
    splat,
    view,
    where,
)
from bqlsim_kernels.stepping import (
    ERROR,
    FORCED,
    IS_STIFF,
    LARGEST,
    PEAK,
    SIZE,
    SLOPE,
    START,
    STIFFNESS,
    TRIAL,
    TRIAL_SLOPE,
    VOTES,
    WANTED,
    evaluate,
    resolution,
    vector,
)

_MOST_FORCED = 200


@inline
def absolute_tolerance(frame: Rows, machine: Machine, state: int) -> Lanes:
    """By default a share of the compartment's own peak, so that units change nothing.

    A compartment that starts empty has no peak yet, and borrows a millionth of the dose.
    """
    if machine.atol > 0:
        return splat(machine.atol)
    borrowed = where(
        frame[machine.initial + state] == 0, 1e-6 * frame[machine.scratch + LARGEST], 0
    )
    return 1e-4 * machine.rtol * greater(vector(frame, machine, PEAK)[state], borrowed) + 1e-300


@inline
def _inverse_fifth_root(x: Lanes) -> Lanes:
    """To 6%, which serves a step size: a float's bits are nearly its logarithm."""
    bits = convert(view(convert(x, np.float32), np.int32), np.float32)
    root = convert(bits * -0.2 + 1.2 * (127 - 0.045) * 2.0**23, np.int32)
    return convert(view(root, np.float32), np.float64)


@kernel
def _reach(frame: Rows, machine: Machine, span: Lanes) -> Lanes:
    """How far a step may go where the equations depend on time.

    It stops at the next landmark: a time at which they branch, or about which they may peak.
    After a landmark of the second kind, steps grow geometrically, so no narrow peak is missed.
    """
    start, distances = frame[machine.scratch + START], frame + machine.landmark_distances
    nudge = 8 * resolution(absolute(start) + span)
    frame[STAGE_TIME] = start + nudge
    call_model(machine.landmarks, frame, frame + AMOUNTS, distances)
    reach = splat(np.inf)
    for i in range(machine.landmark_count):
        distance = distances[i]
        reach = where(distance > 0, lesser(distance + nudge, reach), reach)
        if i < machine.smooth_landmarks:
            reach = where(distance <= 0, lesser(1e-5 * span - 0.3 * distance, reach), reach)
    return reach


@inline
def _judge(frame: Rows, machine: Machine) -> Lanes:
    """The trial's largest error against its tolerance: infinite if anything is not finite."""
    x, trial = frame + AMOUNTS, vector(frame, machine, TRIAL)
    worst, checksum, largest = splat(1e-12), splat(0.0), splat(0.0)
    for i in range(machine.states):
        largest = greater(absolute(trial[i]), largest)
    for i in range(machine.states):
        tolerance = absolute_tolerance(frame, machine, i)
        # Amounts that all start from nothing have no peak to borrow from.
        tolerance = where(tolerance > 1e-300, tolerance, 1e-10 * machine.rtol * largest + 1e-300)
        scale = tolerance + machine.rtol * greater(absolute(x[i]), absolute(trial[i]))
        ratio = absolute(vector(frame, machine, ERROR)[i]) / scale
        worst, checksum = greater(ratio, worst), checksum + (ratio + trial[i]) * 1e-10
        # An amount that has decayed to nothing must not be reported as negative.
        trial[i] = where((x[i] >= 0) & (trial[i] > -4 * tolerance), greater(0, trial[i]), trial[i])
    return where(absolute(checksum) < np.inf, worst, np.inf)


@inline
def _accept(frame: Rows, machine: Machine, accepted: Mask) -> None:
    x, trial = frame + AMOUNTS, vector(frame, machine, TRIAL)
    slope, trial_slope = vector(frame, machine, SLOPE), vector(frame, machine, TRIAL_SLOPE)
    for i in range(machine.states):
        x[i], slope[i] = where(accepted, trial[i], x[i]), where(accepted, trial_slope[i], slope[i])
    _note_peaks(frame, machine)


@inline
def _note_peaks(frame: Rows, machine: Machine) -> None:
    peak, largest = vector(frame, machine, PEAK), frame[LARGEST_DOSE]
    for i in range(machine.states):
        peak[i] = greater(absolute(frame[AMOUNTS + i]), peak[i])
        largest = greater(peak[i], largest)
    frame[machine.scratch + LARGEST] = largest


@inline
def _vote(own: Rows, stiff: bool, accepted: Mask, left: Lanes) -> None:
    """A stiff step costs three explicit ones, so it must promise to save more than that."""
    if stiff:
        in_favour = (own[STIFFNESS] < 1) & (own[WANTED] < 2 * own[SIZE])
    else:
        in_favour = (own[STIFFNESS] > 1) & (left > 10 * own[WANTED])
    votes = where(accepted, where(in_favour, own[VOTES] + 1, 0.5 * own[VOTES]), own[VOTES])
    own[IS_STIFF] = where(votes > 3, 1 - own[IS_STIFF], own[IS_STIFF])
    own[VOTES] = where(votes > 3, 0, votes)


@kernel
def _give_up(frame: Rows, machine: Machine, failed: Mask, fault: float) -> None:
    clock, frame[CLOCK] = frame[CLOCK], frame[machine.scratch + START]
    fail(frame, failed, fault)
    frame[CLOCK] = clock


def _prepare(frame: Rows, machine: Machine) -> None:
    """Nothing is kept that a new covariate value would spoil."""


def _advance(frame: Rows, machine: Machine) -> None:
    own, span = frame + machine.scratch, where(frame[FAULT] == 0, frame[STEP], 0.0)
    if machine.restarted:
        machine.restarted = False
        own[WANTED], own[VOTES], own[IS_STIFF] = np.inf, 0.0, machine.method == STIFF_ONLY
        for i in range(machine.states):
            vector(frame, machine, PEAK)[i] = 0.0
    _note_peaks(frame, machine)
    own[FORCED], done, steps = 0.0, splat(0.0), splat(0.0)
    has_slope = False
    while anywhere(done < span) and not is_interrupted(machine):
        stiff = not anywhere((done < span) & (own[IS_STIFF] == 0))
        active, left = (done < span) & (own[IS_STIFF] == (1.0 if stiff else 0.0)), span - done
        own[START] = frame[CLOCK] + done
        shortest = resolution(own[START] if machine.reads_time else done)
        size = own[WANTED]
        size = where(left <= 1.05 * size, left, lesser(size, 0.5 * left))
        if machine.landmark_count:
            size = lesser(_reach(frame, machine, span), size)
        size = own[SIZE] = where(active, lesser(greater(size, shortest), left), 0.0)

        if machine.reads_time or not has_slope:
            evaluate(frame, machine, 0.0, frame + AMOUNTS, vector(frame, machine, SLOPE))
            has_slope = True
        if stiff:
            machine.took_stiff_steps = True
            rosenbrock.attempt(frame, machine)
        else:
            runge_kutta.attempt(frame, machine)
        error = _judge(frame, machine)

        # At a jump in the equations no step meets the tolerance, and the shortest does no harm.
        forced = active & (size <= shortest) & (error > 1)
        accepted = active & (error <= 1) | forced
        _accept(frame, machine, accepted)
        done = where(accepted, where(size < left, done + size, span), done)
        proposed = size * lesser(greater(0.87 * _inverse_fifth_root(error), 0.1), 6.0)
        # A step cut short to meet an event says nothing against the longer one.
        keeps = ~active | (proposed > size) & (own[WANTED] > proposed) & (own[WANTED] < np.inf)
        own[WANTED] = where(keeps, own[WANTED], proposed)
        if machine.method != EXPLICIT_ONLY and machine.method != STIFF_ONLY:
            _vote(own, stiff, accepted, span - done)

        steps += where(active, 1.0, 0.0)
        if anywhere(forced | (steps > MAX_STEPS)):
            own[FORCED] += where(forced, 1.0, 0.0)
            _give_up(frame, machine, forced & (error == np.inf), Fault.BAD_SLOPE.value)
            _give_up(frame, machine, own[FORCED] > _MOST_FORCED, Fault.STEP_TOO_SMALL.value)
            _give_up(frame, machine, steps > MAX_STEPS, Fault.TOO_MANY_STEPS.value)
            span = where(frame[FAULT] == 0, span, 0.0)


@cache
def solver() -> dict[str, Any]:
    functions = {"prepare": _prepare, "advance": _advance}
    return {name: callback(function, SOLVER_SIGNATURE) for name, function in functions.items()}
