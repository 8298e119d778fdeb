"""manifest.json: what a stored reference is, and how it was made."""

import json
from pathlib import Path
from typing import Any

from bqlsim.errors import InputError

FOLDER, MANIFEST, CHUNKS = "reference", "manifest.json", "chunks"
FORMAT, VERSION = "bqlsim reference", 1

Manifest = dict[str, Any]


def read_manifest(out: Path) -> Manifest | None:
    """None where there is none."""
    path = out / FOLDER / MANIFEST
    if not path.exists():
        return None
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{path} was not written by bqlsim. Choose another folder.")
    if manifest.get("version") != VERSION:
        raise InputError(f"{path} has format version {manifest.get('version')}. Upgrade bqlsim.")
    return manifest


def stored_seed(out: Path) -> int | None:
    try:
        seed = (read_manifest(out) or {}).get("provenance", {}).get("seed")
    except InputError:  # the writer will say what is wrong
        return None
    return None if seed is None else int(seed)


def output_folder(path: Path) -> Path:
    """The folder around `reference`, given either of them."""
    path = path.absolute()
    return path.parent if path.name == FOLDER and (path / MANIFEST).exists() else path
