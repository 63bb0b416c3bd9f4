"""Hidden sheets, merged cells and displayed values of workbooks."""

import openpyxl
import pytest

from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions, read_table


def save_workbook(path, sheets, hidden=(), merged=(), formats=()):
    """Save `sheets`, a dict of row lists. `merged` and `formats` apply to the first sheet."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cell_range in merged:
        workbook.worksheets[0].merge_cells(cell_range)
    for address, number_format in dict(formats).items():
        workbook.worksheets[0][address].number_format = number_format
    workbook.save(path)
    return path


def test_hidden_sheet_is_skipped_unless_requested(tmp_path):
    sheets = {"New": [["text"], ["visible"]], "Old": [["text"], ["outdated"]]}
    path = save_workbook(tmp_path / "a.xlsx", sheets, hidden=["Old"])
    table = read_table(path, ReadOptions())
    assert table.rows == [["visible"]]
    assert "skipped hidden sheets, which --sheet reads: Old." in table.notes[-1]
    assert read_table(path, ReadOptions(sheets=["old"])).rows == [["outdated"]]


def test_error_names_hidden_sheet_that_has_the_only_data(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", {"New": [], "Old": [["text"], ["a"]]}, hidden=["Old"])
    with pytest.raises(InputError, match="--sheet reads: Old"):
        read_table(path, ReadOptions())


def test_merged_label_fills_its_rows_and_merged_title_is_skipped(tmp_path):
    rows = [
        ["Survey results"],
        ["text", "label"],
        ["a", "good"],
        ["b"],
        ["c", "bad"],
        [],
        ["d", "x"],
    ]
    merged = ["A1:B1", "B3:B4", "A5:A6", "B5:B6"]
    table = read_table(
        save_workbook(tmp_path / "a.xlsx", {"A": rows}, merged=merged), ReadOptions()
    )
    assert table.columns == ["text", "label"]
    assert table.rows == [["a", "good"], ["b", "good"], ["c", "bad"], ["d", "x"]]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [(100, "00000", "00100"), (1234, "000", "1234"), (10001, r"000\-0000", "001-0001"),
     (7, "0.00", 7), (1.5, "00", 1.5)],
)  # fmt: skip
def test_zero_padded_integer_is_read_as_displayed(tmp_path, value, number_format, expected):
    rows = [[], [None, "text", "code"], [None, "a", value], [None, "b", 5]]
    path = save_workbook(tmp_path / "a.xlsx", {"A": rows}, formats={"C3": number_format})
    assert read_table(path, ReadOptions()).rows == [["a", expected], ["b", 5]]


def test_error_cell_is_a_missing_value(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", {"A": [["text", "label"], ["a", "#N/A"]]})
    assert read_table(path, ReadOptions()).get_texts(1) == [""]
