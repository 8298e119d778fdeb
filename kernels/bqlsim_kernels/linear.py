"""The exact solver for any linear system x' = A x + u with constant A and u.

It keeps a ladder of powers exp(A h 2**level), built by squaring from a Taylor series at a
step h that is small against A, and only as high as is needed. Advancing applies the rungs that
the binary digits of step / h name. No eigenvalue is computed, so repeated, complex and zero
ones are nothing special, and a compartmental system is solved by adding positive terms only.

Powers hold just the entries that a path through the compartments can fill, diagonal first.
"""

import numpy as np

from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import AMOUNTS, CYCLES, LADDER_LEVELS, LINEAR_VECTORS, STEP, Fault
from bqlsim_kernels.memory import Machine, Rows, fail, integers_at
from bqlsim_kernels.simd import (
    Lanes,
    absolute,
    anywhere,
    by_precision,
    floor,
    greater,
    recast,
    splat,
    where,
)
from bqlsim_kernels.sparse import product_entry

_REACH = 0.25
# Even. The series' error is under 0.25**11 / 11! = 6e-15, or 1e-8 in the screen.
_DEGREE, _DEGREE_SINGLE = 10, 6
# A system that has not settled after 2**40 doses is being drained by rounding error alone.
_MOST_CYCLES = 2.0**40

# Scratch: the ladder's base step, the vectors, then the ladder.
_RESULT, _TERM, _SPARE, _DIAGONAL_LESS_ONE = range(LINEAR_VECTORS)


@inline
def _vector(frame: Rows, machine: Machine, which: int) -> Rows:
    return frame + (machine.scratch + 1 + which * machine.states)


@inline
def _rung(frame: Rows, machine: Machine, level: int) -> Rows:
    return _vector(frame, machine, LINEAR_VECTORS) + level * machine.matrix_entries


@inline
def _power_of_two_below(x: Lanes) -> Lanes:
    return recast(recast(x) & recast(splat(np.inf)))  # which has all the exponent's bits


@kernel
def _short_step(frame: Rows, machine: Machine) -> Lanes:
    indices, norm = integers_at(machine.rate_times_vector), splat(by_precision(1e-100, 1e-20))
    for i in range(machine.states):
        row_sum = splat(0.0)
        for at in range(indices[i], indices[i + 1], 2):
            row_sum += absolute(frame[machine.matrix + indices[at]])
        norm = greater(row_sum, norm)  # a NaN is skipped here and shows in the amounts
    return _power_of_two_below(_REACH / norm)


@kernel
def _start_ladder(frame: Rows, machine: Machine, base: Lanes) -> None:
    states, rates = machine.states, frame + machine.matrix
    # Horner's rule alternates between two rungs. An even degree ends on the first.
    series, following = _rung(frame, machine, 0), _rung(frame, machine, 1)
    for entry in range(machine.matrix_entries):
        series[entry] = 0.0
    for degree in range(by_precision(_DEGREE, _DEGREE_SINGLE), 0, -1):
        for i in range(states):
            series[i] += 1.0
        scale = base * (1.0 / degree)
        for entry in range(machine.matrix_entries):
            following[entry] = scale * product_entry(machine.rate_times_power, entry, rates, series)
        series, following = following, series
    less_one = _vector(frame, machine, _DIAGONAL_LESS_ONE)
    for i in range(states):
        less_one[i] = series[i]
        series[i] += 1.0
    frame[machine.scratch] = base
    machine.ladder_levels = 1


@kernel
def _extend_ladder(frame: Rows, machine: Machine) -> None:
    top = _rung(frame, machine, machine.ladder_levels - 1)
    square = top + machine.matrix_entries
    for entry in range(machine.matrix_entries):
        square[entry] = product_entry(machine.power_times_power, entry, top, top)
    # A slow compartment's diagonal is 1 to nearly all its digits, and squaring would double its
    # rounding error at each rung. So its distance from 1 is squared instead, while that is small.
    less_one = _vector(frame, machine, _DIAGONAL_LESS_ONE)
    for i in range(machine.states):
        returned = square[i]  # the program leaves out the diagonal's own square
        distance = less_one[i] * (less_one[i] + 2.0) + returned
        square[i] = where(absolute(distance) < 0.5, distance + 1.0, top[i] * top[i] + returned)
        less_one[i] = where(absolute(distance) < 0.5, distance, square[i] - 1.0)
    machine.ladder_levels += 1


@kernel
def _integrate(frame: Rows, machine: Machine, vector: Rows, span: Lanes, out: Rows) -> None:
    """out = the integral of exp(A s) vector over a span no longer than the base step."""
    rates, spare = frame + machine.matrix, _vector(frame, machine, _SPARE)
    for i in range(machine.states):
        spare[i] = vector[i]
    series, following = spare, out
    # An odd number of passes, which ends in `out`.
    for degree in range(by_precision(_DEGREE, _DEGREE_SINGLE), 1, -1):
        scale = span * (1.0 / degree)
        for i in range(machine.states):
            product = product_entry(machine.rate_times_vector, i, rates, series)
            following[i] = vector[i] + scale * product
        series, following = following, series
    for i in range(machine.states):
        out[i] *= span


