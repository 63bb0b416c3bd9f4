"""Stream rows to an .xlsx workbook, in which no text is interpreted as a formula."""

import io
import tempfile
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from hfkit.data.output_cells import to_scalar
from hfkit.errors import InputError

_MAX_ROWS, _MAX_CHARACTERS, _MAX_DIGITS = 1_048_576, 32_767, 15
_TIME_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm",
}


def write_workbook(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write `columns` and `rows` as one sheet. A full disk raises OSError."""
    # After a failure, xlsxwriter neither deletes its temporary files nor closes its archive.
    archive = io.BytesIO()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        options = {"constant_memory": True, "tmpdir": temporary_directory}
        workbook = xlsxwriter.Workbook(archive, options)
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, _write_text)
        formats = {
            cell_type: workbook.add_format({"num_format": code})
            for cell_type, code in _TIME_FORMATS.items()
        }
        seconds_format = workbook.add_format({"num_format": "[h]:mm:ss"})
        sheet.write_row(0, 0, columns, workbook.add_format({"bold": True}))
        for row_index, row in enumerate(rows, 1):
            for column_index, value in enumerate(map(_to_excel_value, row)):
                has_seconds = isinstance(value, timedelta) and value.seconds % 60
                cell_format = seconds_format if has_seconds else formats.get(type(value))
                if sheet.write(row_index, column_index, value, cell_format):
                    raise InputError(
                        f"Row {row_index:,} is past Excel's limits of {_MAX_ROWS:,} rows and "
                        f"{_MAX_CHARACTERS:,} characters a cell. Write .csv or .jsonl instead."
                    )
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError that it wraps
    path.write_bytes(archive.getvalue())


def _write_text(sheet: Any, row: int, column: int, text: str, cell_format: Any = None) -> int:
    """Write `text` verbatim, and return xlsxwriter's error code."""
    if text.startswith("<r>") and text.endswith("</r>"):  # write_string would insert it as XML
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text, cell_format) if text else 0


def _to_excel_value(cell: Any) -> Any:
    """Return `cell` as a number or a date if Excel can represent it, and otherwise as text."""
    if isinstance(cell, int) and abs(cell) >= 10**_MAX_DIGITS:
        return str(cell)
    if (
        isinstance(cell, Decimal)
        and cell.is_finite()
        and len(cell.as_tuple().digits) <= _MAX_DIGITS
    ):
        return float(cell)
    if isinstance(cell, timedelta) and cell.days >= 0:
        return timedelta(cell.days, cell.seconds, cell.microseconds)  # not a subclass
    # Excel has no time zones, and no dates before 1900.
    is_supported = isinstance(cell, time) or (isinstance(cell, date) and cell.year > 1900)
    if is_supported and not getattr(cell, "tzinfo", None):
        return datetime.combine(cell, cell.time()) if isinstance(cell, datetime) else cell
    return to_scalar(cell)
