"""BQL rates over a table of scenarios, on common random numbers."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bqlsim.arrays import Floats
from bqlsim.engine.runner import run_spans, threads_to_use
from bqlsim.engine.walker import Job
from bqlsim.errors import InputError, listing
from bqlsim.model.model import Model
from bqlsim.quantities import replicates_to_use, require_memory, seed_to_use
from bqlsim.simulator import Simulator
from bqlsim.stats.histograms import Histograms
from bqlsim.stats.options import Statistics
from bqlsim.stats.percentiles import result_intervals
from bqlsim.stats.summary import RESERVED_NAMES, summarise
from bqlsim.study.limits import Analytes
from bqlsim.study.options import label
from bqlsim.study.study import Study
from bqlsim.uncertainty.tables import complete_numbers, read_values

MOST_SCENARIOS = 1_000_000

_LIMIT = re.compile(r"(?i)lloq(?:\[(.+)\])?")
_CELLS_AT_ONCE = 2**19


def grid(
    values: dict[str, Iterable[float]] | None = None, /, **named: Iterable[float]
) -> pl.DataFrame:
    """Every combination of the values, as a table of scenarios."""
    columns = {
        name: np.array(list(own), dtype=float) for name, own in ((values or {}) | named).items()
    }
    if np.prod([float(len(own)) for own in columns.values()]) > MOST_SCENARIOS:
        raise InputError(f"A grid may have {MOST_SCENARIOS:,} scenarios.")
    mesh = np.meshgrid(*columns.values(), indexing="ij")
    return pl.DataFrame({name: own.ravel() for name, own in zip(columns, mesh, strict=True)})


def sweep(
    model: Model,
    study: Study,
    scenarios: Any,
    *,
    replicates: int = 1000,
    seed: int | None = None,
    threads: int | None = None,
    progress: Callable[[int], object] = lambda _: None,
    **options: Any,
) -> pl.DataFrame:
    """The rows of `summary()` for each scenario, after `scenario` and the swept columns.

    scenarios: a table with a column per parameter or variance term. A column `lloq`, or
        `lloq[2]` for one analyte, replaces the limits.
    The other options are those of `check`. Every scenario has the same seed, in the last column.
    """
    replicates = replicates_to_use(replicates)
    seed = seed_to_use(seed)
    threads = threads_to_use(threads)
    statistics = Statistics.take(options)
    swept = complete_numbers(read_values(scenarios, "the scenarios"))
    if statistics.quantiles or statistics.patterns:
        raise InputError("A sweep gives BQL rates only: drop quantiles and patterns.")
    limits = [
        name for name in swept.columns if _LIMIT.fullmatch(name) and name not in model.parameters
    ]
    lowest = swept.select(limits).to_numpy().min() if limits else np.inf
    if model.scale == "linear" and lowest <= 0:
        raise InputError("A swept limit must be positive, unless the model is on the log scale.")
    if (
        limits
        and study.options.lloq is None
        and not study.roles["lloq"]
        and not (study.results.mark == 1).any()
    ):
        # The study has no limit of its own; any will do that is under all those to come.
        study = replace(
            study, options=replace(study.options, lloq=lowest, lloq_scale="log"), _classified={}
        )
    simulator = Simulator(model, study, **options)
    groups, space = simulator.plan.groups, simulator.engine.walker.program.parameters
    if clashes := set(swept.columns) & {*groups.by, *RESERVED_NAMES}:
        raise InputError(f"The results have their own column {clashes.pop()!r}. Rename the other.")
    require_memory(
        swept.height * groups.keys.height * 30,
        f"{swept.height:,} scenarios",
        "Sweep fewer at a time.",
    )
    parameters = space.table(
        {name: swept[name].to_numpy() for name in swept.columns if name not in limits}
    )
    parameters = np.broadcast_to(parameters, (swept.height, parameters.shape[1]))
    assays = _Assays(simulator, swept.select(limits))

    def scenario_histograms(numbers: range) -> Iterator[Histograms]:
        jobs = [Job(seed, parameters[i : i + 1].copy(), limits=assays.limits(i)) for i in numbers]
        with simulator.engine.explaining() as walker:
            chunks = run_spans(
                walker, [(job, 0, replicates) for job in jobs], threads, lambda chunk: chunk
            )
            for _ in jobs:
                own = Histograms([], groups.sizes)
                while own.replicates < replicates:
                    own.add(counts := next(chunks).counts)
                    progress(len(counts))
                yield own

    tables, at_once = [], max(_CELLS_AT_ONCE // int(groups.sizes.sum() + len(groups.sizes)), 1)
    for start in range(0, swept.height, at_once):
        numbers = range(start, min(start + at_once, swept.height))
        observed = np.concatenate([assays.observed(i) for i in numbers])
        tables.append(
            summarise(
                Histograms.side_by_side(list(scenario_histograms(numbers))), observed, statistics
            )
        )
    keys = (
        swept.with_row_index("scenario")
        .cast({"scenario": pl.Int64})
        .join(groups.keys, how="cross", maintain_order="left_right")
    )
    return keys.hstack(pl.concat(tables)).with_columns(seed=pl.lit(seed, pl.UInt64))


class _Assays:
    """The limits of each scenario, and what the data say of the results under them."""

    def __init__(self, simulator: Simulator, swept: pl.DataFrame) -> None:
        self.groups = simulator.plan.groups
        self.swept = swept.to_numpy()
        counted = simulator.plan.counted
        self.own, self.group = counted["limit"].to_numpy(), counted["group"].to_numpy()
        study = simulator.engine.binding.study
        analytes = Analytes.of(study.table, list(self.groups.analytes) or study.analyte_columns())
        labels = np.array(analytes.labels)[analytes.of_record[counted["row"].to_numpy()]]
        self.applies = []
        for name in swept.columns:
            analyte = name[5:-1]
            self.applies.append(
                labels == label(analyte) if analyte else np.ones(len(labels), dtype=bool)
            )
            if not self.applies[-1].any():
                raise InputError(
                    f"{name} names no analyte. The study has: {listing(np.unique(labels))}."
                )
        self.least, self.most = result_intervals(counted)

    def limits(self, scenario: int) -> Floats | None:
        return np.select(self.applies, self.swept[scenario], self.own) if self.applies else None

    def observed(self, scenario: int) -> Floats:
        """Each group's BQL count, or NaN where the data do not determine it."""
        if self.groups.observed is None:
            return np.full(len(self.groups.sizes), np.nan)
        if (limits := self.limits(scenario)) is None:
            return self.groups.observed.astype(float)
        below = np.where(self.least >= limits, 0.0, np.where(self.most <= limits, 1.0, np.nan))
        return np.asarray(np.bincount(self.group, below), dtype=float)
