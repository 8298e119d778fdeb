"""A batch of replicates as an Arrow file, named by its replicates and its checksum."""

import base64
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from bqlsim.base.errors import InputError
from bqlsim.base.files import write_atomically
from bqlsim.engine.job import Screening
from bqlsim.replicates.reference import Batch

_NAME = re.compile(r"(\d{10})-(\d{10})-([0-9a-f]{8})\.arrow")


@dataclass(frozen=True, order=True)
class ChunkFile:
    first: int
    stop: int
    path: Path

    def content(self) -> bytes:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            raise InputError(
                f"{self.path} is gone: the folder was extended, replaced or removed since this "
                "result was made. Open it again with load_result."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from error
        if not self.path.stem.endswith(f"{zlib.crc32(content):08x}"):
            raise InputError(
                f"{self.path} is damaged. Delete that one file and run the same check again: "
                "the other chunks are kept."
            )
        return content

    def read(self) -> Batch:
        table = pa.ipc.open_file(pa.py_buffer(self.content())).get_batch(0)
        measures = {
            name: table[name].flatten().to_numpy().reshape(len(table), -1)
            for name in table.schema.names[1:]
        }
        metadata = table.schema.metadata
        tallies = np.frombuffer(base64.b64decode(metadata[b"tallies"]), "<u4").astype(np.int64)
        screening = Screening(*map(int, metadata.get(b"screening", b"").split()))
        return Batch(measures, tallies, metadata[b"solver"].decode(), screening)


def list_chunks(folder: Path) -> list[ChunkFile]:
    """In order. A chunk that was extended comes just after its shorter self, if that is left."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("*.arrow"))
    return sorted(ChunkFile(int(match[1]), int(match[2]), path) for match, path in matches if match)


def latest_chunks(folder: Path) -> dict[int, ChunkFile]:
    """By their first replicate."""
    return {chunk.first: chunk for chunk in list_chunks(folder)}


def write_chunk(folder: Path, first: int, batch: Batch) -> ChunkFile:
    columns = {"replicate": pa.array(np.arange(first, first + len(batch), dtype=np.uint32))}
    for name, array in batch.measures.items():
        columns[name] = pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])
    tallies = base64.b64encode(batch.tallies.astype("<u4").tobytes())
    metadata = {"tallies": tallies, "solver": batch.solver}
    if batch.screening.replicates:
        metadata["screening"] = " ".join(map(str, batch.screening))
    table = pa.record_batch(columns, metadata=metadata)
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write(table)
    content, stop = sink.getvalue().to_pybytes(), first + len(batch)
    path = folder / f"{first:010d}-{stop:010d}-{zlib.crc32(content):08x}.arrow"
    write_atomically(path, content)
    return ChunkFile(first, stop, path)
