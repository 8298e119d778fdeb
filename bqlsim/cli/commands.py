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
from bqlsim.analysis.audit import audit_notes
from bqlsim.analysis.check import simulated_source
from bqlsim.analysis.check_simulated import tabled_source
from bqlsim.analysis.options import Storage
from bqlsim.analysis.pipeline import make_result
from bqlsim.analysis.result import Result
from bqlsim.analysis.sweep import REPLICATES, Sweep, read_scenarios
from bqlsim.base.digests import fingerprint
from bqlsim.base.errors import InputError
from bqlsim.base.files import recording, refuse_to_replace, write_atomically
from bqlsim.base.keywords import pick
from bqlsim.base.text import one_line
from bqlsim.cli.inputs import Options, load_both, load_study, take
from bqlsim.importers import conversion
from bqlsim.replicates.options import Simulation
from bqlsim.replicates.source import Source
from bqlsim.replicates.store.manifest import output_folder
from bqlsim.report.text import MOST_ROWS, account, aligned, rates_table, status_counts
from bqlsim.tables.writing import as_csv, without_controls

_DEMO = Path(__file__).parents[1] / "demo"
_MOST_COMPARED = 10_000  # replicates without uncertainty, for --compare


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


def _result(source: Source, storage: Storage) -> Result:
    if storage.folder:
        from bqlsim.report.folder import require_room  # only now, since Arrow is slow to load

        require_room(source, storage.folder, storage.overwrite)
    return make_result(source, storage)


def _show(result: Result, storage: Storage, compare: Result | None = None) -> None:
    if storage.folder:
        from bqlsim.report.folder import write_outputs

        write_outputs(result, storage.folder, storage.overwrite, compare)
    print(result)


def check(options: Options) -> None:
    model, study = load_both(options)
    compares, address = options.pop("compare", False), options.pop("scheduler", None)
    if compares and not {"uncertainty", "out"} <= set(options):
        raise InputError("--compare draws a figure with and without --uncertainty: add --out too.")
    storage, total = pick(Storage, options), pick(Simulation, options).replicates
    with _cluster(address) as executor, _progress_bar(total) as bar:
        running = {"executor": executor, "progress": bar.update}
        result = _result(simulated_source(model, study, options | running), storage)
    without = None
    if compares:
        take(options, "out", "overwrite", "uncertainty")
        options.update(seed=result.seed, replicates=min(total, _MOST_COMPARED))
        without = bqlsim.check(model, study, **options)
    _show(result, storage, without)


def demo(options: Options) -> None:
    files = {"model": _DEMO / "one_compartment.toml", "study": _DEMO / "study.csv"}
    check(files | {"by": ["DOSE"], "seed": 1, "quantiles": [0.05, 0.5, 0.95]} | options)


def check_simulated(options: Options) -> None:
    model, study = load_study(options)
    table, columns = options["simulated"], options.get("table_columns")
    source = tabled_source(study, table, columns, options.get("scale"), model, options)
    storage = pick(Storage, options)
    _show(_result(source, storage), storage)


def report(options: Options) -> None:
    result = bqlsim.load_result(options["out"])
    _show(result, pick(Storage, options | {"out": output_folder(options["out"])}))


def sweep(options: Options) -> None:
    from bqlsim.report.folder import SweepFolder

    storage = Storage(**take(options, "out", "overwrite"))
    asked = sorted((name, x) for name, x in options.items() if name not in ("threads", "screen"))
    with recording() as files:
        model, study = load_both(options)
        scenarios = read_scenarios(options.pop("scenarios", None) or bqlsim.grid(options["grid"]))
    options.setdefault("replicates", REPLICATES)
    with _progress_bar(scenarios.height * options["replicates"]) as bar:
        simulation = pick(Simulation, options | {"progress": bar.update})
        swept = Sweep(model, study, scenarios, simulation, options)
        request = fingerprint(asked, *(file.digest for file in files))
        folder = storage.folder and SweepFolder(storage.folder, request, files, storage.overwrite)
        table = swept.table()
    if folder:
        folder.write(table)
    print(aligned(rates_table(table.head(MOST_ROWS))), end="\n\n")
    print(
        f"{min(table.height, MOST_ROWS):,} of {table.height:,} rows; {scenarios.height:,} "
        f"scenarios, seed {table['seed'][0]}.",
        *swept.notes,
        sep="\n",
    )


def predict(options: Options) -> None:
    table = bqlsim.predict(*load_both(options), **options)
    sys.stdout.write(as_csv(without_controls(table)).decode())


def simulate(options: Options) -> None:
    batches = bqlsim.simulate(*load_both(options), **options)
    print(f"Seed {batches.schema.metadata[b'seed'].decode()}", file=sys.stderr)
    for index, batch in enumerate(batches):
        sys.stdout.write(pl.DataFrame(batch).write_csv(include_header=index == 0))


def audit(options: Options) -> None:
    with recording() as files:
        model, study = load_study(options)
    samples = study.audit(model, scale=options.get("scale"))
    if out := options.get("out"):
        refuse_to_replace([out], files)
        write_atomically(out, as_csv(samples))
    else:
        print(aligned(samples), end="\n\n")
    notes = audit_notes(study, model, options.get("scale"))
    print(aligned(status_counts(samples)), account(study.totals(samples)), *notes, sep="\n\n")


def convert(options: Options) -> None:
    out = options.pop("out", options["model"].with_suffix(".toml"))
    out = out / f"{options['model'].stem}.toml" if out.is_dir() else out
    records = out.with_suffix(".study.csv")
    model, study = load_both(options)
    refuse_to_replace([out, records], model.files + study.files)
    for path in filter(Path.exists, () if options.get("overwrite") else (out, records)):
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")
    converted = conversion.convert(model, study)
    write_atomically(records, converted.study_text.encode())
    write_atomically(out, converted.model_text.encode())
    renamed = [
        f"The column {old} is now {new}, so that it keeps its meaning."
        for old, new in converted.renamed.items()
    ]
    lines = [*model.notes, *study.notes, *renamed, f"Wrote {out} and {records}."]
    print(*map(one_line, lines), sep="\n")
