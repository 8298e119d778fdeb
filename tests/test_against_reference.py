"""The engine against the reference simulator, on generated histories and parameters."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bqlsim
from histories import histories
from reference import Individual, amounts_at_samples, mammillary
from support import model_from, simulated

# PROBE = 1 or 2 reveals a replicate's effects, so the reference can be given the same ones.
TEMPLATE = '''
dynamics = "{name}"
covariates = "{rule}"
individual = """
cl = CL * X * exp(0.2 * eta)
lag[central] = LAG * exp(eta_timing)
bioavailability[central] = 0.7 * X
initial[central] = START
rate[central] = 30 * X * exp(eta_timing)
duration[central] = 4 / X * exp(eta_timing)
{depot}
"""
observation = "y = eta if PROBE == 1 else eta_timing if PROBE == 2 else central / v"
[[between_subject]]
names = ["eta", "eta_timing"]
sd = [1, 0.6]
'''
DEPOT = "rate[depot] = 12\nduration[depot] = 9 * X"

rate_constants = st.sampled_from([0.1, 0.1, 0.1000001, 0.25, 1.0, 7.0])


@pytest.mark.parametrize("oral", [False, True])
@pytest.mark.parametrize(("size", "rule"), [(1, "backward"), (2, "forward"), (3, "backward")])
@given(data=st.data())
def test_named_models(size, oral, rule, data):
    name = ["one", "two", "three"][size - 1] + "_compartment" + "_oral" * oral
    model = model_from(TEMPLATE.format(name=name, rule=rule, depot=DEPOT * oral))
    k10, k12, k21, k13, k31, ka = (data.draw(rate_constants) for _ in range(6))
    peripherals = [(20 * k12, 20 * k12 / k21), (20 * k13, 20 * k13 / k31)][: size - 1]
    k10 *= 1 + sum(volume for _, volume in peripherals) / 20  # so that 500 hours is steady state
    lag, start = data.draw(st.sampled_from([0.0, 0.5, 5.0])), data.draw(st.sampled_from([0.0, 3.0]))
    history = data.draw(histories(compartments=1 + oral))
    history += [history[-1] | {"PROBE": probe} for probe in (1, 2)]
    columns = {"CL": 20 * k10, "V": 20.0, "KA": ka, "LAG": lag, "START": start, "PROBE": 0}
    columns |= dict(zip(["Q", "V2", "Q2", "V3"], np.ravel(peripherals), strict=False))
    study = bqlsim.load_study(pl.DataFrame([columns | record for record in history]))
    central = 1 + oral

    for *values, eta, eta_timing in simulated(model, study, 3, data.draw(st.integers(0, 99))):

        def individual_at(record, eta=eta, timing=np.exp(eta_timing)):  # noqa: B008
            x = record["X"]
            rates = mammillary(
                20 * k10 * x * np.exp(0.2 * eta), 20, peripherals, ka if oral else None
            )
            return Individual(
                rates,
                initial=start * np.eye(len(rates))[central - 1],
                lag={central: lag * timing},
                bioavailability={central: 0.7 * x},
                rate={1: 12} | {central: 30 * x * timing},
                duration={1: 9 * x} | {central: 4 / x * timing},
            )

        amounts = amounts_at_samples(history, individual_at, rule == "forward", history=700)
        np.testing.assert_allclose(values, amounts[:-2, central - 1] / 20, rtol=1e-7, atol=1e-13)
