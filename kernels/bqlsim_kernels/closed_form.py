"""The fast exact solver: a central compartment, up to two peripheral ones and a depot.

Advancing, infusing and summing a series of doses each apply a function f of the rate matrix A.
Newton's interpolation at A's eigenvalues gives f(A) x from the values of f there, with no
eigenvectors. The depot is split off as a fixed profile that decays at the depot's own rate.

These formulas divide by gaps between rates. `prepare` finds, for each lane, the shortest step
at which they keep about ten digits, or four in the screen. Any lane short of it goes to the
general linear solver, or is a close call.
"""

from functools import cache
from typing import Any

import numpy as np

from bqlsim_kernels.compilation import inline
from bqlsim_kernels.elementary import exp
from bqlsim_kernels.layout import (
    AMOUNTS,
    CLOSED_FORM_INPUTS,
    CYCLES,
    DEPOT_OUTFLOW,
    DEPOT_TRANSFER,
    DETERMINANT,
    FROM_PERIPHERAL,
    MINOR_SUM,
    OUTFLOW,
    STEP,
    TO_PERIPHERAL,
)
from bqlsim_kernels.memory import Machine, Rows, call_solver, doubt
from bqlsim_kernels.simd import (
    Lanes,
    Mask,
    absolute,
    anywhere,
    by_precision,
    greater,
    is_screen,
    lesser,
    splat,
    sqrt,
    where,
)

_RATES = CLOSED_FORM_INPUTS  # three rows, fastest first
_INVERSE_GAPS = _RATES + 3  # between rates 0 and 1, 1 and 2, 0 and 2
_PROFILE = _INVERSE_GAPS + 3  # three rows: the amounts that one unit in the depot sustains
_SHORTEST = _PROFILE + 3

# Central, two peripherals and depot. Entries that the model lacks are ignored, and compile away.
Quartet = tuple[Lanes, Lanes, Lanes, Lanes]


@inline
def _smallest_exponent(form: Rows) -> float:
    """Where a rate times a step is this small, a difference of exponentials has lost too much."""
    return float(by_precision(1e-5, 1e-3))


@inline
def _find_two_rates(form: Rows) -> Mask:
    difference = form[OUTFLOW] - form[OUTFLOW + 1]
    gap = sqrt(difference * difference + 4.0 * form[TO_PERIPHERAL + 1] * form[FROM_PERIPHERAL + 1])
    fast = 0.5 * (form[OUTFLOW] + form[OUTFLOW + 1] + gap)
    slow = form[DETERMINANT] / fast
    form[_RATES], form[_RATES + 1], form[_INVERSE_GAPS] = fast, slow, 1.0 / gap
    # The tail is the slow phase's share of a dose, which must stand clear of rounding error.
    return (
        (gap > 1e-3 * fast)
        & (form[OUTFLOW + 1] - slow > by_precision(1e-6, 1e-4) * gap)
        & (slow >= 0)
    )


@inline
def _find_three_rates(form: Rows) -> Mask:
    trace = form[OUTFLOW] + form[OUTFLOW + 1] + form[OUTFLOW + 2]
    minors, determinant = form[MINOR_SUM], form[DETERMINANT]
    mean = trace * (1 / 3)
    spread = sqrt(mean * mean - minors * (1 / 3))
    skew = (mean * (mean * mean - 0.5 * minors) + 0.5 * determinant) / (spread * spread * spread)
    # The trigonometric root of the cubic: a fit of cos(2 acos(s) / 3), then one Newton step.
    s = sqrt(0.5 + 0.5 * skew)
    cosine = (-0.000626045323463 * s + 0.003654119568945) * s - 0.010237508330708
    cosine = ((cosine * s + 0.019600320939586) * s - 0.03192541214498) * s + 0.053279350849814
    cosine = ((cosine * s - 0.111094492767438) * s + 0.577349661398411) * s + 0.500000003733184
    fast = mean + 2.0 * spread * cosine
    residual = ((fast - trace) * fast + minors) * fast - determinant
    fast -= residual / ((3.0 * fast - 2.0 * trace) * fast + minors)
    # Deflating from the constant term keeps the small roots accurate in relative terms.
    inverse = 1.0 / fast
    product = determinant * inverse
    half_sum = 0.5 * (minors - product) * inverse
    middle = half_sum + sqrt(half_sum * half_sum - product)
    slow = product / middle
    form[_RATES], form[_RATES + 1], form[_RATES + 2] = fast, middle, slow
    form[_INVERSE_GAPS], form[_INVERSE_GAPS + 1] = 1.0 / (fast - middle), 1.0 / (middle - slow)
    form[_INVERSE_GAPS + 2] = 1.0 / (fast - slow)
    tail = (form[OUTFLOW + 1] - slow) * (form[OUTFLOW + 2] - slow)
    apart = (fast - middle > 1e-2 * fast) & (middle - slow > 1e-2 * middle)
    return apart & (tail > by_precision(1e-7, 3e-6) * fast * fast) & (slow >= 0)


