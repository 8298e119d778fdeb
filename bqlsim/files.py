"""Reading a user's file, with a clear error where that fails."""

import os
from pathlib import Path

from charset_normalizer import from_bytes

from bqlsim.errors import InputError

DRAFT_SUFFIX = ".bqlsim-draft"


def read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path} is larger than the limit of {most_bytes:,} bytes.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode(content: bytes, source: object) -> str:
    """The text of a file in any usual encoding, with every line ending as a line feed."""
    found = from_bytes(content, threshold=1.0).best()
    if found is None:
        raise InputError(f"{source} is not a text file.")
    return str(found).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, most_bytes: int = 2_000_000_000) -> str:
    return decode(read_bytes(path, most_bytes), path)


def write_atomically(path: Path, content: bytes) -> None:
    """The file has either its old content or all of the new, even after a crash."""
    draft = path.with_name(f".{path.name}.{os.getpid()}{DRAFT_SUFFIX}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
