"""Individual estimates that the user supplies, as a table or NONMEM's .phi file."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bqlsim.arrays import Floats
from bqlsim.engine.binding import Binding
from bqlsim.errors import InputError, listing
from bqlsim.model.effects import cholesky
from bqlsim.model.expression import evaluate, leaves
from bqlsim.nonmem.individuals import etas_in_phi
from bqlsim.nonmem.outputs import read_last_step
from bqlsim.study.options import label
from bqlsim.uncertainty.tables import read_values


def supplied_normals(binding: Binding, source: Any, blocks: list[Any]) -> Floats:
    """Subjects x the standard normals that give the estimates. `blocks` are between subjects."""
    is_phi = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".phi"
    frame = (
        read_last_step(Path(source))
        if is_phi
        else read_values(source, "the individual estimates").frame
    )
    name = (
        str(source)
        if isinstance(source, str | os.PathLike)
        else "The table of individual estimates"
    )
    ids = (
        next((cells for cells in frame if cells.name.upper() == "ID"), None)
        if frame is not None
        else None
    )
    if frame is None or ids is None:
        raise InputError(f"{name} needs an ID column, and a row for each subject.")
    firsts = binding.study.events.starts[:-1]
    frame = frame[_rows_of(binding.study.ids[firsts], ids, name)]

    def mu(number: str) -> Floats:
        if (value := binding.model.variables.get(f"MU_{number}")) is None:
            return np.zeros(len(firsts))
        if leaves([value], "subject_effect", "carried"):
            raise InputError(f"MU_{number} must depend on parameters and covariates alone.")
        known = evaluate(
            [value],
            lambda x: (
                np.float64(binding.model.values[x.value])
                if x.operation == "parameter"
                else binding.values(x)[firsts]
            ),
        )
        return np.broadcast_to(known[value], len(firsts))

    effects = [effect for block in blocks for effect in block.names]
    estimates = etas_in_phi(frame, effects, mu) | {
        x: frame[x].cast(pl.Float64, strict=False).to_numpy() for x in effects if x in frame
    }
    normals = []
    for block in blocks:
        if lacking := [
            x
            for i, x in enumerate(block.names)
            if block.covariance[i, i] and not np.isfinite(estimates.get(x, np.nan)).all()
        ]:
            raise InputError(f"{name} lacks values for {listing(lacking)}.")
        values = np.nan_to_num([estimates.get(x, np.zeros(len(firsts))) for x in block.names])
        normals.append(np.linalg.pinv(cholesky(block.covariance[None])[0], rcond=1e-10) @ values)
    return np.vstack(normals).T


def _rows_of(wanted: pl.Series, listed: pl.Series, name: str) -> list[int]:
    ours, theirs = [label(x) for x in wanted], [label(x) for x in listed]
    if ours == theirs:  # even where an ID is reused
        return list(range(len(ours)))
    row_of = {x: row for row, x in enumerate(theirs)}
    if len(row_of) < len(theirs):
        raise InputError(f"{name} repeats an ID. Give one row for each subject.")
    if lacking := [x for x in ours if x not in row_of]:
        raise InputError(f"{name} has no estimates for ID {listing(lacking)}.")
    return [row_of[x] for x in ours]
