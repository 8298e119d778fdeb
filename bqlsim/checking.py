"""The BQL check, on bqlsim's own replicates."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bqlsim.engine.engine import Engine
from bqlsim.engine.runner import threads_to_use
from bqlsim.engine.ties import tie_notes
from bqlsim.engine.walker import Job
from bqlsim.errors import InputError, SimulationError
from bqlsim.model.model import Model
from bqlsim.plan.plan import Plan
from bqlsim.provenance import FAILED, Provenance, digest
from bqlsim.quantities import replicates_to_use, require_memory, seed_to_use
from bqlsim.result import Result
from bqlsim.simulator import Simulator
from bqlsim.stats.options import Statistics
from bqlsim.stats.reducer import Reducer
from bqlsim.stats.reference import MemoryReference
from bqlsim.store.manifest import stored_seed
from bqlsim.study.study import Study
from bqlsim.version import __version__
from bqlsim.work import Work

_MOST_EXPLAINED = 5  # failures


def check(
    model: Model,
    study: Study,
    *,
    replicates: int = 10_000,
    seed: int | None = None,
    threads: int | None = None,
    uncertainty: Any = None,
    conditional: Any = False,
    on_failure: Literal["raise", "report"] = "raise",
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    executor: Executor | None = None,
    progress: Callable[[int], object] = lambda _: None,
    **options: Any,
) -> Result:
    """Compare the study's BQL rates with those of `replicates` simulated copies of it.

    seed: None draws one, which the result records, or takes the one stored in `out`.
    threads: None uses every core. Results do not depend on it.
    uncertainty: a table of parameter draws, a covariance matrix, or a file with either.
    conditional: True draws effects given each subject's data; a table or .phi file fixes them.
    on_failure: "report" finishes, and counts failed samples both as BQL and as not.
    out: a folder to stream the replicates into. The same call again resumes or extends it.
    overwrite: replace what `out` holds from other inputs.
    executor: any `concurrent.futures` executor, to simulate on its workers.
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
    replicates, threads = replicates_to_use(replicates), threads_to_use(threads)
    seed = seed_to_use(stored_seed(Path(out)) if seed is None and out is not None else seed)
    statistics = Statistics.take(options)
    if on_failure not in ("raise", "report"):
        raise InputError(f'on_failure={on_failure!r} must be "raise" or "report".')
    if on_failure == "report" and (statistics.quantiles or statistics.patterns):
        raise InputError('on_failure="report" bounds counts only: drop quantiles and patterns.')
    simulator = Simulator(model, study, **options)
    engine, plan = simulator.engine, simulator.plan
    if statistics.prediction_corrected:
        plan = plan.with_predictions(engine.typical_values())
    reducer = Reducer(plan.counted, plan.groups, statistics, model.scale)
    if out is None:
        remedy = "Stream them to a folder with out= (--out)."
        require_memory(replicates * reducer.columns, f"{replicates:,} replicates", remedy)

    parameters = engine.walker.program.parameters.default
    job = Job(
        seed, parameters, tallies=True, values=reducer.needs_values, tolerant=on_failure == "report"
    )
    notes = (*model.notes, *plan.notes, *reducer.notes, *_engine_notes(engine))
    inputs = {model.source: digest(model.text), **study.inputs}
    made = Provenance(seed, "", model.scale, plan.axis, plan.bins_given, plan.totals, notes, inputs)
    job, made = _varied(job, made, simulator, uncertainty, conditional, threads)
    work = Work(engine.walker, job, reducer)
    made = replace(made, batch_size=work.batch_size)
    reference: Any = MemoryReference()
    result = Result(
        plan.groups,
        plan.samples,
        statistics,
        made,
        reference,
        _fingerprint(work, engine, plan, statistics),
    )

    with ExitStack() as stack:
        if out is not None:
            from bqlsim.store.writer import Writer

            reference = stack.enter_context(Writer(Path(out), result, overwrite))
        spans = reference.missing(replicates, work.batch_size)
        progress(replicates - sum(stop - first for first, stop in spans))
        with engine.explaining():
            for (first, _), batch in zip(
                spans, work.batches(spans, threads, executor, progress), strict=True
            ):
                reference.add(first, batch)
        result = replace(result, reference=reference.finished())
        made = replace(
            made,
            solver=result.reference.solver,
            notes=made.notes + _failure_notes(result, engine, job),
        )
        result = replace(result, provenance=made)
        if out is not None:
            reference.complete(result)
    return result


def _varied(
    job: Job,
    made: Provenance,
    simulator: Simulator,
    uncertainty: Any,
    conditional: Any,
    threads: int,
) -> tuple[Job, Provenance]:
    """The job with parameters that vary, or with effects that are given."""
    is_conditional = conditional is not False and conditional is not None
    if is_conditional and uncertainty is not None:
        raise InputError("A check is either conditional or includes uncertainty, not both.")
    if uncertainty is not None:
        from bqlsim.uncertainty.draws import parameter_draws

        space = simulator.engine.walker.program.parameters
        draws, notes = parameter_draws(space.model, uncertainty, job.seed)
        table = space.table(draws)
        distinct = len(np.unique(table, axis=0))
        made = replace(
            made, parameter_draws=distinct, distinct_draws=distinct, notes=made.notes + notes
        )
        return replace(job, parameters=table), made
    if is_conditional:
        from bqlsim.conditional.effects import conditional_normals

        given, distinct_draws, note = conditional_normals(simulator, conditional, job.seed, threads)
        made = replace(
            made, is_conditional=True, distinct_draws=distinct_draws, notes=(*made.notes, note)
        )
        return replace(job, given=given), made
    return job, made


def _engine_notes(engine: Engine) -> tuple[str, ...]:
    rule = (
        "Covariates change over time, and each interval takes the values of the record that ends "
        'it (covariates = "backward", as in NONMEM).'
    )
    matters = engine.binding.model.covariates is None and engine.walker.design.covariates_change
    return (*[rule] * matters, *tie_notes(engine))


def _fingerprint(work: Work, engine: Engine, plan: Plan, statistics: Statistics) -> str:
    """A digest of all that a stored replicate depends on."""
    job, walker, binding = work.job, work.walker, engine.binding
    settings = (
        __version__,
        job.seed,
        job.tolerant,
        walker.numerics,
        replace(statistics, level=0.5),
    )
    counted = plan.counted.select("row", "group", "limit", "upper_limit", "status").write_csv()
    arrays = (job.parameters, job.given, walker.design.records)
    parts = [
        repr(settings),
        binding.model.text,
        counted,
        plan.groups.keys.write_csv(),
        *binding.study.inputs.values(),
    ]
    return digest("".join([*map(digest, parts), *(digest(x.tobytes()) for x in arrays)]))


def _failure_notes(result: Result, engine: Engine, job: Job) -> tuple[str, ...]:
    if not job.tolerant or (failures := result.failures()).is_empty():
        return ()
    notes = [
        f"{FAILED}: {failures['samples'].sum():,} samples in {failures.height:,} replicates. "
        "Ranges and the p-value allow for their being BQL or not; `counts` has them as not."
    ]
    for replicate in failures["replicate"].head(_MOST_EXPLAINED):
        try:
            with engine.explaining() as walker:
                walker.run(replace(job, tolerant=False), replicate, 1)
        except SimulationError as error:
            notes.append(" ".join(str(error).splitlines()))
    return tuple(notes)
