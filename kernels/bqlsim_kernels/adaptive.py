"""The solver for non-linear equations: a step size and a method for each lane.

A lane starts with the explicit method and changes to the stiff one, and back, on the evidence
of its own steps. What other lanes do decides only when it is served.
"""

from functools import cache
from typing import Any

import numpy as np

from bqlsim_kernels import lookahead, rosenbrock, runge_kutta
from bqlsim_kernels.compilation import callback, inline, kernel
from bqlsim_kernels.layout import (
    AMOUNTS,
    CLOCK,
    EITHER_METHOD,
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
    BORROWS,
    DONE,
    ERROR,
    FORCED,
    IS_STIFF,
    LARGEST,
    LEFT,
    NEXT_STOP,
    ORIGIN,
    PEAK,
    SIZE,
    SLOPE,
    START,
    STEPS,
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
# Rodas5P overstates its error far more than the explicit pair; this makes them equally accurate.
_STIFF_LENIENCY = 20.0


@inline
def absolute_tolerance(frame: Rows, machine: Machine, state: int) -> Lanes:
    """By default a share of the compartment's own peak, so that units change nothing.

    A compartment that starts empty has no peak yet, and borrows a millionth of the dose.
    """
    borrowed = vector(frame, machine, BORROWS)[state] * frame[machine.scratch + LARGEST]
    return (
        machine.peak_share * greater(vector(frame, machine, PEAK)[state], borrowed) + machine.atol
    )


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
def _judge(frame: Rows, machine: Machine, rtol: float) -> Lanes:
    """The trial's largest error against its tolerance: NaN if anything is not finite."""
    x, trial = frame + AMOUNTS, vector(frame, machine, TRIAL)
    worst, poison = splat(1e-12), splat(0.0)
    for i in range(machine.states):
        tolerance = absolute_tolerance(frame, machine, i)
        scale = tolerance + rtol * greater(absolute(x[i]), absolute(trial[i]))
        ratio = absolute(vector(frame, machine, ERROR)[i]) / scale
        worst, poison = greater(ratio, worst), poison + 0.0 * (ratio + trial[i])
        # An amount that has decayed to nothing must not be reported as negative.
        is_noise = lesser(x[i], trial[i] + 4 * tolerance) >= 0
        trial[i] = where(is_noise, greater(0, trial[i]), trial[i])
    return worst + poison


@kernel
def _borrow_from_trial(frame: Rows, machine: Machine) -> None:
    """Where all amounts start from nothing, and with no dose, the trial must set the scale."""
    largest = splat(0.0)
    for i in range(machine.states):
        largest = greater(absolute(vector(frame, machine, TRIAL)[i]), largest)
    known = frame[machine.scratch + LARGEST]
    frame[machine.scratch + LARGEST] = where(known > 0, known, largest)


@inline
def _accept(frame: Rows, machine: Machine, error: Lanes) -> None:
    x, trial, peak = frame + AMOUNTS, vector(frame, machine, TRIAL), vector(frame, machine, PEAK)
    slope, trial_slope = vector(frame, machine, SLOPE), vector(frame, machine, TRIAL_SLOPE)
    largest = frame[LARGEST_DOSE]
    for i in range(machine.states):
        x[i] = amount = where(error <= 1, trial[i], x[i])
        slope[i] = where(error <= 1, trial_slope[i], slope[i])
        peak[i] = highest = greater(absolute(amount), peak[i])
        largest = greater(highest, largest)
    frame[machine.scratch + LARGEST] = largest


@kernel
def _vote(own: Rows, stiff: bool, error: Lanes, left: Lanes) -> None:
    """A stiff step costs three explicit ones, so it must promise to save more than that."""
    if stiff:
        in_favour = (own[STIFFNESS] < 0) & (own[WANTED] < 1.5 * own[SIZE])
    else:
        in_favour = (own[STIFFNESS] > 0) & (left > 12 * own[WANTED])
    votes = own[VOTES] + where(in_favour & (error <= 1), 1.0, 0.0)
    own[IS_STIFF] = where(votes > 4, 1 - own[IS_STIFF], own[IS_STIFF])
    own[VOTES] = where(votes > 4, 0, votes)


@kernel
def _give_up(frame: Rows, machine: Machine, failed: Mask, fault: float) -> None:
    clock, frame[CLOCK] = frame[CLOCK], frame[machine.scratch + START]
    fail(frame, failed, fault)
    frame[CLOCK] = clock
    frame[machine.scratch + LEFT] = where(failed, 0.0, frame[machine.scratch + LEFT])


@kernel
def _force(frame: Rows, machine: Machine, error: Lanes, shortest: Lanes) -> Lanes:
    """At a jump in the equations no step meets the tolerance, and the shortest does no harm."""
    own = frame + machine.scratch
    forced = (own[SIZE] > 0) & (own[SIZE] <= shortest) & ~(error <= 1)
    own[FORCED] += where(forced, 1.0, 0.0)
    _give_up(frame, machine, forced & (error != error), Fault.BAD_SLOPE.value)
    _give_up(frame, machine, own[FORCED] > _MOST_FORCED, Fault.STEP_TOO_SMALL.value)
    return where(forced & (frame[FAULT] == 0), 0.01, error)


@kernel
def _restart(frame: Rows, machine: Machine) -> None:
    own, machine.restarted = frame + machine.scratch, False
    own[WANTED], own[IS_STIFF] = np.inf, machine.method == STIFF_ONLY
    for i in range(machine.states):
        vector(frame, machine, PEAK)[i] = 0.0
        vector(frame, machine, BORROWS)[i] = where(frame[machine.initial + i] == 0, 1e-6, 0.0)


def _prepare(frame: Rows, machine: Machine) -> None:
    """Nothing is kept that a new covariate value would spoil."""


@kernel
def _refresh_slopes(frame: Rows, machine: Machine) -> None:
    """At the start of a span, since the last step's slopes are those before rounding up to zero."""
    slope, fresh = vector(frame, machine, SLOPE), vector(frame, machine, TRIAL_SLOPE)
    evaluate(frame, machine, 0.0, frame + AMOUNTS, fresh)
    for i in range(machine.states):
        slope[i] = where(frame[machine.scratch + STEPS] == 0, fresh[i], slope[i])


def _advance(frame: Rows, machine: Machine) -> None:
    if machine.stops_used < machine.stop_count:
        lookahead.hand_out(frame, machine)
        return
    stops = lookahead.plan(frame, machine)
    _integrate(frame, machine, stops)
    if stops:
        lookahead.start_handing_out(frame, machine, stops)


@inline
def _integrate(frame: Rows, machine: Machine, stops: int) -> None:
    # Masks that outlive a branch cost AVX2 dearly, so idleness is a step of size zero.
    own = frame + machine.scratch
    if machine.restarted:
        _restart(frame, machine)
    _accept(frame, machine, splat(np.inf))  # notes the peaks that doses have made
    own[ORIGIN], own[LEFT] = frame[CLOCK], where(frame[FAULT] == 0, frame[STEP], 0.0)
    own[DONE], own[FORCED], own[VOTES], own[STEPS] = 0.0, 0.0, 0.0, 0.0
    from_nothing, attempts = anywhere(own[LARGEST] == 0), 0
    while True:
        if attempts >= MAX_STEPS:
            exhausted = (own[STEPS] >= MAX_STEPS) & (own[LEFT] > 0)
            _give_up(frame, machine, exhausted, Fault.TOO_MANY_STEPS.value)
        has_stopped = stops > 0 and anywhere((own[LEFT] <= 0) & (own[NEXT_STOP] < stops))
        if has_stopped and lookahead.pass_stops(frame, machine, stops):
            _refresh_slopes(frame, machine)
        # The cheap method goes first, so that lanes which turn stiff take those steps together.
        left = own[LEFT] * (1 - own[IS_STIFF])
        stiff = not anywhere(left > 0)
        if stiff:
            left = own[LEFT]
        if (stiff and not anywhere(left > 0)) or is_interrupted(machine):
            return
        own[START] = own[ORIGIN] + own[DONE]
        shortest = resolution(own[START] if machine.reads_time else own[DONE])
        size = where(left <= 1.05 * own[WANTED], left, lesser(own[WANTED], 0.5 * left))
        if machine.landmark_count:
            size = lesser(_reach(frame, machine, frame[STEP]), size)
        own[SIZE] = lesser(greater(size, shortest), left)

        if machine.reads_time or attempts == 0:
            evaluate(frame, machine, 0.0, frame + AMOUNTS, vector(frame, machine, SLOPE))
        if stiff:
            machine.stiff_steps += 1
            rosenbrock.attempt(frame, machine)
        else:
            runge_kutta.attempt(frame, machine)
        if from_nothing:
            _borrow_from_trial(frame, machine)
        error = _judge(frame, machine, machine.rtol * (_STIFF_LENIENCY if stiff else 1.0))
        size = own[SIZE]
        if anywhere(where(size > 0, size, np.inf) <= shortest):
            error = _force(frame, machine, error, shortest)
        error = where(size > 0, lesser(error, 1e30), 1e30)  # which also replaces a NaN

        _accept(frame, machine, error)
        own[STEPS] += where(size > 0, 1.0, 0.0)
        attempts += 1
        own[DONE] += where(error <= 1, size, 0.0)
        own[LEFT] -= where(error <= 1, size, 0.0)
        proposed = size * lesser(greater(0.88 * _inverse_fifth_root(error), 0.1), 6.0)
        # A step cut short to meet an event says nothing against the longer one.
        longer = greater(proposed, lesser(own[WANTED], 1e3 * size))
        own[WANTED] = where(size > 0, where(proposed > size, longer, proposed), own[WANTED])
        doubt = size * (-own[STIFFNESS] if stiff else own[STIFFNESS])
        if machine.method == EITHER_METHOD and anywhere(doubt > 0):
            _vote(own, stiff, error, own[LEFT])


@cache
def solver() -> dict[str, Any]:
    functions = {"prepare": _prepare, "advance": _advance}
    return {name: callback(function, SOLVER_SIGNATURE) for name, function in functions.items()}
