"""The memory layout that the kernels and their caller agree on. Imports NumPy only.

A *frame* is the scratch memory of one tile: rows of numbers, one lane per replicate. A row has 16
lanes in double precision and 32 in single, so one layout serves both. Times are double in both,
and so each takes the room of two rows.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Precision(NamedTuple):
    real: str  # NumPy's name for the type
    width: int  # lanes in a row


# Four AVX2 registers: enough independent work to hide latency, too little to spill much.
DOUBLE, SINGLE = Precision("float64", 16), Precision("float32", 32)
WIDTH = DOUBLE.width
ROWS_PER_TIME = 2
_CACHE_LINE_BYTES = 64

# The frame starts with these times.
CLOCK = 0  # each lane's present time
FAULT_TIME = 1
STAGE_TIME = 2  # at which the equations are evaluated

# Rows at fixed places after them.
Y = 6  # the simulated result
STEP = 7  # how far the solver is to advance each lane
CYCLES = 8  # how many terms the solver's `repeat` is to sum
FAULT = 9  # each lane's first Fault, or 0
LEAST_RATE = 10  # the smallest of the rate constants that must not be negative
FAULTED = 11  # lane 0 says whether any lane has a fault
LARGEST_DOSE = 12  # since the last reset
PENDING = 13  # how many doses from before a steady-state record have yet to enter
CYCLE = 14  # seven rows: the regimen whose steady state is sought
ROOT_SLACK = 21  # how far below zero the base of a root counts as zero, as a share of its scale
MARGIN = 22  # the relative error that the screen allows for
AMOUNTS = 23  # the first of the rows with one per compartment

# Blocks of one row per compartment, in order. Each has a spare last row: "any compartment".
COMPARTMENT_BLOCKS = (
    "amounts",
    "inflow",  # source plus running infusions
    "source",  # the model's own zero-order input
    "initial",
    "lag",
    "typical_lag",
    "bioavailability",
    "rate",
    "duration",
    "dose_time",  # times
    "dose_amount",
    "saved",  # amounts set aside while a dosing cycle is worked out
    "growth",  # ORDINARY, SEEDS or REGROWS
    "scale",  # the size that the adaptive solver takes an amount to have
)
ORDINARY, SEEDS, REGROWS = range(3)  # the last can grow back from its remains; SEEDS feeds one

# What happens at a record, in this order.
UPDATE_BEFORE = 1  # its covariates govern the interval that ends at it
RESET = 2
HOLD_TIED_DOSES = 4  # implied doses due at this very time enter after the record
UPDATE_AFTER = 8  # its covariates govern the interval that starts at it
DOSE = 16
SCHEDULED = 32  # the dose may enter later, or more than once
OBSERVE = 64
SWITCH_OFF = 128
BOLUS = 256  # the dose is neither scheduled, infused nor at steady state
ON_LOG_SCALE = 512  # of its result

MODELLED_RATE, MODELLED_DURATION, GIVEN_DURATION = -1.0, -2.0, -3.0  # values of a record's rate

# It must have no padding, which a copy leaves unset and a fingerprint would read.
RECORD = np.dtype(
    [
        *[(name, "f8") for name in ("time", "amount", "rate", "duration", "interval")],
        ("compartment", "i8"),
        ("sample", "i8"),  # its place among the observed records
        ("number", "i4"),  # its place among all records
        ("ahead", "i4"),  # how many more records the system reaches undisturbed after this one
        ("flags", "i4"),
        ("additional", "i4"),
        ("steady_state", "i4"),
        ("position", "i4"),  # among the subject's non-dose records: the residual's address
    ],
    align=True,
)

# The screen doubts a comparison of values that no solver touched where they are this close.
ROUNDING_MARGIN = 2e-5
AUDITED_EVERY = 256  # of this many simulated subjects, one is confirmed though it is no close call

# Of a pending dose series, and of a running infusion. All are as wide as times.
SERIES_ROWS, INFUSION_ROWS = 11, 5
MAX_INFUSIONS = 1024

# Inputs of the closed form, then its own scratch. Compartment 0 is central, 1 and 2 peripheral.
OUTFLOW = 0  # three rows: minus the rate matrix's diagonal
TO_PERIPHERAL = 2  # plus 1 or 2
FROM_PERIPHERAL = 4  # plus 1 or 2
DEPOT_OUTFLOW, DEPOT_TRANSFER = 7, 8
DETERMINANT, MINOR_SUM = 9, 10  # of minus the rate matrix, without the depot
CLOSED_FORM_INPUTS, CLOSED_FORM_ROWS = 11, 24

LADDER_LEVELS = 96  # of the general linear solver: rate times span may reach 2**94
LINEAR_VECTORS = 4

ODE_ROWS, ODE_VECTORS = 24, 18  # the adaptive solver's scratch, which its matrix follows
MOST_AHEAD, STOP_ROWS = 63, 2  # records that it may run ahead, and its own rows for each
EITHER_METHOD, EXPLICIT_ONLY, STIFF_ONLY = range(3)
SWITCH_ROWS = 3  # of each switch: its value, its slope, and the error that the value may have
MAX_STEPS = 500_000  # between two events, at the loosest default tolerance
# A non-linear steady state repeats the interval before the dose, which serves where all intervals
# are alike; or the one after it; or follows the regimen from ever further back, which
# may have to stop at time zero.
LAST_INTERVAL, NEXT_INTERVAL, WHOLE_HISTORY, HISTORY_SINCE_ZERO = range(4)
MAX_CYCLES = 2000  # to reach a non-linear steady state

_ADDRESSES = (
    "interruption",  # an int32 that the caller sets to stop the walk
    *("setup", "subject", "individual", "observation"),  # the model
    *(
        "derivatives",
        "explicit_step",
        "jacobian",
        "solve",
        "landmarks",
        "switches",
    ),  # where its equations are not linear
    *(
        "give",
        "run_events",
        "steady_state",
        "switch_off",
    ),  # dosing, where the study has more than boluses
    *("prepare", "advance", "repeat", "settle"),  # its solver: `repeat` if linear, else `settle`
    *("elimination_order", "elimination"),
    *("general_advance", "general_repeat"),  # the closed form's fallback
    *("rate_times_vector", "rate_times_power", "power_times_vector", "power_times_power"),
)
_FIRST_ROWS = (
    *COMPARTMENT_BLOCKS,
    *(
        "parameters",
        "carried",
        "replicates",
        "subject_normals",
        "occasion_normals",
        "residual_normals",
    ),
    *("matrix", "closed_form", "landmark_distances", "switch_values", "scratch", "stops"),
    *("series", "infusions"),
)
_SIZES = (
    "compartments",
    "states",  # the leading compartments, which the solver advances
    "exact_states",  # the leading ones of those, which the explicit method solves exactly
    "matrix_entries",  # of a power of the rate matrix, or of the Jacobian's LU factors
    "landmark_count",
    "smooth_landmarks",  # the leading ones
    "switch_count",
    "rounding_count",  # the leading switches, in pairs
    "pole_count",  # the last switches
    "most_steps",
    "subject_effects",
    "occasion_effects",  # of all blocks, each rounded up to a multiple of 4
    "residual_stride",  # normals set aside per sample: 0, 1, 2 or a multiple of 4
)
_CHOICES = (
    *("has_source", "tracks_doses", "forward", "reads_time", "method", "tolerant"),
    *("regrows", "has_roots", "settling", "takes_logarithms"),
)
_RUNNING = (
    *("seed", "residual_block", "series_count", "infusion_count", "flowing", "ladder_levels"),
    *("restarted", "stiff_steps", "steps", "longest_span", "failed_record"),
    *("ahead", "records", "record_number", "stop_count", "stops_passed", "stops_used"),
)

# One record that describes a compiled model, and holds the scalar state of a walk through it.
MACHINE = np.dtype(
    [
        *[(name, "i8") for name in (*_ADDRESSES, *_FIRST_ROWS, *_SIZES, *_CHOICES, *_RUNNING)],
        *[(name, "f8") for name in ("now", "rtol", "atol", "peak_share")],
        ("longest_step", "f8"),
    ]
)


def empty_rows(count: int) -> NDArray[np.float64]:
    """Scratch memory for a kernel, which starts on a cache line. Either precision fits in it."""
    memory = np.empty((count + 1) * WIDTH)
    skipped = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
    return memory[skipped:][: count * WIDTH].reshape(count, WIDTH)


class Fault(IntEnum):
    """Why a lane could not be simulated."""

    NOT_A_NUMBER = 1
    BAD_LAG = 2
    BAD_BIOAVAILABILITY = 3
    BAD_INFUSION = 4
    TOO_MANY_INFUSIONS = 5
    LAG_BEYOND_INTERVAL = 6
    NO_STEADY_STATE = 7
    OVERFLOW = 8
    DOSE_WHILE_OFF = 9
    NEGATIVE_RATE = 10
    BAD_SLOPE = 11
    STEP_TOO_SMALL = 12
    TOO_MANY_STEPS = 13
    CHATTERING = 14
    REMEMBERS_START = 15
    FASTER_THAN_CLOCK = 16
    CLOSE_CALL = 17  # only in the screen, where any fault leaves the lane to the precise walk
