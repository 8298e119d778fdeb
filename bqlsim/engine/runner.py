"""Splits a run into chunks and spreads them over threads."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

from bqlsim.engine.walker import Chunk, Job, Walker
from bqlsim.quantities import whole_number
from bqlsim_kernels.layout import WIDTH

MOST_THREADS = 1024

_CHUNK_SECONDS = 0.05  # keeps progress and Ctrl-C responsive
_CHUNK_BYTES = 2**19  # so that simulated values stay in the cache, or fill just one tile

Reduced = TypeVar("Reduced")
Span = tuple[Job, int, int]  # replicates from one number up to another


def threads_to_use(threads: int | None) -> int:
    if threads is not None:
        return whole_number("threads", threads, 1, MOST_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_chunks(walker: Walker, job: Job, replicates: int, threads: int) -> Iterator[Chunk]:
    """A run's chunks, in order. A short run stays in this thread, where it starts at once."""
    tiles = math.ceil(replicates / WIDTH)
    seconds = (walker.seconds_per_tile or math.inf) * tiles
    is_small = not job.values and seconds < (_CHUNK_SECONDS if threads == 1 else 1e-3)
    if is_small:
        return iter([walker.run(job, 0, replicates)])
    return run_spans(walker, [(job, 0, replicates)], threads, lambda chunk: chunk)


def run_spans(
    walker: Walker, spans: list[Span], threads: int, reduce: Callable[[Chunk], Reduced]
) -> Iterator[Reduced]:
    """Each chunk in order, reduced by the thread that made it. No chunk crosses two spans."""
    walker.compile()
    interruption = np.zeros(1, dtype=np.int32)

    def timed(job: Job, first: int, replicates: int) -> Reduced:
        began = time.thread_time()
        chunk = walker.run(job, first, replicates, interruption)
        if interruption[0]:
            raise CancelledError
        walker.seconds_per_tile = max(time.thread_time() - began, 1e-6) / math.ceil(
            replicates / WIDTH
        )
        return reduce(chunk)

    # Kernels release the GIL, and this thread stays free to notice Ctrl-C.
    pool = ThreadPoolExecutor(threads, thread_name_prefix="bqlsim")
    try:
        yield from in_order(pool, timed, _split(walker, spans, threads), 2 * threads + 1)
    finally:
        interruption[0] = 1
        pool.shutdown(cancel_futures=True)


def in_order(
    executor: Executor, work: Callable[..., Reduced], tasks: Iterable[tuple[Any, ...]], most: int
) -> Iterator[Reduced]:
    """Like `executor.map`, but with at most `most` tasks under way, so memory stays bounded."""
    running: deque[Future[Reduced]] = deque()
    try:
        for task in tasks:
            running.append(executor.submit(work, *task))
            if len(running) >= most:
                yield _finished(running.popleft())
        while running:
            yield _finished(running.popleft())
    finally:
        for future in running:
            future.cancel()


def _finished(future: Future[Reduced]) -> Reduced:
    # Windows delivers Ctrl-C only between waits.
    while not (future.done() or wait([future], timeout=0.2).done):
        pass
    return future.result()


def _split(walker: Walker, spans: list[Span], threads: int) -> Iterator[tuple[Job, int, int]]:
    left = sum(stop - first for _, first, stop in spans)
    for job, first, stop in spans:
        bytes_per_tile = WIDTH * (walker.groups + 8 * job.values * len(walker.rows) + 1)
        while first < stop:
            seconds = walker.seconds_per_tile or _CHUNK_SECONDS
            tiles = min(_CHUNK_SECONDS / seconds, _CHUNK_BYTES / bytes_per_tile)
            if threads > 1:  # ever smaller chunks, down to a millisecond, let all finish together
                tiles = min(tiles, max(left / WIDTH / (2 * threads), 1e-3 / seconds))
            replicates = min(WIDTH * math.ceil(tiles), stop - first)
            yield job, first, replicates
            first, left = first + replicates, left - replicates
