"""What each command does. Each takes the parsed options, by name."""

import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

import bqlsim
from bqlsim.errors import InputError
from bqlsim.output.folder import write_csv, write_outputs
from bqlsim.output.text import account, aligned
from bqlsim.study.options import STUDY_OPTIONS

Options = dict[str, Any]

_DEMO = Path(__file__).parents[1] / "demo"
_STUDY_OPTIONS = ("columns", "decimal", "sheet", *STUDY_OPTIONS)
_CONTROL_STREAMS = (".ctl", ".mod", ".nmctl", ".con", ".ctrl")
_NONMEM_OPTIONS = ("data", "initial_values", "verify")


def _take(options: Options, *names: str) -> Options:
    return {name: options.pop(name) for name in names if name in options}


def _load(options: Options) -> tuple["bqlsim.Model", "bqlsim.Study"]:
    model, study = options.pop("model"), options.pop("study", None)
    for_study, for_nonmem = _take(options, *_STUDY_OPTIONS), _take(options, *_NONMEM_OPTIONS)
    if study is None and model.suffix.lower() != ".toml":
        if unused := _take(for_study, "decimal", "sheet"):
            raise InputError(f"--{next(iter(unused))} does not apply to a NONMEM run.")
        return bqlsim.load_nonmem(model, **for_study, **for_nonmem)
    if study is None or for_nonmem:
        raise InputError("Give a model file and a study, or else a NONMEM run and its options.")
    return bqlsim.load_model(model), bqlsim.load_study(study, **for_study)


def check(options: Options) -> None:
    model, study = _load(options)
    if out := options.pop("out", None):
        out.mkdir(parents=True, exist_ok=True)
    with tqdm(
        total=options.get("replicates", 10_000),
        unit=" replicates",
        delay=1,
        leave=False,
        mininterval=0.1 if sys.stderr.isatty() else 2,
    ) as bar:
        result = bqlsim.check(model, study, progress=bar.update, **options)
    if out:
        write_outputs(result, out)
    print(result)


def _load_study(options: Options) -> tuple["bqlsim.Model | None", "bqlsim.Study"]:
    if options["study"].suffix.lower() in _CONTROL_STREAMS:
        options["model"] = options.pop("study")
        return _load(options)
    if unused := _take(options, *_NONMEM_OPTIONS):
        raise InputError(f"{next(iter(unused))} applies to a NONMEM run only.")
    return None, bqlsim.load_study(options.pop("study"), **_take(options, *_STUDY_OPTIONS))


def check_simulated(options: Options) -> None:
    _, study = _load_study(options)
    out, columns = options.pop("out", None), options.pop("table_columns", None)
    result = bqlsim.check_simulated(study, options.pop("simulated"), columns=columns, **options)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        write_outputs(result, out)
    print(result)


def audit(options: Options) -> None:
    source = options["study"]
    model, study = _load_study(options)
    samples = study.audit(model)
    if out := options.get("out"):
        if out.exists() and out.samefile(source):
            raise InputError(f"--out {out} is the study itself. Choose another file.")
        write_csv(samples, out)
    else:
        print(aligned(samples), end="\n\n")
    reasons = samples.group_by("status", "reason").len("samples").sort("status", "reason")
    notes = study.notes + study.classified(model.scale if model else None).notes
    print(aligned(reasons), account(study.totals(samples)), *notes, sep="\n\n")


def demo(options: Options) -> None:
    files = {"model": _DEMO / "one_compartment.toml", "study": _DEMO / "study.csv"}
    check(files | {"by": ["DOSE"], "seed": 1, "quantiles": [0.05, 0.5, 0.95]} | options)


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
