"""The study, whatever its source."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from bqlsim.study.events import Events, read_events
from bqlsim.study.roles import Roles, assign_roles
from bqlsim.study.sources import read_table
from bqlsim.study.statuses import Results, classify, read_results
from bqlsim.study.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A study's records, as `load_study` returns them."""

    table: Table
    roles: Roles
    events: Events
    results: Results
    lloq: float | None
    notes: tuple[str, ...] = ()  # shown with every result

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
    def samples(self) -> pl.DataFrame:
        """Worked out on first use, since predictions need neither results nor limits."""
        return classify(self.table, self.roles, self.events, self.results, self.lloq)


def load_study(
    source: Any, *, lloq: float | None = None, columns: Mapping[str, str] | None = None
) -> Study:
    """Read NONMEM-format records from a CSV file, or a Polars, pandas or Arrow table.

    lloq: the lower limit of quantification, on the scale of DV, where no column gives it.
    columns: the study's own names for the usual columns, such as {"dv": "CONC"}.
    """
    table = read_table(source)
    return build_study(table, assign_roles(table, columns or {}), lloq)


def build_study(
    table: Table, roles: Roles, lloq: float | None = None, notes: Iterable[str] = ()
) -> Study:
    events = read_events(table, roles)
    return Study(table, roles, events, read_results(table, roles, events), lloq, tuple(notes))
