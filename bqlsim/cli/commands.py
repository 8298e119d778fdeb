"""What each command does. Each takes the parsed options, by name."""

from pathlib import Path
from typing import Any

from tqdm import tqdm

import bqlsim
from bqlsim.errors import InputError
from bqlsim.output.folder import write_outputs

Options = dict[str, Any]

_DEMO = Path(__file__).parents[1] / "demo"
_STUDY_OPTIONS = ("lloq", "columns")
_NONMEM_OPTIONS = ("data", "initial_values", "verify")


def _take(options: Options, *names: str) -> Options:
    return {name: options.pop(name) for name in names if name in options}


def _load(options: Options) -> tuple["bqlsim.Model", "bqlsim.Study"]:
    model, study = options.pop("model"), options.pop("study", None)
    for_study, for_nonmem = _take(options, *_STUDY_OPTIONS), _take(options, *_NONMEM_OPTIONS)
    if study is None and model.suffix.lower() != ".toml":
        return bqlsim.load_nonmem(model, **for_study, **for_nonmem)
    if study is None or for_nonmem:
        raise InputError("Give a model file and a study, or else a NONMEM run and its options.")
    return bqlsim.load_model(model), bqlsim.load_study(study, **for_study)


def check(options: Options) -> None:
    model, study = _load(options)
    if out := options.pop("out", None):
        out.mkdir(parents=True, exist_ok=True)
    with tqdm(
        total=options.get("replicates", 10_000), unit=" replicates", delay=0.5, leave=False
    ) as bar:
        result = bqlsim.check(model, study, progress=bar.update, **options)
    if out:
        write_outputs(result, out)
    print(result)


def demo(options: Options) -> None:
    files = {"model": _DEMO / "one_compartment.toml", "study": _DEMO / "study.csv"}
    check(files | {"by": ["DOSE"], "seed": 1} | options)


def convert(options: Options) -> None:
    out = options.pop("out", options["model"].with_suffix(".toml"))
    out = out / f"{options['model'].stem}.toml" if out.is_dir() else out
    records = out.with_suffix(".study.csv")
    model, study = _load(options)
    for path in (out, records):
        if path.exists() and not options.get("overwrite"):
            raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")
    out.write_text(model.text, encoding="utf-8")
    study.records.write_csv(records, null_value=".")
    print(*model.notes, *study.notes, f"Wrote {out} and {records}.", sep="\n")
