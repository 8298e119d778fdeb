"""A result in words, and as a table for the terminal."""

from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from bqlsim.result import Result


def caption(result: "Result") -> str:
    chooser = "the user" if result.bins_given else "bqlsim"
    return (
        f"Population-level check: {result.replicates:,} replicates, seed {result.seed}; "
        f"{result.groups.keys.height:,} groups examined, in bins chosen by {chooser}. "
        f"Ranges are pointwise {result.level:.0%} predictive ranges. Solver: {result.solver}."
    )


def table(summary: pl.DataFrame) -> str:
    rows = [
        {
            **{name: str(row[name]) for name in summary.columns[: summary.columns.index("n") - 2]},
            "bin": f"{row['bin_start']:g} to {row['bin_end']:g}",
            "BQL": f"{'-' if row['observed'] is None else row['observed']}/{row['n']}",
            "expected": f"{row['expected_fraction']:.1%}",
            "range": f"{row['lower']:.1%} to {row['upper']:.1%}",
            "verdict": {None: "", False: "inside", True: "OUTSIDE"}[row["outside"]],
        }
        for row in summary.iter_rows(named=True)
    ]
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def describe(result: "Result") -> str:
    overall = result.summary(by=[], binned=False)
    parts = [table(result.summary()), "Overall:\n" + table(overall), caption(result)]
    return "\n\n".join([*parts, *result.notes])
