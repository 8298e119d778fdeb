"""Writes a result's reference, so that a crash or a second run can spoil nothing."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl
from filelock import FileLock, Timeout

from bqlsim.errors import InputError
from bqlsim.files import DRAFT_SUFFIX, write_atomically
from bqlsim.output.folder import OUTPUTS, remove_outputs, write_outputs
from bqlsim.provenance import digest
from bqlsim.stats.reference import Batch, batch_spans, joined
from bqlsim.store.chunks import list_chunks, write_chunk
from bqlsim.store.manifest import CHUNKS, FOLDER, FORMAT, MANIFEST, VERSION, Manifest, read_manifest
from bqlsim.store.reader import StoredReference, latest_chunks

if TYPE_CHECKING:
    from bqlsim.result import Result

_TABLES = ("groups.arrow", "samples.arrow")


class Writer:
    """Holds the folder's lock. The system releases it if the process dies."""

    def __init__(self, out: Path, result: "Result", overwrite: bool) -> None:
        self.out, self.folder = out, out.absolute() / FOLDER
        self._result, self._overwrite = result, overwrite

    def __enter__(self) -> Self:
        self._lock = FileLock(self.folder / ".lock", timeout=0)
        try:
            (self.folder / CHUNKS).mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.out}. Wait, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.out}: {error.strerror}.") from error
        try:
            self._claim()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _claim(self) -> None:
        previous = self._previous()
        self._is_same = (
            previous is not None and previous.get("fingerprint") == self._result.fingerprint
        )
        if not self._is_same and not self._overwrite:
            taken = [
                *(self.out / name for name in OUTPUTS),
                *(self.folder / name for name in _TABLES),
            ]
            taken += [chunk.path for chunk in list_chunks(self.folder / CHUNKS)]
            if previous or (taken := [path for path in taken if path.exists()]):
                held = "a check made from other inputs or options" if previous else taken[0].name
                raise InputError(
                    f"{self.out} holds {held}. Choose another folder, or pass overwrite=True "
                    "(--overwrite)."
                )
        self._previous_manifest = previous
        self._chunks = latest_chunks(self.folder) if self._is_same else {}
        self._has_begun = False

    def _previous(self) -> Manifest | None:
        try:
            return read_manifest(self.out)
        except InputError:
            if self._overwrite:
                return None
            raise

    def _begin(self) -> None:
        """Put off until there is something to store, so that a run that fails destroys nothing."""
        if self._has_begun:
            return
        previous, self._has_begun = self._previous_manifest or {}, True
        self._tidy()
        remove_outputs(self.out)
        self._describe(self._result, previous.get("replicates") if self._is_same else None)

    def _tidy(self) -> None:
        for chunk in list_chunks(self.folder / CHUNKS):
            if self._chunks.get(chunk.first) != chunk:
                chunk.path.unlink()
        for draft in (
            *self.folder.glob(f".*{DRAFT_SUFFIX}"),
            *self.folder.glob(f"{CHUNKS}/.*{DRAFT_SUFFIX}"),
        ):
            draft.unlink()

    def _describe(self, result: "Result", replicates: int | None) -> None:
        groups = result.groups
        observed = (
            pl.Series("observed", groups.observed)
            if groups.observed is not None
            else pl.lit(None, pl.Int64)
        )
        frames = (groups.keys.with_columns(n=groups.sizes, observed=observed), result.sample_table)
        tables = {
            name: frame.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue()
            for name, frame in zip(_TABLES, frames, strict=True)
        }
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "replicates": replicates,  # None until a run has finished
            "fingerprint": self._result.fingerprint,
            "analytes": groups.analytes,
            "statistics": asdict(result.statistics),
            "provenance": asdict(result.provenance),
            "tables": {name: digest(content) for name, content in tables.items()},
        }
        # The manifest goes first: it marks the folder as ours, whatever happens next.
        write_atomically(self.folder / MANIFEST, json.dumps(manifest, indent=1).encode())
        for name, content in tables.items():
            write_atomically(self.folder / name, content)

    def missing(self, replicates: int, batch_size: int) -> list[tuple[int, int]]:
        """The spans of replicates that are not stored yet."""
        if (stored := max((chunk.stop for chunk in self._chunks.values()), default=0)) > replicates:
            raise InputError(
                f"{self.out} holds {stored:,} replicates. Ask for at least as many, or choose "
                "another folder."
            )
        for chunk in self._chunks.values():
            chunk.content()  # so that damage shows before the run, not after it
        spans = (
            (self._chunks[first].stop if first in self._chunks else first, stop)
            for first, stop in batch_spans(replicates, batch_size)
        )
        return [(first, stop) for first, stop in spans if first < stop]

    def add(self, first: int, batch: Batch) -> None:
        """Store one of the missing spans."""
        if shorter := self._chunks.get(first - first % self._result.provenance.batch_size):
            first, batch = shorter.first, joined([shorter.read(), batch])
        self.put(first, batch)

    def put(self, first: int, batch: Batch) -> None:
        """Store a whole chunk, in place of any shorter one."""
        shorter = self._chunks.get(first)
        if shorter is None or shorter.stop < first + len(batch):
            self._begin()
            self._chunks[first] = write_chunk(self.folder / CHUNKS, first, batch)
            if shorter:
                shorter.path.unlink()

    def finished(self) -> StoredReference:
        return StoredReference(sorted(self._chunks.values()))

    def complete(self, result: "Result") -> None:
        self._describe(result, result.replicates)
        if not self._has_begun:  # nothing was missing, but a crash may have left a spare file
            self._tidy()


def save(result: "Result", out: Path, overwrite: bool) -> None:
    with Writer(out, result, overwrite) as writer:
        writer.missing(result.replicates, result.provenance.batch_size)
        first = 0
        for batch in result.reference.batches():
            writer.put(first, batch)
            first += len(batch)
        writer.complete(result)
        write_outputs(result, out)
