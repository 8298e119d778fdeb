"""The stiff method: Steinebach's Rodas5P (BIT Numer. Math. 63, 2023), L-stable, of order 5(4).

Its linear systems are factorised in the Jacobian's own sparse pattern, diagonal entries first.
Lanes cannot pivot apart. A poor pivot shows as a large error, and a shorter step mends it.
"""

import numpy as np

from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import AMOUNTS, ODE_VECTORS
from bqlsim_kernels.memory import Machine, Rows, call_model, integers_at
from bqlsim_kernels.simd import Lanes, absolute, greater, splat, where
from bqlsim_kernels.sparse import product_entry
from bqlsim_kernels.stepping import (
    ERROR,
    INCREMENTS,
    INVERSE_SIZE,
    SIZE,
    SLOPE,
    STIFFNESS,
    TRIAL,
    TRIAL_SLOPE,
    check_roots,
    evaluate,
    set_stage_time,
    vector,
)

_GAMMA = 0.21193756319429014
# fmt: off
_POINTS = np.array([
    [0, 0, 0, 0, 0],
    [3.0, 0, 0, 0, 0],
    [2.849394379747939, 0.45842242204463923, 0, 0, 0],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584, 0, 0],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641, 0],
    [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
     0.030198172008377946],
])
_COUPLING = np.array([
    [0, 0, 0, 0, 0, 0, 0],
    [-14.155112264123755, 0, 0, 0, 0, 0, 0],
    [-17.97296035885952, -2.859693295451294, 0, 0, 0, 0, 0],
    [147.12150275711716, -1.41221402718213, 71.68940251302358, 0, 0, 0, 0],
    [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306, 0, 0, 0],
    [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471, 0, 0],
    [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662, 0],
    [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627],
])
_NODES = np.array([
    0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1,
])
_DRIFT = np.array([
    _GAMMA, -2 * _GAMMA, -0.3384627126235924, 1.8046452872882734, 2.325825639765069, 0, 0, 0,
])
# fmt: on


@inline
def _combination(weights: np.ndarray, count: int, vectors: Rows, states: int) -> Lanes:
    """The weighted sum of one state's row in `count` successive vectors."""
    total = splat(0.0)
    for j in range(count):
        total += weights[j] * vectors[j * states]
    return total


@inline
def _factorise(frame: Rows, machine: Machine, matrix: Rows, inverse_size: Lanes) -> Lanes:
    """LU of J - 1 / (gamma size) in place, with the pivots inverted. Returns J's fastest rate."""
    states, fastest = machine.states, splat(0.0)
    set_stage_time(frame, machine, 0.0)
    call_model(machine.jacobian, frame, frame + AMOUNTS, matrix)
    # A root of an empty compartment has an infinite slope, which helps no step.
    for entry in range(machine.matrix_entries + states * machine.reads_time):
        matrix[entry] = where(absolute(matrix[entry]) < np.inf, matrix[entry], 0.0)
    for i in range(states):
        if i >= machine.exact_states:  # the others cannot hold back the explicit method
            fastest = greater(absolute(matrix[i]), fastest)
        matrix[i] -= inverse_size * (1 / _GAMMA)
    order = integers_at(machine.elimination_order)
    for position in range(machine.matrix_entries):
        entry, pivot = order[2 * position], order[2 * position + 1]
        value = matrix[entry] - product_entry(machine.elimination, position, matrix, matrix)
        if entry < states:
            value = 1.0 / value
        elif pivot >= 0:
            value *= matrix[pivot]
        matrix[entry] = value
    return fastest


@inline
def _stage(frame: Rows, machine: Machine, states: int, stage: int) -> None:
    own, trial = frame + machine.scratch, vector(frame, machine, TRIAL)
    increments, matrix = vector(frame, machine, INCREMENTS), vector(frame, machine, ODE_VECTORS)
    increment, slope = increments + stage * states, vector(frame, machine, TRIAL_SLOPE)
    latest = slope if stage else vector(frame, machine, SLOPE)
    drift = matrix + machine.matrix_entries
    for i in range(states):
        coupled = _combination(_COUPLING[stage], stage, increments + i, states)
        right = latest[i] + own[INVERSE_SIZE] * coupled
        if _DRIFT[stage] and machine.reads_time:  # the slopes against time
            right += _DRIFT[stage] * own[SIZE] * drift[i]
        increment[i] = -right
    call_model(machine.solve, frame, matrix, increment)
    for i in range(states):
        if stage < 5:
            moved = _combination(_POINTS[stage + 1], stage + 1, increments + i, states)
            trial[i] = frame[AMOUNTS + i] + moved
        else:  # the last points, and the result, each add one increment
            trial[i] += increment[i]
    evaluate(frame, machine, _NODES[min(stage + 1, 7)], trial, slope)


@kernel
def attempt(frame: Rows, machine: Machine) -> None:
    states, own = machine.states, frame + machine.scratch
    own[INVERSE_SIZE] = 1.0 / own[SIZE]
    fastest = _factorise(frame, machine, vector(frame, machine, ODE_VECTORS), own[INVERSE_SIZE])
    own[STIFFNESS] = own[SIZE] * fastest
    # Spelled out, so that the weights become constants.
    _stage(frame, machine, states, 0)
    _stage(frame, machine, states, 1)
    _stage(frame, machine, states, 2)
    _stage(frame, machine, states, 3)
    _stage(frame, machine, states, 4)
    _stage(frame, machine, states, 5)
    _stage(frame, machine, states, 6)
    check_roots(frame, machine)
    _stage(frame, machine, states, 7)
    for i in range(states):
        vector(frame, machine, ERROR)[i] = vector(frame, machine, INCREMENTS + 7)[i]
