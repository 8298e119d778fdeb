"""Finds samples whose prediction hangs on their order against an implied dose."""

from dataclasses import replace

import numpy as np

from bqlsim.arrays import Flags
from bqlsim.engine.engine import Engine
from bqlsim.engine.walker import LaneFailure, Walker
from bqlsim.errors import listing
from bqlsim_kernels import layout


def order_matters(engine: Engine) -> Flags:
    """For each observed record: a lagged or ADDL dose at its very time changes its prediction."""
    walker = engine.walker
    records = walker.design.records.copy()
    if not (records["flags"] & layout.SCHEDULED).any():
        return np.zeros(len(walker.rows), dtype=bool)
    records["flags"][walker.rows] ^= layout.HOLD_TIED_DOSES
    other_order = Walker(
        walker.program, replace(walker.design, records=records), walker.rows, walker.numerics
    )
    try:
        return ~np.isclose(walker.typical_values(), other_order.typical_values(), rtol=1e-4, atol=0)
    except LaneFailure:  # the run itself will say why, with a real replicate
        return np.zeros(len(walker.rows), dtype=bool)


def tie_notes(engine: Engine) -> tuple[str, ...]:
    study = engine.binding.study
    if study.options.ties is not None or not (tied := order_matters(engine)).any():
        return ()
    places = listing(map(study.table.position, engine.walker.rows[tied]), 4)
    return (
        f"{tied.sum():,} samples lie at the very time of an implied dose, and are taken after it "
        "as "
        f'in NONMEM ({places}). If they are troughs, pass ties="sample_first" (--ties).',
    )
