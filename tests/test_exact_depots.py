"""A fast depot or transit chain in non-linear equations costs few steps, and no accuracy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

import bqlsim
from bqlsim.engine.engine import Engine
from bqlsim.engine.job import Job, Tolerances
from bqlsim.engine.program import program_for
from support import equations, predictions, single_dose

ELIMINATION = "(0.1 + 5 / (20 + central)) * central"
DEPOT = equations(f"d_dt[a] = -K * a; d_dt[central] = 0.8 * K * a - {ELIMINATION}")
CHAIN = equations(
    "d_dt[a] = 0.3 - K * a; d_dt[b] = K * (a - b); d_dt[c] = K * b - c * K\n"
    f"d_dt[central] = 0.8 * K * c - {ELIMINATION}"
)


@pytest.mark.parametrize(
    ("dynamics", "lengths"),
    [
        ("d_dt[a] = -k * a; d_dt[b] = k * (a - b); d_dt[central] = k * b - central**2", [2]),
        ("d_dt[a] = -k * a; d_dt[b] = k * a - m * b; d_dt[central] = m * b - central**2", [1]),
        ("d_dt[a] = -k * a; d_dt[b] = -m * b; d_dt[central] = a + m * b - central**2", [1, 1]),
        ("d_dt[a] = -k * t * a; d_dt[central] = a - central**2", []),
        ("d_dt[a] = central - k * a; d_dt[central] = k * a - central**2", []),
    ],
)
def test_the_chains_that_are_found(dynamics, lengths):
    assert list(map(len, program_for(equations(dynamics)).structure.chains)) == lengths


@pytest.mark.parametrize("length", [1, 3])
@given(
    rate=st.floats(-2, 4).map(lambda x: 10.0**x),
    duration=st.sampled_from([0.0, 0.7]),
    times=st.lists(st.sampled_from([0.01, 0.2, 1, 3, 9, 30]), min_size=1, max_size=3, unique=True),
)
def test_against_scipy(length, rate, duration, times):
    def slopes(t, x, inflow):
        flows = np.array([inflow + 0.3 * (length > 1), *(rate * x[:-1])])
        return [*-np.diff(flows), 0.8 * flows[-1] - (0.1 + 5 / (20 + x[-1])) * x[-1]]

    x, now, expected = [100.0 * (not duration)] + [0.0] * length, 0.0, {}
    for stop in sorted({*times, duration} - {0}):
        inflow = 100 / duration if stop <= duration else 0.0
        settings = {"rtol": 1e-10, "atol": 1e-22, "mxstep": 10**5, "tfirst": True}
        x = integrate.odeint(slopes, x, [now, stop], (inflow,), **settings)[-1]
        now, expected[stop] = stop, x[-1]
    rates = [duration and 100 / duration] + [0.0] * len(times)
    table = single_dose(sorted(times), K=rate, RATE=rates)
    actual = predictions(DEPOT if length == 1 else CHAIN, table, rtol=1e-6)
    wanted = np.array([expected[time] for time in sorted(times)])
    np.testing.assert_allclose(actual, wanted, rtol=2e-5, atol=1e-9)


@pytest.mark.parametrize("model", [DEPOT, CHAIN], ids=["depot", "chain"])
@pytest.mark.parametrize("rate", [100.0, 1e5])
def test_a_fast_one_needs_few_steps_and_no_stiff_method(model, rate):
    study = bqlsim.load_study(single_dose([24.0], K=rate))
    engine = Engine(model, study, tolerances=Tolerances(rtol=1e-6))
    chunk = engine.run(Job(0, engine.parameters.typical, engine.tolerances.control()), 0, 1)
    # Following the decay step by step, to 3e-10 of the dose at this tolerance, takes over 60.
    assert (chunk.solver, chunk.most_steps < 45) == ("Runge-Kutta", True)


def test_the_error_of_what_fades_early_in_a_step_is_seen():
    # The pair's own estimate would let through twice this error.
    def slope(t, x):
        return 0.8e6 * np.exp(-1e4 * t) - (0.1 + 5 / (20 + x)) * x

    wanted = integrate.odeint(slope, [0.0], [0, 3], rtol=1e-12, atol=1e-12, tfirst=True)[-1]
    actual = predictions(DEPOT, single_dose([3.0], K=1e4), rtol=1e-5)
    np.testing.assert_allclose(actual, wanted, rtol=1.5e-6)
