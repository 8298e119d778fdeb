"""Doses that are lagged, repeated or infused, by NONMEM's rules and for every solver.

A lag or duration with a random effect puts each lane's events at its own times. So between two
records each lane steps to its own next event, and doses are applied by selection.
"""

import numpy as np

from bqlsim_kernels import cycles, infusions
from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.dosing import delivered
from bqlsim_kernels.layout import (
    AMOUNTS,
    CLOCK,
    GIVEN_DURATION,
    HOLD_TIED_DOSES,
    MODELLED_RATE,
    PENDING,
    ROUNDING_MARGIN,
    SCHEDULED,
    SERIES_ROWS,
    STEP,
    Fault,
)
from bqlsim_kernels.memory import (
    Machine,
    Record,
    Rows,
    call_dosing,
    call_solver,
    doubt,
    fail,
    is_interrupted,
    times,
)
from bqlsim_kernels.simd import (
    Lanes,
    Mask,
    absolute,
    anywhere,
    floor,
    greater,
    lesser,
    narrow,
    splat,
    where,
    wide,
)

# A series is a dose record's doses that are still to enter: number _INDEX at _NEXT. The screen
# knows that time to within _MARGIN.
_NEXT, _START, _MARGIN, _INDEX, _FRACTION, _DURATION = range(6)
_LAST_INDEX, _INTERVAL, _AMOUNT, _RATE, _COMPARTMENT = range(6, SERIES_ROWS)  # in lane 0

_TIE = 1e-14  # relative: 3 * 0.1 is tied with 0.3
_SHORTEST_RUN = 4  # of doses that is quicker to sum than to step through


@inline
def _series(frame: Rows, machine: Machine, index: int) -> Rows:
    return times(frame + machine.series) + index * SERIES_ROWS


@kernel
def _enter(
    frame: Rows,
    machine: Machine,
    giving: Mask,
    compartment: int,
    dose: float,
    rate: float,
    fraction: Lanes,
    modelled_duration: Lanes,
) -> None:
    """Give one dose now, in the giving lanes."""
    amount = delivered(frame, giving, dose, fraction)
    if machine.tracks_doses:
        cycles.note_dose(frame, machine, giving, compartment, dose)
    if rate != 0:
        clock = times(frame)[CLOCK]
        end = clock + infusions.duration_of(
            frame, machine, giving, compartment, amount, rate, modelled_duration
        )
        # The rate is worked back from the rounded end, so that the whole amount enters.
        lasts, follows, flow = end > clock, rate == MODELLED_RATE, amount / narrow(end - clock)
        infusions.start(frame, machine, lasts, compartment, flow, end, follows)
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
def _modifiers(frame: Rows, machine: Machine, series: Rows) -> tuple[Lanes, Lanes]:
    """F and duration: the dose record's under the forward rule, else the coming record's."""
    if machine.forward:
        return narrow(series[_FRACTION]), narrow(series[_DURATION])
    compartment = int(series[_COMPARTMENT, 0])
    is_given = series[_RATE, 0] == GIVEN_DURATION
    duration = narrow(series[_DURATION]) if is_given else frame[machine.duration + compartment]
    return frame[machine.bioavailability + compartment], duration


@inline
def _duration_on(frame: Rows, machine: Machine, record: Record) -> Lanes:
    is_given = record.rate == GIVEN_DURATION
    return splat(record.duration) if is_given else frame[machine.duration + record.compartment]


@kernel
def _sum_run(frame: Rows, machine: Machine, series: Rows, due: Mask, horizon: Lanes) -> None:
    """Jump to the series' last dose before the horizon, where nothing else is going on."""
    interval, compartment = series[_INTERVAL, 0], int(series[_COMPARTMENT, 0])
    count = floor((horizon - times(frame)[CLOCK]) / interval - 1e-6)
    count = lesser(count, series[_LAST_INDEX, 0] - series[_INDEX])
    due &= (count >= _SHORTEST_RUN) & ~infusions.running_into(frame, machine, -1)
    if not anywhere(due):
        return
    fraction, modelled_duration = _modifiers(frame, machine, series)
    amount = delivered(frame, due, series[_AMOUNT, 0], fraction)
    duration = infusions.duration_of(
        frame, machine, due, compartment, amount, series[_RATE, 0], modelled_duration
    )
    count = where(due & (duration <= interval), count, 0.0)
    cycle = cycles.cycle_of(compartment, series[_AMOUNT, 0], splat(interval), amount, duration)
    cycles.skip(frame, machine, cycle, narrow(count))
    _move_on(series, count)
    times(frame)[CLOCK] = where(count > 0, series[_NEXT], times(frame)[CLOCK])


