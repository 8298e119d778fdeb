"""The BQL check, on replicates that another tool simulated."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bqlsim.errors import InputError
from bqlsim.foreign.replicates import Replicates
from bqlsim.plan.options import Grouping
from bqlsim.plan.plan import make_plan
from bqlsim.provenance import Provenance, digest
from bqlsim.result import Result
from bqlsim.stats.options import Statistics
from bqlsim.stats.reducer import Reducer
from bqlsim.stats.reference import Batch, MemoryReference, joined
from bqlsim.study.study import Study


def check_simulated(
    study: Study,
    simulated: Any,
    *,
    columns: Mapping[str, str] | None = None,
    scale: str | None = None,
    **options: Any,
) -> Result:
    """As `check`, with its options for grouping and statistics.

    simulated: a NONMEM table, a CSV, Parquet or Arrow file, or a table in memory.
    columns: its own names for id, time, dv, replicate and pred, such as {"dv": "Y"}.
    scale: "linear", "log" or "log10". None takes "log" if a limit is not positive.
    """
    if scale not in (None, "linear", "log", "log10"):
        raise InputError(f'scale={scale!r} must be "linear", "log" or "log10".')
    statistics, grouping = Statistics.take(options), Grouping(**options)
    if grouping.predose is None:
        grouping = replace(grouping, predose=not study.events.is_dose.any())
    study = study.excluding(grouping.exclude)
    plan = make_plan(
        study,
        study.classified(scale),
        study.analyte_columns(),
        grouping,
        lambda rows: np.full(len(rows), study.options.ties == "dose_first"),
    )
    scale = scale or ("log" if (plan.counted["limit"] <= 0).any() else "linear")
    replicates = Replicates(study, plan.counted, simulated, columns or {})
    first = next(blocks := iter(replicates))
    if statistics.prediction_corrected:
        plan = plan.with_predictions(replicates.predictions())
    reducer, reference = Reducer(plan.counted, plan.groups, statistics, scale), MemoryReference()
    pieces: list[Batch] = []
    for values in itertools.chain([first], blocks):
        below = values < reducer.limits
        measures = {"below": reducer.count(below), **reducer.beyond_counts(values)}
        pieces = [*pieces, Batch(measures, below.sum(axis=0))]
        pieces = pieces if len(pieces) < 32 else [joined(pieces)]
    reference.add(0, whole := joined(pieces))
    inputs = study.inputs | (
        {str(simulated): digest(Path(simulated))} if isinstance(simulated, str | Path) else {}
    )
    notes = (*plan.notes, *reducer.notes)
    provenance = Provenance(
        None,
        "another tool's",
        scale,
        plan.axis,
        plan.bins_given,
        plan.totals,
        notes,
        inputs,
        batch_size=len(whole),
    )
    parts: tuple[str | bytes, ...] = (
        plan.samples.write_csv(),
        plan.groups.keys.write_csv(),
        *(x.tobytes() for x in whole.measures.values()),
    )
    return Result(
        plan.groups,
        plan.samples,
        statistics,
        provenance,
        reference,
        digest("".join(map(digest, parts))),
    )
