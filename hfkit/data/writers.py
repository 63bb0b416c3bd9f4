"""Stream rows to a file in the format that its suffix indicates, without losing any input."""

import csv
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from hfkit.data.formats.formulas import escape_formula
from hfkit.data.output_cells import to_json_value, to_scalar
from hfkit.errors import InputError
from hfkit.files import check_output_path, write_atomically
from hfkit.progress import log_info, pluralize

FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")

Rows = Iterable[Sequence[Any]]


def check_output_suffix(path: Path, suffixes: Collection[str]) -> None:
    """Raise InputError unless `path` has one of `suffixes`, where "" permits no suffix."""
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"Cannot write {path}: the suffix must be one of {', '.join(filter(None, suffixes))}."
        )


def check_table_output(path: Path, overwrite: bool) -> None:
    """Raise InputError for an unsupported suffix, or a path that may not be written."""
    check_output_suffix(path, FORMATS)
    check_output_path(path, overwrite)


def write_rows(
    path: Path,
    columns: Sequence[str],
    rows: Rows,
    semicolons: bool = False,
    column_types: Mapping[str, Any] | None = None,
) -> None:
    """Write `rows` atomically, in the format that the suffix of `path` indicates.

    With `semicolons`, a CSV file has semicolon separators and decimal commas. A Parquet file uses
    the Arrow types in `column_types`, and infers those of the other columns.
    """
    check_output_suffix(path, FORMATS)
    suffix = path.suffix.lower()
    with write_atomically(path) as temporary_path:
        if suffix == ".xlsx":
            from hfkit.data.formats.workbook_writer import write_workbook

            write_workbook(temporary_path, columns, rows)
        elif suffix == ".parquet":
            from hfkit.data.formats.parquet_writer import write_parquet

            write_parquet(temporary_path, columns, rows, column_types or {})
        else:
            # Excel needs the byte-order mark to read a CSV as UTF-8.
            encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
            separator = "\t" if suffix == ".tsv" else ";" if semicolons else ","
            with temporary_path.open("w", encoding=encoding, newline="") as file:
                if suffix in (".csv", ".tsv"):
                    write_delimited(file, columns, rows, separator)
                elif suffix == ".json":
                    _write_json_array(file, columns, rows)
                else:
                    write_json_lines(file, columns, rows)


def write_json_lines(file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    """Write one JSON object per row, with `columns` as its keys."""
    file.writelines(f"{_encode_record(columns, row)}\n" for row in rows)


def write_delimited(file: IO[str], columns: Sequence[str], rows: Rows, separator: str) -> None:
    """Write a header and `rows`, prefixing `'` to text that a spreadsheet would evaluate."""
    escaped_count = 0

    def format_cell(cell: Any) -> Any:
        nonlocal escaped_count
        value = to_scalar(cell)
        if isinstance(value, str):
            escaped = escape_formula(value)
            escaped_count += escaped != value
            return escaped
        return str(value).replace(".", ",") if separator == ";" and type(value) is float else value

    # Before Python 3.13, csv quotes a carriage return only if the line terminator has one.
    output = SimpleNamespace(write=lambda line: file.write(line.removesuffix("\r\n") + "\n"))
    writer = csv.writer(output, delimiter=separator, lineterminator="\r\n")
    writer.writerow(map(format_cell, columns))
    writer.writerows(map(format_cell, row) for row in rows)
    if escaped_count:
        log_info(
            f"Put ' before {pluralize(escaped_count, 'cell')} that a spreadsheet would run as a "
            "formula. hfkit removes it on reading, and the other formats do not need it."
        )


def _write_json_array(file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    file.write("[")
    for index, row in enumerate(rows):
        file.write((",\n" if index else "\n") + _encode_record(columns, row))
    file.write("\n]\n")


def _encode_record(columns: Sequence[str], row: Sequence[Any]) -> str:
    return json.dumps(dict(zip(columns, map(to_json_value, row), strict=True)), ensure_ascii=False)
