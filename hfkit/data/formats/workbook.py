"""Read Excel and OpenDocument workbooks."""

import io
import re
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit.data.columns import normalize_name
from hfkit.data.formats.header import build_table
from hfkit.data.formats.options import ReadOptions
from hfkit.data.formats.text import read_bytes
from hfkit.data.output_cells import ErrorCell
from hfkit.data.table import Table, concatenate_tables, get_column_set
from hfkit.errors import InputError, format_first_line

# A number format that pads an integer with zeros, as in postal codes: 00000, or 000\-0000.
_PADDED_FORMAT = r"00+(?:\\?[- ]0+)*"


def read_workbook(path: Path, read_options: ReadOptions) -> Table:
    """Read the sheets that `read_options` selects from the workbook at `path` as one table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    content = read_bytes(path)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet_names = {normalize_name(sheet): sheet for sheet in workbook.sheet_names}
        sheet_hint = f"Its sheets are: {', '.join(workbook.sheet_names)}."
        if missing := [
            sheet for sheet in read_options.sheets if normalize_name(sheet) not in sheet_names
        ]:
            raise InputError(f"{path} has no sheet {missing[0]!r}. {sheet_hint}")
        hidden_sheets = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible != SheetVisibleEnum.Visible and not read_options.sheets
        ]
        tables = {}
        for sheet in [sheet_names[normalize_name(name)] for name in read_options.sheets] or [
            name for name in workbook.sheet_names if name not in hidden_sheets
        ]:
            rows = _read_cells(workbook, sheet, content)
            table = build_table(
                f"{path} [{sheet}]",
                [*enumerate(rows, 1)],
                read_options.header,
                read_options.columns,
            )
            if table.rows:
                tables[sheet] = table
    except CalamineError as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {format_first_line(error)}. Open it in a "
            "spreadsheet program, and save it as .xlsx or .csv."
        ) from error
    hidden_note = f"{path}: skipped hidden sheets, which --sheet reads: {', '.join(hidden_sheets)}."
    if not tables and hidden_sheets:
        raise InputError(f"{path} has no visible rows of data. {hidden_note}")
    if not tables:
        return Table(str(path), [], [], [])
    if not read_options.sheets:
        # A cover note or a summary sheet has no text column.
        expected_columns = {normalize_name(column) for column in read_options.columns}
        tables = {
            sheet: table
            for sheet, table in tables.items()
            if table.find_columns_by_role("text") or expected_columns & set(get_column_set(table))
        } or tables
        if len({get_column_set(table) for table in tables.values()}) > 1:
            raise InputError(f"The sheets of {path} differ; choose with --sheet. {sheet_hint}")
    table = concatenate_tables(str(path), list(tables.values()))
    if len(tables) > 1 and "sheet" not in map(normalize_name, table.columns):
        origins = [sheet for sheet, sheet_table in tables.items() for _ in sheet_table.rows]
        rows = [[*row, sheet] for row, sheet in zip(table.rows, origins, strict=True)]
        table = replace(table, columns=[*table.columns, "sheet"], rows=rows)
    if len(sheet_names) > 1:
        table.notes.append(f"{path}: read {', '.join(tables)} of its {len(sheet_names)} sheets.")
    if hidden_sheets:
        table.notes.append(hidden_note)
    return table


def _read_cells(workbook: Any, sheet_name: str, content: bytes) -> list[list[Any]]:
    """Return the rows of a sheet from cell A1. `content` is the file that `workbook` has open."""
    from python_calamine import CellError, MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged_ranges = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False), []

    def convert_cell(cell: Any) -> Any:
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
            return int(cell)  # a workbook stores every number as a float
        return ErrorCell.from_code(cell.value) if isinstance(cell, CellError) else cell

    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [list(map(convert_cell, row)) for row in cells]
    if _has_padded_format(content):
        _pad_integers(rows, content, sheet_name)
    _fill_merged_cells(rows, merged_ranges)
    return rows


def _fill_merged_cells(rows: list[list[Any]], merged_ranges: list[Any]) -> None:
    """Copy the value of each merged range down its first column.

    A value is not copied across columns or into an empty row, which would turn a title into a
    header, and a record whose cells all span several rows into duplicates.
    """
    has_values = [any(cell != "" for cell in row) for row in rows] if merged_ranges else []
    for (top, column), (bottom, _) in merged_ranges:
        for index in range(top + 1, min(bottom + 1, len(rows))):
            if has_values[index] and column < len(rows[index]):
                rows[index][column] = rows[top][column]


def _has_padded_format(content: bytes) -> bool:
    """Return whether `content` is an .xlsx or .xlsm file that defines a zero-padded format."""
    try:
        styles = zipfile.ZipFile(io.BytesIO(content)).read("xl/styles.xml")
    except (zipfile.BadZipFile, KeyError):
        return False
    return bool(re.search(f'formatCode="{_PADDED_FORMAT}"'.encode(), styles))


def _pad_integers(rows: list[list[Any]], content: bytes, sheet_name: str) -> None:
    """Replace each integer that has a zero-padded format by its displayed text."""
    import openpyxl  # calamine is much faster, but does not return number formats

    with warnings.catch_warnings(action="ignore"):  # about features that it would not save
        sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[sheet_name]
        if not hasattr(sheet, "iter_rows"):  # a chart
            return
        sheet.reset_dimensions()  # some programs store a wrong size
        for row, cells in zip(rows, sheet.iter_rows(), strict=False):
            for column, (value, cell) in enumerate(zip(row, cells, strict=False)):
                if type(value) is int and value >= 0 and cell.number_format:
                    row[column] = _apply_padded_format(value, cell.number_format)


def _apply_padded_format(value: int, number_format: str) -> int | str:
    """Return `value` as `number_format` displays it if that is zero-padded, or else unchanged."""
    if not re.fullmatch(_PADDED_FORMAT, number_format):
        return value
    digits = [*str(value).zfill(number_format.count("0"))]
    symbols = reversed(number_format.replace("\\", ""))
    suffix = [digits.pop() if symbol == "0" else symbol for symbol in symbols]
    return "".join(digits + suffix[::-1])