@inline
def _next_dose(frame: Rows, machine: Machine, time: float, other_than: int) -> Lanes:
    earliest = wide(time)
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
        due = due_at <= times(frame)[CLOCK]
        if hold_tied:
            due &= due_at < time
        reach = _SHORTEST_RUN * series[_INTERVAL, 0]
        if machine.repeat and reach > 0 and anywhere(due) and anywhere(due_at + reach < time):
            _sum_run(frame, machine, series, due, _next_dose(frame, machine, time, index))
        doubt(frame, absolute(series[_NEXT] - time) < series[_MARGIN])
        if anywhere(due):
            fraction, duration = _modifiers(frame, machine, series)
            compartment, dose = int(series[_COMPARTMENT, 0]), series[_AMOUNT, 0]
            _enter(frame, machine, due, compartment, dose, series[_RATE, 0], fraction, duration)
            _move_on(series, where(due, wide(1.0), 0.0))
        if anywhere(series[_NEXT] < np.inf):
            if kept < index:
                for row in range(SERIES_ROWS):
                    _series(frame, machine, kept)[row] = series[row]
                series[_NEXT] = np.inf
            kept += 1
    machine.series_count = kept


def run_events(frame: Rows, machine: Machine, record: Record) -> None:
    time, hold_tied, clock = record.time, record.flags & HOLD_TIED_DOSES != 0, times(frame) + CLOCK
    while True:
        stop = infusions.next_end(frame, machine, _next_dose(frame, machine, time, -1))
        stop = greater(stop, clock[0])
        frame[STEP] = stop - clock[0]
        if anywhere(frame[STEP] > 0):
            call_solver(machine.advance, frame, machine)
        clock[0] = stop
        if machine.infusion_count:
            infusions.end_those_due(frame, machine)
        _enter_those_due(frame, machine, time, hold_tied)
        if not anywhere(stop < time) or is_interrupted(machine):
            return


def switch_off(frame: Rows, machine: Machine, record: Record) -> None:
    compartment = record.compartment
    frame[AMOUNTS + compartment] = 0.0
    fed = infusions.running_into(frame, machine, compartment)
    for index in range(machine.series_count):
        series = _series(frame, machine, index)
        if series[_COMPARTMENT, 0] == compartment:
            fed |= series[_NEXT] < np.inf
    fail(frame, fed, Fault.DOSE_WHILE_OFF.value)


@inline
def _lag_of(frame: Rows, machine: Machine, record: Record) -> tuple[Lanes, Mask]:
    """Zero where it is not valid, and where it is."""
    lag = frame[machine.lag + record.compartment]
    valid = (lag >= 0) & (lag < np.inf)
    return where(valid, lag, 0.0), valid


def steady_state(frame: Rows, machine: Machine, record: Record) -> None:
    """Some earlier doses are left PENDING where the lag exceeds II."""
    compartment, zero, lag = record.compartment, splat(0.0), _lag_of(frame, machine, record)[0]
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
        amount = delivered(frame, everywhere, record.amount, fraction)
        modelled = _duration_on(frame, machine, record)
        duration = infusions.duration_of(
            frame, machine, everywhere, compartment, amount, record.rate, modelled
        )
        cycle = cycles.cycle_of(compartment, record.amount, interval, amount, duration)
    intervals = lag / cycle.interval
    doubt(frame, absolute(intervals - floor(intervals + 0.5)) < ROUNDING_MARGIN * intervals)
    frame[PENDING] = floor(intervals)
    lag -= frame[PENDING] * cycle.interval
    cycles.add_steady_state(frame, machine, cycle, lag, record.rate, record.interval == 0)


def give(frame: Rows, machine: Machine, record: Record) -> None:
    compartment, (lag, valid) = record.compartment, _lag_of(frame, machine, record)
    fail(frame, ~valid, Fault.BAD_LAG.value)
    frame[PENDING] = 0.0
    if record.steady_state:
        call_dosing(machine.steady_state, frame, machine, record)
    if record.amount == 0:
        return
    fraction = frame[machine.bioavailability + compartment]
    duration = _duration_on(frame, machine, record)
    if not record.flags & SCHEDULED:
        _enter(frame, machine, valid, compartment, record.amount, record.rate, fraction, duration)
        return
    series = _series(frame, machine, machine.series_count)
    machine.series_count += 1
    series[_START], series[_MARGIN] = record.time + wide(lag), ROUNDING_MARGIN * lag
    series[_INDEX], series[_FRACTION], series[_DURATION] = -frame[PENDING], fraction, duration
    series[_LAST_INDEX, 0], series[_INTERVAL, 0] = record.additional, record.interval
    series[_AMOUNT, 0], series[_RATE, 0] = record.amount, record.rate
    series[_COMPARTMENT, 0] = compartment
    _move_on(series, wide(0.0))
    if anywhere(_next_due(series, record.time) <= record.time):
        call_dosing(machine.run_events, frame, machine, record)
