"""The files of an output folder."""

from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from bqlsim.result import Result

_FORMULA = r"^([=+\-@\t\r])"


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = pl.Series(frame.columns).str.replace(_FORMULA, "'$1")
    safe = [x.str.replace(_FORMULA, "'$1") if x.dtype == pl.String else x for x in frame]
    pl.DataFrame(dict(zip(names, safe, strict=True))).write_csv(path)


def write_outputs(result: "Result", folder: Path) -> None:
    write_csv(result.summary(), folder / "summary.csv")
    result.plot().savefig(folder / "check.png", dpi=150)
