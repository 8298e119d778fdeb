"""A check prepared once, for programs that want counts often."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bqlsim.arrays import Flags, Integers
from bqlsim.engine.binding import Binding
from bqlsim.engine.design import Observations
from bqlsim.engine.engine import Deferred, Engine
from bqlsim.engine.runner import run_chunks, threads_to_use
from bqlsim.engine.ties import order_matters
from bqlsim.engine.traits import analyte_columns, has_baseline
from bqlsim.engine.walker import Job, Numerics
from bqlsim.errors import InputError
from bqlsim.model.model import Model
from bqlsim.plan.options import Grouping
from bqlsim.plan.plan import Plan, make_plan
from bqlsim.quantities import replicates_to_use, require_memory, seed_to_use
from bqlsim.study.study import Study


class Simulator:
    """Simulates BQL counts in the groups of a check. It takes `check`'s options for grouping."""

    def __init__(
        self,
        model: Model,
        study: Study,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        **options: Any,
    ) -> None:
        if not (isinstance(model, Model) and isinstance(study, Study)):
            raise InputError("Give a model and a study, from load_model and load_study.")
        grouping, numerics = Grouping(**options), Numerics(rtol, atol)
        study = study.excluding(grouping.exclude)
        binding = Binding(model, study)
        branched_on = analyte_columns(binding)
        classified = study.classified(model.scale, branched_on)
        if grouping.predose is None:
            grouping = replace(
                grouping, predose=has_baseline(binding, *classified.samples.select("row", "limit"))
            )

        def after_dose(rows: Integers) -> Flags:
            tied = Engine(binding, Observations(rows), numerics)
            return order_matters(tied) & (study.options.ties != "sample_first")

        self._plan = Deferred(
            make_plan(study, classified, study.analyte_columns(branched_on), grouping, after_dose)
        )
        counted = self.plan.counted
        observed = Observations(*(counted[name].to_numpy() for name in ("row", "limit", "group")))
        self.engine = Engine(binding, observed, numerics)

    @property
    def plan(self) -> Plan:
        return self._plan.get()

    @property
    def groups(self) -> pl.DataFrame:
        """What each column of `counts` is: the `by` columns, the bin and its sample size."""
        groups = self.plan.groups
        return groups.keys.with_columns(n=groups.sizes)

    def counts(
        self,
        replicates: int = 1000,
        seed: int | None = None,
        threads: int | None = None,
        parameters: Mapping[str, float] | None = None,
    ) -> Integers:
        """BQL counts, replicates x groups. `parameters` replaces values for this call only."""
        replicates, threads = replicates_to_use(replicates), threads_to_use(threads)
        with self.engine.explaining() as walker:
            require_memory(replicates * walker.groups, "The counts", "Use check(..., out=).")
            job = Job(seed_to_use(seed), walker.program.parameters.table(parameters))
            counts = np.empty((replicates, walker.groups), dtype=np.int64)
            for chunk in run_chunks(walker, job, replicates, threads):
                counts[chunk.first : chunk.first + len(chunk.counts)] = chunk.counts
        return counts
