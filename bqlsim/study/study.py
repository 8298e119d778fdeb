"""The study, whatever its source."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bqlsim.arrays import Flags
from bqlsim.errors import InputError
from bqlsim.provenance import digest
from bqlsim.study.classification import EVALUABLE, Classified, classify
from bqlsim.study.events import Events, read_events
from bqlsim.study.exclusion import excluded_records
from bqlsim.study.options import StudyOptions
from bqlsim.study.pitfalls import sampling_notes
from bqlsim.study.results import Results, read_results
from bqlsim.study.roles import Roles, assign_roles, names_a_study
from bqlsim.study.sources import read_table
from bqlsim.study.table import Table, typed

if TYPE_CHECKING:
    from bqlsim.model.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A study's records, as `load_study` returns them."""

    table: Table
    roles: Roles
    events: Events
    results: Results
    options: StudyOptions
    excluded: Flags
    notes: tuple[str, ...]  # shown with every result
    files: dict[str, str]  # the digest of each one that was read
    _classified: dict[Any, Classified] = field(default_factory=dict)

    def __repr__(self) -> str:
        subjects, samples = self.events.is_first.sum(), self.results.is_sample.sum()
        return f"<Study {self.table.source}: {subjects:,} subjects, {samples:,} samples>"

    @property
    def records(self) -> pl.DataFrame:
        return self.table.frame

    @property
    def ids(self) -> pl.Series:
        return self.records[str(self.roles["id"])]

    @cached_property
    def inputs(self) -> dict[str, str]:
        return self.files or {self.table.source: digest(self.records.write_csv())}

    def excluding(self, exclude: Any) -> "Study":
        if exclude is None:
            return self
        excluded = self.excluded | excluded_records(self.table, self.roles, exclude)
        return replace(self, excluded=excluded, _classified={})

    def analyte_columns(self, branched_on: Sequence[str] = ()) -> list[str]:
        """What tells analytes apart: DVID, else what a model branches on, else a sample's CMT."""
        if dvid := self.roles["dvid"]:
            return [dvid]
        cmt = self.roles["cmt"]
        if branched_on or cmt is None or cmt.upper() == "ADM":
            return list(branched_on)
        sampled = self.records[cmt].filter(self.results.is_sample).drop_nulls().unique()
        return [cmt] if len({str(x).lstrip("-") for x in sampled if x != 0}) > 1 else []

    def classified(self, scale: str | None = None, branched_on: Sequence[str] = ()) -> Classified:
        """Worked out on first use, since predictions need neither results nor limits."""
        key = (scale, *branched_on)
        if key not in self._classified:
            analytes = self.analyte_columns(branched_on)
            try:
                found = classify(self, scale, analytes)
            except InputError as error:
                raise InputError("\n".join([str(error), *self.notes])) from None
            notes = found.notes + tuple(sampling_notes(self._schedule(found.samples, analytes)))
            self._classified[key] = replace(found, notes=notes)
        return self._classified[key]

    def _schedule(self, samples: pl.DataFrame, analytes: list[str]) -> pl.DataFrame:
        events, rows = self.events, samples["row"]
        analyte = self.records.select(pl.struct(analytes).rank("dense"))[rows] if analytes else None
        doses = np.zeros(events.subject[-1] + 1)
        np.maximum.at(doses, events.subject, events.amt)
        arms = doses if len(np.unique(doses)) <= len(doses) / 3 else np.zeros_like(doses)
        code = 0 if analyte is None else analyte.to_series().fill_null(0).cast(pl.Int64)
        return (
            samples.with_columns(analyte=code, dose=arms[samples["subject"].to_numpy()])
            .with_columns(
                series=pl.struct("subject", "analyte").hash(),
                arm=pl.struct("dose", "analyte").hash(),
            )
            .with_columns(position=pl.int_range(pl.len()).over("series"))
            .filter(pl.col("status").is_in(EVALUABLE))
        )

    def audit(self, model: "Model | None" = None) -> pl.DataFrame:
        """Each sample's row, id, time, status, limits and the reason for that status."""
        samples = self.classified(model.scale if model else None).samples
        return samples.select(
            "row", "status", "limit", "reason", "id", "time", "value", "upper_limit"
        )

    def totals(self, samples: pl.DataFrame) -> dict[str, int]:
        """How many records are of each kind. They add up to all of them."""
        doses = int(self.events.is_dose.sum())
        totals = {"doses": doses, "other events": len(self.table) - doses - samples.height}
        for status in (*EVALUABLE, "missing", "excluded"):
            totals[status] = int((samples["status"] == status).sum())
        return {kind: count for kind, count in totals.items() if count or kind == "below"}


def load_study(
    source: Any,
    *,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    **options: Any,
) -> Study:
    """Read event records from a file, or from a Polars, pandas or Arrow table.

    lloq, uloq: a limit on the scale of DV, or one per analyte, such as {1: 0.5, 2: 0.1}.
    columns: the study's own names for the usual columns, such as {"dv": "CONC"}.
    exclude: samples to leave out: a Polars expression, or text such as "TIME > 48".
    compartments: the compartment that each CMT or ADM stands for, such as {1: "central"}.
    ties: "dose_first" (NONMEM's rule) or "sample_first", at the very time of an implied dose.
    decimal: "." or ",", where the file does not settle it.
    sheet: which of a workbook's sheets, where several hold data.
    limit_from: which limit wins where they differ: the "option", "column" or "result".
    status_from: whether the "flag" or the "value" wins, for a quantified value under its limit.
    lloq_scale: for a log-scale model, whether lloq= and uloq= are "linear" or already "log".
    """
    columns = columns or {}
    table = read_table(source, "the study table", partial(names_a_study, columns), decimal, sheet)
    roles, notes = assign_roles(table, columns), []
    if (marks := table.find("C")) and (
        commented := (table.frame[marks].cast(pl.String) == "C").fill_null(False)
    ).any():
        notes.append(f"Skipped: {commented.sum():,} records with C in the column {marks}.")
        table = table.filter(~commented.to_numpy())
    if roles["cmt"] and roles["cmt"].upper() == "ADM" and not options.get("compartments"):
        notes.append("ADM is taken as the compartment's number; compartments= can say otherwise.")
    table = replace(table, frame=typed(table.frame, roles["id"]))
    files = [Path(source)] if isinstance(source, str | os.PathLike) else []
    return build_study(table, roles, notes, files, **options)


def build_study(
    table: Table,
    roles: Roles,
    notes: Iterable[str] = (),
    files: Iterable[Path] = (),
    **options: Any,
) -> Study:
    settings, events = StudyOptions(**options), read_events(table, roles)
    excluded = excluded_records(table, roles, settings.exclude)
    results = read_results(table, roles, events)
    return Study(
        table,
        roles,
        events,
        results,
        settings,
        excluded,
        tuple(notes),
        {str(path): digest(path) for path in files},
    )
