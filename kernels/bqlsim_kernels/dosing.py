"""What the walk itself does with doses. The rest is compiled only for studies that need it."""

import numpy as np

from bqlsim_kernels import cycles, infusions
from bqlsim_kernels.compilation import inline
from bqlsim_kernels.layout import AMOUNTS, BOLUS, CLOCK, LARGEST_DOSE, STEP, Fault
from bqlsim_kernels.memory import Machine, Record, Rows, call_dosing, call_solver, fail, times
from bqlsim_kernels.simd import Lanes, Mask, splat, where


@inline
def delivered(frame: Rows, giving: Mask, amount: float, fraction: Lanes) -> Lanes:
    valid = (fraction >= 0) & (fraction < np.inf)
    fail(frame, giving & ~valid, Fault.BAD_BIOAVAILABILITY.value)
    return where(giving & valid, amount * fraction, 0.0)


@inline
def give(frame: Rows, machine: Machine, record: Record) -> None:
    """Act on a dose record, with the clock at its time."""
    if not record.flags & BOLUS:
        call_dosing(machine.give, frame, machine, record)
        return
    compartment, everywhere = record.compartment, splat(0.0) == 0
    fraction = frame[machine.bioavailability + compartment]
    frame[AMOUNTS + compartment] += delivered(frame, everywhere, record.amount, fraction)
    if machine.tracks_doses:
        cycles.note_dose(frame, machine, everywhere, compartment, record.amount)


@inline
def run_until(frame: Rows, machine: Machine, record: Record) -> None:
    """Advance every lane to the record's time, entering the doses due on the way."""
    time = record.time
    if machine.series_count or machine.infusion_count:
        call_dosing(machine.run_events, frame, machine, record)
    elif time > machine.now:
        frame[STEP] = time - machine.now
        machine.record_number, machine.ahead = record.number, record.ahead
        call_solver(machine.advance, frame, machine)
        times(frame)[CLOCK] = time
    machine.now = time


@inline
def restart(frame: Rows, machine: Machine, time: float) -> None:
    """Set the clock, and cancel whatever is pending or running."""
    times(frame)[CLOCK], machine.now = time, time
    machine.series_count, machine.restarted = 0, True
    if machine.tracks_doses:
        frame[LARGEST_DOSE] = 0.0
        for row in range(machine.compartments + 1):
            times(frame + machine.dose_time)[row], frame[machine.dose_amount + row] = time, 0.0
    if machine.infusion_count:
        machine.infusion_count = 0
        infusions.sum_inflow(frame, machine)


@inline
def set_initial_amounts(frame: Rows, machine: Machine) -> None:
    for i in range(machine.states):
        frame[AMOUNTS + i] = frame[machine.initial + i]
