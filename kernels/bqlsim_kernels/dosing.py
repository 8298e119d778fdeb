"""NONMEM's dose events, for every solver.

A lag or duration with a random effect puts each lane's events at its own times. So between two
records each lane steps to its own next event, and doses are applied by selection.
"""

import numpy as np

from bqlsim_kernels import cycles, infusions
from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import (
    AMOUNTS,
    CLOCK,
    DURATION,
    GIVEN_DURATION,
    HOLD_TIED_DOSES,
    LARGEST_DOSE,
    MODELLED_RATE,
    SCHEDULED,
    SERIES_ROWS,
    STEP,
    Fault,
)
from bqlsim_kernels.memory import Machine, Record, Rows, call_solver, fail, is_interrupted
from bqlsim_kernels.simd import (
    Lanes,
    Mask,
    absolute,
    anywhere,
    floor,
    greater,
    lesser,
    splat,
    where,
)

# A series is a dose record's doses that are still to enter: number _INDEX at _NEXT.
_NEXT, _START, _INDEX, _FRACTION, _DURATION = range(5)
_LAST_INDEX, _INTERVAL, _AMOUNT, _RATE, _COMPARTMENT = range(5, SERIES_ROWS)  # in lane 0

_TIE = 1e-14  # relative: 3 * 0.1 is tied with 0.3
_SHORTEST_RUN = 4  # of doses that is quicker to sum than to step through


@inline
def _series(frame: Rows, machine: Machine, index: int) -> Rows:
    return frame + (machine.series + index * SERIES_ROWS)


@inline
def _delivered(frame: Rows, giving: Mask, amount: float, fraction: Lanes) -> Lanes:
    valid = (fraction >= 0) & (fraction < np.inf)
    fail(frame, giving & ~valid, Fault.BAD_BIOAVAILABILITY.value)
    return where(giving & valid, amount * fraction, 0.0)


@kernel
def _enter(
    frame: Rows,
    machine: Machine,
    giving: Mask,
    compartment: int,
    dose: float,
    rate: float,
    fraction: Rows,
    modelled_duration: Rows,
) -> None:
    """Give one dose now, in the giving lanes."""
    amount = _delivered(frame, giving, dose, fraction[0])
    if machine.tracks_doses:
        cycles.note_dose(frame, machine, giving, compartment, dose)
    if rate != 0:
        clock = frame[CLOCK]
        end = clock + infusions.duration_of(
            frame, machine, giving, compartment, amount, rate, modelled_duration[0]
        )
        # The rate is worked back from the rounded end, so that the whole amount enters.
        lasts, follows = end > clock, rate == MODELLED_RATE
        infusions.start(frame, machine, lasts, compartment, amount / (end - clock), end, follows)
        infusions.sum_inflow(frame, machine)
        amount = where(lasts, 0.0, amount)
    frame[AMOUNTS + compartment] += amount


@inline
def _next_due(series: Rows, time: float) -> Lanes:
    tolerance = _TIE * (abs(time) + absolute(series[_START]))
    return where(absolute(series[_NEXT] - time) <= tolerance, time, series[_NEXT])


@inline
def _move_on(series: Rows, doses: Lanes) -> None:
    index = series[_INDEX] + doses
    series[_INDEX] = index
    due = series[_START] + index * series[_INTERVAL, 0]
    series[_NEXT] = where(index <= series[_LAST_INDEX, 0], due, np.inf)


@inline
def _modifiers(frame: Rows, machine: Machine, series: Rows) -> tuple[Rows, Rows]:
    """F and duration: the dose record's under the forward rule, else the coming record's."""
    if machine.forward:
        return series + _FRACTION, series + _DURATION
    compartment = int(series[_COMPARTMENT, 0])
    fraction = frame + (machine.bioavailability + compartment)
    is_given = series[_RATE, 0] == GIVEN_DURATION
    return fraction, series + _DURATION if is_given else frame + (machine.duration + compartment)


@inline
def _duration_row(frame: Rows, machine: Machine, record: Record) -> Rows:
    if record.rate != GIVEN_DURATION:
        return frame + (machine.duration + record.compartment)
    frame[DURATION] = record.duration
    return frame + DURATION