@kernel
def _climb(frame: Rows, machine: Machine, x: Rows, term: Rows, steps: Lanes, adds: bool) -> None:
    """Apply x -> exp(A h) x + term, `steps` times over. `term` counts only if `adds`."""
    spare = _vector(frame, machine, _SPARE)
    level = 0
    while anywhere(steps > 0):
        if level == machine.ladder_levels:
            _extend_ladder(frame, machine)
        rung, half = _rung(frame, machine, level), floor(steps * 0.5)
        odd = steps > half + half
        if anywhere(odd):
            for i in range(machine.states):
                moved = product_entry(machine.power_times_vector, i, rung, x)
                spare[i] = where(odd, moved + term[i] if adds else moved, x[i])
            for i in range(machine.states):
                x[i] = spare[i]
        if adds:
            for i in range(machine.states):
                spare[i] = product_entry(machine.power_times_vector, i, rung, term)
            for i in range(machine.states):
                term[i] += spare[i]
        steps = half
        level += 1


@inline
def _within_ladder(frame: Rows, steps: Lanes) -> Lanes:
    reachable = steps < 2.0 ** (LADDER_LEVELS - 2)
    fail(frame, ~reachable, Fault.OVERFLOW.value)
    return where(reachable, steps, 0.0)


def _prepare(frame: Rows, machine: Machine) -> None:
    machine.ladder_levels = 0


def _advance(frame: Rows, machine: Machine) -> None:
    if machine.ladder_levels == 0:
        _start_ladder(frame, machine, _short_step(frame, machine))
    x, inflow, base = frame + AMOUNTS, frame + machine.inflow, frame[machine.scratch]
    change, term = _vector(frame, machine, _RESULT), _vector(frame, machine, _TERM)
    moving = frame[STEP] > 0
    steps = _within_ladder(frame, where(moving, floor(frame[STEP] / base), 0.0))
    for i in range(machine.states):
        term[i] = product_entry(machine.rate_times_vector, i, frame + machine.matrix, x) + inflow[i]
    _integrate(frame, machine, term, frame[STEP] - steps * base, change)
    for i in range(machine.states):
        x[i] = where(moving, x[i] + change[i], x[i])
    if machine.flowing:
        _integrate(frame, machine, inflow, base, term)
    _climb(frame, machine, x, term, steps, machine.flowing != 0)


def _repeat(frame: Rows, machine: Machine) -> None:
    """x = the sum of exp(A j STEP) x over j < CYCLES, which may be infinite."""
    states, x, interval = machine.states, frame + AMOUNTS, frame[STEP]
    total, term = _vector(frame, machine, _RESULT), _vector(frame, machine, _TERM)
    spare = _vector(frame, machine, _SPARE)
    # This ladder has the interval itself as a rung, at a level that differs between lanes.
    pieces = greater(_power_of_two_below(2.0 * interval / _short_step(frame, machine)), 1.0)
    cycles = where(interval > 0, frame[CYCLES], 0.0)
    endless = cycles == np.inf
    steps = where(cycles > 0, where(endless, _MOST_CYCLES, cycles) * pieces, 0.0)
    steps = _within_ladder(frame, steps)
    _start_ladder(frame, machine, interval / pieces)
    for i in range(states):
        total[i], term[i] = 0.0, x[i]
    level = 0
    while anywhere(steps > 0):
        if level == machine.ladder_levels:
            _extend_ladder(frame, machine)
        rung, half = _rung(frame, machine, level), floor(steps * 0.5)
        odd, summing = steps > half + half, (pieces <= 2.0**level) & (steps > 0)
        for i in range(states):
            moved = product_entry(machine.power_times_vector, i, rung, total)
            spare[i] = where(odd, moved + term[i], total[i])
        growing = ~summing
        for i in range(states):
            total[i] = spare[i]
            spare[i] = product_entry(machine.power_times_vector, i, rung, term)
            growing |= absolute(spare[i]) > by_precision(1e-16, 3e-8) * absolute(term[i])
        settled = endless & ~growing
        for i in range(states):
            term[i] = where(summing, term[i] + spare[i], term[i])
            total[i] = where(settled, term[i], total[i])
        fail(frame, endless & odd & growing, Fault.NO_STEADY_STATE.value)
        steps = where(settled, 0.0, half)
        level += 1
    for i in range(states):
        x[i] = where(interval > 0, total[i], x[i])
    machine.ladder_levels = 0


SOLVER = {"prepare": _prepare, "advance": _advance, "repeat": _repeat}
