"""Build a table from rows of cells, separating the data from titles, headers and totals."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from hfkit.data.columns import get_column_role, normalize_name
from hfkit.data.formats.skipped_rows import (
    NumberedRow,
    find_metadata_rows,
    find_repeated_headers,
    find_total_rows,
    list_non_empty,
)
from hfkit.data.language import find_language_code
from hfkit.data.table import Table, format_cell, parse_number
from hfkit.errors import InputError
from hfkit.progress import pluralize, quote_user_text

MAX_HEADER_DEPTH = 10  # the header is among this many non-empty rows at the start
MAX_COLUMNS = 10_000
_QUESTION_MARKS = ("?", "؟")


@dataclass(frozen=True)
class _Layout:
    columns: dict[int, str]  # names by cell index; an unnamed column with no values is omitted
    header: list[Any]  # empty if there is none
    first_line: int  # of the data
    first_index: int  # 1 if the cells begin with row numbers that are not a column
    skipped: dict[str, list[int]]  # line numbers by the type of row
    notes: list[str]


def build_table(
    name: str,
    grid: list[NumberedRow],
    header: bool | None = None,
    expected_columns: Collection[str] = (),
) -> Table:
    """Return the table in `grid`, with a note on each inference.

    `header` states whether there is a header row; None infers it. A row that contains one of
    `expected_columns` is the header.
    """
    return next(iter_grid_tables(name, [(grid, False)], header, expected_columns))


def iter_grid_tables(
    name: str,
    chunks: Iterable[tuple[Iterable[NumberedRow], bool]],
    header: bool | None,
    expected_columns: Collection[str],
) -> Iterator[Table]:
    """Like `build_table`, for `chunks`: pairs of a grid and whether another grid follows it."""
    layout = None
    for grid, is_partial in chunks:
        rows, blank_lines = [], []
        for row in grid:
            if any(map(str.strip, map(format_cell, row[1]))):
                rows.append(row)
            else:
                blank_lines.append(row[0])
        skipped, notes = {}, []
        if layout is None:
            if not rows:
                yield Table(name, [], [], [])
                return
            layout = _infer_layout(name, rows, header, expected_columns)
            skipped, notes = dict(layout.skipped), list(layout.notes)
        body = [row for row in rows if row[0] >= layout.first_line]
        last_line = math.inf if is_partial else rows[-1][0] if rows else 0
        if layout.first_index:  # a row with only its number is empty
            blank_lines += [line for line, cells in body if not list_non_empty(cells[1:])]
            body = [row for row in body if list_non_empty(row[1][1:])]
        empty_lines = sorted(line for line in blank_lines if layout.first_line <= line <= last_line)
        skipped["repeated header"] = find_repeated_headers(layout.header, body)
        skipped["code fence"] = [line for line, cells in body[-1:] if cells == ["```"]]
        skipped["total row"] = [] if is_partial else find_total_rows(body)
        skipped_lines = {line for lines in skipped.values() for line in lines}
        body = [row for row in body if row[0] not in skipped_lines]
        if skipped["total row"]:
            empty_lines = [line for line in empty_lines if line < body[-1][0]]
        for row_type, lines in (skipped | {"empty row": empty_lines}).items():
            if lines:
                notes.append(_format_skipped_rows(name, row_type, lines))
        line_numbers = [line for line, _ in body]
        yield Table(
            name,
            list(layout.columns.values()),
            [_select_cells(name, row, layout) for row in body],
            line_numbers,
            notes,
            [bisect(line_numbers, line) for line in empty_lines],
            skipped_lines=sorted(skipped_lines),
            is_partial=is_partial,
        )


def _format_skipped_rows(name: str, row_type: str, lines: list[int]) -> str:
    numbers = ", ".join(map(str, lines[:10])) + (", …" if lines[10:] else "")
    unit = "lines" if lines[1:] else "line"
    return f"{name}: skipped {pluralize(len(lines), row_type)} ({unit} {numbers})."


def _select_cells(name: str, row: NumberedRow, layout: _Layout) -> list[Any]:
    line, cells = row
    if len(cells) == len(layout.columns) and len(cells) - 1 == next(reversed(layout.columns)):
        return cells
    selected = [cells[index] if index < len(cells) else "" for index in layout.columns]
    if len(list_non_empty(selected)) < len(list_non_empty(cells[layout.first_index :])):
        raise InputError(
            f"Line {line} of {name} has {len(cells)} cells where the table has {len(selected)}. "
            "Put quotes around a text that contains the separator."
        )
    return selected


def _infer_layout(
    name: str, rows: list[NumberedRow], header: bool | None, expected_columns: Collection[str]
) -> _Layout:
    """Return the layout of the table whose first non-empty rows are `rows`."""
    if max(len(cells) for _, cells in rows) > MAX_COLUMNS:
        raise InputError(f"{name} is past the limit of {MAX_COLUMNS:,} columns.")
    has_index = header is not False and _has_index_column([cells for _, cells in rows[:1000]])
    is_range = header is not False and _is_range_header(rows[0][1][has_index:], 2 - has_index)
    if has_index and list_non_empty(rows[0][1][:1]):
        rows[0][1].insert(0, "")
    start, has_header = (
        (0, True) if has_index or is_range else _find_table_start(rows, header, expected_columns)
    )
    (line, first_row), body = rows[start], rows[start + has_header :]
    metadata_lines = find_metadata_rows(first_row, body) if has_header else []
    notes = []
    if not has_header:
        preview = quote_user_text(" | ".join(list_non_empty(first_row)), 50)
        notes.append(f"{name}: found no header, so {preview} is data; --header overrides.")
    elif not is_header_row(first_row, expected_columns):
        notes.append(f"{name}: used line {line} as the header; --no-header overrides.")
    is_named = has_header and not is_range
    names = [format_cell(cell).strip() if is_named else "" for cell in first_row]
    if not has_header:
        names = [""] * Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    if has_index and is_named:
        names[0] = "idx" if "index" in map(normalize_name, names) else "index"
    first_index = int(has_index and is_range)
    indices = [
        index
        for index in range(first_index, len(names))
        if names[index] or any(list_non_empty(cells[index : index + 1]) for _, cells in body)
    ]
    # Next to real names, a bare number would be read as the label of a multiple-choice option.
    template = "column {}" if is_named else "{}"
    return _Layout(
        {index: names[index] or template.format(number) for number, index in enumerate(indices, 1)},
        first_row if is_named and len(indices) > 1 else [],
        max([line, *metadata_lines]) + has_header,
        first_index,
        {"title row": [line for line, _ in rows[:start]], "metadata row": metadata_lines},
        notes,
    )


def is_header_row(cells: Sequence[Any], expected_columns: Collection[str] = ()) -> bool:
    """Return whether `cells` has an expected name, or recognized names and no data value."""
    names = list_non_empty(cells)
    expected_names = {normalize_name(name) for name in expected_columns}
    if any(normalize_name(name) in expected_names and parse_number(name) is None for name in names):
        return True
    roles = list(filter(None, map(get_column_role, names)))
    if not all(map(_can_be_name, names)):
        return {"text", "label"} <= set(roles) and not any(map(parse_number, names))
    return bool(roles) or len(set(map(find_language_code, names)) - {None}) > 1


def _has_index_column(rows: list[list[Any]]) -> bool:
    """Return whether the first column is an unnamed row index, as pandas and R write it."""
    first_row, *body = rows
    first_cells = [format_cell(cells[0]).strip() for cells in body]
    if not all(map(str.isdecimal, first_cells)) or len(set(first_cells)) <= len(first_cells) / 2:
        return False
    if not list_non_empty(first_row[:1]):
        has_names = len(list_non_empty(first_row)) == max(map(len, body)) - 1 and _can_be_name(
            list_non_empty(first_row)[0]
        )
        return has_names or _is_range_header(first_row[1:], 1)
    # R's write.table omits the blank header cell too. A trailing separator must not match.
    return (
        first_cells[0] == "1"
        and {len(cells) for cells in body} == {len(first_row) + 1}
        and any(list_non_empty(cells[-1:]) for cells in body)
        and all(
            _can_be_name(name) and get_column_role(name) != "id"
            for name in list_non_empty(first_row)
        )
    )


def _is_range_header(cells: list[Any], min_length: int) -> bool:
    """Return whether `cells` is 0, 1, 2, …, the header that pandas writes for unnamed columns."""
    return len(cells) >= min_length and all(
        format_cell(cell) == str(i) for i, cell in enumerate(cells)
    )


def _find_table_start(
    rows: list[NumberedRow], header: bool | None, expected_columns: Collection[str]
) -> tuple[int, bool]:
    """Return the index of the first row after any title rows, and whether it is a header."""
    sample = [cells for _, cells in rows[:1000]]
    cell_counts = [len(list_non_empty(cells)) for cells in sample]
    min_count = min(2, Counter(reversed(cell_counts)).most_common(1)[0][0])
    full_rows = [i for i, count in enumerate(cell_counts[:MAX_HEADER_DEPTH]) if count >= min_count]
    for i in full_rows if header is not False else ():
        # A data row can contain a word such as "review", so the rows above must be distinct.
        if is_header_row(sample[i], expected_columns) and (
            sum(bool(get_column_role(name)) for name in list_non_empty(sample[i])) > 1
            or (
                (
                    max(cell_counts[:i], default=0) < cell_counts[i]
                    or rows[i - 1][0] < rows[i][0] - 1
                )
                and not _has_class_value(sample[i], sample[i + 1 :])
            )
        ):
            return i, True
    start = full_rows[0] if full_rows else 0
    if header or (header is None and _is_distinct_from_body(sample[start], sample[start + 1 :])):
        return start, True
    # Without a header, a sparse row is data unless an empty row separates it from the table.
    return (start if rows[start - 1][0] < rows[start][0] - 1 else 0), False


def _has_class_value(row: list[Any], body: list[list[Any]]) -> bool:
    """Return whether a recognized name in `row` recurs below it, as the class "question" does."""
    return any(
        sum(cells != row and cells[index : index + 1] == [name] for cells in body) > 1
        for index, name in enumerate(row)
        if get_column_role(name)
    )


def _is_distinct_from_body(first_row: list[Any], body: list[list[Any]]) -> bool:
    """Return whether a row of unrecognized names differs in type or length from the rows below."""
    are_names, is_distinct = all(map(_can_be_name, list_non_empty(first_row))), False
    for column, cell in enumerate(first_row):
        name = format_cell(cell).strip()
        texts = list_non_empty([row[column] for row in body if row[column:] and row != first_row])
        if not name or not texts:
            continue
        values, word_count = set(map(normalize_name, texts)), len(name.split())
        # A header cell that is merged over two rows recurs once.
        if normalize_name(name) in map(normalize_name, texts[len(texts) > 5 :]):
            return False
        if all(parse_number(value) is not None for value in values):
            if are_names or word_count > 3:
                return True
        elif name.endswith(_QUESTION_MARKS) and all(text[-1] == name[-1] for text in texts):
            are_names = False
        is_distinct |= (
            (len(first_row) > 1 and len(values) <= len(texts) / 4)
            or (word_count == 1 and median(len(text.split()) for text in texts) >= 4)
            or (name[-1].isalnum() and word_count <= 2 and all(text[-1] in ".!?" for text in texts))
        )
    return are_names and is_distinct


def _can_be_name(text: str) -> bool:
    """Return whether `text` is a short phrase, or a question such as a survey's."""
    is_short = len(text) <= 60 and len(text.split()) <= 5 and not text.endswith((".", "!"))
    return (
        (is_short or text.endswith(_QUESTION_MARKS))
        and any(map(str.isalpha, text))
        and parse_number(text) is None
    )
