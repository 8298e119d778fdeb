"""Running infusions. Each takes a slot of rows in which every lane has its own end and rate."""

import numpy as np

from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import (
    CLOCK,
    INFUSION_ROWS,
    MAX_INFUSIONS,
    MODELLED_DURATION,
    MODELLED_RATE,
    Fault,
)
from bqlsim_kernels.memory import Machine, Rows, fail, times
from bqlsim_kernels.simd import Lanes, Mask, anywhere, by_precision, splat, where

# _END is infinite in a free lane. An end within _SLACK of another event is taken to be tied.
_END, _RATE, _SLACK, _FOLLOWS_MODEL, _COMPARTMENT = range(INFUSION_ROWS)


@inline
def _slot(frame: Rows, machine: Machine, index: int) -> Rows:
    return times(frame + machine.infusions) + index * INFUSION_ROWS


@kernel
def duration_of(
    frame: Rows,
    machine: Machine,
    giving: Mask,
    compartment: int,
    amount: Lanes,
    rate: float,
    modelled_duration: Lanes,
) -> Lanes:
    """How long an amount takes to enter, by its record's RATE: zero for a bolus."""
    if rate == 0:
        return splat(0.0)
    if rate <= MODELLED_DURATION:  # or the record's own
        duration = modelled_duration
    elif rate == MODELLED_RATE:
        duration = amount / frame[machine.rate + compartment]
    else:
        duration = amount / rate
    valid = (duration > 0) & (duration < np.inf)
    fail(frame, giving & (amount > 0) & ~valid, Fault.BAD_INFUSION.value)
    return where(valid & (amount > 0), duration, 0.0)


@kernel
def start(
    frame: Rows,
    machine: Machine,
    starting: Mask,
    compartment: int,
    rate: Lanes,
    end: Lanes,
    follows_model: bool,
) -> None:
    """Put the infusion in each starting lane's first free slot. Call `sum_inflow` afterwards."""
    index = 0
    while anywhere(starting):
        if index == MAX_INFUSIONS:
            fail(frame, starting, Fault.TOO_MANY_INFUSIONS.value)
            return
        slot = _slot(frame, machine, index)
        if index == machine.infusion_count:
            slot[_END], slot[_RATE], slot[_SLACK], slot[_FOLLOWS_MODEL] = np.inf, 0.0, 0.0, 0.0
            slot[_COMPARTMENT, 0] = compartment
            machine.infusion_count += 1
        if slot[_COMPARTMENT, 0] == compartment:
            taken = starting & (slot[_END] == np.inf)
            slot[_END] = where(taken, end, slot[_END])
            slot[_RATE] = where(taken, rate, slot[_RATE])
            slack = by_precision(1e-12, 1e-6) * (end - times(frame)[CLOCK])
            slot[_SLACK] = where(taken, slack, slot[_SLACK])
            slot[_FOLLOWS_MODEL] = where(taken, follows_model, slot[_FOLLOWS_MODEL])
            starting &= ~taken
        index += 1


@kernel
def sum_inflow(frame: Rows, machine: Machine) -> None:
    """Add up the zero-order inputs afresh, since subtracting an ended one would leave a residue."""
    inflow = frame + machine.inflow
    for i in range(machine.states):
        inflow[i] = frame[machine.source + i]
    for index in range(machine.infusion_count):
        slot = _slot(frame, machine, index)
        inflow[int(slot[_COMPARTMENT, 0])] += slot[_RATE]
    machine.flowing = machine.has_source or machine.infusion_count > 0


@inline
def next_end(frame: Rows, machine: Machine, horizon: Lanes) -> Lanes:
    for index in range(machine.infusion_count):
        slot = _slot(frame, machine, index)
        horizon = where(slot[_END] + slot[_SLACK] < horizon, slot[_END], horizon)
    return horizon


@kernel
def end_those_due(frame: Rows, machine: Machine) -> None:
    ended, in_use = False, 0
    for index in range(machine.infusion_count):
        slot = _slot(frame, machine, index)
        due = slot[_END] - slot[_SLACK] <= times(frame)[CLOCK]
        slot[_END], slot[_RATE] = where(due, np.inf, slot[_END]), where(due, 0.0, slot[_RATE])
        ended |= anywhere(due)
        if anywhere(slot[_END] < np.inf):
            in_use = index + 1
    machine.infusion_count = in_use
    if ended:
        sum_inflow(frame, machine)


@kernel
def follow_model(frame: Rows, machine: Machine) -> None:
    """After a covariate changes, what is left of a RATE=-1 infusion runs at the new rate."""
    for index in range(machine.infusion_count):
        slot = _slot(frame, machine, index)
        rate = frame[machine.rate + int(slot[_COMPARTMENT, 0])]
        changed = (slot[_FOLLOWS_MODEL] != 0) & (slot[_END] < np.inf) & (rate != slot[_RATE])
        clock = times(frame)[CLOCK]
        end = clock + (slot[_END] - clock) * slot[_RATE] / rate
        valid = (rate > 0) & (end < np.inf)
        fail(frame, changed & ~valid, Fault.BAD_INFUSION.value)
        slot[_END] = where(changed & valid, end, slot[_END])
        slot[_RATE] = where(changed & valid, rate, slot[_RATE])
    sum_inflow(frame, machine)


@kernel
def running_into(frame: Rows, machine: Machine, compartment: int) -> Mask:
    """The lanes with an infusion into the compartment, or into any if that is negative."""
    running = splat(0.0) > 0
    for index in range(machine.infusion_count):
        slot = _slot(frame, machine, index)
        if compartment < 0 or slot[_COMPARTMENT, 0] == compartment:
            running |= slot[_END] < np.inf
    return running
