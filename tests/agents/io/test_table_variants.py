"""Formatting variants and malformed input, for tables of demonstrations, transitions and features."""

import gzip
import re
import sys
import unicodedata

import pandas as pd
import pytest

import irl_agents as irl
from irl_envs import TabularMDP
from irl_envs.limits import LIMITS

TABLES = {
    "demos": "episode,step,state,action\n1,0,café,0\n1,1,NA,1\n1,2,007,\n2,0,NA,0\n",
    "transitions": (
        "state,action,next_state,probability\ncafé,0,NA,0.75\ncafé,0,007,0.25\nNA,1,café,1\n007,0,007,1\n"
    ),
    "features": "state,price,wait\ncafé,1.5,-2\nNA,0.125,3\n007,1250,0\n",
}


def read_table(table_type, source, state_label="café", **options):
    """Return the parsed content of a table, in the format of ``get_expected``."""
    if table_type == "demos":
        demos = irl.Demonstrations.read_csv(source, **options)
        return [demos.state_labels[state] for state in demos.states], demos.actions.tolist(), len(demos)
    if table_type == "transitions":
        table = irl.transitions_table(irl.model_from_tables(source, discount=0.9, **options))
        return set(table.itertuples(index=False, name=None))
    mdp = TabularMDP([[[1, 0, 0]]] * 3, discount=0.9, state_names=[state_label, "NA", "007"])
    mdp = irl.with_features(mdp, source, **options)
    return dict(zip(map(str.lower, mdp.feature_names), mdp.features.T.tolist(), strict=True))


def get_expected(table_type, state_label="café"):
    transitions = {
        (state_label, "0", "NA", 0.75),
        (state_label, "0", "007", 0.25),
        ("NA", "1", state_label, 1),
        ("007", "0", "007", 1),
    }
    return {
        "demos": ([state_label, "NA", "007", "NA"], [0, 1, -1, 0], 2),
        "transitions": transitions,
        "features": {"price": [1.5, 0.125, 1250], "wait": [-2, 3, 0]},
    }[table_type]


def map_lines(transform):
    return lambda text: "".join(transform(line) + "\n" for line in text.splitlines())


def map_cells(transform):
    return map_lines(lambda line: ",".join(map(transform, line.split(","))))


def map_header(transform):
    return lambda text: transform(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def append_decimals(decimals):
    return map_cells(lambda cell: cell + decimals if re.fullmatch("0|-?[1-9][0-9]*", cell) else cell)


def use_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


VARIANTS = {
    "unchanged": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "decimal commas": use_decimal_commas,
    "decimal commas and tabs": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": map_cells(lambda cell: f'"{cell.replace(".", ",")}"'),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "byte-order mark before a symbol": lambda text: map_lines(lambda line: f"#,{line}")(text).encode(
        "utf-8-sig"
    ),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "windows line endings": lambda text: text.replace("\n", "\r\n"),
    "old mac line endings": lambda text: text.replace("\n", "\r"),
    "no trailing newline": str.rstrip,
    "upper-case header": map_header(str.upper),
    "spaced header": map_header(lambda line: " " + line.replace(",", " , ").replace("_", " ").title()),
    "spaced cells": map_cells(lambda cell: f"  {cell} "),
    "reordered columns": map_lines(lambda line: ",".join(line.split(",")[::-1])),
    "extra column": map_lines(lambda line: line + ',"a note; with,\na second line"'),
    "empty outer columns": map_lines(lambda line: f",{line},,"),
    "saved index": lambda text: "".join(
        f"{index or ''},{line}\n" for index, line in enumerate(text.splitlines())
    ),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Ann's \"final; 2024, by far, the best, of all, so far\n\n" + text,
    "3.0 for 3": append_decimals(".0"),
    "3.000000 for 3": append_decimals(".000000"),
    "3,0 for 3": lambda text: use_decimal_commas(append_decimals(".0")(text)),
    "rows out of order": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "minus sign": lambda text: text.replace("-", "\N{MINUS SIGN}"),
}
CORRUPTIONS_BY_MESSAGE = {
    "is empty": lambda text: "\n \n",
    "is empty: it has a header but no rows": lambda text: text.partition("\n")[0],
    "has no column state; the detected header is .*zone": lambda text: text.replace("state,", "zone,", 1),
    "has 2 columns named 'state'": map_header(lambda line: line + ",State"),
    "is not a text file in utf-8; it may be corrupted": lambda text: b"\xef\xbb\xbf" + text.encode("cp1252"),
    "is not a text file": lambda text: b"PK\3\4\0\0" + text.encode(),
    r"cannot be parsed as CSV: Expected \d fields in row 3": lambda text: (
        "Title\n" + text.replace("café", "a,b", 1)
    ),
    "cannot be parsed as CSV: EOF inside string starting at row 2": lambda text: text.replace(
        "café", '"café', 1
    ),
    "row 2: a quoted cell starts here and includes the following rows": lambda text: re.sub(
        "café(.*\n[^N\n]*?)(NA|café)", r'"café\1\2"', text, count=1
    ),
    "row 2: the state cell is empty": lambda text: text.replace("café", "", 1),
    "row 2: '#N/A' in column state is a spreadsheet error": lambda text: text.replace("café", "#N/A", 1),
    "row [56]: the header appears again": lambda text: text + text,
}


