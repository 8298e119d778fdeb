"""The check as a figure."""

import math
import textwrap
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from bqlsim.output.text import caption

if TYPE_CHECKING:
    from bqlsim.result import Result


def draw(result: "Result") -> Figure:
    summary, by = result.summary(), result.groups.by
    strata = summary.partition_by(by, maintain_order=True) if by else [summary]
    columns = min(len(strata), 4)
    rows = math.ceil(len(strata) / columns)
    figure = Figure(figsize=(2 + 3.5 * columns, 1 + 3 * rows), layout="constrained")
    for index, stratum in enumerate(strata):
        axes = figure.add_subplot(rows, columns, index + 1, xlabel="Time", ylabel="Fraction BQL")
        axes.set_title(", ".join(f"{name} = {stratum[name][0]}" for name in by), parse_math=False)
        start, end = stratum["bin_start"], stratum["bin_end"]
        height = stratum["upper"] - stratum["lower"]
        axes.bar(start, height, end - start, stratum["lower"], align="edge", color="#9ecae1")
        colours = ["#d55e00" if outside else "black" for outside in stratum["outside"]]
        axes.scatter((start + end) / 2, stratum["observed_fraction"], color=colours, zorder=3)
        axes.set_ylim(-0.05, 1.05)
    figure.supxlabel(textwrap.fill(caption(result), 60 + 20 * columns), fontsize=9)
    return figure
