"""Finds samples whose prediction hangs on their order against an implied dose."""

import copy
from dataclasses import replace

import numpy as np

from bqlsim.arrays import Flags
from bqlsim.engine.engine import Engine
from bqlsim.errors import listing
from bqlsim_kernels import layout


def order_matters(engine: Engine) -> Flags:
    """For each observed record: a lagged or ADDL dose at its very time changes its prediction."""
    records = engine.design.records.copy()
    if not (records["flags"] & layout.SCHEDULED).any():
        return np.zeros(len(engine.observed.rows), dtype=bool)
    records["flags"][engine.observed.rows] ^= layout.HOLD_TIED_DOSES
    other_order = copy.copy(engine)
    other_order.design = replace(engine.design, records=records)
    return ~np.isclose(engine.typical_values(), other_order.typical_values(), rtol=1e-4, atol=0)


def tie_notes(engine: Engine) -> tuple[str, ...]:
    study = engine.binding.study
    if study.options.ties is not None or not (tied := order_matters(engine)).any():
        return ()
    places = listing(map(study.table.position, engine.observed.rows[tied]), 4)
    return (
        f"{tied.sum():,} samples lie at the very time of an implied dose, and are taken after it "
        "as "
        f'in NONMEM ({places}). If they are troughs, pass ties="sample_first" (--ties).',
    )
