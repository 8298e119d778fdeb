"""Which samples a check counts, and in which groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bqlsim.arrays import Flags, Floats
from bqlsim.errors import InputError
from bqlsim.stats.groups import Groups, Names, as_names, number_rows
from bqlsim.stats.summary import SUMMARY_COLUMNS
from bqlsim.study.classification import EVALUABLE, Classified
from bqlsim.study.study import Study

MOST_GROUPS = 100_000


@dataclass(frozen=True)
class Plan:
    samples: pl.DataFrame  # the study's, with `group`: null where the sample is not counted
    groups: Groups
    totals: dict[str, int]
    notes: tuple[str, ...]

    @property
    def counted(self) -> pl.DataFrame:
        return self.samples.filter(pl.col("group").is_not_null())


class _Selection:
    """The samples still counted, with an account of those left out."""

    def __init__(self, study: Study, samples: pl.DataFrame) -> None:
        self.source, self.reasons = study.table.source, samples["reason"].clone()
        self.counted = samples["status"].is_in(EVALUABLE).to_numpy()
        self.is_below = (samples["status"] == "below").to_numpy()
        self.notes: list[str] = []

    def leave_out(self, which: Flags, where: str) -> None:
        if (left := self.counted & which).any():
            bql = (left & self.is_below).sum()
            self.notes.append(f"Left out: {left.sum():,} samples {where} ({bql:,} BQL).")
            self.reasons = self.reasons.scatter(np.flatnonzero(left), f"not counted: {where}")
        self.counted = self.counted & ~which
        if not self.counted.any():
            raise InputError(f"{self.source} has no sample to count. {' '.join(self.notes)}")


def make_plan(
    study: Study,
    classified: Classified,
    analytes: list[str],
    predose: bool,
    bins: Sequence[float] | None,
    by: Names,
) -> Plan:
    """`analytes` are columns that may tell analytes apart; `predose` counts early samples."""
    samples, events = classified.samples, study.events
    rows, time, selection = (
        samples["row"].to_numpy(),
        samples["time"].to_numpy(),
        _Selection(study, samples),
    )
    undosed = events.count_so_far(events.is_dose)[rows] == 0
    selection.leave_out(undosed & (not predose), "before the subject's first dose")
    edges = (
        np.array([time[selection.counted].min(), time[selection.counted].max()])
        if bins is None
        else _edges(bins)
    )
    selection.leave_out((time < edges[0]) | (time > edges[-1]), "outside the bins")
    counted = selection.counted

    records = study.records[rows[counted]]
    analytes = [name for name in analytes if records[name].n_unique() > 1]
    names = [study.table.require(name, "to group by") for name in as_names(by)]
    names = as_names([name for name in analytes if name not in names] + names)
    if clashes := set(names) & set(SUMMARY_COLUMNS):
        raise InputError(f"The summary has its own column {clashes.pop()!r}. Rename the study's.")
    index = np.minimum(np.searchsorted(edges, time[counted], side="right"), len(edges) - 1)
    bounds = [pl.Series("bin_start", edges[index - 1]), pl.Series("bin_end", edges[index])]
    keys, numbers = number_rows(pl.DataFrame([*(records[name] for name in names), *bounds]))
    if keys.height > MOST_GROUPS:
        raise InputError(f"That makes {keys.height:,} groups; the limit is {MOST_GROUPS:,}.")

    is_planned = (samples["status"] == "planned").any()
    observed = (
        None if is_planned else np.bincount(numbers, selection.is_below[counted]).astype(np.int64)
    )
    group = pl.repeat(None, len(rows), dtype=pl.Int64, eager=True).scatter(
        np.flatnonzero(counted), numbers
    )
    samples = samples.with_columns(group=group, reason=selection.reasons)
    notes = (*study.notes, *classified.notes, *selection.notes, *_mixed_limits(samples))
    return Plan(
        samples,
        Groups(keys, tuple(analytes), np.bincount(numbers), observed),
        study.totals(samples),
        notes,
    )


def _mixed_limits(samples: pl.DataFrame) -> list[str]:
    limits = samples.drop_nulls("group").group_by("group").agg(pl.n_unique("limit"))["limit"]
    note = f"The limit changes within {(limits > 1).sum():,} groups, so their rates mix assays."
    return [note] if (limits > 1).any() else []


def _edges(bins: Sequence[float]) -> Floats:
    try:
        edges = np.array(bins, dtype=np.float64)
    except (TypeError, ValueError):
        edges = np.array([])
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise InputError(f"bins={bins!r} must be two or more edges in increasing order.")
    return edges
