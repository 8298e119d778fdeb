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


def account(totals: dict[str, int]) -> str:
    parts = " + ".join(f"{count:,} {kind}" for kind, count in totals.items())
    return f"{sum(totals.values()):,} records = {parts}."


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
    return aligned(pl.DataFrame(rows))


def aligned(frame: pl.DataFrame) -> str:
    """Every row, with no control character that could drive a terminal."""
    columns = [
        pl.Series([cells.name]).append(cells.cast(pl.String).fill_null("")) for cells in frame
    ]
    columns = [cells.str.replace_all(r"\p{Cc}", " ") for cells in columns]
    padded = [pl.lit(cells.str.pad_start(max(cells.str.len_chars()))) for cells in columns]
    return "\n".join(pl.select(pl.concat_str(padded, separator="  ")).to_series())


def describe(result: "Result") -> str:
    overall = result.summary(by=[], binned=False)
    parts = [
        table(result.summary()),
        "Overall:\n" + table(overall),
        caption(result),
        account(result.totals),
    ]
    return "\n\n".join([*parts, *result.notes])
