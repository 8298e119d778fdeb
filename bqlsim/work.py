"""A check's replicates as batches of a fixed size, made here or by an executor's workers."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import lru_cache

from bqlsim.engine.runner import in_order, run_spans
from bqlsim.engine.walker import Chunk, Job, Walker
from bqlsim.stats.reducer import Reducer
from bqlsim.stats.reference import Batch, joined
from bqlsim_kernels.layout import WIDTH

_RECORDS_PER_BATCH = 2**26  # under a second's work, for a closed form
_ODE_COST = 32
_BYTES_PER_BATCH = 2**20
_MOST_UNDER_WAY = 512  # batches, on an executor


@dataclass(frozen=True)
class Work:
    walker: Walker
    job: Job
    reducer: Reducer

    @property
    def batch_size(self) -> int:
        """Depends on the inputs alone, so that a resumed run stores the very same files."""
        cost = len(self.walker.design.records) * (
            1 if self.walker.program.structure.is_exact else _ODE_COST
        )
        size = min(max(_RECORDS_PER_BATCH // cost, 256), _BYTES_PER_BATCH // self.reducer.columns)
        return WIDTH * max(size // WIDTH, 1)

    def batches(
        self,
        spans: list[tuple[int, int]],
        threads: int,
        executor: Executor | None,
        progress: Callable[[int], object],
    ) -> Iterator[Batch]:
        """One for each span of replicates, in order."""
        if executor is not None:
            tasks = ((packed, *span) for packed in [pickle.dumps(self)] for span in spans)
            for batch in in_order(executor, _in_worker, tasks, _MOST_UNDER_WAY):
                progress(len(batch))
                yield batch
            return
        sizes, left = (stop - first for first, stop in spans), 0
        pieces: list[Batch] = []
        for piece in run_spans(
            self.walker, [(self.job, *span) for span in spans], threads, self._reduce
        ):
            progress(len(piece))
            pieces = [*pieces, piece] if len(pieces) < 64 else [joined(pieces), piece]
            if (left := (left or next(sizes)) - len(piece)) == 0:
                yield joined(pieces)
                pieces = []

    def _reduce(self, chunk: Chunk) -> Batch:
        measures = {"below": self.reducer.compact(chunk.counts)}
        measures |= {"failed": self.reducer.compact(chunk.failed)} if self.job.tolerant else {}
        measures |= self.reducer.beyond_counts(chunk.values) if self.job.values else {}
        return Batch(measures, chunk.tallies, chunk.solver)


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Work:
    work: Work = pickle.loads(packed)
    return work


def _in_worker(packed: bytes, first: int, stop: int) -> Batch:
    """A task carries all that it needs, so workers share no files."""
    (batch,) = _unpacked(packed).batches([(first, stop)], 1, None, lambda _: None)
    return batch
