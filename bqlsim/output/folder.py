"""The files of an output folder."""

from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from bqlsim.files import write_atomically

if TYPE_CHECKING:
    from bqlsim.result import Result

_FORMULA = r"^([=+\-@\t\r])"


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = pl.Series(frame.columns).str.replace(_FORMULA, "'$1")
    safe = [x.str.replace(_FORMULA, "'$1") if x.dtype == pl.String else x for x in frame]
    write_atomically(path, pl.DataFrame(dict(zip(names, safe, strict=True))).write_csv().encode())


def write_outputs(result: "Result", folder: Path, compare: "Result | None" = None) -> None:
    from bqlsim.output.report import png_of, report_html

    write_csv(result.summary(), folder / "summary.csv")
    for measure in ("above", "quantiles", "patterns"):
        if measure in result.reference.measures:
            write_csv(getattr(result, measure)(), folder / f"{measure}.csv")
    figure = png_of(result, compare=compare)
    write_atomically(folder / "check.png", figure)
    write_atomically(folder / "report.html", report_html(result, figure).encode())
