"""A study as people really save it gives the clean file's result."""

import gzip

import openpyxl
import polars as pl
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import bqlsim
from support import WORKLOADS, workload

MODEL, STUDY, _ = workload("oral1")
CLEAN = STUDY.records.filter(pl.col("ID") % 10 == 1)
TEXT = CLEAN.write_csv(null_value=".")
HEADER, *LINES = TEXT.splitlines()
IS_BQL, IS_SAMPLE = pl.col("BLQ") == 1, pl.col("EVID") == 0


def summary(source, model=MODEL, **options):
    study = bqlsim.load_study(source, **options)
    return bqlsim.check(
        model, study, bins=[0, 2, 12, 60], by="dose", replicates=32, seed=1
    ).summary()


def assert_clean(source, **options):
    assert summary(source, **options).rows() == summary(CLEAN).rows()


def european(text):
    return text.replace(",", ";").replace(".", ",").replace(";,", ";")


SAVED = {
    "semicolons": TEXT.replace(",", ";"),
    "decimal commas": european(TEXT),
    "quoted decimal commas": "\n".join(
        '"' + x.replace(";", '","') + '"' for x in european(TEXT).splitlines()
    ),
    "tabs": TEXT.replace(",", "\t"),
    "aligned": "\n".join("".join(x.rjust(9) for x in line.split(",")) for line in [HEADER, *LINES]),
    "title": "Study 7, final: ID and TIME checked\n\n# by QC\n" + TEXT,
    "sep line": "sep=;\n" + european(TEXT),
    "hash": "#" + TEXT,
    "units": "\n".join([HEADER, "-,h,,mg,,mg/L,,,mg/L,mg,kg,1=F", *LINES]),
    "blank rows": TEXT.replace("\n11,0.0", "\n\n,,,,,,,,,,,\n11,0.0") + "\n \n,,,\n",
    "repeated header": TEXT.replace("\n11,0.0", f"\n{HEADER}\n11,0.0"),
    "trailing commas": TEXT.replace("\n", ",,\n"),
    "row names": "\n".join(f'"{i or ""}",{line}' for i, line in enumerate([HEADER, *LINES])),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "names": TEXT.replace(HEADER, HEADER.lower().replace(",", " , ")),
    "NA": CLEAN.write_csv(null_value="NA"),
    "empty cells": CLEAN.write_csv(),
    "remarks": CLEAN.with_columns(NOTE=pl.lit('late, "ok"\nsee 1,5 µg')).write_csv(),
}


@pytest.mark.parametrize("form", SAVED)
def test_text_files(tmp_path, form):
    (tmp_path / "s.csv").write_bytes(SAVED[form].encode())
    assert_clean(tmp_path / "s.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252", "mac_roman"])
def test_encodings_and_gzip(tmp_path, encoding):
    content = ("Étude été, µg/L\n" + TEXT).encode(encoding)
    (tmp_path / "s.csv.gz").write_bytes(gzip.compress(content))
    assert_clean(tmp_path / "s.csv.gz")


def test_binary_formats(tmp_path):
    CLEAN.write_parquet(tmp_path / "s.parquet")
    CLEAN.write_ipc(tmp_path / "s.arrow")
    pyreadstat.write_xport(CLEAN.to_pandas(), tmp_path / "s.xpt")
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("PK")
    sheet.append(["Study 7"])
    for row in [CLEAN.columns, *CLEAN.rows()]:
        sheet.append([*row[:5], "BQL" if row[7] == 1 else row[5], *row[6:7], *row[8:]])
    book.save(tmp_path / "s.xlsx")
    for path in tmp_path.iterdir():
        assert_clean(path)


def test_a_model_file_with_a_byte_order_mark_and_crlf(tmp_path):
    text = (WORKLOADS / "oral1.toml").read_text().replace("\n", "\r\n")
    (tmp_path / "m.toml").write_bytes(text.encode("utf-8-sig"))
    assert_frame_equal(summary(CLEAN, bqlsim.load_model(tmp_path / "m.toml")), summary(CLEAN))


def when_bql(value, otherwise="DV"):
    return pl.when(IS_BQL).then(value).otherwise(otherwise)


