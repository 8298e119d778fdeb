"""The outcome of a check."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bqlsim.arrays import Counts, Integers
from bqlsim.stats.groups import Groups, Names
from bqlsim.stats.histograms import Histograms
from bqlsim.stats.ranks import QuantileMethod
from bqlsim.stats.summary import summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Observed BQL counts beside their reference distributions, as `check` returns them."""

    groups: Groups
    chunks: Iterable[Counts]  # re-iterable
    replicates: int
    seed: int
    level: float
    quantile_method: QuantileMethod
    solver: str
    bins_given: bool
    notes: tuple[str, ...]
    totals: dict[str, int]

    @property
    def counts(self) -> Integers:
        """Simulated BQL counts: replicates x the rows of `summary()`."""
        return np.concatenate(list(self.chunks), dtype=np.int64)

    def summary(self, by: Names = None, binned: bool = True) -> pl.DataFrame:
        """One row per stratum and bin. Fewer `by` columns, or `binned=False`, give a margin."""
        margin, seen = self.groups.margin(by, binned), self.groups.observed
        reference = Histograms(map(margin.pool, self.chunks), margin.pool(self.groups.sizes))
        observed = None if seen is None else margin.pool(seen)
        return margin.keys.hstack(summarise(reference, observed, self.level, self.quantile_method))

    def plot(self) -> "Figure":
        """The observed BQL fraction against its predictive range, a panel per stratum."""
        from bqlsim.output.figure import draw

        return draw(self)

    def __repr__(self) -> str:
        from bqlsim.output.text import describe

        return describe(self)
