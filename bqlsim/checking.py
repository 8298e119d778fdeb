"""The BQL check."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from bqlsim.engine.engine import Job
from bqlsim.engine.runner import (
    MOST_REPLICATES,
    run_chunks,
    seed_to_use,
    threads_to_use,
    whole_number,
)
from bqlsim.engine.ties import tie_notes
from bqlsim.errors import InputError, suggestion
from bqlsim.foreign.replicates import Replicates
from bqlsim.model.model import Model
from bqlsim.plan import make_plan
from bqlsim.result import Result
from bqlsim.simulator import Simulator
from bqlsim.stats.groups import Margin, Names
from bqlsim.stats.ranks import QuantileMethod
from bqlsim.study.study import Study


def check(
    model: Model,
    study: Study,
    *,
    bins: Sequence[float] | None = None,
    by: Names = None,
    replicates: int = 10_000,
    seed: int | None = None,
    level: float = 0.9,
    threads: int | None = None,
    quantile_method: QuantileMethod = "inverted_cdf",
    predose: bool | None = None,
    exclude: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    progress: Callable[[int], object] | None = None,
) -> Result:
    """Compare the study's BQL rates with those of `replicates` simulated copies of it.

    bins: edges in time. A bin includes its start, and the last one its end too.
    by: one or more columns whose values form the strata.
    seed: None draws one, which the result records.
    level: the share of replicates that a predictive range holds.
    threads: None uses every core. Results do not depend on it.
    predose: whether samples before a subject's first dose count. None: if there is a baseline.
    rtol, atol: tolerances for non-linear equations; atol is in the units of the amounts.
    progress: called with the number of replicates in each finished chunk.
    """
    replicates = whole_number("replicates", replicates, 1, MOST_REPLICATES)
    seed, threads = seed_to_use(seed), threads_to_use(threads)
    if not (isinstance(level, float) and 0 < level < 1):
        raise InputError(f"level={level!r} must be a fraction between 0 and 1, such as 0.9.")
    if quantile_method not in get_args(QuantileMethod):
        hint = suggestion(str(quantile_method), get_args(QuantileMethod))
        raise InputError(f"Unknown quantile_method {quantile_method!r}. {hint}")
    simulator = Simulator(
        model, study, bins=bins, by=by, predose=predose, exclude=exclude, rtol=rtol, atol=atol
    )
    engine, groups = simulator.engine, simulator.plan.groups
    compact, chunks = np.min_scalar_type(groups.sizes.max()), []
    job = Job(seed, engine.program.parameters.default)
    for chunk in run_chunks(engine, job, 0, replicates, threads):
        chunks.append(chunk.counts.astype(compact))
        if progress:
            progress(len(chunk.counts))
    solver = engine.solver
    return Result(
        groups,
        chunks,
        replicates,
        seed,
        level,
        quantile_method,
        solver,
        bins is not None,
        simulator.notes + tie_notes(engine),
        simulator.plan.totals,
    )


def check_simulated(
    study: Study,
    simulated: Any,
    *,
    bins: Sequence[float] | None = None,
    by: Names = None,
    columns: Mapping[str, str] | None = None,
    level: float = 0.9,
    quantile_method: QuantileMethod = "inverted_cdf",
    predose: bool = False,
) -> Result:
    """The check, on replicates that another tool simulated."""
    plan = make_plan(
        study,
        study.classified(),
        study.analyte_columns(),
        predose or not study.events.is_dose.any(),
        bins,
        by,
    )
    counted = plan.counted
    margin = Margin(plan.groups.keys, counted["group"].to_numpy())
    chunks = [
        margin.pool(x < counted["limit"].to_numpy())
        for x in Replicates(study, counted, simulated, columns or {})
    ]
    return Result(
        plan.groups,
        chunks,
        sum(map(len, chunks)),
        0,
        level,
        quantile_method,
        "another tool",
        bins is not None,
        plan.notes,
        plan.totals,
    )
