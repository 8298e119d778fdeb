"""Chooses bins from the design alone.

Samples cluster around nominal times. A bin's edge goes only into a clear gap between clusters,
or into a stretch so diffuse that it is no cluster at all.
"""

import itertools
import math
from bisect import bisect, insort
from functools import cache

import numpy as np
import polars as pl

from bqlsim.base.arrays import Floats, Integers

_MOST_BINS = 24
_DIFFUSE_BINS = 8  # for samples that are spread evenly


def automatic_edges(x: Floats, strata: Integers, subjects: Integers) -> list[Floats]:
    """Each stratum's edges: the whole study's where those suit it, so that bins can be pooled."""
    shared = _edges(*_Design(x, subjects).cuts())
    if not strata.any():
        return [shared]
    order = np.argsort(strata, kind="stable")
    edges = []
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        own = _Design(x[rows], subjects[rows])
        edges.append(shared if own.is_suited_by(shared) else _edges(*own.cuts()))
    return edges


def edges_between(values: Floats) -> Floats:
    """One bin for each distinct value."""
    distinct = np.unique(values)
    return _edges(distinct, list(range(1, len(distinct))))


class _Design:
    def __init__(self, x: Floats, subjects: Integers) -> None:
        order = np.argsort(x, kind="stable")
        self.x, self.who, self.subjects = x[order], subjects[order], pl.Series(subjects).n_unique()
        self.gaps = np.diff(self.x)
        self._strength = cache(self._measure_strength)
        self.breaks = self._breaks()

    def _breaks(self) -> list[int]:
        """Where a gap is wide against the samples on either side: the first index after each."""
        x, after = self.x, np.flatnonzero(self.gaps) + 1
        if len(after) < min(_MOST_BINS, max(3, len(x) / 2)) or (
            self.subjects == 1 and len(after) < _MOST_BINS
        ):
            return after.tolist()
        near = int(np.clip(self.subjects / 4, 2, 12))
        least = max(near, min(self.subjects // 4, len(x) // 100))
        left, right = x[np.maximum(after - near, 0)], x[np.minimum(after + near - 1, len(x) - 1)]
        spread = np.maximum(x[after - 1] - left, right - x[after])
        # Rounded times repeat, which must not make each step of the rounding look like a gap.
        clearness = self.gaps[after - 1] / (spread + 3 * self.gaps[after - 1].min())
        breaks = [0, len(x)]
        for at in after[np.argsort(-clearness, kind="stable")][: (clearness > 1).sum()]:
            place = bisect(breaks, at)
            if (
                len(breaks) <= _MOST_BINS
                and min(at - breaks[place - 1], breaks[place] - at) >= least
            ):
                insort(breaks, int(at))
        while len(breaks) > 2:
            strengths = [self._strength(*breaks[i : i + 3]) for i in range(len(breaks) - 2)]
            if min(strengths) >= 1:
                break
            del breaks[1 + int(np.argmin(strengths))]
        return breaks[1:-1]

    def _measure_strength(self, start: int, at: int, stop: int) -> float:
        """Under 1 where two stretches may be one visit: of other subjects, and not far apart."""
        left, right, fewest = self.x[start:at], self.x[at:stop], min(at - start, stop - at)
        if np.isin(self.who[start:at], self.who[at:stop]).sum() > 0.3 * fewest:
            return math.inf
        scatter = math.sqrt((left.var() * len(left) + right.var() * len(right)) / (stop - start))
        return float(
            (right.mean() - left.mean())
            / (scatter * (5 + 40 / fewest + 400 / (stop - start) ** 2) + 1e-300)
        )

    def _stretches(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise([0, *self.breaks, len(self.x)]))

    def _is_diffuse(self, start: int, stop: int) -> bool:
        x, size = self.x, stop - start
        width, middle = x[start + size * 9 // 10] - x[start + size // 10], x[start + size // 2]
        is_one_visit = x[-1] - x[0] < 0.5 * abs(middle) and len(x) <= 1.2 * self.subjects
        return (
            not is_one_visit
            and width > 0.1 * (x[-1] - x[0])
            and (width > 0.4 * (middle - x[0]) or size > 1.5 * self.subjects)
        )

    def cuts(self) -> tuple[Floats, list[int]]:
        cuts = set(self.breaks)
        wanted = max(15, len(self.x) / _DIFFUSE_BINS)
        for start, stop in (s for s in self._stretches() if self._is_diffuse(*s)):
            parts = round((stop - start) / wanted)
            for part in range(1, parts):  # at the widest gap near an equal share
                low, high = (
                    start + int((part + side) * (stop - start) / parts) for side in (-0.3, 0.3)
                )
                if self.gaps[low:high].any():
                    cuts.add(low + 1 + int(self.gaps[low:high].argmax()))
        return self.x, sorted(cuts)

    def is_suited_by(self, edges: Floats) -> bool:
        cuts = set(np.searchsorted(self.x, edges[1:-1]).tolist()) - {0, len(self.x)}
        splits = [s for s in self._stretches() if any(s[0] < cut < s[1] for cut in cuts)]
        is_full_enough = not splits or len(self.x) >= 8 * (len(cuts) + 1)
        ends = [0, *self.breaks, len(self.x)]
        # Two or three samples lie close together by chance, which makes any gap look wide.
        certain = {
            at
            for start, at, stop in zip(ends, ends[1:], ends[2:], strict=False)
            if self._strength(start, at, stop) >= (4 if stop - start > 7 else math.inf)
        }
        return certain <= cuts and all(self._is_diffuse(*s) for s in splits) and is_full_enough


def _edges(x: Floats, cuts: list[int]) -> Floats:
    inner = [
        _roundest(0.75 * x[at - 1] + 0.25 * x[at], 0.25 * x[at - 1] + 0.75 * x[at]) for at in cuts
    ]
    inner = [edge if edge > x[at - 1] else x[at] for edge, at in zip(inner, cuts, strict=True)]
    first, last = (
        (inner[0] - x[0], x[-1] - inner[-1]) if inner else [x[-1] - x[0] or abs(x[0]) or 1.0] * 2
    )
    start = _roundest(0 if 0 <= x[0] <= 3 * first else x[0] - first, x[0])
    return np.array(
        [
            start,
            *inner,
            _roundest(x[-1], x[-1] + 0.5 * last) if last else np.nextafter(x[-1], np.inf),
        ]
    )


def _roundest(low: float, high: float) -> float:
    """The number between them with the fewest digits."""
    if low <= 0 <= high:
        return 0.0
    coarsest = -math.floor(math.log10(max(abs(low), abs(high))))
    rounded = (round((low + high) / 2, digits) for digits in range(coarsest, coarsest + 15))
    return float(next((value for value in rounded if low <= value <= high), high))
