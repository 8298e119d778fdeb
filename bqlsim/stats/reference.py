"""The replicates' measures, as a stream that can be read again and again."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bqlsim.arrays import Integers

BLOCK_CELLS = 2**19  # what the statistics hold of a stream at one time


@dataclass(frozen=True)
class Batch:
    """Consecutive replicates."""

    measures: dict[str, NDArray[Any]]  # replicates x columns: "below", and others if asked for
    tallies: Integers  # for each counted sample, in how many of them it was BQL
    solver: str = ""

    def __len__(self) -> int:
        return len(self.measures["below"])


def widest_solver(solvers: Iterable[str]) -> str:
    """Where some replicates needed the stiff method too, the run did."""
    return max(solvers, key=len)


def joined(batches: list[Batch]) -> Batch:
    measures = {
        name: np.concatenate([x.measures[name] for x in batches]) for name in batches[0].measures
    }
    return Batch(
        measures,
        np.sum([x.tallies for x in batches], axis=0),
        widest_solver(x.solver for x in batches),
    )


def batch_spans(replicates: int, batch_size: int) -> list[tuple[int, int]]:
    return [
        (first, min(first + batch_size, replicates)) for first in range(0, replicates, batch_size)
    ]


class Reference(ABC):
    replicates: int

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    def blocks(self, measure: str) -> Iterator[NDArray[Any]]:
        return evened(batch.measures[measure] for batch in self.batches())

    @cached_property
    def measures(self) -> tuple[str, ...]:
        return tuple(next(self.batches()).measures)

    @cached_property
    def tallies(self) -> Integers:
        return reduce(np.add, (batch.tallies for batch in self.batches()))

    @cached_property
    def solver(self) -> str:
        return widest_solver(batch.solver for batch in self.batches())


def evened(arrays: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """The same rows, in blocks that are neither too small to be quick nor too large to hold."""
    waiting: list[NDArray[Any]] = []
    cells = 0
    for array in arrays:
        rows = max(BLOCK_CELLS // max(array.shape[1], 1), 1)
        for start in range(0, len(array), rows):
            waiting.append(array[start : start + rows])
            cells += waiting[-1].size
            if cells >= BLOCK_CELLS // 2:
                yield np.concatenate(waiting)
                waiting, cells = [], 0
    if waiting:
        yield np.concatenate(waiting)


class MemoryReference(Reference):
    """Filled as a store's writer is, so that a check is the same with a folder or without."""

    def __init__(self) -> None:
        self.replicates = 0
        self._batches: list[Batch] = []

    def missing(self, replicates: int, batch_size: int) -> list[tuple[int, int]]:
        return batch_spans(replicates, batch_size)

    def add(self, first: int, batch: Batch) -> None:
        self._batches.append(batch)
        self.replicates = first + len(batch)

    def finished(self) -> Self:
        return self

    def batches(self) -> Iterator[Batch]:
        return iter(self._batches)


class FailuresAsBql(Reference):
    """Another reference, with its failed samples counted as BQL."""

    def __init__(self, inner: Reference) -> None:
        self.replicates, self._inner = inner.replicates, inner

    def batches(self) -> Iterator[Batch]:
        for batch in self._inner.batches():
            counts = dict(batch.measures)
            failed = counts.pop("failed")
            yield replace(batch, measures={name: own + failed for name, own in counts.items()})
