"""Lanes that run ahead through samples get what they would get one sample at a time."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import bqlsim
from bqlsim_kernels import layout
from support import model_from, predictions, samples, simulated, workload

EXPLODING = """
individual = "initial[central] = exp(eta)"
dynamics = "d_dt[central] = central * central"
observation = "y = central"
[[between_subject]]
names = ["eta"]
sd = [1.0]
"""


@pytest.mark.parametrize("name", ["saturable", "tmdd"])
def test_running_ahead_changes_no_bit(name, monkeypatch):
    model, study = workload(name)[:2]
    ahead = simulated(model, study, 20)
    monkeypatch.setattr(layout, "MOST_AHEAD", 0)
    assert np.array_equal(simulated(model, study, 20), ahead)


def test_a_failure_spares_the_samples_before_it():
    # x = 1 / (1 / x0 - t), which ends at t = 1 / x0.
    times = [0.0, 0.25, 0.5, 0.5, 1.0, 2.0]
    study = bqlsim.load_study(samples(ID=1, TIME=times, DV=1.0, LLOQ=0.1))
    result = bqlsim.check(
        model_from(EXPLODING), study, replicates=2000, seed=1, on_failure="report"
    )
    lost = result.failures()["samples"].sum() / 2000
    assert lost == pytest.approx(stats.norm.cdf(np.log(times[1:])).sum(), abs=0.1)


def test_more_samples_than_fit_ahead_and_a_compartment_that_is_not_needed():
    model = model_from(
        'dynamics = "d_dt[central] = -central**2; d_dt[urine] = central**2"\n'
        'observation = "y = central"'
    )
    times = np.repeat(np.linspace(0.1, 20, 100), 2)
    table = pl.DataFrame({"ID": 1, "TIME": [0.0, *times], "AMT": [2.0] + [0.0] * 200})
    np.testing.assert_allclose(predictions(model, table), 1 / (0.5 + times), rtol=2e-6)
