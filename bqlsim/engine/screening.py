"""Screens a chunk in single precision, and has the precise walk confirm its close calls."""

from dataclasses import replace

import numpy as np

from bqlsim.engine.design import Design
from bqlsim.engine.job import Job
from bqlsim.engine.linking import Linked
from bqlsim.engine.walking import Interruption, Tiles, Walked, walk
from bqlsim_kernels.layout import SINGLE, WIDTH


class DisagreementError(Exception):
    """The precise walk overturned a result that the screen did not doubt.

    There will be others that nothing checked, so whoever runs the job must redo all of it.
    """


def screened(
    screen: Linked,
    precise: Linked,
    design: Design,
    job: Job,
    span: tuple[int, int],
    interruption: Interruption,
) -> Walked | None:
    """With the precise walk's bits for every lane that it repeated.

    `span` is the first replicate and their number. None if either walk stopped.
    """
    cheap = walk(screen, design, job, Tiles.consecutive(design, *span, SINGLE.width), interruption)
    if not cheap.is_finished:
        return None
    tiles, confirmed = _to_confirm(cheap, design, span, job.audit_phase)
    repeated = walk(precise, design, job, tiles, interruption)
    if not repeated.is_finished:
        return None
    correct = screen.kernels["correct"]
    failed = np.zeros_like(cheap.below) if job.tolerant else repeated.failed
    for ours, theirs in ((cheap.below, repeated.below), (failed, repeated.failed)):
        listed = (span[0], design.sample_starts, tiles.replicates, tiles.tasks)
        if len(ours) and correct(
            ours.reshape(len(cheap.doubts), -1), cheap.doubts, *listed, theirs
        ):
            raise DisagreementError
    cheap.machine["stiff_steps"] += repeated.machine["stiff_steps"]
    return replace(cheap, failed=failed, confirmed=confirmed)


def _to_confirm(
    cheap: Walked, design: Design, span: tuple[int, int], phase: int
) -> tuple[Tiles, int]:
    list_lanes = cheap.linked.kernels["list_lanes"]

    def listed(room: int) -> tuple[Tiles, int, int]:
        replicates, tasks = np.empty((room, WIDTH), np.uint32), np.empty((room, 3), np.int64)
        lanes, needed, samples = list_lanes(
            cheap.doubts, *span, phase, design.sample_starts, replicates, tasks
        )
        return Tiles(replicates, tasks, samples), lanes, needed

    return listed(listed(0)[2])[:2]
