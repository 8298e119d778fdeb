"""Whatever single precision could get wrong is left to the precise walk."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bqlsim
from histories import histories
from support import model_from, records, samples, screened_and_precise

EFFECTS = '\n[[between_subject]]\nnames = ["eta"]\nsd = [1.0]'


def assert_same(model, table, **options):
    """Returns each sample's share of BQL results, and the share that was confirmed."""
    study = bqlsim.load_study(table, ties=options.pop("ties", None))
    screened, precise = screened_and_precise(model_from(model + EFFECTS), study, **options)
    for name in ("counts", "failed", "tallies"):
        np.testing.assert_array_equal(getattr(screened, name), getattr(precise, name))
    share = screened.screening.confirmed / screened.screening.subjects
    return precise.tallies / len(precise.counts), share


@pytest.mark.parametrize(
    "y",
    [  # Each is under 1 just where eta is negative, which single precision cannot see.
        "1 + 1e-9 * eta",
        "2 if exp(1e-9 * eta) > 1 else 0",
        "2 if log(1 + 1e-9 * eta) > 0 else 0",
        "2 if (1e9 + eta) - 1e9 > 0 else 0",
        "2 * floor(1 + 1e-9 * eta)",
        "1e30 / sqrt(exp(138.155 - eta))",
        "100 / log(exp(100 - eta))",
        "exp(100 + eta) / exp(100 + 0.5 * eta)",
    ],
)
def test_a_result_that_rounding_or_range_decides(y):
    (rate,), _ = assert_same(f'observation = "y = {y}"', samples(DV=2.0, LLOQ=1.0))
    assert stats.binomtest(round(256 * rate), 256).pvalue > 0.01


@pytest.mark.parametrize(
    "y",
    [  # Box-Cox near its logarithmic limit, and the Bateman function at nearly equal rates.
        "0.5 + (exp(small * (eta + 0.5)) - 1) / small",
        "0.5 + (exp(small * (eta + 0.5)) - 1) * (1 / small)",
        "(exp(-1) - exp(-1 - small * exp(eta))) / ((1 + small) - 1) * exp(1)",
        "log((1 + small * exp(eta)) - 1) - log(small) + 1",
    ],
)
def test_a_cancelled_difference_that_is_magnified(y):
    model = f'observation = "y = {y}"\nparameters = {{small = 2e-7}}'
    (rate,), _ = assert_same(model, samples(DV=2.0, LLOQ=1.0))
    assert stats.binomtest(round(256 * rate), 256).pvalue > 0.01


@pytest.mark.parametrize("condition", ["WT >= cut", "cut <= 1.5", "t >= cut", "not cut - WT"])
def test_unequal_values_that_round_alike(condition):
    model = f'observation = "y = 2 if {condition} else 0"\nparameters = {{cut = 1.5000000001}}'
    assert assert_same(model, samples(TIME=1.5, DV=2.0, LLOQ=1.0, WT=1.5))[0] == [1.0]


def test_a_branch_among_the_individual_parameters():
    model = 'individual = "k = 9 if 1 + 1e-9 * eta > WT else 0"\n'
    model += 'dynamics = "d_dt[central] = -k * central"\nobservation = "y = central"'
    table = records("ID TIME AMT DV LLOQ WT\n1 0 5 . . 1\n1 1 . 2 1 1")
    assert assert_same(model, table)[0] == pytest.approx([0.5], abs=0.1)


def test_a_branch_on_an_amount_allows_for_the_solver():
    model = 'dynamics = "d_dt[a] = -exp(1e-4 * eta) * a * a"\n'
    model += 'observation = "y = 2 if a > 0.01 else 0"'
    table = records("ID TIME AMT DV LLOQ\n1 0 1 . .\n1 99 . 2 1")
    assert assert_same(model, table, rtol=1e-3, margin=0.02)[0] == pytest.approx([0.5], abs=0.1)


def test_ordinary_branches_and_exact_ties_cost_no_confirming():
    y = "(2 if eta > 0 and off == 0 else 0) + (WT if WT > 1 else 0)"
    y += " + (tad() >= 0.1) * a / (3 + eta**2)"
    model = f'dynamics = "d_dt[a] = -a"\nobservation = "y = {y}"\nparameters = {{off = 0}}'
    table = records("ID TIME AMT DV LLOQ WT\n1 0 1 . . 1\n1 0.1 . 2 1.5 1")
    assert assert_same(model, table, replicates=4096)[1] < 0.005


