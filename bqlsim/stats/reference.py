"""The replicates' measures, as a stream that can be read again and again."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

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
    failures: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.measures["below"])


class Reference(Protocol):
    @property
    def replicates(self) -> int: ...

    @property
    def tallies(self) -> Integers: ...

    @property
    def measures(self) -> tuple[str, ...]: ...

    def blocks(self, measure: str) -> Iterator[NDArray[Any]]: ...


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


@dataclass
class MemoryReference:
    replicates: int = 0
    tallies: Integers = field(default_factory=lambda: np.zeros((), dtype=np.int64))
    _arrays: dict[str, list[NDArray[Any]]] = field(default_factory=dict)

    def add(self, batch: Batch) -> None:
        self.replicates += len(batch)
        self.tallies = self.tallies + batch.tallies
        for name, array in batch.measures.items():
            self._arrays.setdefault(name, []).append(array)

    @property
    def measures(self) -> tuple[str, ...]:
        return tuple(self._arrays)

    def blocks(self, measure: str) -> Iterator[NDArray[Any]]:
        return evened(self._arrays[measure])
