"""The table that compares observed counts with their reference distributions."""

import numpy as np
import polars as pl

from bqlsim.arrays import Counts
from bqlsim.stats.groups import BIN
from bqlsim.stats.histograms import Histograms
from bqlsim.stats.ranks import QuantileMethod

SUMMARY_COLUMNS = (
    *BIN,
    *("n", "observed", "observed_fraction", "expected_fraction"),
    *("lower", "median", "upper", "outside"),
)


def summarise(
    reference: Histograms, observed: Counts | None, level: float, method: QuantileMethod
) -> pl.DataFrame:
    sizes = reference.sizes
    lower, median, upper = (
        reference.quantile(p, method) for p in ((1 - level) / 2, 0.5, (1 + level) / 2)
    )
    seen = pl.Series(np.full(len(sizes), np.nan) if observed is None else observed * 1.0)
    seen = seen.fill_nan(None)
    return pl.DataFrame(
        {
            "n": sizes,
            "observed": seen.cast(pl.Int64),
            "observed_fraction": seen / sizes,
            "expected_fraction": reference.mean() / sizes,
            "lower": lower / sizes,
            "median": median / sizes,
            "upper": upper / sizes,
            "outside": (seen < pl.Series(lower)) | (seen > pl.Series(upper)),
        }
    )
