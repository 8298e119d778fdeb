"""The tables, figure and report in an output folder."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from bqlsim.files import write_atomically
from bqlsim.provenance import digest
from bqlsim.store.manifest import FOLDER

if TYPE_CHECKING:
    from bqlsim.result import Result

_OPTIONAL = {
    "above": "above",
    "quantiles": "quantiles",
    "patterns": "patterns",
    "failed": "failures",
}
OUTPUTS = (
    "summary.csv",
    "check.png",
    "report.html",
    *(f"{name}.csv" for name in _OPTIONAL.values()),
)

_FORMULA = r"^([=+\-@\t\r])"
_WRITTEN = f"{FOLDER}/outputs.json"  # the digest of each output that we wrote


def as_csv(frame: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = pl.Series(frame.columns).str.replace(_FORMULA, "'$1")
    safe = [x.str.replace(_FORMULA, "'$1") if x.dtype == pl.String else x for x in frame]
    return pl.DataFrame(dict(zip(names, safe, strict=True))).write_csv().encode()


def write_outputs(result: "Result", out: Path, compare: "Result | None" = None) -> None:
    from bqlsim.output.report import png_of, report_html

    figure = png_of(result, compare=compare)
    files = {
        "summary.csv": as_csv(result.summary()),
        "check.png": figure,
        "report.html": report_html(result, figure).encode(),
    }
    for measure in set(_OPTIONAL) & set(result.reference.measures):
        files[f"{_OPTIONAL[measure]}.csv"] = as_csv(getattr(result, _OPTIONAL[measure])())
    write_atomically(
        out / _WRITTEN, json.dumps({name: digest(files[name]) for name in sorted(files)}).encode()
    )
    for name, content in files.items():
        write_atomically(out / name, content)


def remove_outputs(out: Path) -> None:
    """They no longer describe the reference. Any that are not as we wrote them are left alone."""
    written = (out / _WRITTEN).read_text(errors="replace") if (out / _WRITTEN).exists() else ""
    for path in (out / name for name in OUTPUTS):
        if path.is_file() and digest(path) in written:
            path.unlink()
