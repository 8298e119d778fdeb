"""The explicit method: Tsitouras's 5(4) pair (Comput. Math. Appl. 62, 2011)."""

import numpy as np

from bqlsim_kernels.compilation import kernel
from bqlsim_kernels.layout import AMOUNTS
from bqlsim_kernels.memory import Machine, Rows
from bqlsim_kernels.simd import absolute, splat
from bqlsim_kernels.stepping import (
    ERROR,
    SIZE,
    SLOPE,
    STIFFNESS,
    TRIAL,
    TRIAL_SLOPE,
    combination,
    evaluate,
    vector,
)

# fmt: off
_WEIGHTS = np.array([
    [0.161, 0, 0, 0, 0, 0],
    [-0.008480655492356989, 0.335480655492357, 0, 0, 0, 0],
    [2.8971530571054935, -6.359448489975075, 4.3622954328695815, 0, 0, 0],
    [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525, 0, 0],
    [5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
     -0.028269050394068383, 0],
    [0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774],
])
_ERROR = np.array([
    -0.0017800110522257771, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 1 / 66,
])
# fmt: on
_NODES = np.array([0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0])


@kernel
def attempt(frame: Rows, machine: Machine) -> None:
    states, size, x = machine.states, frame[machine.scratch + SIZE], frame + AMOUNTS
    slopes, trial = vector(frame, machine, SLOPE), vector(frame, machine, TRIAL)
    error = vector(frame, machine, ERROR)
    for stage in range(6):
        point = trial if stage == 5 else error  # which holds the last but one point for now
        for i in range(states):
            point[i] = x[i] + size * combination(_WEIGHTS[stage], stage + 1, slopes + i, states)
        evaluate(frame, machine, _NODES[stage], point, slopes + (stage + 1) * states)

    # The last two stages share their time, so they give the slope of the slopes: the fastest rate.
    last, rise, run = vector(frame, machine, TRIAL_SLOPE), splat(0.0), splat(0.0)
    for i in range(states):
        rise += absolute(last[i] - last[i - states])
        run += absolute(trial[i] - error[i])
        error[i] = size * combination(_ERROR, 7, slopes + i, states)
    frame[machine.scratch + STIFFNESS] = size * rise - run
