"""Validates the numbers that size a run."""

import math
import numbers
import secrets

from bqlsim.errors import InputError

MOST_REPLICATES = 2**32


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, numbers.Real) and least <= float(value) < math.inf:
        whole = int(value)  # type: ignore[call-overload]
        if whole == value and whole <= most and not isinstance(value, bool):
            return int(whole)
    raise InputError(f"{name}={value!r} must be a whole number from {least} to {most:,}.")


def replicates_to_use(replicates: int) -> int:
    return whole_number("replicates", replicates, 1, MOST_REPLICATES)


def seed_to_use(seed: int | None) -> int:
    # A drawn seed stays below 2**53, so that R and spreadsheets hold it exactly.
    return secrets.randbits(53) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)


def require_memory(numbers_held: int, what: str, remedy: str) -> None:
    """Refuse at once what would take more than half of the free memory, at 8 bytes a number."""
    if numbers_held < 2**24:
        return
    import psutil

    needed, free = 8 * numbers_held / 1e9, psutil.virtual_memory().available / 1e9
    if needed > free / 2:
        raise InputError(
            f"{what} would take {needed:,.1f} GB of memory, and {free:.1f} GB are free. {remedy}"
        )
