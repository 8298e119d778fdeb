"""Runs the compiled walk over a design. Holds arrays only, so it can go to another process."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bqlsim.arrays import Floats, Integers
from bqlsim.engine.design import Design
from bqlsim.engine.program import Program
from bqlsim.engine.structure import ADAPTIVE, EXPLICIT
from bqlsim.errors import InputError
from bqlsim_kernels import layout

DEFAULT_RTOL = 1e-6
_PEAK_SHARE = 3e-4  # the default atol, in units of rtol times the compartment's peak

_NO_TALLIES, _NO_VALUES = np.zeros(0, dtype=np.int64), np.zeros((0, 0, layout.WIDTH))
_NOT_GIVEN, _NO_INTERRUPTION = np.zeros((0, 0, 0), dtype=np.float32), np.zeros(1, dtype=np.int32)


@dataclass(frozen=True)
class Numerics:
    """Tolerances for equations that have no exact solution. None takes the default."""

    rtol: float | None = None
    atol: float | None = None
    solver: str | None = None  # tests can insist on one

    def __post_init__(self) -> None:
        for name, least, most in (("rtol", 1e-13, 1.0), ("atol", 1e-300, 1e300)):
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Real) and least <= float(value) <= most
            ):
                raise InputError(f"{name}={value!r} must be a number from {least:g} to {most:g}.")


@dataclass(frozen=True)
class Job:
    """What all chunks of a run share. Replicate m takes row m modulo a table's length."""

    seed: int
    parameters: Floats
    tallies: bool = False
    values: bool = False
    tolerant: bool = False  # count failed samples, and go on
    # Subjects x rows x normals, in place of those drawn for subjects and then for occasions.
    given: NDArray[np.float32] = field(default_factory=lambda: _NOT_GIVEN)
    limits: Floats | None = None  # for the observed records, in place of their own


@dataclass(frozen=True)
class Chunk:
    """Consecutive replicates."""

    first: int
    counts: NDArray[np.int32]  # replicates x groups
    failed: NDArray[np.int32]  # likewise, if the job is tolerant
    tallies: Integers  # per observed record, in how many of these replicates it was BQL
    tiles: Floats  # tiles x observed records x lanes, if values were asked for
    solver: str

    @property
    def values(self) -> Floats:
        """Replicates x observed records."""
        tiles, records, lanes = self.tiles.shape
        return self.tiles.transpose(0, 2, 1).reshape(tiles * lanes, records)[: len(self.counts)]


class LaneFailure(Exception):
    """Its arguments are the failed lane's column of the frame, and the record that it was at."""


class Walker:
    def __init__(
        self, program: Program, design: Design, rows: Integers, numerics: Numerics
    ) -> None:
        """`rows` are the observed records."""
        self.program, self.design, self.rows, self.numerics = program, design, rows, numerics
        self.groups = int(design.records["group"][rows].max(initial=-1)) + 1
        self.seconds_per_tile: float | None = None  # as last measured
        self._compiled: tuple[Any, bytes, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Walker, (self.program, self.design, self.rows, self.numerics)

    def typical_values(self) -> Floats:
        """`y` with every random term at zero, at the observed records."""
        space = self.program.parameters
        job = Job(0, space.without_variability(space.default), values=True)
        return np.array(self.run(job, 0, 1).values[0])

    def compile(self) -> tuple[Any, bytes, int]:
        """The walk, the description of the model for it, and the frame's rows."""
        if self._compiled is None:
            from bqlsim_kernels.walk import walk

            machine, row = self.program.machine(self.design), len(self.program.constants)
            rtol, atol = self.numerics.rtol or DEFAULT_RTOL, self.numerics.atol
            machine["rtol"], machine["atol"] = rtol, atol or 1e-290
            machine["peak_share"] = 0 if atol else _PEAK_SHARE * rtol
            machine["groups"] = self.groups
            for name, size in {
                "counters": 2 * self.groups,
                "series": self.design.most_series * layout.SERIES_ROWS,
                "scratch": self.program.scratch_rows,
                "stops": (layout.MOST_AHEAD + 1) * (layout.STOP_ROWS + machine["states"].item()),
                "infusions": layout.MAX_INFUSIONS * layout.INFUSION_ROWS,
            }.items():
                machine[name], row = row, row + size
            self._compiled = walk(), machine.tobytes(), row
        return self._compiled

    def run(
        self,
        job: Job,
        first: int,
        replicates: int,
        interruption: NDArray[np.int32] = _NO_INTERRUPTION,
    ) -> Chunk:
        """Simulate replicates from number `first`. Safe to call from several threads."""
        walk, description, frame_rows = self.compile()
        design, machine = self.design, np.frombuffer(bytearray(description), layout.MACHINE)
        machine["seed"], machine["tolerant"] = job.seed - (job.seed >> 63 << 64), job.tolerant
        records = design.records
        if job.limits is not None:
            records = records.copy()
            records["lower"][self.rows] = job.limits
        memory = np.empty((frame_rows + 1) * layout.WIDTH)  # most is spare, and never touched
        counts = np.empty((replicates, self.groups * (1 + job.tolerant)), dtype=np.int32)
        tallies = np.zeros(len(self.rows), dtype=np.int64) if job.tallies else _NO_TALLIES
        shape = (-(-replicates // layout.WIDTH), len(self.rows), layout.WIDTH)
        tiles = np.empty(shape) if job.values else _NO_VALUES
        finished = walk(
            *(machine, memory, interruption, self.program.constants, job.parameters, job.given),
            *(design.starts, records, design.data, design.occasions, self.program.occasion_sizes),
            *(first, replicates, counts, tallies, tiles),
        )
        if finished < replicates and not interruption[0]:
            skipped = -memory.ctypes.data % layout.ALIGNMENT // 8
            frame = memory[skipped:][: len(self.program.constants) * layout.WIDTH].reshape(
                -1, layout.WIDTH
            )
            raise LaneFailure(
                frame[:, np.flatnonzero(frame[layout.FAULT])[0]].copy(),
                int(machine["failed_record"][0]),
            )
        solver = self.program.structure.solver
        solver = EXPLICIT if solver == ADAPTIVE and not machine["stiff_steps"][0] else solver
        return Chunk(
            first, counts[:, : self.groups], counts[:, self.groups :], tallies, tiles, solver
        )
