"""Which samples a check counts, and in which groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bqlsim.arrays import Floats
from bqlsim.errors import InputError
from bqlsim.stats.groups import Groups, Names, as_names, number_rows
from bqlsim.stats.summary import SUMMARY_COLUMNS
from bqlsim.study.statuses import EVALUABLE
from bqlsim.study.study import Study

MOST_GROUPS = 100_000


@dataclass(frozen=True)
class Plan:
    samples: pl.DataFrame  # the study's, with `group`: null where the sample is not counted
    groups: Groups
    notes: tuple[str, ...]

    @property
    def counted(self) -> pl.DataFrame:
        return self.samples.filter(pl.col("group").is_not_null())


def make_plan(
    study: Study, bins: Sequence[float] | None, by: Names, analytes: list[str], predose: bool
) -> Plan:
    """`analytes` are columns that may tell analytes apart; `predose` counts early samples."""
    samples, events = study.samples, study.events
    rows, is_below = samples["row"].to_numpy(), (samples["status"] == "below").to_numpy()
    time, counted = events.time[rows], samples["status"].is_in(EVALUABLE).to_numpy()
    notes = []

    def leave_out(which: np.ndarray, where: str) -> np.ndarray:
        if (left := counted & which).any():
            notes.append(f"Left out: {left.sum()} samples {where} ({(left & is_below).sum()} BQL).")
        if not (counted & ~which).any():
            raise InputError(f"{study.table.source} has no sample to count. {' '.join(notes)}")
        return np.asarray(counted & ~which)

    undosed = events.count_so_far(events.is_dose)[rows] == 0
    counted = leave_out(undosed & (not predose), "before the subject's first dose")
    edges = np.array([time[counted].min(), time[counted].max()]) if bins is None else _edges(bins)
    counted = leave_out((time < edges[0]) | (time > edges[-1]), "outside the bins")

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
    observed = None if is_planned else np.bincount(numbers, is_below[counted]).astype(np.int64)
    group = pl.repeat(None, len(rows), dtype=pl.Int64, eager=True)
    return Plan(
        samples.with_columns(group=group.scatter(np.flatnonzero(counted), numbers)),
        Groups(keys, tuple(analytes), np.bincount(numbers), observed),
        tuple(notes),
    )


def _edges(bins: Sequence[float]) -> Floats:
    try:
        edges = np.array(bins, dtype=np.float64)
    except (TypeError, ValueError):
        edges = np.array([])
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise InputError(f"bins={bins!r} must be two or more edges in increasing order.")
    return edges
