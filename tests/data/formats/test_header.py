"""Detection of the header row and of an index column."""

import csv

import pandas
import pytest
from data_support import SENTENCES, parse_string
from hypothesis import given, settings
from hypothesis import strategies as st

from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions, read_table

EXPORTERS = {
    "pandas.csv": pandas.DataFrame.to_csv,
    "pandas.xlsx": pandas.DataFrame.to_excel,
    "columns.json": pandas.DataFrame.to_json,
    "index.json": lambda frame, path: frame.to_json(path, orient="index"),
    "split.json": lambda frame, path: frame.to_json(path, orient="split"),
    "write.csv": lambda frame, path: write_r_table(frame, path, ",", True),
    "table.tsv": lambda frame, path: write_r_table(frame, path, "\t", False),
    "table.txt": lambda frame, path: write_r_table(frame, path, " ", False),
}


def write_r_table(frame, path, separator, has_index_header):
    rows = [[str(row_number), *row] for row_number, row in enumerate(frame.values.tolist(), 1)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
        writer.writerows([["", *frame.columns] if has_index_header else list(frame.columns), *rows])


def test_header_option_overrides_detection():
    assert parse_string("a,b\nc,d\n", header=True).columns == ["a", "b"]
    assert len(parse_string("text,label\nc,d\n", header=False).rows) == 2


def test_header_detected_above_short_sentences():
    assert parse_string("Ryhmä A;Ryhmä B\nHän tuli.;Se tuli.\nOnko näin?;On.\n").columns == [
        "Ryhmä A",
        "Ryhmä B",
    ]


@pytest.mark.parametrize("name", EXPORTERS)
@settings(max_examples=12)
@given(st.sampled_from(["sentence", "Mielipide", "النص"]), st.booleans(), st.integers(2, 12))
def test_read_table_separates_index_from_data(
    tmp_path_factory, name, column_name, has_labels, row_count
):
    frame = pandas.DataFrame(
        {column_name: SENTENCES} | {"y": ["a", "b"] * 6} if has_labels else {column_name: SENTENCES}
    )
    EXPORTERS[name](frame[:row_count], path := tmp_path_factory.mktemp("frame") / name)
    table = read_table(path, ReadOptions())
    data_columns = [
        column
        for column in range(len(table.columns))
        if column not in table.find_columns_by_role("id")
    ]
    assert {table.columns[column]: table.get_texts(column) for column in data_columns} == frame[
        :row_count
    ].to_dict("list")


@pytest.mark.parametrize("index", [True, False])
def test_header_of_column_numbers_is_not_data(tmp_path, index):
    rows = [[text, "a"] for text in SENTENCES]
    pandas.DataFrame(rows).to_csv(tmp_path / "a.csv", index=index)
    assert read_table(tmp_path / "a.csv", ReadOptions()).rows == rows


def test_trailing_separator_does_not_imply_index_column(tmp_path):
    (path := tmp_path / "a.csv").write_text("nro,text\n1,Yksi,\n2,Kaksi,\n")
    assert read_table(path, ReadOptions()).rows == [["1", "Yksi"], ["2", "Kaksi"]]


def test_extra_cell_does_not_imply_index_column(tmp_path):
    (path := tmp_path / "a.csv").write_text("nro,text\n1,Yksi\n2,Kaksi, kolme\n")
    with pytest.raises(InputError, match="Line 3"):
        read_table(path, ReadOptions())
