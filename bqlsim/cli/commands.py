"""What each command does. Each takes the parsed options, by name."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from tqdm import tqdm

import bqlsim
from bqlsim.errors import InputError
from bqlsim.files import write_atomically
from bqlsim.output.folder import as_csv, write_outputs
from bqlsim.output.text import MOST_ROWS, account, aligned, rates_table
from bqlsim.store.manifest import output_folder
from bqlsim.study.options import STUDY_OPTIONS
from bqlsim.uncertainty.tables import read_values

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


def _progress_bar(total: int) -> Any:
    interval = 0.1 if sys.stderr.isatty() else 2
    return tqdm(total=total, unit=" replicates", delay=1, leave=False, mininterval=interval)


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('--scheduler needs the "dask" extra: pip install ".[dask]".') from error
    with Client(address, set_as_default=False) as client:
        yield client.get_executor(pure=False)


def check(options: Options) -> None:
    model, study = _load(options)
    compares, total = options.pop("compare", False), options.get("replicates", 10_000)
    if compares and not {"uncertainty", "out"} <= set(options):
        raise InputError("--compare draws a figure with and without --uncertainty: add --out too.")
    with _cluster(options.pop("scheduler", None)) as executor, _progress_bar(total) as bar:
        result = bqlsim.check(model, study, executor=executor, progress=bar.update, **options)
    out, without = _take(options, "out", "overwrite", "uncertainty").get("out"), None
    if compares:
        options.update(seed=result.seed, replicates=min(total, 10_000))
        without = bqlsim.check(model, study, **options)
    if out:
        write_outputs(result, out, without)
    print(result)


def report(options: Options) -> None:
    result = bqlsim.load_result(options["out"])
    write_outputs(result, output_folder(options["out"]))
    print(result)


def sweep(options: Options) -> None:
    model, study = _load(options)
    out, overwrite = options.pop("out", None), options.pop("overwrite", False)
    if out:
        _refuse_to_replace([out / "sweep.csv", out / "sweep.png"], overwrite)
        out.mkdir(parents=True, exist_ok=True)
    scenarios = read_values(
        options.pop("scenarios", None) or bqlsim.grid(dict(options.pop("grid"))), "the grid"
    ).frame
    with _progress_bar(scenarios.height * options.get("replicates", 1000)) as bar:
        table = bqlsim.sweep(model, study, scenarios, progress=bar.update, **options)
    if out:
        write_atomically(out / "sweep.csv", as_csv(table))
        bqlsim.plot_sweep(table).savefig(out / "sweep.png", dpi=170)
    print(aligned(rates_table(table.head(MOST_ROWS))))
    print(
        f"\n{min(table.height, MOST_ROWS):,} of {table.height:,} rows; {scenarios.height:,} "
        f"scenarios, seed {table['seed'][0]}."
    )


def predict(options: Options) -> None:
    sys.stdout.write(as_csv(bqlsim.predict(*_load(options), **options)).decode())


def simulate(options: Options) -> None:
    batches = bqlsim.simulate(*_load(options), **options)
    print(f"Seed {batches.schema.metadata[b'seed'].decode()}", file=sys.stderr)
    for index, batch in enumerate(batches):
        sys.stdout.write(pl.DataFrame(batch).write_csv(include_header=index == 0))


def _refuse_to_replace(paths: list[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")


def _load_study(options: Options) -> tuple["bqlsim.Model | None", "bqlsim.Study"]:
    if options["study"].suffix.lower() in _CONTROL_STREAMS:
        options["model"] = options.pop("study")
        return _load(options)
    if unused := _take(options, *_NONMEM_OPTIONS):
        raise InputError(f"{next(iter(unused))} applies to a NONMEM run only.")
    return None, bqlsim.load_study(options.pop("study"), **_take(options, *_STUDY_OPTIONS))


def check_simulated(options: Options) -> None:
    _, study = _load_study(options)
    where, columns = _take(options, "out", "overwrite"), options.pop("table_columns", None)
    result = bqlsim.check_simulated(study, options.pop("simulated"), columns=columns, **options)
    if "out" in where:
        result.save(where["out"], overwrite=where.get("overwrite", False))
    print(result)


def audit(options: Options) -> None:
    source = options["study"]
    model, study = _load_study(options)
    samples = study.audit(model)
    if out := options.get("out"):
        if out.exists() and out.samefile(source):
            raise InputError(f"--out {out} is the study itself. Choose another file.")
        write_atomically(out, as_csv(samples))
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
    _refuse_to_replace([out, records], options.get("overwrite", False))
    out.write_text(model.text, encoding="utf-8")
    study.records.write_csv(records, null_value=".")
    print(*model.notes, *study.notes, f"Wrote {out} and {records}.", sep="\n")
