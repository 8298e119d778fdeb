"""Opens a stored result. Needs neither the model nor Numba."""

import io
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from bqlsim.errors import InputError
from bqlsim.files import read_bytes
from bqlsim.provenance import Provenance, digest
from bqlsim.result import Result
from bqlsim.stats.groups import Groups
from bqlsim.stats.options import Statistics
from bqlsim.stats.reference import Batch, Reference
from bqlsim.store.chunks import ChunkFile, list_chunks
from bqlsim.store.manifest import CHUNKS, FOLDER, MANIFEST, Manifest, output_folder, read_manifest


class StoredReference(Reference):
    def __init__(self, chunks: list[ChunkFile]) -> None:
        self.chunks, self.replicates = chunks, chunks[-1].stop

    def batches(self) -> Iterator[Batch]:
        return (chunk.read() for chunk in self.chunks)


def latest_chunks(folder: Path) -> dict[int, ChunkFile]:
    """By their first replicate."""
    return {chunk.first: chunk for chunk in list_chunks(folder / CHUNKS)}


def _table(folder: Path, name: str, manifest: Manifest) -> pl.DataFrame:
    content = read_bytes(folder / name, 2**40)
    if digest(content) != manifest["tables"][name]:
        raise InputError(f"{folder / name} is damaged. Run the same check again to restore it.")
    return pl.read_ipc(io.BytesIO(content))


def load_result(path: str | os.PathLike[str]) -> Result:
    """Open the folder that `out=`, `--out` or `Result.save` wrote."""
    out = output_folder(Path(path))
    if (manifest := read_manifest(out)) is None:
        raise InputError(f"{path} holds no stored result: {FOLDER}/{MANIFEST} is missing.")
    folder = out / FOLDER
    try:
        groups, samples = (
            _table(folder, name, manifest) for name in ("groups.arrow", "samples.arrow")
        )
        statistics, planned = Statistics(**manifest["statistics"]), manifest["replicates"]
        made = Provenance(
            **manifest["provenance"] | {"notes": tuple(manifest["provenance"]["notes"])}
        )
        observed = None if groups["observed"].has_nulls() else groups["observed"].to_numpy()
        keys = Groups(
            groups.drop("n", "observed"),
            tuple(manifest["analytes"]),
            groups["n"].to_numpy(),
            observed,
        )
        fingerprint = str(manifest["fingerprint"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from error

    chunks, stop = list(latest_chunks(folder).values()), 0
    for chunk in chunks:
        stop = chunk.stop if chunk.first == stop else stop
    if not chunks or stop < max(chunks[-1].stop, planned or 0):
        raise InputError(
            f"{folder} lacks the replicates from {stop:,}. Run the same check again to restore "
            "them."
        )
    reference = StoredReference(chunks)
    if stop != planned:
        note = f"The run stopped early, after {stop:,} replicates. The same check again resumes it."
        made = replace(made, solver=reference.solver, notes=(*made.notes, note))
    return Result(keys, samples, statistics, made, reference, fingerprint)