@kernel
def _sum_run(frame: Rows, machine: Machine, series: Rows, due: Mask, horizon: Lanes) -> None:
    """Jump to the series' last dose before the horizon, where nothing else is going on."""
    interval, compartment = splat(series[_INTERVAL, 0]), int(series[_COMPARTMENT, 0])
    count = floor((horizon - frame[CLOCK]) / interval - 1e-6)
    count = lesser(count, series[_LAST_INDEX, 0] - series[_INDEX])
    due &= (count >= _SHORTEST_RUN) & ~infusions.running_into(frame, machine, -1)
    if not anywhere(due):
        return
    fraction, modelled_duration = _modifiers(frame, machine, series)
    amount = _delivered(frame, due, series[_AMOUNT, 0], fraction[0])
    duration = infusions.duration_of(
        frame, machine, due, compartment, amount, series[_RATE, 0], modelled_duration[0]
    )
    count = where(due & (duration <= interval), count, 0.0)
    cycles.skip(
        frame,
        machine,
        cycles.cycle_of(compartment, series[_AMOUNT, 0], interval, amount, duration),
        count,
    )
    _move_on(series, count)
    frame[CLOCK] = where(count > 0, series[_NEXT], frame[CLOCK])


@inline
def _next_dose(frame: Rows, machine: Machine, time: float, other_than: int) -> Lanes:
    earliest = splat(time)
    for index in range(machine.series_count):
        if index != other_than:
            earliest = lesser(_next_due(_series(frame, machine, index), time), earliest)
    return earliest


@inline
def _enter_those_due(frame: Rows, machine: Machine, time: float, hold_tied: bool) -> None:
    kept = 0
    for index in range(machine.series_count):
        series = _series(frame, machine, index)
        due_at = _next_due(series, time)
        due = due_at <= frame[CLOCK]
        if hold_tied:
            due &= due_at < time
        if anywhere(due):
            reach = _SHORTEST_RUN * series[_INTERVAL, 0]
            if machine.repeat and reach > 0 and anywhere(due_at + reach < time):
                _sum_run(frame, machine, series, due, _next_dose(frame, machine, time, index))
            fraction, duration = _modifiers(frame, machine, series)
            compartment, dose = int(series[_COMPARTMENT, 0]), series[_AMOUNT, 0]
            _enter(frame, machine, due, compartment, dose, series[_RATE, 0], fraction, duration)
            _move_on(series, where(due, 1.0, 0.0))
        if anywhere(series[_NEXT] < np.inf):
            if kept < index:
                for row in range(SERIES_ROWS):
                    _series(frame, machine, kept)[row] = series[row]
                series[_NEXT] = np.inf
            kept += 1
    machine.series_count = kept


@kernel
def _run_events(frame: Rows, machine: Machine, time: float, hold_tied: bool) -> None:
    while True:
        stop = infusions.next_end(frame, machine, _next_dose(frame, machine, time, -1))
        stop = greater(stop, frame[CLOCK])
        frame[STEP] = stop - frame[CLOCK]
        if anywhere(frame[STEP] > 0):
            call_solver(machine.advance, frame, machine)
        frame[CLOCK] = stop
        if machine.infusion_count:
            infusions.end_those_due(frame, machine)
        _enter_those_due(frame, machine, time, hold_tied)
        if not anywhere(stop < time) or is_interrupted(machine):
            return


@inline
def run_until(frame: Rows, machine: Machine, record: Record) -> None:
    """Advance every lane to the record's time, entering the doses due on the way."""
    time = record.time
    if machine.series_count or machine.infusion_count:
        _run_events(frame, machine, time, record.flags & HOLD_TIED_DOSES != 0)
    elif time > machine.now:
        frame[STEP] = time - machine.now
        machine.record_number, machine.ahead = record.number, record.ahead
        call_solver(machine.advance, frame, machine)
        frame[CLOCK] = time
    machine.now = time