LAGGED = """
individual = "lag[central] = LAG * (1 + SPREAD * eta)"
dynamics = "d_dt[central] = -K * central"
observation = "y = central"
"""


@pytest.mark.parametrize(
    ("dose", "lag", "time"),
    [
        ({"ADDL": 0, "SS": 0}, 0.3, 0.3),
        ({"ADDL": 400, "SS": 0}, 0.3, 4800.3),
        ({"ADDL": 0, "SS": 1}, 0.3, 0.3),
    ],
)
def test_a_dose_within_rounding_of_a_sample(dose, lag, time):
    shared = {"ID": 1, "LAG": lag, "SPREAD": 1e-8, "K": 1.0}
    table = pl.DataFrame(
        [
            shared | dose | {"TIME": 0.0, "AMT": 5.0, "II": 12.0, "DV": None, "LLOQ": None},
            shared | dict.fromkeys([*dose, "AMT", "II"]) | {"TIME": time, "DV": 2.0, "LLOQ": 1.0},
        ]
    )
    assert assert_same(LAGGED, table)[0] == pytest.approx([0.5], abs=0.1)


@pytest.mark.parametrize(
    "dynamics",
    ["-20 * central", "-20 * central * (1 + 1e-9 * central) * (tad() < 100) * (t > 1e6)"],
)
def test_late_times_keep_their_digits(dynamics):
    model = f'dynamics = "d_dt[central] = {dynamics}"\nobservation = "y = central * exp(eta)"'
    table = records("ID TIME AMT II ADDL DV LLOQ\n1 1e7 1 0.7 3 . .\n1 10000002.15 . . . 1 0.3679")
    rates, confirmed = assert_same(model, table, replicates=1024)
    assert rates == pytest.approx([0.5], abs=0.05)
    assert confirmed < 0.03


def test_rates_that_nearly_coincide():
    model = 'dynamics = "one_compartment_oral"\nobservation = "y = central * exp(0.01 * eta)"\n'
    model += 'individual = "v = 1; cl = 1; ka = 1 + 1e-6 * eta"'
    table = records("ID TIME AMT DV LLOQ\n1 0 1 . .\n1 1 . 1 0.36788")
    assert assert_same(model, table)[0] == pytest.approx([0.5], abs=0.1)


def test_growth_from_a_nadir_below_single_precision():
    model = 'individual = "initial[a] = exp(eta)"\nobservation = "y = a"\n'
    model += 'dynamics = "d_dt[a] = (t - 15) * a"'
    rates, _ = assert_same(model, samples(TIME=[0.0, 30.0], ID=1, DV=2.0, LLOQ=1.0), replicates=64)
    assert rates[0] == rates[1]


def test_failures_are_those_of_the_precise_walk():
    study = bqlsim.load_study(samples(DV=[2.0] * 3, LLOQ=1.0))
    model = model_from('observation = "y = sqrt(1 + eta)"' + EFFECTS)
    screened, precise = screened_and_precise(model, study, 1000)
    np.testing.assert_array_equal(screened.failed, precise.failed)
    assert precise.failed.mean() / 3 == pytest.approx(stats.norm.cdf(-1), abs=0.02)


DOSED = '''
dynamics = """
d_dt[depot] = -ka * depot
d_dt[central] = ka * depot - {elimination}
{more}
"""
individual = """
ka = 2 * X * exp(0.3 * eta)
lag[depot] = 0.5 * exp(0.3 * eta)
bioavailability[central] = 0.7 * X
rate[central] = 30 * X * exp(0.3 * eta)
duration[central] = 0.3
rate[depot] = 12
duration[depot] = 9 * X * exp(0.2 * eta)
"""
observation = "y = {y} * exp(eta)"
'''


@pytest.mark.parametrize(
    "parts",
    [
        {"elimination": "0.3 * central", "more": "", "y": "central"},
        {"elimination": "0.3 * central", "more": "d_dt[m] = 0.3 * (central - m)", "y": "m"},
        {"elimination": "(0.3 + 2 / (5 + central)) * central", "more": "", "y": "central"},
    ],
    ids=["closed form", "linear", "saturable"],
)
@given(
    history=histories(compartments=2, most_records=6),
    limit=st.sampled_from([0.01, 1.0, 20.0]),
    ties=st.sampled_from(["dose_first", "sample_first"]),
)
def test_generated_histories(parts, history, limit, ties):
    table = pl.DataFrame(history).with_columns(LLOQ=limit)
    assert_same(DOSED.format(**parts), table, replicates=64, margin=0.01, ties=ties)
