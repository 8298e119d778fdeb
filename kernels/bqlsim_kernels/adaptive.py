"""The solver for non-linear equations: a step size and a method for each lane.

A lane starts with the explicit method and changes to the stiff one, and back, on the evidence
of its own steps. What other lanes do decides only when it is served.
"""

import numpy as np

from bqlsim_kernels import barrier, lookahead, rosenbrock, switching, tolerance
from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import (
    AMOUNTS,
    CLOCK,
    EITHER_METHOD,
    FAULT,
    LARGEST_DOSE,
    STAGE_TIME,
    STEP,
    STIFF_ONLY,
    Fault,
)
from bqlsim_kernels.memory import Machine, Rows, call_model, call_step, fail, is_interrupted, times
from bqlsim_kernels.simd import (
    Lanes,
    Mask,
    absolute,
    anywhere,
    by_precision,
    convert,
    floor,
    greater,
    is_screen,
    lesser,
    narrow,
    splat,
    view,
    where,
)
from bqlsim_kernels.stepping import (
    AFTER_JOLT,
    AIM,
    CHECKPOINT,
    DONE,
    ELAPSED,
    FORCED,
    IS_STIFF,
    JOLTED,
    LARGEST,
    LEFT,
    MOVEMENT,
    NEXT_STOP,
    ORIGIN,
    SHORTEST,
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
    forgive_roots,
    resolution,
    set_size,
    start_step,
    vector,
)

_MOST_FORCED = 200
_FEW_TICKS, _MOST_IN_A_TICK = 16.0, 3e-5  # in shortest steps, and of the largest amount
# The explicit pair's first slope has 54 times the weight in a step that it has in the step's error.
# So it hides what happens in the first instants after a dose, such as an Emax term saturating.
_AFTER_A_JOLT = 54.0
_JOLT, _FIRST_JOLT = 1.0, 2.0  # the first meets empty compartments, and needs shorter steps
_STEPS_PER_CHECK, _MOST_CHECKS_AHEAD = 2**14, 1000
# Rodas5P overstates its error far more than the explicit pair; this makes them equally accurate.
# At the screen's long steps it overstates less.
_STIFF_LENIENCY, _STIFF_LENIENCY_SINGLE = 20.0, 3.0
_SEPARATION = 45.0  # the fastest rate over the amounts' own, from which equations are stiff


@inline
def _inverse_fifth_root(x: Lanes) -> Lanes:
    """To 6%, which serves a step size: a float's bits are nearly its logarithm."""
    bits = convert(view(convert(x, np.float32), np.int32), np.float32)
    root = convert(bits * -0.2 + 1.2 * (127 - 0.045) * 2.0**23, np.int32)
    return narrow(view(root, np.float32))


@kernel
def _reach(frame: Rows, machine: Machine, span: Lanes) -> Lanes:
    """How far a step may go where the equations depend on time.

    It stops at the next landmark: a time at which they branch, or about which they may peak.
    After a landmark of the second kind, steps grow geometrically, so no narrow peak is missed.
    """
    own, distances = frame + machine.scratch, frame + machine.landmark_distances
    nudge = 8 * resolution(own[ELAPSED] + span)
    times(frame)[STAGE_TIME] = times(own)[START] + nudge
    call_model(machine.landmarks, frame, frame + AMOUNTS, distances)
    reach = splat(np.inf)
    for i in range(machine.landmark_count):
        distance = distances[i]
        reach = where(distance > 0, lesser(distance + nudge, reach), reach)
        if i < machine.smooth_landmarks:
            reach = where(distance <= 0, lesser(1e-5 * span - 0.3 * distance, reach), reach)
    return reach


@inline
def _accept(frame: Rows, machine: Machine, error: Lanes) -> None:
    x, trial = frame + AMOUNTS, vector(frame, machine, TRIAL)
    slope, trial_slope = vector(frame, machine, SLOPE), vector(frame, machine, TRIAL_SLOPE)
    for i in range(machine.states):
        x[i] = where(error <= 1, trial[i], x[i])
        slope[i] = where(error <= 1, trial_slope[i], slope[i])
    tolerance.note_peaks(frame, machine)


@inline
def _stiffness_margin(own: Rows) -> Lanes:
    """Positive where the fastest rate limits the step, or is far beyond the amounts' own."""
    return own[STIFFNESS] - lesser(_SEPARATION * own[MOVEMENT], 1.0)


@kernel
def _vote(own: Rows, stiff: bool, error: Lanes, left: Lanes) -> None:
    """A stiff step costs three explicit ones, so it must promise to save more than that."""
    if stiff:
        in_favour = (_stiffness_margin(own) < 0) & (own[WANTED] < 1.5 * own[SIZE])
    else:
        in_favour = (_stiffness_margin(own) > 0) & (left > 12 * own[WANTED])
    votes = own[VOTES] + where(in_favour & (error <= 1), 1.0, 0.0)
    own[IS_STIFF] = where(votes > 4, 1 - own[IS_STIFF], own[IS_STIFF])
    own[VOTES] = where(votes > 4, 0, votes)


