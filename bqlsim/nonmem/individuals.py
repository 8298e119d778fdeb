"""A run's estimates of each subject's effects."""

import numpy as np
import polars as pl

from bqlsim.arrays import Floats
from bqlsim.nonmem.tracing import Trace
from bqlsim.study.table import Table


def first_records(table: Table) -> np.ndarray:
    ids = table.frame["ID"]
    return np.flatnonzero((ids != ids.shift()).fill_null(True).to_numpy())


def etas_in_phi(phi: pl.DataFrame, trace: Trace, table: Table) -> dict[str, Floats] | None:
    """One value per subject, or None where the file is not for these subjects.

    EM methods write PHI, which is MU plus ETA.
    """
    firsts = first_records(table)
    if phi.height != len(firsts):
        return None
    etas = {}
    for name in trace.declared.named("subject_effect"):
        number = name.removeprefix("eta")
        if f"ETA({number})" in phi:
            etas[name] = phi[f"ETA({number})"].to_numpy()
        elif f"PHI({number})" in phi:
            mu = trace.variables.get(f"MU_{number}")
            etas[name] = phi[f"PHI({number})"].to_numpy() - (
                trace.on_records([mu], table)[mu][firsts] if mu else 0
            )
    return etas
