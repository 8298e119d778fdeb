"""What equations and random blocks mean."""

import math
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import bqlsim
from support import model_from, predictions, records, samples, simulated

NAMESPACE = vars(math) | {"phi": special.ndtr, "logit": special.logit, "expit": special.expit}
EXPRESSIONS = [
    "x ** 3 - x ** -2 + abs(x) ** 0.75 + 2 ** x + pow(x, floor(x))",
    "exp(x) + log(x * x) + log10(x * x) + log2(x * x) + log1p(x * x) + expm1(x) + sqrt(x * x)",
    "sin(x) + cos(x) + tan(x) + atan(x) + asin(x / 4) + acos(x / 4) + sinh(x) + cosh(x) + tanh(x)",
    "lgamma(x * x) + erf(x) + 2 * erfc(x) + phi(x) + expit(x) + logit(x * x / 10)",
    "x % 2 + x // 2 + int(x) + 3 * ceil(x) + min(x, 1, 0.4) + max(x, 0)",
    "(-1 < x <= 2) + 2 * (x > 1 and x != 3) + 4 * (not x >= 0 or x == 2) + 8 * (x in (2, 3))",
    "log(x) if x > 0 else -x",
]


@pytest.mark.parametrize("x", ["X", "X + eta"], ids=["in NumPy", "in the kernel"])
def test_functions_and_operators_mean_what_they_do_in_python(x):
    branches = "".join(f"if K == {k}:\n    y = {text}\n" for k, text in enumerate(EXPRESSIONS))
    model = model_from(
        f'observation = """\nx = {x}\n{branches}"""\n[[between_subject]]\nnames = ["eta"]\nsd = [1]'
    )
    cases = [(k, value) for k in range(len(EXPRESSIONS)) for value in (-2.5, 0.3, 2.0, 3.0)]
    table = samples(K=[k for k, _ in cases], X=[value for _, value in cases])
    expected = [eval(EXPRESSIONS[k], NAMESPACE | {"x": value}) for k, value in cases]
    assert predictions(model, table) == pytest.approx(expected, rel=1e-13)


def test_own_names_win_and_columns_match_in_any_case():
    model = model_from('''
        individual = """
        if wt > 100:
            wt = 100
        dose = 2
        dose *= 3
        """
        observation = "y = wt + dose + t + (1000 if Arm == 'B' else 0)"
    ''')
    table = samples(WT=[70, 120], DOSE=50, TIME=0.5, ARM=["A", "B"])
    assert predictions(model, table).tolist() == [76.5, 1106.5]
    assert predictions(pickle.loads(pickle.dumps(model)), table).tolist() == [76.5, 1106.5]


def test_effects_have_their_covariances_at_each_level():
    model = model_from("""
        observation = "y = (a if K == 1 else b) + kappa + e1 - 2 * e2"
        [[between_subject]]
        names = ["unused", "a", "b"]
        covariance = [[0, 0, 0], [0, 4, -1], [0, -1, 2]]
        [[between_occasion]]
        column = "OCC"
        names = ["kappa"]
        variance = [3]
        [[residual]]
        names = ["e1", "e2"]
        covariance = [[1, 0.25], [0.25, 0.25]]
    """)
    table = samples(ID=[1, 1, 1, 1, 2], K=[1, 2, 1, 1, 1], OCC=[7, 7, 2, 7, 7])
    covariance = np.cov(simulated(model, bqlsim.load_study(table), 200_000).T)
    expected = [
        [8, 2, 4, 7, 0],
        [2, 6, -1, 2, 0],
        [4, -1, 8, 4, 0],
        [7, 2, 4, 8, 0],
        [0, 0, 0, 0, 8],
    ]
    np.testing.assert_allclose(covariance, expected, atol=0.1)


def test_a_residual_model_need_not_be_linear():
    model = model_from("""
        observation = "y = e1**2 + e2**2 + e3**2"
        [[residual]]
        names = ["e1", "e2", "e3"]
        sd = [1, 1, 1]
    """)
    y = simulated(model, bqlsim.load_study(samples(ID=[1, 1, 1])), 20_000)
    assert stats.kstest(y.sum(axis=1), stats.chi2(9).cdf).pvalue > 0.01


@pytest.mark.parametrize("error", ["0.2", "sqrt(0.04 + 0.01 / ipred**2)"])
def test_a_zero_prediction_on_the_log_scale_is_bql(error):
    model = model_from(f"""
        scale = "log"
        dynamics = "one_compartment"
        individual = "cl = 1; v = 10; lag[central] = 2"
        observation = "ipred = central / v; y = log(ipred) + {error} * eps"
        [[residual]]
        names = ["eps"]
        sd = [1]
    """)
    study = bqlsim.load_study(records("ID TIME AMT DV LLOQ\n1 0 10 . .\n1 1 . -4 -3"))
    assert bqlsim.predict(model, study)["pred"].to_list() == [-np.inf]
    assert (bqlsim.check(model, study, replicates=50).counts == 1).all()


def test_pandas_and_arrow_tables_give_the_same_study():
    table = records("id Time amt dv lloq\n1 0 10 . .\n1 1 . 0.1 0.5\n1 2 . 0.7 0.5")
    for source in (table, table.to_pandas(), table.to_arrow(), table.cast(pl.Float32)):
        assert bqlsim.load_study(source).audit()["value"].to_list() == [0.1, 0.7]
