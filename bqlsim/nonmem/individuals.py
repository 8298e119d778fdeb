"""A run's estimates of each subject's effects."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from bqlsim.arrays import Floats
from bqlsim.study.table import Table


def first_records(table: Table) -> np.ndarray:
    ids = table.frame["ID"]
    return np.flatnonzero((ids != ids.shift()).fill_null(True).to_numpy())


def etas_in_phi(
    phi: pl.DataFrame, names: Iterable[str], mu: Callable[[str], Floats]
) -> dict[str, Floats]:
    """Those of these effects that the file has. EM methods write PHI, which is MU plus ETA."""
    etas = {}
    for name in names:
        number = name.removeprefix("eta")
        if f"ETA({number})" in phi:
            etas[name] = phi[f"ETA({number})"].to_numpy()
        elif f"PHI({number})" in phi:
            etas[name] = phi[f"PHI({number})"].to_numpy() - mu(number)
    return etas