@kernel
def _give_up(frame: Rows, machine: Machine, failed: Mask, fault: float) -> None:
    own, clock = frame + machine.scratch, times(frame)[CLOCK]
    times(frame)[CLOCK] = times(own)[ORIGIN] + own[DONE]
    fail(frame, failed, fault)
    times(frame)[CLOCK] = clock
    own[LEFT] = where(failed, 0.0, own[LEFT])


@kernel
def _check_progress(frame: Rows, machine: Machine) -> None:
    """A lane that slides along a switch would never finish, so it need not use up its steps."""
    own = frame + machine.scratch
    if machine.switch_count:
        checks, gained = own[STEPS] / _STEPS_PER_CHECK, own[DONE] - own[CHECKPOINT]
        is_due = (checks == floor(checks)) & (checks > 0) & (own[SIZE] > 0)
        is_stuck = is_due & (_MOST_CHECKS_AHEAD * gained < own[LEFT])
        _give_up(frame, machine, is_stuck, Fault.CHATTERING.value)
        own[CHECKPOINT] = where(is_due, own[DONE], own[CHECKPOINT])
    exhausted = (own[STEPS] >= machine.most_steps) & (own[LEFT] > 0)
    _give_up(frame, machine, exhausted, Fault.TOO_MANY_STEPS.value)


@kernel
def _force(frame: Rows, machine: Machine, error: Lanes) -> Lanes:
    """At a jump in the equations no step meets the tolerance, and the shortest does no harm."""
    own = frame + machine.scratch
    forced = (own[SIZE] > 0) & (own[SIZE] <= own[SHORTEST]) & ~(error <= 1)
    own[FORCED] += where(forced, 1.0, 0.0)
    _give_up(frame, machine, forced & (error != error), Fault.BAD_SLOPE.value)
    _give_up(frame, machine, own[FORCED] > _MOST_FORCED, Fault.STEP_TOO_SMALL.value)
    return where(forced & (frame[FAULT] == 0), 0.01, error)


@kernel
def _check_the_clock_keeps_up(frame: Rows, machine: Machine, is_tiny: Mask) -> None:
    """What happens within the rounding of `t` is lost to a tighter solution too."""
    moved, trial = splat(0.0), vector(frame, machine, TRIAL)
    for i in range(machine.states):
        moved = greater(absolute(trial[i] - frame[AMOUNTS + i]), moved)
    if is_screen():  # whose shortest step is otherwise set by the rounding of what is done
        is_tiny &= frame[machine.scratch + ELAPSED] > frame[machine.scratch + DONE]
    has_scale = frame[LARGEST_DOSE] > 0  # amounts that start from nothing all move by their size
    is_lost = is_tiny & has_scale & (moved > _MOST_IN_A_TICK * frame[machine.scratch + LARGEST])
    _give_up(frame, machine, is_lost, Fault.FASTER_THAN_CLOCK.value)


@kernel
def _restart(frame: Rows, machine: Machine) -> None:
    own, machine.restarted = frame + machine.scratch, False
    own[WANTED], own[IS_STIFF] = np.inf, machine.method == STIFF_ONLY
    own[JOLTED], own[AFTER_JOLT] = _FIRST_JOLT, np.inf
    tolerance.restart(frame, machine)


def _prepare(frame: Rows, machine: Machine) -> None:
    """Nothing is kept that a new covariate value would spoil."""


def _advance(frame: Rows, machine: Machine) -> None:
    if machine.stops_used < machine.stop_count:
        lookahead.hand_out(frame, machine)
        return
    stops = lookahead.plan(frame, machine)
    _integrate(frame, machine, stops)
    if stops:
        lookahead.start_handing_out(frame, machine, stops)


@kernel
def _renew_slopes(frame: Rows, machine: Machine, left: Lanes) -> None:
    own = frame + machine.scratch
    slope, fresh = vector(frame, machine, SLOPE), vector(frame, machine, TRIAL_SLOPE)
    set_size(frame, machine, lesser(own[SHORTEST] * 4, left))
    evaluate(frame, machine, 0.0, frame + AMOUNTS, fresh)
    is_due, jump = (left if machine.reads_time else own[LEFT]) > 0, splat(0.0)
    for i in range(machine.states):
        jump = greater(absolute(fresh[i] - slope[i]) - 1e-3 * absolute(slope[i]), jump)
        slope[i] = where(is_due, fresh[i], slope[i])
    jolted = is_due & (jump > 0) & (own[JOLTED] == 0)
    own[JOLTED] = where(jolted, _JOLT, own[JOLTED])
    # One dose is much like the last, and a step that is far too long wastes several attempts.
    own[WANTED] = where(jolted, lesser(own[AFTER_JOLT], own[WANTED]), own[WANTED])


@inline
def _choose_size(frame: Rows, machine: Machine, left: Lanes) -> None:
    own = frame + machine.scratch
    size = where(left <= 1.05 * own[WANTED], left, lesser(own[WANTED], 0.5 * left))
    if machine.landmark_count:
        size = lesser(_reach(frame, machine, frame[STEP]), size)
    if machine.longest_step > 0:  # the spans of a steady state may be far longer than the study
        size = lesser(greater(1e-3 * (own[DONE] + left), machine.longest_step), size)
    if machine.switch_count:
        size = where(own[AIM] > 0, lesser(own[AIM], size), size)
    set_size(frame, machine, lesser(greater(size, own[SHORTEST]), left))


