"""What a result says about how it was made."""

import hashlib
import platform
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

from bqlsim.version import __version__

# How the notes start that belong beside the verdict.
BIASED, FAILED = "The check is biased", "Simulations failed"


@cache
def installed_versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("numpy", "polars", "numba")}
    return {"bqlsim": __version__, "python": platform.python_version(), **libraries}


def digest(content: bytes | str | Path) -> str:
    """SHA-256, in hexadecimal."""
    if isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


@dataclass(frozen=True)
class Provenance:
    seed: int | None  # None where another tool simulated
    solver: str
    scale: str
    axis: str
    bins_given: bool
    totals: dict[str, int]
    notes: tuple[str, ...]
    inputs: dict[str, str]  # each one's digest
    is_conditional: bool = False
    parameter_draws: int | None = None  # distinct ones, where the check includes uncertainty
    distinct_draws: int | None = None  # where replicates share draws, how many count as independent
    batch_size: int = 1
    versions: dict[str, str] = field(default_factory=installed_versions)

    @property
    def kind(self) -> str:
        kind = "Conditional check" if self.is_conditional else "Population-level check"
        if self.parameter_draws is None:
            return kind
        return f"{kind} with parameter uncertainty ({self.parameter_draws:,} distinct draws)"
