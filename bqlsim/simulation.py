"""Predictions and raw simulated values, for every sample record."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bqlsim.engine.binding import Binding
from bqlsim.engine.design import Observations
from bqlsim.engine.engine import Engine
from bqlsim.engine.runner import run_chunks, threads_to_use
from bqlsim.engine.walker import Job, Numerics
from bqlsim.model.model import Model
from bqlsim.quantities import replicates_to_use, seed_to_use
from bqlsim.study.study import Study

if TYPE_CHECKING:
    import pyarrow as pa


def engine_for_all_samples(model: Model, study: Study, numerics: Numerics) -> Engine:
    observed = Observations(np.flatnonzero(study.results.is_sample))
    return Engine(Binding(model, study), observed, numerics)


def predict(
    model: Model, study: Study, *, rtol: float | None = None, atol: float | None = None
) -> pl.DataFrame:
    """Each sample's typical prediction: row, id, time and pred."""
    engine = engine_for_all_samples(model, study, Numerics(rtol, atol))
    rows = engine.walker.rows
    identity = {"row": rows, "id": study.ids[rows], "time": study.events.time[rows]}
    return pl.DataFrame(identity | {"pred": engine.typical_values()})


def simulate(
    model: Model,
    study: Study,
    *,
    replicates: int = 100,
    seed: int | None = None,
    threads: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> "pa.RecordBatchReader":
    """Uncensored results as a stream of Arrow batches: replicate, row and y.

    Iterate over it, or call `read_all()`. The schema's metadata holds the seed.
    """
    import pyarrow as pa

    replicates = replicates_to_use(replicates)
    engine = engine_for_all_samples(model, study, Numerics(rtol, atol))
    threads = threads_to_use(threads)
    job = Job(seed_to_use(seed), engine.walker.program.parameters.default, values=True)
    fields = {"replicate": pa.int64(), "row": pa.int64(), "y": pa.float64()}
    schema, rows = pa.schema(fields, metadata={"seed": str(job.seed)}), engine.walker.rows

    def batches() -> Iterator["pa.RecordBatch"]:
        with engine.explaining() as walker:
            for chunk in run_chunks(walker, job, replicates, threads):
                numbers = chunk.first + np.arange(len(chunk.counts))
                places = [numbers.repeat(len(rows)), np.tile(rows, len(numbers))]
                yield pa.record_batch([*places, chunk.values.ravel()], schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())
