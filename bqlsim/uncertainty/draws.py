"""Parameter draws, from a table of them or from a covariance matrix."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bqlsim.arrays import Flags, Floats
from bqlsim.engine.parameters import ParameterSpace
from bqlsim.errors import InputError
from bqlsim.model.effects import are_valid, cholesky
from bqlsim.model.model import Model
from bqlsim.nonmem.outputs import read_last_step
from bqlsim.quantities import seed_to_use, whole_number
from bqlsim.study.table import Table
from bqlsim.uncertainty.psn import is_psn, read_raw_results
from bqlsim.uncertainty.tables import complete_numbers, read_values

DRAWS = 10_000
_LEAST_ACCEPTED = 0.01


@dataclass(frozen=True)
class Covariance:
    """The sampling covariance of some of a model's parameters and variance terms."""

    names: Sequence[str]
    matrix: Any
    draws: int = DRAWS


def parameter_draws(
    model: Model, source: Any, seed: int
) -> tuple[dict[str, Floats], tuple[str, ...]]:
    """Each varying parameter's values, and notes on where they came from."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and is_psn(path):
        frame, note = read_raw_results(model, path)
    elif isinstance(source := _table_or_matrix(source, path), Covariance):
        frame, note = _from_matrix(model, source, seed)
    else:
        frame, note = source, f"a table of {source.height:,} rows."
    return {cells.name: cells.to_numpy() for cells in frame}, (f"Parameter uncertainty: {note}",)


def draw_parameters(model: Model, source: Any, seed: int | None = None) -> pl.DataFrame:
    """The table of draws that `check(..., uncertainty=source, seed=seed)` uses."""
    return pl.DataFrame(parameter_draws(model, source, seed_to_use(seed))[0])


def _table_or_matrix(source: Any, path: Path | None) -> pl.DataFrame | Covariance:
    if isinstance(source, Covariance):
        return source
    if path and path.suffix.lower() in (".cor", ".coi"):
        raise InputError(f"{path} is no covariance matrix. Give the run's .cov file.")
    if path and path.suffix.lower() == ".cov":
        if (frame := read_last_step(path)) is None:
            raise InputError(f"{path} holds no covariance matrix.")
        table = Table(frame, str(path))
    elif (
        hasattr(source, "index")
        and hasattr(source, "columns")
        and list(source.index) == list(source.columns)
    ):
        return Covariance(list(source.columns), source.to_numpy())  # as pandas' cov() gives
    else:
        table = read_values(source, "the table of draws")
    labels, *others = table.frame.get_columns()
    if labels.dtype == pl.String and labels.to_list() == [cells.name for cells in others]:
        return Covariance(
            labels.to_list(), complete_numbers(Table(pl.DataFrame(others), table.source)).to_numpy()
        )
    frame = complete_numbers(table)
    if frame.height == frame.width > 1 and np.array_equal(frame.to_numpy(), frame.to_numpy().T):
        raise InputError(
            f"{table.source} looks like a covariance matrix. If so, add a first column of names, "
            "or pass bqlsim.Covariance."
        )
    return frame


def _from_matrix(model: Model, given: Covariance, seed: int) -> tuple[pl.DataFrame, str]:
    draws, space = whole_number("draws", given.draws, 1, 10**6), ParameterSpace(model)
    matrix = np.asarray(given.matrix, dtype=float)
    if (
        matrix.shape != (len(given.names),) * 2
        or not np.isfinite(matrix).all()
        or not np.allclose(matrix, matrix.T, rtol=1e-4, atol=0)
    ):
        raise InputError("The covariance of the estimates must be symmetric, with a row per name.")
    # A fixed value has no variance. Blocks that are the SAME are drawn once.
    varying: dict[str, int] = {}
    for index in np.flatnonzero(np.diag(matrix)).tolist():
        varying.setdefault(space.canonical(given.names[index]), index)
    thetas = [name for name in given.names if re.fullmatch(r"THETA\d+", name)]
    if thetas and len(thetas) != len(model.parameters):
        raise InputError(
            f"The matrix has {len(thetas)} thetas, and {model.source} has {len(model.parameters)}."
        )
    matrix = matrix[np.ix_(list(varying.values()), list(varying.values()))]
    if not varying or not are_valid(matrix):
        raise InputError("The covariance of the estimates is zero, or not positive semi-definite.")

    centre, factor = np.array([model.values[name] for name in varying]), cholesky(matrix[None])[0]
    generator, kept, tried = np.random.default_rng([seed, 1]), np.empty((0, len(varying))), 0
    while len(kept) < draws:
        normals = generator.standard_normal((1000, len(varying)))
        proposed = centre + np.einsum(
            "ij,kj->ik", normals, factor
        )  # without BLAS: the same everywhere
        accepted = np.flatnonzero(
            _are_possible(model, space, dict(zip(varying, proposed.T, strict=True)))
        )[: draws - len(kept)]
        kept = np.vstack([kept, proposed[accepted]])
        tried += len(proposed) if len(kept) < draws else int(accepted[-1]) + 1
        if tried >= 5000 and len(kept) < _LEAST_ACCEPTED * tried:
            raise InputError(
                "Over 99% of draws from the matrix are out of bounds. Use a bootstrap or SIR."
            )
    note = (
        f"{draws:,} draws from a covariance matrix. {tried - draws:,} more were rejected, as out "
        "of bounds or not positive definite."
    )
    return pl.DataFrame(kept, schema=list(varying), orient="row"), note


def _are_possible(model: Model, space: ParameterSpace, values: dict[str, Floats]) -> Flags:
    possible = [
        (x > model.bounds[n][0]) & (x < model.bounds[n][1])
        for n, x in values.items()
        if n in model.bounds
    ]
    possible += [are_valid(stack, rounding=1e-12) for stack in space.covariances(values).values()]
    return np.asarray(
        np.all([np.ones(len(next(iter(values.values()))), dtype=bool), *possible], axis=0)
    )
