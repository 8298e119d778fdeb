"""The normals behind each subject's effects in a conditional check."""

from typing import Any

import numpy as np
import polars as pl

from bqlsim.arrays import Floats
from bqlsim.conditional.sampler import Particles, Quality, Sampler
from bqlsim.conditional.supplied import supplied_normals
from bqlsim.engine.binding import Binding
from bqlsim.engine.design import Observations
from bqlsim.engine.engine import Engine
from bqlsim.engine.runner import run_spans
from bqlsim.engine.walker import Chunk, Job
from bqlsim.errors import InputError, SimulationError, listing
from bqlsim.quantities import require_memory
from bqlsim.simulator import Simulator
from bqlsim.study.classification import EVALUABLE
from bqlsim_kernels.layout import WIDTH

_RECORDS_PER_MOVE = 4_000_000
_FEWEST_DRAWS, _MOST_DRAWS = 1024, 32_768
_FEWEST_EFFECTIVE = 100


def conditional_normals(
    simulator: Simulator, source: Any, seed: int, threads: int
) -> tuple[Particles, int | None, str]:
    """Subjects x draws x normals; how many of the draws are in effect distinct; and a note."""
    binding, walker = simulator.engine.binding, simulator.engine.walker
    program = walker.program
    if source is not True:
        blocks = [block for block in program.blocks if block.level == "subject"]
        if not blocks:
            raise InputError(f"{binding.model.source} has no between-subject effects to fix.")
        given = supplied_normals(binding, source, blocks)[:, None, : program.subject_normals]
        note = "Between-subject effects are fixed at the supplied estimates. Others are drawn."
        return np.ascontiguousarray(given, dtype=np.float32), None, note

    subjects = len(walker.design.starts) - 1
    dimensions = program.subject_normals + int(program.occasion_sizes.sum()) * (
        int(walker.design.occasions.max(initial=-1)) + 1
    )
    if simulator.plan.groups.observed is None or not dimensions:
        raise InputError("A conditional check needs observed results, and effects to condition.")
    draws = _RECORDS_PER_MOVE // (
        len(walker.design.records) * (1 if program.structure.is_exact else 8)
    )
    draws = int(np.clip(draws, _FEWEST_DRAWS, _MOST_DRAWS)) // WIDTH * WIDTH
    require_memory(
        subjects * draws * (4 * dimensions + 6),
        "The conditional sampler",
        "Supply individual estimates.",
    )
    sampler = Sampler(_Likelihood(simulator, threads), (subjects, draws, dimensions), seed)
    quality = sampler.run()
    return sampler.particles, int(np.median(quality.effective)), _judged(quality, binding, draws)


def _judged(quality: Quality, binding: Binding, draws: int) -> str:
    ids = binding.study.ids[binding.study.events.starts[:-1]]
    if quality.impossible.any():
        raise SimulationError(
            f"The model cannot produce the results of ID {listing(ids.filter(quality.impossible))} "
            "with any effects, so there is nothing to condition on. Check their records."
        )
    if (poor := quality.effective < _FEWEST_EFFECTIVE).any():
        raise SimulationError(
            f"The sampler did not converge for ID {listing(ids.filter(poor))}. Exclude them, or "
            "supply individual estimates."
        )
    return (
        f"Effects were drawn given each subject's data: {draws:,} draws a subject, with an "
        f"effective number of {np.median(quality.effective):,.0f} in the median and "
        f"{quality.effective.min():,.0f} at worst (ID {ids[int(quality.effective.argmin())]}); "
        f"acceptance {np.median(quality.acceptance):.0%}."
    )


class _Likelihood:
    """Of all of a subject's evaluable results, within the bins or not."""

    def __init__(self, simulator: Simulator, threads: int) -> None:
        status, binding = pl.col("status"), simulator.engine.binding
        samples = simulator.plan.samples.filter(
            status.is_in(EVALUABLE), ~pl.col("reason").str.contains("first dose")
        )
        rows, records = samples["row"].to_numpy(), len(binding.table)
        observed = samples.select(
            bound=pl.when(status == "below")
            .then("limit")
            .when(status == "above")
            .then("upper_limit")
            .otherwise("value"),
            side=(status == "below").cast(pl.Int64) - (status == "above"),
        )
        columns = {cells.name: np.zeros(records) for cells in observed}
        for name, column in columns.items():
            column[rows] = observed[name].to_numpy()
        binding.table.refuse(
            np.isnan(columns["bound"]), None, "a conditional check needs this sample's value."
        )
        with_results = Binding(binding.model, binding.study, columns)
        self.engine = Engine(
            with_results, Observations(rows), simulator.engine.walker.numerics, likelihood=True
        )
        self.subjects, self.starts = np.unique(samples["subject"].to_numpy(), return_index=True)
        self.threads = threads

    def __call__(self, particles: Particles) -> Floats:
        def per_subject(chunk: Chunk) -> Floats:
            with np.errstate(invalid="ignore"):
                return np.add.reduceat(chunk.tiles, self.starts, axis=1)

        fit: Floats = np.zeros(particles.shape[:2])
        parameters = self.engine.walker.program.parameters.default
        job = Job(0, parameters, values=True, tolerant=True, given=np.ascontiguousarray(particles))
        with self.engine.explaining() as walker:
            tiles = np.concatenate(
                list(run_spans(walker, [(job, 0, fit.shape[1])], self.threads, per_subject))
            )
        # Effects with which the model cannot be simulated did not produce the data.
        fit[self.subjects] = np.nan_to_num(
            tiles.transpose(1, 0, 2).reshape(len(self.subjects), -1), nan=-np.inf, neginf=-np.inf
        )
        return fit
