"""Whole dosing intervals at once: steady state, and long runs of additional doses."""

from typing import NamedTuple

import numpy as np

from bqlsim_kernels import infusions
from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import (
    AMOUNTS,
    CLOCK,
    CYCLE,
    CYCLES,
    LARGEST_DOSE,
    MAX_INFUSIONS,
    MODELLED_RATE,
    NEXT_INTERVAL,
    STEP,
    WHOLE_HISTORY,
    Fault,
)
from bqlsim_kernels.memory import Machine, Rows, call_solver, fail, times
from bqlsim_kernels.simd import Lanes, Mask, anywhere, floor, greater, lesser, splat, where


class Cycle(NamedTuple):
    """One interval of an endless regimen, from just before a dose."""

    compartment: int
    dose: float  # as on the record
    interval: Lanes
    bolus: Lanes
    rate: Lanes
    overlaps: Lanes  # infusions that run throughout
    extra_until: Lanes  # one more runs until this long into the interval


@inline
def cycle_of(
    compartment: int, dose: float, interval: Lanes, amount: Lanes, duration: Lanes
) -> Cycle:
    infused, overlaps = duration > 0, floor(duration / interval)
    bolus, rate = where(infused, 0.0, amount), where(infused, amount / duration, 0.0)
    return Cycle(compartment, dose, interval, bolus, rate, overlaps, duration - overlaps * interval)


@inline
def stored_cycle(frame: Rows) -> Cycle:
    rows = frame + CYCLE
    return Cycle(
        int(rows[0, 0]), np.float64(rows[1, 0]), rows[2], rows[3], rows[4], rows[5], rows[6]
    )


@inline
def _store_cycle(frame: Rows, cycle: Cycle) -> None:
    rows = frame + CYCLE
    rows[0, 0], rows[1, 0], rows[2], rows[3], rows[4], rows[5], rows[6] = cycle


@kernel
def note_dose(frame: Rows, machine: Machine, giving: Mask, compartment: int, dose: float) -> None:
    """Keep what tad(), last_dose() and the default tolerance need to know."""
    frame[LARGEST_DOSE] = where(giving, greater(dose, frame[LARGEST_DOSE]), frame[LARGEST_DOSE])
    for row in (compartment, machine.compartments):
        time, amount = times(frame + machine.dose_time) + row, frame + (machine.dose_amount + row)
        time[0], amount[0] = (
            where(giving, times(frame)[CLOCK], time[0]),
            where(giving, dose, amount[0]),
        )


@kernel
def _infuse(frame: Rows, machine: Machine, compartment: int, rate: Lanes, span: Lanes) -> None:
    if anywhere(span > 0):
        for i in range(machine.states):
            frame[machine.inflow + i] = frame[machine.source + i]
        frame[machine.inflow + compartment] += rate
        machine.flowing = machine.has_source or anywhere(rate > 0)
        frame[STEP] = span
        call_solver(machine.advance, frame, machine)
        times(frame)[CLOCK] += span


@kernel
def run(frame: Rows, machine: Machine, cycle: Cycle, span: Lanes) -> None:
    """Run the first `span` of the cycle, leaving alone any lane where that is zero."""
    frame[AMOUNTS + cycle.compartment] += where(span > 0, cycle.bolus, 0.0)
    if machine.tracks_doses:
        note_dose(frame, machine, span > 0, cycle.compartment, cycle.dose)
    first = lesser(cycle.extra_until, span)
    _infuse(frame, machine, cycle.compartment, (cycle.overlaps + 1.0) * cycle.rate, first)
    _infuse(frame, machine, cycle.compartment, cycle.overlaps * cycle.rate, span - first)


@kernel
def _accumulate(frame: Rows, machine: Machine, cycle: Cycle, count: Lanes) -> None:
    """What `count` cycles leave in a linear system that starts empty."""
    for i in range(machine.states):
        frame[AMOUNTS + i] = 0.0
    span = where(count > 0, cycle.interval, 0.0)
    run(frame, machine, cycle, span)
    frame[STEP], frame[CYCLES] = span, count
    call_solver(machine.repeat, frame, machine)


@kernel
def skip(frame: Rows, machine: Machine, cycle: Cycle, count: Lanes) -> None:
    """Pass `count` whole cycles of a linear system as a geometric series. The clock stays."""
    clock = times(frame)[CLOCK]
    for i in range(machine.states):
        frame[machine.inflow + i] = 0.0
    machine.flowing = False
    frame[STEP] = count * cycle.interval
    call_solver(machine.advance, frame, machine)
    for i in range(machine.states):
        frame[machine.saved + i] = frame[AMOUNTS + i]
    _accumulate(frame, machine, cycle, count)
    for i in range(machine.states):
        frame[AMOUNTS + i] += frame[machine.saved + i]
    times(frame)[CLOCK] = clock
    infusions.sum_inflow(frame, machine)


@kernel
def add_steady_state(
    frame: Rows, machine: Machine, cycle: Cycle, lag: Lanes, rate: float, endless: bool
) -> None:
    """Add what all earlier doses leave, where the next enters after `lag`, under one interval.

    Their unfinished infusions go on, unless the regimen is one `endless` infusion.
    """
    clock = times(frame)[CLOCK]
    for i in range(machine.states):
        frame[machine.saved + i] = frame[AMOUNTS + i]
    start = clock + lag if machine.settling == NEXT_INTERVAL else clock + lag - cycle.interval
    times(frame)[CLOCK] = start = (
        where(lag > 0, start, clock) if machine.settling >= WHOLE_HISTORY else start
    )
    if machine.repeat:
        _accumulate(frame, machine, cycle, splat(np.inf))
    else:
        _store_cycle(frame, cycle)
        call_solver(machine.settle, frame, machine)
    times(frame)[CLOCK] = start
    run(frame, machine, cycle, where(lag > 0, cycle.interval - lag, 0.0))
    for i in range(machine.states):
        frame[AMOUNTS + i] += frame[machine.saved + i]
    times(frame)[CLOCK] = clock
    if machine.settling == NEXT_INTERVAL:  # the last dose was really an interval earlier
        for row in (cycle.compartment, machine.compartments):
            times(frame + machine.dose_time)[row] = start - cycle.interval

    if rate != 0 and not endless:
        crowded = cycle.overlaps >= MAX_INFUSIONS
        fail(frame, crowded, Fault.TOO_MANY_INFUSIONS.value)
        left = (cycle.overlaps - 1.0) * cycle.interval + cycle.extra_until + lag
        while anywhere((left > 0) & ~crowded):
            running, follows = (left > 0) & ~crowded, rate == MODELLED_RATE
            infusions.start(
                frame, machine, running, cycle.compartment, cycle.rate, clock + left, follows
            )
            left -= cycle.interval
    infusions.sum_inflow(frame, machine)
