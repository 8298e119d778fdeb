"""Splits a run into chunks and spreads them over threads."""

import math
import numbers
import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

from bqlsim.engine.engine import Chunk, Engine, Job
from bqlsim.errors import InputError
from bqlsim_kernels.layout import WIDTH

MOST_REPLICATES, MOST_THREADS = 2**32, 1024

_CHUNK_SECONDS = 0.05  # keeps progress and Ctrl-C responsive
_CHUNK_BYTES = 2**19  # so that simulated values stay in the cache, or fill just one tile

Reduced = TypeVar("Reduced")


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, numbers.Real) and least <= float(value) < math.inf:
        whole = int(math.floor(value))  # noqa: RUF046 (NumPy floors to a float)
        if whole == value and whole <= most and not isinstance(value, bool):
            return whole
    raise InputError(f"{name}={value!r} must be a whole number from {least} to {most:,}.")


def seed_to_use(seed: int | None) -> int:
    # A drawn seed stays below 2**53, so that R and spreadsheets hold it exactly.
    return secrets.randbits(53) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)


def threads_to_use(threads: int | None) -> int:
    if threads is not None:
        return whole_number("threads", threads, 1, MOST_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_chunks(engine: Engine, job: Job, first: int, stop: int, threads: int) -> Iterator[Chunk]:
    """The replicates from `first` up to `stop`, in order. How they are split changes nothing."""
    return run_reduced(engine, job, first, stop, threads, lambda chunk: chunk)


def run_reduced(
    engine: Engine,
    job: Job,
    first: int,
    stop: int,
    threads: int,
    reduce: Callable[[Chunk], Reduced],
) -> Iterator[Reduced]:
    """As `run_chunks`, with each chunk reduced by the thread that made it."""
    engine.compile()
    interruption = np.zeros(1, dtype=np.int32)

    def timed(start: int, replicates: int) -> Reduced:
        began = time.perf_counter()
        chunk = engine.run(job, start, replicates, interruption)
        if interruption[0]:
            raise CancelledError
        engine.seconds_per_tile = (time.perf_counter() - began) / math.ceil(replicates / WIDTH)
        return reduce(chunk)

    spans = _spans(engine, job, first, stop, threads)
    if threads == 1 and (engine.seconds_per_tile or math.inf) < _CHUNK_SECONDS:
        yield from (timed(*span) for span in spans)
        return
    # Kernels release the GIL, and this thread stays free to notice Ctrl-C.
    pool = ThreadPoolExecutor(threads, thread_name_prefix="bqlsim")
    try:
        yield from in_order(pool, timed, spans, 2 * threads)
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
    while not wait([future], timeout=0.2).done:  # Windows delivers Ctrl-C only between waits
        pass
    return future.result()


def _spans(
    engine: Engine, job: Job, first: int, stop: int, threads: int
) -> Iterator[tuple[int, int]]:
    bytes_per_tile = WIDTH * (4 * engine.groups + 8 * job.values * len(engine.observed.rows))
    while first < stop:
        seconds = engine.seconds_per_tile or _CHUNK_SECONDS
        tiles = min(_CHUNK_SECONDS / seconds, _CHUNK_BYTES / max(bytes_per_tile, 1))
        if threads > 1:  # ever smaller chunks, down to a millisecond, let all finish together
            tiles = min(tiles, max((stop - first) / WIDTH / (2 * threads), 1e-3 / seconds))
        replicates = min(WIDTH * math.ceil(tiles), stop - first)
        yield first, replicates
        first += replicates
