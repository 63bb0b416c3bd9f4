"""Convert JSON, JSON Lines and in-memory records to tables."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hfkit.data.cells import check_text, parse_list_cell
from hfkit.data.formats.arrow import convert_arrow
from hfkit.data.formats.text import MAX_LINE_LENGTH, TextFile, split_lines
from hfkit.data.table import Table
from hfkit.errors import InputError

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def convert_to_table(source: Any, name: str = "the given table") -> Table | None:
    """Convert a DataFrame, Dataset, dict of columns or list of dicts; otherwise return None."""
    if hasattr(source, "column_names") and hasattr(source, "to_parquet"):
        return convert_arrow(source.with_format("arrow")[:], name)
    if hasattr(source, "columns") and hasattr(source, "notna"):
        source = source.astype(object).where(source.notna(), None).to_dict("list")
    if isinstance(source, dict):
        if not all(isinstance(cells, list | tuple) for cells in source.values()) or (
            len({len(cells) for cells in source.values()}) > 1
        ):
            raise InputError(f"The columns of {name} must be lists of equal length.")
        rows = [list(row) for row in zip(*source.values(), strict=True)]
        return Table(name, list(map(str, source)), rows, range(1, len(rows) + 1))
    if isinstance(source, list) and source and all(isinstance(row, dict) for row in source):
        return _convert_records(name, source, range(1, len(source) + 1))
    return None


def add_nested_columns(table: Table, names: Iterable[str]) -> Table:
    """Append a column for each dotted path in `names`, such as data.text or messages.0.content."""
    for name in names:
        column, *keys = name.split(".")
        if keys and name not in table.columns and column in table.columns:
            cells = table.get_cells(table.columns.index(column))
            for key in keys:
                cells = [_get_item(parse_list_cell(cell), key) for cell in cells]
            if any(cell is not None for cell in cells):
                rows = [[*row, cell] for row, cell in zip(table.rows, cells, strict=True)]
                table = replace(table, columns=[*table.columns, name], rows=rows)
    return table


def _get_item(cell: Any, key: str) -> Any:
    if isinstance(cell, list) and re.fullmatch(r"-?\d+", key):
        return cell[int(key)] if -len(cell) <= int(key) < len(cell) else None
    return cell.get(key) if isinstance(cell, dict) else None


def parse_json(file: TextFile) -> Table:
    """Parse a JSON document, or else JSON Lines."""
    try:
        document = json.loads(file.text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" and file.text.strip():
            raise InputError(f"Line {error.lineno} of {file.name}: {error.msg}.") from error
        return parse_json_lines(file.name, enumerate(split_lines(file.text), 1))
    except (RecursionError, ValueError) as error:
        raise InputError(f"Cannot read {file.name} as JSON: {error}.") from error
    if isinstance(document, dict):
        document = _extract_pandas_records(document)
    if isinstance(document, dict):  # {"data": [...]} wraps the records
        lists = [value for value in document.values() if value and isinstance(value, list)]
        if len(lists) == 1 and (len(document) == 1 or isinstance(lists[0][0], dict)):
            # One conversation is one record.
            document = [document] if "messages" in document else lists[0]
        elif len(lists) == len(document) and len(set(map(len, lists))) == 1:
            document = [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    records = document if isinstance(document, list) else [document]
    for number, record in enumerate(records, 1) if _needs_check(file.text) else ():
        _check_strings(record, f"Record {number} of {file.name}")
    return replace(_convert_records(file.name, records, range(1, len(records) + 1)), unit="Record")


def parse_json_lines(name: str, lines: Iterable[tuple[int, str]]) -> Table:
    """Parse one record from each non-blank item of `lines`, which are numbered lines of `name`."""
    records, line_numbers = [], []
    for line_number, line in lines:
        if not line.strip():
            continue
        try:
            records.append(json.loads(line))
        except (RecursionError, ValueError) as error:
            cause = getattr(error, "msg", error)
            raise InputError(f"Line {line_number} of {name}: {cause}.") from error
        line_numbers.append(line_number)
        if _needs_check(line):
            _check_strings(records[-1], f"Line {line_number} of {name}")
    return _convert_records(name, records, line_numbers)


def _needs_check(source: str) -> bool:
    return len(source) > MAX_LINE_LENGTH or bool(_ESCAPED_SURROGATE.search(source))


def _check_strings(value: Any, location: str) -> None:
    if isinstance(value, str):
        check_text(value, location)
    elif isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_strings(item, location)


def _convert_records(name: str, records: list[Any], lines: Sequence[int]) -> Table:
    objects = [record if isinstance(record, dict) else {"text": record} for record in records]
    columns = list(dict.fromkeys(key for record in objects for key in record))
    rows = [[record.get(key) for key in columns] for record in objects]
    return Table(name, list(map(str, columns)), rows, lines)


def _extract_pandas_records(document: dict[str, Any]) -> Any:
    """Return the records of `DataFrame.to_json` with `orient` columns, index or split."""
    if {"columns", "data"} <= document.keys() <= {"columns", "data", "index"}:
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if not document or not all(value and isinstance(value, dict) for value in document.values()):
        return document
    if all(map(str.isdecimal, row_keys := next(iter(document.values())))):
        return [{column: cells.get(row) for column, cells in document.items()} for row in row_keys]
    return list(document.values()) if all(map(str.isdecimal, document)) else document