@pytest.fixture
def file_writer(tmp_path):
    def write_file(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*(not used as features|was assumed)")
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("table_type", TABLES)
def test_formatting_variants_parse_to_same_values(table_type, variant, file_writer):
    assert read_table(table_type, file_writer(VARIANTS[variant](TABLES[table_type]))) == get_expected(
        table_type
    )


@pytest.mark.parametrize(
    "label", ["東京", "Москва", "بيت ±", "± °", "🙂", "None", "1e3", "1.10", "3,0", "-1"]
)
@pytest.mark.parametrize("table_type", TABLES)
def test_labels_are_read_verbatim(table_type, label, file_writer):
    path = file_writer(TABLES[table_type].replace("café", f'"{label}"'))
    assert read_table(table_type, path, label) == get_expected(table_type, label)


@pytest.mark.parametrize("table_type", TABLES)
def test_dataframe_parses_like_csv_file(table_type, file_writer):
    frame = pd.read_csv(file_writer(TABLES[table_type]), keep_default_na=False)
    assert (
        read_table(table_type, frame)
        == read_table(table_type, frame.set_index("state"))
        == get_expected(table_type)
    )


@pytest.mark.parametrize("message", CORRUPTIONS_BY_MESSAGE)
@pytest.mark.parametrize("table_type", TABLES)
def test_malformed_table_raises_specific_error(table_type, message, file_writer):
    with pytest.raises(ValueError, match=f"table.csv,? {message}"):
        read_table(table_type, file_writer(CORRUPTIONS_BY_MESSAGE[message](TABLES[table_type])))


@pytest.mark.parametrize("table_type", TABLES)
def test_missing_file_or_directory_raises_file_not_found(table_type, tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(FileNotFoundError, match=f"The file .*{path.name} does not exist"):
            read_table(table_type, path)


@pytest.mark.parametrize("table_type", TABLES)
def test_file_above_size_limit_is_rejected(table_type, file_writer, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes", 40)
    with pytest.raises(ValueError, match=r"table.csv would have \d+ bytes; the limit is 40"):
        read_table(table_type, file_writer(TABLES[table_type]))


@pytest.mark.parametrize("table_type", TABLES)
def test_encoding_is_applied_or_default_is_reported(table_type, file_writer, recwarn):
    text = TABLES[table_type].replace("café", "дом")
    for file_encoding, requested_encoding in [
        ("cp1251", "cp1251"),
        ("utf-8", "cp1251"),
        ("utf-16", "cp1251"),
        ("utf-16-le", "utf-16-le"),
    ]:
        assert read_table(
            table_type, file_writer(text.encode(file_encoding)), "дом", encoding=requested_encoding
        ) == get_expected(table_type, "дом")
    assert not recwarn
    with pytest.warns(UserWarning, match="table.csv is not Unicode, so Windows-1252 was assumed"):
        read_table(table_type, file_writer(TABLES[table_type].encode("cp1252")))
    with pytest.raises(ValueError, match="Unknown encoding='russian'"):
        read_table(table_type, file_writer(text), encoding="russian")


@pytest.mark.parametrize("suffix", [".csv.gz", ".csv.bz2", ".csv.xz", ".zip", ".xlsx", ".parquet"])
@pytest.mark.parametrize("table_type", TABLES)
def test_binary_formats_parse_like_csv_and_report_corruption(table_type, suffix, file_writer, tmp_path):
    frame = pd.read_csv(file_writer(TABLES[table_type]), keep_default_na=False)
    path = tmp_path / f"table{suffix}"
    write_table = {".xlsx": frame.to_excel, ".parquet": frame.to_parquet}.get(suffix, frame.to_csv)
    write_table(path)
    assert read_table(table_type, path) == get_expected(table_type)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"table{suffix} cannot be opened"):
        read_table(table_type, path)
    path.write_text(TABLES[table_type], encoding="utf-8")
    assert read_table(table_type, path) == get_expected(table_type)


def test_workbook_requires_exactly_one_matching_sheet(file_writer, tmp_path, monkeypatch):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as workbook:
        for table_type, text in TABLES.items():
            frame = pd.read_csv(file_writer(text), keep_default_na=False)
            frame.to_excel(workbook, sheet_name=table_type, startrow=2, index=False)
    assert read_table("transitions", path) == get_expected("transitions")
    with pytest.raises(ValueError, match="on several sheets: demos, transitions, features"):
        read_table("features", path)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ModuleNotFoundError, match=r"book.xlsx requires the excel extra: .*\[excel\]"):
        read_table("transitions", path)


def test_size_limit_applies_to_decompressed_text(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes", 1000)
    (tmp_path / "log.gz").write_bytes(gzip.compress(b"\n" * 2000))
    with pytest.raises(ValueError, match="2,000 bytes; the limit is 1,000"):
        read_table("demos", tmp_path / "log.gz")


@pytest.mark.filterwarnings("ignore:.*not used as features")
@pytest.mark.parametrize("table_type", TABLES)
def test_unused_columns_accept_unhashable_values(table_type, file_writer):
    frame = pd.read_csv(file_writer(TABLES[table_type]), keep_default_na=False)
    assert read_table(table_type, frame.assign(info=[{"lives": [3]}] * len(frame))) == get_expected(
        table_type
    )


def test_data_rows_above_header_raise_warning(file_writer):
    with pytest.warns(UserWarning, match="table.csv, row 2 looks like data, but rows above the header"):
        assert read_table("demos", file_writer("Trips,,,\n0,0,NA,\n" + TABLES["demos"])) == get_expected(
            "demos"
        )


def test_cell_limit_rejects_small_file_with_large_dimensions(file_writer):
    with pytest.raises(ValueError, match="cells; the limit is 268,435,456"):
        read_table("demos", file_writer("episode,step,state" + "," * 10_000 + "\n" * 10**6))
