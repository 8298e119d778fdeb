"""Runs the compiled walk for one model on one study."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bqlsim.arrays import Floats, Integers
from bqlsim.engine.binding import Binding
from bqlsim.engine.design import Observations, build_design
from bqlsim.engine.failures import explain_failure
from bqlsim.engine.program import program_for
from bqlsim.engine.structure import ADAPTIVE, EXPLICIT
from bqlsim.errors import InputError
from bqlsim_kernels import layout

DEFAULT_RTOL = 1e-6
_PEAK_SHARE = 3e-4  # the default atol, in units of rtol times the compartment's peak

_NO_TALLIES, _NO_VALUES = np.zeros(0, dtype=np.int64), np.zeros((0, 0, layout.WIDTH))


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
    """What is the same for every chunk of a run."""

    seed: int
    parameters: Floats  # replicate m takes row m modulo their number
    tallies: bool = False
    values: bool = False


@dataclass(frozen=True)
class Chunk:
    """Consecutive replicates."""

    first: int
    counts: NDArray[np.int32]  # replicates x groups
    tallies: Integers  # per observed record, in how many of these replicates it was BQL
    tiles: Floats  # tiles x observed records x lanes, if values were asked for

    @property
    def values(self) -> Floats:
        """Replicates x observed records."""
        tiles, records, lanes = self.tiles.shape
        return self.tiles.transpose(0, 2, 1).reshape(tiles * lanes, records)[: len(self.counts)]


class Engine:
    def __init__(self, binding: Binding, observed: Observations, numerics: Numerics) -> None:
        self.binding, self.observed, self.numerics = binding, observed, numerics
        self.program = program_for(binding.model, binding.switched, numerics.solver)
        self.design = build_design(self.program, binding, observed)
        self.groups = int(np.max(observed.group, initial=-1)) + 1
        self.seconds_per_tile: float | None = None  # as last measured
        self._machine: Any = None
        self._took_stiff_steps = False

    @property
    def solver(self) -> str:
        """The solver that has run so far."""
        chosen = self.program.structure.solver
        return EXPLICIT if chosen == ADAPTIVE and not self._took_stiff_steps else chosen

    def typical_values(self) -> Floats:
        """`y` with every random term at zero, at the observed records."""
        space = self.program.parameters
        job = Job(0, space.without_variability(space.default), values=True)
        return np.array(self.run(job, 0, 1, np.zeros(1, dtype=np.int32)).values[0])

    def compile(self) -> None:
        """Load the machine code, compiling whatever is not cached."""
        from bqlsim_kernels.walk import walk

        if self._machine is not None:
            return
        machine = self.program.machine(bool(self.design.records["steady_state"].any()))
        rtol, atol = self.numerics.rtol or DEFAULT_RTOL, self.numerics.atol
        machine["rtol"], machine["atol"] = rtol, atol or 1e-290
        machine["peak_share"] = 0 if atol else _PEAK_SHARE * rtol
        row = len(self.program.constants)
        for name, size in {
            "counters": self.groups,
            "series": self.design.most_series * layout.SERIES_ROWS,
            "scratch": self.program.scratch_rows,
            "infusions": layout.MAX_INFUSIONS * layout.INFUSION_ROWS,
        }.items():
            machine[name], row = row, row + size
        machine["groups"] = self.groups
        self._walk, self._frame_rows, self._machine = walk(), row, machine

    def run(self, job: Job, first: int, replicates: int, interruption: NDArray[np.int32]) -> Chunk:
        """Simulate replicates from number `first`. Safe to call from several threads."""
        self.compile()
        machine, design, observed = self._machine.copy(), self.design, len(self.observed.rows)
        machine["seed"] = job.seed - (job.seed >> 63 << 64)
        machine["interruption"] = interruption.ctypes.data
        frame = _aligned_rows(self._frame_rows)
        tiles = -(-replicates // layout.WIDTH)
        chunk = Chunk(
            first,
            np.empty((replicates, self.groups), dtype=np.int32),
            np.zeros(observed, dtype=np.int64) if job.tallies else _NO_TALLIES,
            np.empty((tiles, observed, layout.WIDTH)) if job.values else _NO_VALUES,
        )
        finished = self._walk(
            *(machine, frame, self.program.constants, job.parameters),
            *(design.starts, design.records, design.data),
            *(design.occasions, self.program.occasion_sizes),
            *(first, replicates, chunk.counts, chunk.tallies, chunk.tiles),
        )
        if finished < replicates and not interruption[0]:
            record = int(machine["failed_record"][0])
            raise explain_failure(self.program, self.binding, frame, record)
        self._took_stiff_steps |= bool(machine["stiff_steps"][0])
        return chunk


def _aligned_rows(rows: int) -> Floats:
    """Rows on cache-line boundaries. Most are room to spare, whose pages are never touched."""
    memory = np.empty(rows * layout.WIDTH + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + rows * layout.WIDTH].reshape(rows, layout.WIDTH)
