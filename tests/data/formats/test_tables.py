"""Reading tables from delimited, JSON and workbook files."""

import json

import openpyxl
import pandas
import pytest
from data_support import FEEDBACK, ROWS, format_delimited, read_file_texts

from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions, read_table
from hfkit.data.table import parse_number


@pytest.fixture
def workbook_path(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Tämä on saate."])
    for name, rows in (("Kevät", ROWS[:2]), ("Syksy", ROWS[2:])):
        sheet = workbook.create_sheet(name)
        for row in [["Asiakaspalaute 2024"], [], ["Palaute", "Pisteet"], *rows]:
            sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    "leading_rows",
    [
        [],
        [["text", "score"]],
        [["TEKSTI ", "Pisteet"]],
        [["Mielipide", "Keskiarvo"]],
        [["Palaute, syksy 2024"], [], ["Teksti", "Pisteet"]],
        [["Palaute", ""], ["", ""], ["Mielipide", "Keskiarvo"]],
    ],
)
def test_read_table_detects_encoding_separator_and_header(
    tmp_path, encoding, separator, leading_rows
):
    path = tmp_path / "a.CSV"
    path.write_bytes(
        format_delimited([*leading_rows, *ROWS[:3], [], *ROWS[3:], ["", ""]], separator).encode(
            encoding
        )
    )
    assert read_file_texts(path) == FEEDBACK
    assert list(map(parse_number, read_table(path, ReadOptions()).get_cells(1))) == [
        index + 0.5 for index in range(6)
    ]


def test_read_texts_accepts_json_layouts(tmp_path):
    records = [{"id": index, "text": sentence} for index, sentence in enumerate(FEEDBACK)]
    layouts = [records, {"version": 1, "data": records}, FEEDBACK, {"text": FEEDBACK}]
    for content in [*map(json.dumps, layouts), "\n\n".join(map(json.dumps, records))]:
        (tmp_path / "a.json").write_text(content)
        assert read_file_texts(tmp_path / "a.json") == FEEDBACK


def test_read_texts_reports_invalid_json_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"text": oops}\n')
    with pytest.raises(InputError, match="Line 2"):
        read_file_texts(tmp_path / "a.jsonl")


def test_workbook_concatenates_sheets_except_cover_note(workbook_path):
    assert read_file_texts(workbook_path) == FEEDBACK


def test_workbook_sheet_option_ignores_case(workbook_path):
    assert read_file_texts(workbook_path, sheets=["syksy"]) == FEEDBACK[2:]


def test_workbook_unknown_sheet_error_lists_sheets(workbook_path):
    with pytest.raises(InputError, match="Kevät, Syksy"):
        read_file_texts(workbook_path, sheets=["Talvi"])


@pytest.mark.parametrize(
    ("name", "row_count", "columns"),
    [
        ("sts/stsb-en-test.csv", 1379, ["1", "2", "3"]),
        ("sentiment/sst2/dev.tsv", 872, ["sentence", "label"]),
        ("translation/fin.txt", 59490, ["1", "2"]),
        ("translation/tatoeba-fi-en/test.tsv", 1131, ["fi", "en"]),
        ("tasks/mrpc/msr_paraphrase_train.txt", 4076, list("12345")),
        (
            "tasks/mmlu/marketing_test.csv",
            234,
            ["question", *(f"choice{index}" for index in range(4)), "answer"],
        ),
        ("tasks/arc-easy-test.json", 2376, ["instruction", "input", "output", "answer"]),
    ],
)
def test_read_table_parses_public_datasets(data, name, row_count, columns):
    table = read_table(data / name, ReadOptions())
    assert (len(table.rows), table.columns) == (row_count, columns)


def test_workbook_integers_stay_integers(tmp_path):
    pandas.DataFrame({"id": [2301456], "score": [2.5]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert str(read_table(tmp_path / "a.xlsx", ReadOptions()).rows) == "[[2301456, 2.5]]"
