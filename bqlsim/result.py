"""The outcome of a check."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bqlsim.arrays import Counts, Integers
from bqlsim.errors import InputError
from bqlsim.provenance import Provenance
from bqlsim.quantities import require_memory
from bqlsim.stats import verdict
from bqlsim.stats.global_test import GlobalTest
from bqlsim.stats.groups import Groups, Margin, Names
from bqlsim.stats.histograms import Histograms
from bqlsim.stats.monte_carlo import proportion_interval
from bqlsim.stats.options import Statistics
from bqlsim.stats.patterns import PATTERNS
from bqlsim.stats.ranges import ranges
from bqlsim.stats.reducer import Reducer
from bqlsim.stats.reference import FailuresAsBql, Reference
from bqlsim.stats.summary import bounded, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Observed BQL results beside their reference distributions, as `check` returns them."""

    groups: Groups
    sample_table: pl.DataFrame
    statistics: Statistics
    provenance: Provenance
    reference: Reference
    fingerprint: str  # of all that the replicates depend on
    _tables: dict[Any, pl.DataFrame] = field(default_factory=dict, init=False)

    @property
    def replicates(self) -> int:
        return self.reference.replicates

    @property
    def seed(self) -> int | None:
        return self.provenance.seed

    @property
    def solver(self) -> str:
        return self.provenance.solver

    @property
    def notes(self) -> tuple[str, ...]:
        return self.provenance.notes

    @property
    def counts(self) -> Integers:
        """Simulated BQL counts: replicates x the rows of `summary()`."""
        remedy = "Read the stored chunks one at a time."
        require_memory(self.replicates * self.groups.keys.height, "The counts", remedy)
        return np.concatenate(list(self.reference.blocks("below")), dtype=np.int64)

    @cached_property
    def global_test(self) -> GlobalTest:
        return GlobalTest(
            self.groups, partial(self.reference.blocks, "below"), self.statistics.level
        )

    @cached_property
    def _failures_as_bql(self) -> "Result | None":
        has_failures = "failed" in self.reference.measures and any(
            map(np.any, self.reference.blocks("failed"))
        )
        return replace(self, reference=FailuresAsBql(self.reference)) if has_failures else None

    @property
    def _p_values(self) -> list[float]:
        """With failed samples counted each way, if there are any."""
        results = (
            filter(None, (self, self._failures_as_bql)) if self.groups.observed is not None else ()
        )
        return [p for result in results if (p := result.global_test.p_value) is not None]

    @property
    def p_value(self) -> float | None:
        """Over all groups and their margins. None for a planned design."""
        return max(self._p_values, default=None)

    @property
    def p_value_interval(self) -> tuple[float, float] | None:
        """Where the p-value of endless replicates lies, with 95% confidence."""
        ends = [end for p in self._p_values for end in proportion_interval(p, self._independent)]
        return (min(ends), max(ends)) if ends else None

    @property
    def rejected(self) -> bool | None:
        return None if self.p_value is None else self.p_value <= self.global_test.alpha

    @cached_property
    def verdict(self) -> str:
        return "\n".join(verdict.explain(self))

    @property
    def _independent(self) -> int:
        return min(self.provenance.distinct_draws or self.replicates, self.replicates)

    @cached_property
    def _counted(self) -> pl.DataFrame:
        return self.sample_table.drop_nulls("group")

    @cached_property
    def reducer(self) -> Reducer:
        return Reducer(self._counted, self.groups, self.statistics, self.provenance.scale)

    def summary(self, by: Names = None, binned: bool = True) -> pl.DataFrame:
        """One row per stratum and bin. Fewer `by` columns, or `binned=False`, give a margin."""
        return self._compare("below", self.groups.margin(by, binned), self.groups.observed)

    def above(self, by: Names = None, binned: bool = True) -> pl.DataFrame:
        """As `summary`, for results above their upper limit. The global test ignores them."""
        self._require("above", "an upper limit: a ULOQ column, or uloq=")
        is_above = (self._counted["status"] == "above").to_numpy()
        observed = None if self.groups.observed is None else self.reducer.count(is_above)
        return self._compare("above", self.groups.margin(by, binned), observed)

    def _compare(self, measure: str, margin: Margin, observed: Counts | None) -> pl.DataFrame:
        key = (measure, margin.binned, *margin.keys.columns)
        if key not in self._tables:
            reference = Histograms(
                map(margin.pool, self.reference.blocks(measure)), margin.pool(self.groups.sizes)
            )
            seen = None if observed is None else margin.pool(observed)
            band = self.global_test.band(margin, reference, seen) if measure == "below" else None
            self._tables[key] = margin.keys.hstack(
                summarise(reference, seen, self.statistics, self._independent, band)
            )
            if other := self._failures_as_bql:
                self._tables[key] = bounded(
                    self._tables[key], other._compare(measure, margin, observed)
                )
        return self._tables[key].clone()

    def failures(self) -> pl.DataFrame:
        """The replicates in which simulations failed, with how many samples that cost each."""
        self._require("failed", 'check(..., on_failure="report")')
        first, found = 0, []
        for block in self.reference.blocks("failed"):
            (rows,) = np.nonzero(lost := block.sum(axis=1, dtype=np.int64))
            found.append(pl.DataFrame({"replicate": first + rows, "samples": lost[rows]}))
            first += len(block)
        return pl.concat(found)

    def drivers(self) -> pl.DataFrame:
        """The groups and margins behind a rejection, the most extreme first."""
        return verdict.drivers(self)

    def samples(self) -> pl.DataFrame:
        """Each sample's status and its probability of being BQL, which is null if not counted."""
        at = np.flatnonzero(self.sample_table["group"].is_not_null())
        probability = pl.repeat(None, self.sample_table.height, dtype=pl.Float64, eager=True)
        samples = self.sample_table.with_columns(
            probability=probability.scatter(at, self.reference.tallies / self.replicates)
        )
        return samples.with_columns(surprising=verdict.surprising(samples, self.replicates))

    def quantiles(self) -> pl.DataFrame:
        """Concentration percentiles. `observed` is null where censoring leaves only an interval."""
        self._require("quantiles", "check(..., quantiles=[0.05, 0.5, 0.95])")
        percentiles = self.reducer.percentiles
        assert percentiles
        keys = self.groups.keys.with_columns(n=percentiles.sizes)
        low, high = percentiles.observed(self._counted)
        table = self._ranges(
            "quantiles", keys, pl.Series("quantile", self.statistics.quantiles), low, high
        )
        return table.with_columns(
            pl.when(pl.col("n") > 0).then(pl.col("observed_min", "observed_max"))
        )

    def patterns(self) -> pl.DataFrame:
        """Subject-level patterns in each stratum; `n` counts its subjects."""
        self._require("patterns", "check(..., patterns=True)")
        patterns = self.reducer.patterns
        assert patterns
        keys = self.groups.margin(binned=False).keys.with_columns(n=patterns.subjects)
        (seen,) = patterns.of((self._counted["status"] == "below").to_numpy()[None])
        table = self._ranges("patterns", keys, pl.Series("pattern", PATTERNS), seen, seen)
        return table.drop("observed_min", "observed_max")

    def _ranges(
        self, measure: str, keys: pl.DataFrame, kinds: pl.Series, low: Any, high: Any
    ) -> pl.DataFrame:
        if measure not in self._tables:
            blocks = partial(self.reference.blocks, measure)
            self._tables[measure] = ranges(blocks, self.replicates, len(low), self.statistics)
        is_known = np.nan if self.groups.observed is None else 1.0
        ends = pl.DataFrame(
            {"observed_min": low * is_known, "observed_max": high * is_known}, nan_to_null=True
        )
        least, most = pl.col("observed_min"), pl.col("observed_max")
        misses = (most < pl.col("lower")) | (least > pl.col("upper"))
        hits = (least >= pl.col("lower")) & (most <= pl.col("upper"))
        table = keys.join(kinds.to_frame(), how="cross", maintain_order="left_right")
        table = (
            table.hstack(ends.select(observed=pl.when(least == most).then(least)))
            .hstack(ends)
            .hstack(self._tables[measure])
        )
        return table.with_columns(outside=pl.when(misses | hits).then(misses))

    def _require(self, measure: str, remedy: str) -> None:
        if measure not in self.reference.measures:
            raise InputError(f"This result has no reference for that. It needs {remedy}.")

    def plot(
        self,
        by: Names = None,
        *,
        ax: Any = None,
        compare: "Result | None" = None,
        equal_widths: bool = True,
    ) -> "Figure":
        """The check as a figure, with a facet per stratum.

        by: fewer columns pool the BQL rates, and leave out the concentrations.
        ax: Matplotlib axes to draw in: one, or one for each panel.
        compare: another result for the same groups, whose range is drawn as an outline.
        equal_widths: False draws the bins to scale.
        """
        from bqlsim.output.figure import draw

        return draw(self, by, ax, compare, equal_widths)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the tables, figure, report and reference, for `load_result` to open."""
        from bqlsim.store.writer import save

        save(self, Path(path), overwrite)

    def __repr__(self) -> str:
        from bqlsim.output.text import describe

        return describe(self)

    def _repr_html_(self) -> str:
        from bqlsim.output.report import notebook_html

        return notebook_html(self)
