"""A check prepared once, for programs that want counts often."""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bqlsim.analysis.options import OWNERS
from bqlsim.analysis.planning import prepare
from bqlsim.base.arrays import Floats, Integers
from bqlsim.base.keywords import pick, takes
from bqlsim.base.validation import (
    replicates_to_use,
    require_memory,
    seed_to_use,
    switch,
    threads_to_use,
)
from bqlsim.engine.calibration import nearby, required, run_accuracy
from bqlsim.engine.job import Job, StepControl, Tolerances
from bqlsim.engine.screen_pilot import choose_screen
from bqlsim.engine.screening import DisagreementError
from bqlsim.model.model import Model
from bqlsim.plan.options import Grouping
from bqlsim.study.study import Study
from bqlsim.tables.names import as_written

_OF_COUNTS = dict.fromkeys(
    ("replicates", "seed", "threads", "parameters", "screen"), "Simulator.counts"
)


class Simulator:
    """Simulates BQL counts in the groups of a check. It takes `check`'s options for grouping."""

    @takes(Grouping, Tolerances, elsewhere=OWNERS | _OF_COUNTS)
    def __init__(self, model: Model, study: Study, **options: Any) -> None:
        plan, self._engine = prepare(
            model, study, pick(Grouping, options), pick(Tolerances, options)
        )
        self._controls: dict[bytes, StepControl] = {}  # by the values that each pilot had
        # Kept pickled: Polars is not safe after a fork, and counts need none of it.
        self._groups = pickle.dumps(plan.groups.keys.with_columns(n=plan.groups.sizes))

    @property
    def groups(self) -> pl.DataFrame:
        """What each column of `counts` is: the `by` columns, the bin and its sample size."""
        return as_written(pickle.loads(self._groups))

    @takes(elsewhere=OWNERS)
    def counts(
        self,
        replicates: int = 1000,
        seed: int | None = None,
        threads: int | None = None,
        parameters: Mapping[str, float] | None = None,
        screen: bool = True,
    ) -> Integers:
        """BQL counts, replicates x groups. `parameters` replaces values for this call only."""
        engine, replicates = self._engine, replicates_to_use(replicates)
        require_memory(replicates * engine.groups, "The counts", "Use check(..., out=).")
        threads, vector = threads_to_use(threads), engine.parameters.vector(parameters)
        job = Job(seed_to_use(seed), vector, self._control(vector, threads))
        if switch("screen", screen) and (
            chosen := choose_screen(engine, job, vector, replicates, threads)
        ):
            with suppress(DisagreementError):
                return self._counts(replace(job, screen=chosen), replicates, threads)
        return self._counts(job, replicates, threads)

    def _counts(self, job: Job, replicates: int, threads: int) -> Integers:
        counts = np.empty((replicates, self._engine.groups), dtype=np.int64)
        for chunk in self._engine.chunks(job, replicates, threads):
            counts[chunk.first : chunk.first + len(chunk.counts)] = chunk.counts
        return counts

    def _control(self, vector: Floats, threads: int) -> StepControl:
        engine = self._engine
        if engine.is_exact:
            return engine.tolerances.control()
        rounded = nearby(vector, engine.parameters.default)
        if (key := rounded.tobytes()) not in self._controls:
            self._controls[key] = required(run_accuracy(engine, rounded, threads))
        return self._controls[key]
