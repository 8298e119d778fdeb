"""Statuses, groups and ranges, with the method's worked values."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bqlsim
from bqlsim.stats.histograms import Histograms
from bqlsim.stats.options import Statistics
from bqlsim.stats.summary import summarise
from support import PLAIN, model_from, records, samples, workload

EXACT = PLAIN.replace("sd = 1.0", "sd = 0.0")
BOLUS = """
dynamics = "one_compartment"
individual = "cl = 1; v = 10; initial[central] = {start}"
observation = "y = {base} + central / v"
"""


def check(table, model=PLAIN, replicates=20, **options):
    study = bqlsim.load_study(table)
    return bqlsim.check(model_from(model), study, replicates=replicates, seed=1, **options)


def totals(table, **options):
    return check(table, **options).summary(by=[], binned=False).select("observed", "n").row(0)


def test_a_rate_is_judged_against_its_range_and_a_limit_is_inside():
    reference = Histograms([np.repeat([[11, 2, 2, 2], [23, 9, 9, 9]], 50, axis=0)], np.full(4, 60))
    summary = summarise(reference, np.array([18, 6, 15, 9]), Statistics())
    assert summary["observed_fraction"].to_list() == pytest.approx([0.3, 0.1, 0.25, 0.15])
    assert summary["outside"].to_list() == [False, False, True, False]


def test_a_value_under_the_limit_is_bql_and_one_on_it_is_not():
    values = [0.20, 0.30, 0.45, 0.55, 0.70, 0.80, 1.00, 1.20, 1.50, 2.00]
    assert totals(samples(DV=values, LLOQ=0.5)) == (3, 10)
    on_the_limit = check(samples(DV=[0.5], MEAN=0.5, LLOQ=0.5), EXACT)
    assert on_the_limit.summary()["observed"][0] == on_the_limit.counts.max() == 0


def test_missing_samples_are_in_no_numerator_or_denominator():
    table = samples(DV=[0.1] * 12 + [1.0] * 38 + [None] * 3, MEAN=0.0, LLOQ=0.5)
    assert totals(table) == (12, 50)
    assert (check(table, EXACT).counts == 50).all()


def test_the_expected_rate_is_the_mean_probability():
    table = samples(DV=[5.0] * 50, MEAN=3 - stats.norm.ppf(0.3), LLOQ=3.0)
    assert check(table, replicates=20_000).summary()["expected_fraction"][0] == pytest.approx(
        0.3, abs=2e-3
    )


def test_each_record_has_its_own_limit():
    table = samples(DV=2.0, MEAN=[0.3, 0.7, 0.3, 0.7], LLOQ=[0.5, 0.5, 1, 1])
    assert (check(table, EXACT).counts == 3).all()


def test_values_fall_below_between_and_above_the_limits():
    study = bqlsim.load_study(samples(DV=[0.1, 0.5, 5, 10, 11], LLOQ=0.5, ULOQ=10))
    assert study.audit()["status"].to_list() == ["below", *["quantified"] * 3, "above"]


@pytest.mark.parametrize(
    ("y", "limit", "probability"),
    [
        ("1 + 0.3 * e1 + 0.4 * e2", 0.5, 0.1587),
        ("1 + (0.3 + 0.4) * e1", 0.5, 0.2375),
        ("0.5 * e1", 0.5, 0.841),
        ("abs(0.5 * e1)", 0.5, 0.683),
    ],
)
def test_worked_probabilities(y, limit, probability):
    model = f'observation = "y = {y}"\n[[residual]]\nnames = ["e1", "e2"]\nsd = [1, 1]'
    summary = check(samples(DV=[1.0] * 100, LLOQ=limit), model, 20_000).summary()
    assert summary["expected_fraction"][0] == pytest.approx(probability, abs=1.5e-3)


def test_no_observed_bql_is_judged_like_any_other_result():
    summary = check(samples(DV=[2.0] * 60, LLOQ=1.0), replicates=500).summary()
    assert summary.select("observed", "n", "outside").row(0) == (0, 60, True)


def test_a_flag_outranks_dv_mdv_and_evid_unless_the_subject_was_excluded():
    study = bqlsim.load_study(
        records("""
            ID TIME EVID MDV DV  BLQ
            1  1    0    0   2.0 0
            1  2    0    1   9.0 1
            1  3    2    1   .   1
            1  4    0    1   0   0
            2  1    0    1   2.0 0
            2  2    0    1   .   1
            3  1    0    1   .   1
        """),
        lloq=0.5,
    )
    expected = ["quantified", "below", "below", "missing", "excluded", "excluded", "below"]
    assert study.audit()["status"].to_list() == expected


PREDOSE = records("ID TIME AMT DV LLOQ\n1 0 . 0 0.5\n1 0 100 . .\n1 1 . 9 0.5")


@pytest.mark.parametrize(
    ("start", "base", "predose", "counted"),
    [(0, 0, None, (0, 1)), (0, 0, True, (1, 2)), (5, 0, None, (1, 2)), (0, 1, None, (1, 2))],
)
def test_samples_before_the_first_dose_count_only_with_a_baseline(start, base, predose, counted):
    assert totals(PREDOSE, model=BOLUS.format(start=start, base=base), predose=predose) == counted


def test_bins_are_half_open_and_what_falls_outside_is_reported():
    table = samples(TIME=[0, 1, 2, 3, 4], DV=[1, 1, 1, 1, 0], LLOQ=0.5)
    result = check(table, bins=[0, 1, 3])
    assert result.summary()["n"].to_list() == [1, 3]
    assert "outside the bins (1 BQL)" in str(result)


def test_a_planned_design_has_no_observed_columns():
    summary = check(samples(LLOQ=[0.5, 0.5])).summary()
    assert summary.select("n", "observed", "observed_fraction", "outside").row(0) == (
        2,
        None,
        None,
        None,
    )


def test_margins_are_quantiles_of_summed_counts_and_never_pool_analytes():
    model, study, options = workload("metabolite")
    result = bqlsim.check(model, study, bins=options["bins"], by="dose", replicates=300, seed=1)
    overall, groups = result.summary(by=[], binned=False), result.summary()
    assert overall["DVID"].to_list() == [1, 2]
    for row in overall.iter_rows(named=True):
        pooled = result.counts[:, (groups["DVID"] == row["DVID"]).to_numpy()].sum(axis=1)
        limits = np.quantile(pooled, [0.05, 0.5, 0.95], method="inverted_cdf") / row["n"]
        assert [row["lower"], row["median"], row["upper"]] == pytest.approx(limits)
        assert row["observed"] == study.records.filter(pl.col("DVID") == row["DVID"])["BLQ"].sum()


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), min_size=1, max_size=60),
    st.sampled_from([0.025, 0.25, 0.5, 0.875]),
    st.sampled_from(["inverted_cdf", "linear"]),
)
def test_streamed_quantiles_equal_numpys(rows, probability, method):
    counts = np.array(rows)
    reference = Histograms([counts[:7], counts[7:]], np.array([3, 40]))
    expected = np.quantile(counts, probability, axis=0, method=method)
    assert reference.quantile(probability, method) == pytest.approx(expected)