@inline
def _prepare(frame: Rows, machine: Machine, size: int, depot: bool) -> None:
    form = frame + machine.closed_form
    machine.ladder_levels = 0
    if size == 1:
        form[_RATES] = form[OUTFLOW]
        sound = form[OUTFLOW] >= 0
    elif size == 2:
        sound = _find_two_rates(form)
    else:
        sound = _find_three_rates(form)
    shortest = splat(0.0)
    if depot:
        absorption, nearest, gaps = form[DEPOT_OUTFLOW], splat(np.inf), splat(1.0)
        for mode in range(size):
            gap = form[_RATES + mode] - absorption
            nearest, gaps = lesser(nearest, absolute(gap)), gaps * gap
        scale = form[DEPOT_TRANSFER] / gaps
        first = form[OUTFLOW + 1] - absorption if size > 1 else splat(1.0)
        second = form[OUTFLOW + 2] - absorption if size > 2 else splat(1.0)
        form[_PROFILE] = scale * first * second
        if size > 1:
            form[_PROFILE + 1] = scale * form[TO_PERIPHERAL + 1] * second
        if size > 2:
            form[_PROFILE + 2] = scale * form[TO_PERIPHERAL + 2] * first
        sound &= (nearest > by_precision(1e-5, 3e-3) * absorption) & (absorption >= 0)
        shortest = _smallest_exponent(form) / nearest
    form[_SHORTEST] = where(sound, shortest, np.inf)


@inline
def _load(rows: Rows, size: int, depot: bool) -> Quartet:
    zero = splat(0.0)
    first, second = rows[1] if size > 1 else zero, rows[2] if size > 2 else zero
    return rows[0], first, second, rows[size] if depot else zero


@inline
def _store(rows: Rows, size: int, depot: bool, chosen: Mask, x: Quartet) -> None:
    rows[0] = where(chosen, x[0], rows[0])
    if size > 1:
        rows[1] = where(chosen, x[1], rows[1])
    if size > 2:
        rows[2] = where(chosen, x[2], rows[2])
    if depot:
        rows[size] = where(chosen, x[3], rows[size])


@inline
def _rates(form: Rows) -> Quartet:
    return form[_RATES], form[_RATES + 1], form[_RATES + 2], form[DEPOT_OUTFLOW]


@inline
def _decays(form: Rows, span: Lanes) -> Quartet:
    rate, span = _rates(form), -span
    return exp(rate[0] * span), exp(rate[1] * span), exp(rate[2] * span), exp(rate[3] * span)


@inline
def _complements(x: Quartet) -> Quartet:
    return 1.0 - x[0], 1.0 - x[1], 1.0 - x[2], 1.0 - x[3]


@inline
def _ratios(x: Quartet, y: Quartet) -> Quartet:
    return x[0] / y[0], x[1] / y[1], x[2] / y[2], x[3] / y[3]