@inline
def _error_of_trial(frame: Rows, machine: Machine, stiff: bool) -> Lanes:
    """At most 1 where the step stands. The trial may be mended on the way."""
    own = frame + machine.scratch
    error, lowest = tolerance.judge(
        frame,
        machine,
        machine.rtol * (by_precision(_STIFF_LENIENCY, _STIFF_LENIENCY_SINGLE) if stiff else 1),
        stiff,
    )
    if not stiff:
        error *= where(own[JOLTED] > 0, _AFTER_A_JOLT, 1.0)
    most_error = np.inf if machine.switch_count else 1.0  # a step across a switch may stand anyway
    if anywhere(where(error <= most_error, lowest, 0.0) < 0):
        error = barrier.hold_at_zero(frame, machine, error, most_error)
    if machine.regrows:
        tolerance.hold_above_underflow(frame, machine)
    if machine.switch_count:
        error = switching.locate(frame, machine, error)
    size, shortest = own[SIZE], own[SHORTEST]
    if anywhere(where(size > 0, size, np.inf) <= _FEW_TICKS * shortest):
        error = _force(frame, machine, error)
        if machine.reads_time:
            _check_the_clock_keeps_up(
                frame, machine, (error <= 1) & (size <= _FEW_TICKS * shortest)
            )
    return where(size > 0, lesser(error, 1e30), 1e30)  # which also replaces a NaN


@inline
def _move_on(own: Rows, error: Lanes, kept: Lanes) -> None:
    """`kept` is the most of the wanted size that outlasts this step if it was cut short."""
    size = own[SIZE]
    own[STEPS] += where(size > 0, 1.0, 0.0)
    own[DONE] += where(error <= 1, size, 0.0)
    own[LEFT] -= where(error <= 1, size, 0.0)
    factor = 0.88 * _inverse_fifth_root(error)
    # After a jolt the error falls more slowly with the size, as when an amount grows from nothing.
    factor = where((own[JOLTED] > 0) & (error > 1), factor * factor, factor)
    proposed = size * lesser(greater(factor, 0.1), 6.0)
    is_typical = (error <= 1) & (own[JOLTED] == _JOLT)
    own[AFTER_JOLT] = where(is_typical, proposed, own[AFTER_JOLT])
    own[JOLTED] = where(error <= 1, 0.0, own[JOLTED])
    # A step cut short to meet an event says nothing against the longer one.
    longer = greater(proposed, lesser(own[WANTED], kept))
    own[WANTED] = where(size > 0, where(proposed > size, longer, proposed), own[WANTED])


@inline
def _integrate(frame: Rows, machine: Machine, stops: int) -> None:
    # Masks that outlive a branch cost AVX2 dearly, so idleness is a step of size zero.
    own = frame + machine.scratch
    if machine.restarted:
        _restart(frame, machine)
    tolerance.note_peaks(frame, machine)  # those that doses have made
    times(own)[ORIGIN] = times(frame)[CLOCK]
    own[LEFT] = where(frame[FAULT] == 0, frame[STEP], 0.0)
    for row in range(DONE, STEPS + 1):
        own[row] = 0.0
    from_nothing, attempts = anywhere(own[LARGEST] == 0), 0
    while True:
        if attempts >= min(_STEPS_PER_CHECK, machine.most_steps):
            _check_progress(frame, machine)
        if stops > 0 and anywhere((own[LEFT] <= 0) & (own[NEXT_STOP] < stops)):
            lookahead.pass_stops(frame, machine, stops)
        # The cheap method goes first, so that lanes which turn stiff take those steps together.
        left = own[LEFT] * (1 - own[IS_STIFF])
        stiff = not anywhere(left > 0)
        if stiff:
            left = own[LEFT]
        if (stiff and not anywhere(left > 0)) or is_interrupted(machine):
            machine.longest_span = max(machine.longest_span, attempts)
            machine.steps += attempts
            return
        forgive_roots(frame)
        start_step(frame, machine)
        if machine.reads_time or attempts == 0:
            _renew_slopes(frame, machine, left)
        _choose_size(frame, machine, left)
        kept = where(own[AIM] > 0, np.inf, 1e3 * own[SIZE])
        if stiff:
            machine.stiff_steps += 1
            rosenbrock.attempt(frame, machine)
        else:
            call_step(machine.explicit_step, frame, machine, own)
        if from_nothing:
            tolerance.borrow_from_trial(frame, machine)
        error = _error_of_trial(frame, machine, stiff)

        _accept(frame, machine, error)
        _move_on(own, error, kept)
        attempts += 1
        doubt = own[SIZE] * (-_stiffness_margin(own) if stiff else _stiffness_margin(own))
        if machine.method == EITHER_METHOD and anywhere(doubt > 0):
            _vote(own, stiff, error, own[LEFT])


SOLVER = {"prepare": _prepare, "advance": _advance}
