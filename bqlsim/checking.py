"""The BQL check, on bqlsim's own replicates."""

from collections.abc import Callable
from typing import Any

from bqlsim.engine.engine import Chunk, Engine, Job
from bqlsim.engine.runner import (
    MOST_REPLICATES,
    run_reduced,
    seed_to_use,
    threads_to_use,
    whole_number,
)
from bqlsim.engine.ties import tie_notes
from bqlsim.model.model import Model
from bqlsim.provenance import Provenance, digest
from bqlsim.result import Result
from bqlsim.simulator import Simulator
from bqlsim.stats.options import Statistics
from bqlsim.stats.reducer import Reducer
from bqlsim.stats.reference import Batch, MemoryReference
from bqlsim.study.study import Study


def check(
    model: Model,
    study: Study,
    *,
    replicates: int = 10_000,
    seed: int | None = None,
    threads: int | None = None,
    progress: Callable[[int], object] | None = None,
    **options: Any,
) -> Result:
    """Compare the study's BQL rates with those of `replicates` simulated copies of it.

    seed: None draws one, which the result records.
    threads: None uses every core. Results do not depend on it.
    progress: called with the number of replicates in each finished chunk.
    rtol, atol: tolerances for non-linear equations; atol is in the units of the amounts.

    Grouping:
    bins: edges, each bin with its start and the last with its end too; "nominal"; or None for
        bins chosen from the design.
    by: one or more columns whose values form the strata.
    axis: what the bins divide: "time", "tad" (time after dose) or a column.
    cuts: for a continuous column, its cut points or a number of equal parts: {"WT": [60, 80]}.
    predose: whether samples before a subject's first dose count. None: if there is a baseline.
    exclude: samples to leave out: a Polars expression, or text such as "TIME > 48".

    Statistics:
    level: of the ranges and the band; the global test is at 1 - level.
    quantile_method: "inverted_cdf", "linear" or "psn", for ranges and percentiles alike.
    quantiles: the concentration percentiles to compare, such as [0.05, 0.5, 0.95].
    prediction_corrected: scale concentrations to their bin's median typical prediction.
    patterns: also compare subject-level patterns.
    """
    replicates = whole_number("replicates", replicates, 1, MOST_REPLICATES)
    seed, threads = seed_to_use(seed), threads_to_use(threads)
    statistics = Statistics.take(options)
    simulator = Simulator(model, study, **options)
    engine, plan = simulator.engine, simulator.plan
    if statistics.prediction_corrected:
        plan = plan.with_predictions(engine.typical_values())
    reducer = Reducer(plan.counted, plan.groups, statistics, model.scale)
    job = Job(seed, engine.program.parameters.default, tallies=True, values=reducer.needs_values)

    def reduce(chunk: Chunk) -> Batch:
        further = reducer.beyond_counts(chunk.values) if reducer.needs_values else {}
        return Batch({"below": reducer.compact(chunk.counts), **further}, chunk.tallies)

    reference = MemoryReference()
    for batch in run_reduced(engine, job, 0, replicates, threads, reduce):
        reference.add(batch)
        if progress:
            progress(len(batch))
    notes = (*model.notes, *plan.notes, *reducer.notes, *_engine_notes(engine))
    inputs = {model.source: digest(model.text), **study.inputs}
    provenance = Provenance(
        seed, engine.solver, model.scale, plan.axis, plan.bins_given, plan.totals, notes, inputs
    )
    return Result(plan.groups, plan.samples, statistics, provenance, reference)


def _engine_notes(engine: Engine) -> tuple[str, ...]:
    rule = (
        "Covariates change over time, and each interval takes the values of the record that ends "
        'it (covariates = "backward", as in NONMEM).'
    )
    matters = engine.binding.model.covariates is None and engine.design.covariates_change
    return (*[rule] * matters, *tie_notes(engine))