@inline
def _without_mode(
    form: Rows, size: int, mode: int, x0: Lanes, x1: Lanes, x2: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """(A + rate) x, which removes that rate's mode from x."""
    rate = form[_RATES + mode]
    central = (rate - form[OUTFLOW]) * x0 + form[FROM_PERIPHERAL + 1] * x1
    if size > 2:
        central += form[FROM_PERIPHERAL + 2] * x2
    first = (rate - form[OUTFLOW + 1]) * x1 + form[TO_PERIPHERAL + 1] * x0
    return central, first, (rate - form[OUTFLOW + 2]) * x2 + form[TO_PERIPHERAL + 2] * x0


@inline
def _apply(form: Rows, size: int, depot: bool, f: Quartet, x: Quartet) -> Quartet:
    """f(A) x, from the values of f at the three disposition rates and at the depot's."""
    x0, x1, x2, waiting = x
    g0, g1, g2 = form[_PROFILE], form[_PROFILE + 1], form[_PROFILE + 2]
    if depot:
        x0, x1, x2 = x0 - g0 * waiting, x1 - g1 * waiting, x2 - g2 * waiting
    y0, y1, y2 = f[0] * x0, f[0] * x1, f[0] * x2
    if size > 1:
        slope = (f[1] - f[0]) * form[_INVERSE_GAPS]
        x0, x1, x2 = _without_mode(form, size, 0, x0, x1, x2)
        y0, y1, y2 = y0 + slope * x0, y1 + slope * x1, y2 + slope * x2
        if size > 2:
            bend = ((f[2] - f[1]) * form[_INVERSE_GAPS + 1] - slope) * form[_INVERSE_GAPS + 2]
            x0, x1, x2 = _without_mode(form, size, 1, x0, x1, x2)
            y0, y1, y2 = y0 + bend * x0, y1 + bend * x1, y2 + bend * x2
    if depot:
        waiting *= f[3]
        y0, y1, y2 = y0 + g0 * waiting, y1 + g1 * waiting, y2 + g2 * waiting
    return y0, y1, y2, waiting


@inline
def _long_enough_to_accumulate(form: Rows, size: int, depot: bool, span: Lanes) -> Mask:
    slowest = form[_RATES + size - 1]
    if depot:
        slowest = lesser(slowest, form[DEPOT_OUTFLOW])
    # With a depot the two losses of digits multiply.
    least = _smallest_exponent(form)
    return slowest * span > greater(least, 0.3 * form[_SHORTEST] / span)


@inline
def _advance(frame: Rows, machine: Machine, size: int, depot: bool) -> None:
    form, step = frame + machine.closed_form, frame[STEP]
    if not machine.flowing and not anywhere(~(step > form[_SHORTEST])):
        # The usual case, kept free of masks: AVX2 has no registers for them.
        x = _apply(form, size, depot, _decays(form, step), _load(frame + AMOUNTS, size, depot))
        _store(frame + AMOUNTS, size, depot, splat(0.0) == 0, x)
        return
    decays = _decays(form, step)
    x = _apply(form, size, depot, decays, _load(frame + AMOUNTS, size, depot))
    accurate = step > form[_SHORTEST]
    if machine.flowing:
        u = _load(frame + machine.inflow, size, depot)
        fed = (u[0] != 0) | (u[1] != 0) | (u[2] != 0) | (u[3] != 0)
        gain = _apply(form, size, depot, _ratios(_complements(decays), _rates(form)), u)
        x = (
            x[0] + where(fed, gain[0], 0.0),
            x[1] + where(fed, gain[1], 0.0),
            x[2] + where(fed, gain[2], 0.0),
            x[3] + where(fed, gain[3], 0.0),
        )
        accurate &= ~fed | _long_enough_to_accumulate(form, size, depot, step)
    _store(frame + AMOUNTS, size, depot, accurate, x)
    if anywhere(~accurate):
        _hand_over(frame, machine, machine.general_advance, accurate)


@inline
def _repeat(frame: Rows, machine: Machine, size: int, depot: bool) -> None:
    form, interval = frame + machine.closed_form, frame[STEP]
    all_cycles = _complements(_decays(form, interval * frame[CYCLES]))
    sums = _ratios(all_cycles, _complements(_decays(form, interval)))
    x = _apply(form, size, depot, sums, _load(frame + AMOUNTS, size, depot))
    accurate = (interval > form[_SHORTEST]) & _long_enough_to_accumulate(
        form, size, depot, interval
    )
    _store(frame + AMOUNTS, size, depot, accurate, x)
    _hand_over(frame, machine, machine.general_repeat, accurate)


@inline
def _hand_over(frame: Rows, machine: Machine, general: int, done: Mask) -> None:
    frame[STEP] = where(done, 0.0, frame[STEP])
    doubt(frame, frame[STEP] > 0)
    if not is_screen() and anywhere(frame[STEP] > 0):
        call_solver(general, frame, machine)


@cache
def solver(size: int, depot: bool) -> dict[str, Any]:
    """The solver for `size` disposition compartments, with the shape compiled in."""

    def specialised(name: str, general: Any) -> Any:
        def function(frame: Rows, machine: Machine) -> None:
            general(frame, machine, size, depot)

        # Numba names cache files and machine code after this, so shapes must not share it.
        function.__qualname__ = f"{name}_{size}_{depot}"
        return function

    functions = {"prepare": _prepare, "advance": _advance, "repeat": _repeat}
    return {name: specialised(name, general) for name, general in functions.items()}
