"""Writing rows to a file: every format keeps every cell."""

import csv
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from hfkit.data.formats import parquet_writer
from hfkit.data.formats.formulas import escape_formula, unescape_formula
from hfkit.data.formats.tables import ReadOptions, read_table
from hfkit.data.writers import FORMATS, write_rows

FRAGMENTS = [
    *"'=+-@|(,;\"\t\n\r 1.aäذ😀&\u2028",
    *("00100", "36:00", "#N/A", "NA", "<r>", "</r>", "_x000D_", "{=A1}", "http://a.example", "1e5"),
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join)
SCALARS = [
    st.integers(-(10**14), 10**14),
    st.booleans(),
    st.integers(-999, 999).map(lambda n: n / 8),
]


def read_records(path):
    """Return the rows of `path` as dicts, read by a library and not by hfkit."""
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
        header, *rows = sheet.to_python()
        return [dict(zip(header, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".json":
            return json.load(file, parse_constant=pytest.fail)
        if path.suffix in (".jsonl", ".ndjson"):
            return [json.loads(line, parse_constant=pytest.fail) for line in file]
        records = csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        return [{key: unescape_formula(cell) for key, cell in row.items()} for row in records]


def write_and_read_column(path, cells):
    write_rows(path, ["id", "value"], enumerate(cells))
    return [record["value"] for record in read_records(path)]


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=40, derandomize=True)
@given(texts=st.lists(TEXTS, min_size=1, max_size=20))
@example(
    texts=["<r>a & b</r>", "a\rb", "'=1", "''-5 a", "=A1&'x'", "'=1'", "''=1'", " padded ", ""]
)
def test_write_rows_round_trips_texts(tmp_path_factory, suffix, texts):
    assert write_and_read_column(tmp_path_factory.getbasetemp() / f"a{suffix}", texts) == texts


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".parquet", ".xlsx"])
@settings(max_examples=20, derandomize=True)
@given(cells=st.one_of(st.lists(scalar, min_size=1) for scalar in SCALARS))
def test_write_rows_round_trips_typed_column(tmp_path_factory, suffix, cells):
    assert write_and_read_column(tmp_path_factory.getbasetemp() / f"a{suffix}", cells) == cells


@given(TEXTS)
def test_escape_formula_is_reversible_and_leaves_no_formula(text):
    escaped = escape_formula(text)
    assert unescape_formula(escaped) == text
    assert not escaped.lstrip().startswith(("=", "@"))


@pytest.mark.parametrize(
    "text", ["-5", "+1,5", "-1e-3", "- Hei!", "'tis", "a=b", "'@shop thanks' she said"]
)
def test_escape_formula_keeps_numbers_and_prose(text):
    assert escape_formula(text) == unescape_formula(text) == text


@pytest.mark.parametrize("batch_rows", [1, 100])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([None, "", 1], [None, None, 1]),
        ([1, 2.5], [1.0, 2.5]),
        ([1, "n/a", None], ["1", "n/a", None]),
        ([1.5, True], ["1.5", "True"]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([10**30], [str(10**30)]),
        ([[], ["a"]], [[], ["a"]]),
        ([{}, {}], ["{}", "{}"]),
        ([{"a": 1}, {"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([{"a": 1}, {"a": "x"}], ['{"a": 1}', '{"a": "x"}']),
        ([date(2024, 1, 2), datetime(2024, 1, 2, 3)], [datetime(2024, 1, 2, h) for h in (0, 3)]),
    ],
)
def test_parquet_type_holds_every_row(tmp_path, monkeypatch, batch_rows, cells, expected):
    monkeypatch.setattr(parquet_writer, "_BATCH_ROWS", batch_rows)
    assert write_and_read_column(tmp_path / "a.parquet", cells) == expected


def test_workbook_stores_as_text_what_excel_cannot_represent(tmp_path):
    native = [date(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5), time(9, 30), timedelta(hours=36)]
    others = [
        1234567890123456789, Decimal("0.12345678901234567890"), date(1809, 9, 17),
        datetime(2024, 1, 2, tzinfo=UTC), float("inf"),
    ]  # fmt: skip
    path = tmp_path / "a.xlsx"
    assert write_and_read_column(path, native + others) == native + list(map(str, others))
    assert openpyxl.load_workbook(path).active["B5"].number_format == "[h]:mm"


def test_json_is_strict_for_nested_and_binary_values(tmp_path):
    cells = [{"a": [float("nan")]}, b"\xff", timedelta(hours=36), timedelta(seconds=-90.5)]
    expected = [{"a": [None]}, "/w==", "36:00", "-0:01:30.5"]
    assert write_and_read_column(tmp_path / "a.jsonl", cells) == expected


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=25, derandomize=True)
@given(pairs=st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=8), semicolons=st.booleans())
def test_hfkit_reads_back_the_table_that_it_wrote(tmp_path_factory, suffix, pairs, semicolons):
    # The reader normalizes the line endings of a text file.
    rows = [[f"row{i}", *(text.replace("\r", "") for text in pair)] for i, pair in enumerate(pairs)]
    path = tmp_path_factory.getbasetemp() / f"a{suffix}"
    write_rows(path, ["id", "text", "label"], rows, semicolons)
    assert list(read_table(path, ReadOptions()).rows) == rows