@inline
def restart(frame: Rows, machine: Machine, time: float) -> None:
    """Set the clock, and cancel whatever is pending or running."""
    frame[CLOCK], machine.now = time, time
    machine.series_count, machine.restarted = 0, True
    if machine.tracks_doses:
        frame[LARGEST_DOSE] = 0.0
        for row in range(machine.compartments + 1):
            frame[machine.dose_time + row], frame[machine.dose_amount + row] = time, 0.0
    if machine.infusion_count:
        machine.infusion_count = 0
        infusions.sum_inflow(frame, machine)


@inline
def set_initial_amounts(frame: Rows, machine: Machine) -> None:
    for i in range(machine.states):
        frame[AMOUNTS + i] = frame[machine.initial + i]


@kernel
def switch_off(frame: Rows, machine: Machine, compartment: int) -> None:
    frame[AMOUNTS + compartment] = 0.0
    fed = infusions.running_into(frame, machine, compartment)
    for index in range(machine.series_count):
        series = _series(frame, machine, index)
        if series[_COMPARTMENT, 0] == compartment:
            fed |= series[_NEXT] < np.inf
    fail(frame, fed, Fault.DOSE_WHILE_OFF.value)


@kernel
def _reach_steady_state(frame: Rows, machine: Machine, record: Record, lag: Lanes) -> Lanes:
    """Return how many earlier doses have yet to enter: some, only where lag exceeds II."""
    compartment, zero = record.compartment, splat(0.0)
    if record.steady_state == 1:
        machine.series_count, machine.infusion_count = 0, 0
        for i in range(machine.states):
            frame[AMOUNTS + i] = 0.0
    if record.interval == 0:
        rate = frame[machine.rate + compartment] if record.rate < 0 else splat(record.rate)
        fail(frame, ~((rate > 0) & (rate < np.inf)), Fault.BAD_INFUSION.value)
        cycle, lag = cycles.Cycle(compartment, 0.0, splat(1.0), zero, rate, splat(1.0), zero), zero
    else:
        interval, everywhere = splat(record.interval), zero == 0
        too_long = frame[machine.typical_lag + compartment] >= interval
        fail(frame, too_long, Fault.LAG_BEYOND_INTERVAL.value)
        fraction = frame[machine.bioavailability + compartment]
        amount = _delivered(frame, everywhere, record.amount, fraction)
        modelled = _duration_row(frame, machine, record)[0]
        duration = infusions.duration_of(
            frame, machine, everywhere, compartment, amount, record.rate, modelled
        )
        cycle = cycles.cycle_of(compartment, record.amount, interval, amount, duration)
    pending = floor(lag / cycle.interval)
    lag -= pending * cycle.interval
    cycles.add_steady_state(frame, machine, cycle, lag, record.rate, record.interval == 0)
    return pending


@kernel
def give(frame: Rows, machine: Machine, record: Record) -> None:
    """Act on a dose record, with the clock at its time."""
    compartment = record.compartment
    fraction = frame + (machine.bioavailability + compartment)
    duration = _duration_row(frame, machine, record)
    lag, pending = frame[machine.lag + compartment], splat(0.0)
    valid = (lag >= 0) & (lag < np.inf)
    lag = where(valid, lag, 0.0)
    fail(frame, ~valid, Fault.BAD_LAG.value)
    if record.steady_state:
        pending = _reach_steady_state(frame, machine, record, lag)
    if record.amount == 0:
        return
    if not record.flags & SCHEDULED:
        _enter(frame, machine, valid, compartment, record.amount, record.rate, fraction, duration)
        return
    series = _series(frame, machine, machine.series_count)
    machine.series_count += 1
    series[_START], series[_INDEX] = record.time + lag, -pending
    series[_FRACTION], series[_DURATION] = fraction[0], duration[0]
    series[_LAST_INDEX, 0], series[_INTERVAL, 0] = record.additional, record.interval
    series[_AMOUNT, 0], series[_RATE, 0] = record.amount, record.rate
    series[_COMPARTMENT, 0] = compartment
    _move_on(series, splat(0.0))
    if anywhere(_next_due(series, record.time) <= record.time):
        _run_events(frame, machine, record.time, False)