AS_TEXT = pl.col("DV").cast(pl.String)
CODINGS = {
    "zero": CLEAN.with_columns(DV=when_bql(0)),
    "half": CLEAN.with_columns(DV=when_bql(pl.col("LLOQ") / 2)),
    "limit": CLEAN.with_columns(DV=when_bql("LLOQ")),
    "Y/N": CLEAN.with_columns(BLQ=pl.col("BLQ").replace_strict({0: "N", 1: "Y"}, default=None)),
    "true/false": CLEAN.with_columns(pl.col("BLQ").cast(pl.Boolean)),
    "value": CLEAN.with_columns(DV=when_bql(0.01), MDV=when_bql(0, "MDV")).drop("BLQ"),
    **{
        text: CLEAN.with_columns(DV=when_bql(pl.lit(text), AS_TEXT)).drop("BLQ")
        for text in ("BLQ", "bql", "<LLOQ", "Below LOQ")
    },
    "< limit": CLEAN.with_columns(
        DV=when_bql(pl.format("< {}", "LLOQ"), AS_TEXT), LLOQ=when_bql(None, "LLOQ")
    ).drop("BLQ"),
    "not done": CLEAN.with_columns(
        DV=pl.when(IS_SAMPLE, pl.col("BLQ").is_null()).then(pl.lit("not done")).otherwise(AS_TEXT)
    ).drop("MDV"),
    "no EVID": CLEAN.drop("EVID", "MDV"),
    "text IDs": CLEAN.with_columns(ID=pl.format("S-{}", "ID")),
    "ADPPK": CLEAN.with_columns(BLQ=when_bql(pl.lit("Y"), pl.lit("N"))).rename(
        {"ID": "USUBJID", "TIME": "AFRLT", "DV": "AVAL", "BLQ": "BLQFL", "LLOQ": "ALLOQ"}
    ),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_bql_codings_and_layouts(coding):
    assert_clean(CODINGS[coding])


def test_own_column_names():
    assert_clean(CLEAN.rename({"DV": "CONC", "BLQ": "LOW"}), columns={"dv": "conc", "blq": "LOW"})


def test_monolix_layout_takes_the_limit_from_dv_and_never_from_limit():
    one_assay = CLEAN.filter(pl.col("LLOQ").max().over("ID") == CLEAN["LLOQ"].max())
    monolix = one_assay.select(
        "ID",
        "TIME",
        "DOSE",
        "WT",
        AMOUNT="AMT",
        Y=when_bql("LLOQ"),
        CENS="BLQ",
        LIMIT=0.001,
        ADM=1,
        OBSID=1,
    )
    assert_frame_equal(summary(monolix), summary(one_assay))


@given(st.lists(st.floats(1e-6, 1e7), min_size=1, max_size=5), st.booleans(), st.booleans())
def test_numbers_read_back_under_either_decimal_mark(tmp_path_factory, values, comma, grouped):
    cells = [f"{value:{',' * grouped}.4f}" for value in values]
    cells = [cell.translate(str.maketrans(".,", ",.")) if comma else cell for cell in cells]
    path = tmp_path_factory.mktemp("numbers") / "s.csv"
    path.write_text("ID;TIME;DV\n" + "".join(f"1;1;{cell}\n" for cell in cells))
    assert bqlsim.load_study(path).records["DV"].to_list() == [round(value, 4) for value in values]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID;TIME;DV\n1;1;1,234\n", "line 2, column DV, value '1,234'.*thousands separator"),
        ("ID;TIME;DV\n1;0.5;1,25\n", "decimal comma, but TIME has 0.5"),
        ("ID,TIME,DV\n1,1,1,25\n", "line 2.*3 cells"),
        ("ID,TIME,DV\n1,1,ND\n1,2,clotted\n", "line 2.*'ND', 'clotted'"),
        ('ID,TIME,DV\n1,1,"2\n1,2,3\n', "line 2.*never closed"),
        ("ID,TIME,DV,DV\n1,1,2,3\n", "2 columns named 'DV'"),
        ("ID,TIME,AMT,DV\n1,0,10,3\n", "both a dose and a result"),
        ("ID,TIME,DV\n", "0 records"),
    ],
)
def test_an_ambiguous_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(bqlsim.InputError, match=message):
        bqlsim.load_study(tmp_path / "s.csv")
