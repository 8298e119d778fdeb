"""Lets each lane of the adaptive solver run on through samples without waiting for the others.

Lanes meet their hard stretches between different samples. Where nothing but samples lies ahead,
the first call integrates all those spans and keeps each lane's amounts at their ends; the next
calls hand them out. A lane takes the very steps that it would take one span at a time.
"""

from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import AMOUNTS, FAULT, FAULTED, STOP_ROWS
from bqlsim_kernels.memory import Machine, Rows, time_of_record, times
from bqlsim_kernels.simd import anywhere, where
from bqlsim_kernels.stepping import DONE, LEFT, NEXT_STOP, ORIGIN, STEPS

_TIME, _FAULT = range(STOP_ROWS)  # a stop's rows, which its amounts follow; the time is one number


@inline
def _stop(frame: Rows, machine: Machine, number: int) -> Rows:
    return frame + (machine.stops + number * (STOP_ROWS + machine.states))


@inline
def _time_of(frame: Rows, machine: Machine, number: int) -> float:
    return float(times(_stop(frame, machine, number))[_TIME, 0])


@inline
def plan(frame: Rows, machine: Machine) -> int:
    """Lay out the distinct times of the present record and those ahead; 0 if there is just one."""
    stops = 0
    if machine.ahead and not machine.reads_time:
        for record in range(machine.ahead + 1):
            time = time_of_record(machine, machine.record_number + record)
            if not stops or time > _time_of(frame, machine, stops - 1):
                times(_stop(frame, machine, stops))[_TIME, 0] = time
                stops += 1
    frame[machine.scratch + NEXT_STOP], machine.ahead, machine.stops_passed = 0.0, 0, 0
    return stops if stops > 1 else 0


@kernel
def pass_stops(frame: Rows, machine: Machine, stops: int) -> None:
    """Send on each lane that has reached a stop."""
    own = frame + machine.scratch
    for number in range(machine.stops_passed, stops):
        is_waiting = (own[LEFT] <= 0) & (own[NEXT_STOP] < stops)
        if not anywhere(is_waiting):
            return
        here, stop = is_waiting & (own[NEXT_STOP] == number), _stop(frame, machine, number)
        if not anywhere(here):
            continue
        stop[_FAULT] = where(here, frame[FAULT], stop[_FAULT])
        for i in range(machine.states):
            stop[STOP_ROWS + i] = where(here, frame[AMOUNTS + i], stop[STOP_ROWS + i])
        time = _time_of(frame, machine, number)
        times(own)[ORIGIN] = where(here, time, times(own)[ORIGIN])
        own[NEXT_STOP] = where(here, number + 1, own[NEXT_STOP])
        for row in range(DONE, STEPS + 1):
            own[row] = where(here, 0.0, own[row])
        if number + 1 < stops:
            span = _time_of(frame, machine, number + 1) - time
            own[LEFT] = where(here & (frame[FAULT] == 0), span, own[LEFT])
        if not anywhere(own[NEXT_STOP] <= number):
            machine.stops_passed = number + 1


@inline
def start_handing_out(frame: Rows, machine: Machine, stops: int) -> None:
    """A fault is held back until the walk reaches its span."""
    frame[FAULT] = _stop(frame, machine, 0)[_FAULT]
    frame[FAULTED, 0] = anywhere(frame[FAULT] != 0)
    machine.stop_count, machine.stops_used = stops, 0
    hand_out(frame, machine)


@kernel
def hand_out(frame: Rows, machine: Machine) -> None:
    stop = _stop(frame, machine, machine.stops_used)
    machine.stops_used, machine.ahead = machine.stops_used + 1, 0
    for i in range(machine.states):
        frame[AMOUNTS + i] = stop[STOP_ROWS + i]
    if anywhere(stop[_FAULT] != 0):
        frame[FAULT], frame[FAULTED, 0] = where(frame[FAULT] == 0, stop[_FAULT], frame[FAULT]), 1.0
