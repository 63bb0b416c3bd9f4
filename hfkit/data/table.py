"""The in-memory table that every format is read into, and text column selection."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress, pairwise
from typing import Any

from hfkit.data.cells import (
    MAX_LINE_LENGTH,
    ArrowRows,
    check_text,
    find_text_path,
    list_number_readings,
)
from hfkit.data.cells import format_cell as format_cell
from hfkit.data.cells import parse_list_cell as parse_list_cell
from hfkit.data.cells import parse_number as parse_number
from hfkit.data.columns import get_column_role, normalize_name
from hfkit.errors import InputError

_SAMPLE_ROWS = 1000  # rows used to infer a column's type


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    rows: Sequence[list[Any]]
    lines: Sequence[int]  # the 1-based line number at which each row starts
    notes: list[str] = field(default_factory=list)
    empty_rows: list[int] = field(default_factory=list)  # index of the row after each empty row
    origins: list[str] = field(default_factory=list)  # each row's file, if there are several
    uses_semicolons: bool = False  # Excel's CSV separator in locales with a decimal comma
    skipped_lines: list[int] = field(default_factory=list)  # non-empty rows that are not data
    unit: str = "Line"  # what `lines` counts: "Record" where the format has no lines
    decimal: str | None = None  # the decimal separator of a number such as 1,200
    is_plain_text: bool = False  # the rows are the lines or paragraphs of a text file
    is_converted: bool = False  # a parser or a converter omitted content other than the rows
    is_partial: bool = False  # the source has more rows

    def format_location(self, row_index: int) -> str:
        """Return "Line N of FILE", to begin an error message."""
        origin = self.origins[row_index] if self.origins else self.name
        return f"{self.unit} {self.lines[row_index]} of {origin}"

    def get_cells(self, column: int) -> list[Any]:
        """Return the column's values as they were read."""
        if isinstance(self.rows, ArrowRows):
            return self.rows.get_cells(column % len(self.columns))
        return [row[column] for row in self.rows]

    def get_strings(self, column: int) -> list[str]:
        """Return the column's values as strings, including the `repr` of a list or a dict."""
        return list(map(format_cell, self.get_cells(column)))

    def get_texts(self, column: int) -> list[str]:
        """Return the column's values as strings, with missing values empty.

        Raises InputError for a list, a dict, or a text that `check_text` rejects.
        """
        cells = self.get_cells(column)
        for row_index, cell in enumerate(cells):
            if isinstance(cell, str):
                if len(cell) > MAX_LINE_LENGTH and not self.is_plain_text:
                    check_text(cell, self.format_location(row_index))
            elif isinstance(cell, Collection):
                path = find_text_path(cell)
                raise InputError(
                    f"{self.format_location(row_index)} has a {type(cell).__name__} in the column "
                    f"{self.columns[column]!r}, where a text is expected. Name a column of texts"
                    + (
                        f", or a field such as --text {self.columns[column]}{path}."
                        if path
                        else "."
                    )
                )
        return list(map(format_cell, cells))

    def get_numbers(self, column: int) -> list[float | None]:
        """Return the column's numbers, and None for other cells.

        The other cells or `decimal` decide whether 1,200 is 1.2; if neither does, raise InputError.
        """
        readings = [list_number_readings(cell) for cell in self.get_cells(column)]
        separators = {next(iter(values)) for values in readings if len(values) == 1}
        decimal = self.decimal or (separators.pop() if len(separators) == 1 else None)
        numbers = []
        for row_index, values in enumerate(readings):
            if decimal is None and len(set(values.values())) > 1:
                text = format_cell(self.rows[row_index][column])
                if separators or ("," in text and not self.uses_semicolons):
                    raise InputError(
                        f"{self.format_location(row_index)} has {text!r}, which is "
                        f"{values['.']:g} with --decimal point and {values[',']:g} with "
                        "--decimal comma. Give one of them."
                    )
                values = {".": min(values.values(), key=abs)}  # no thousands separator
            numbers.append(values.get(decimal or ".", next(iter(values.values()), None)))
        return numbers

    def get_text_lists(self, column: int, parse_strings: bool = True) -> list[str | list[Any]]:
        """Like `get_texts`, but keep lists. `parse_strings` also parses stringified text lists."""

        def convert_cell(cell: Any) -> str | list[Any]:
            if isinstance(cell, str):
                value = parse_list_cell(cell) if parse_strings else cell
                is_text_list = isinstance(value, list) and all(
                    isinstance(text, str | None) for text in value
                )
                return value if is_text_list else cell
            return value if isinstance(value := parse_list_cell(cell), list) else format_cell(cell)

        return list(map(convert_cell, self.get_cells(column)))

    def get_original_order(self) -> list[int] | None:
        """Return each row's 0-based index before any sorting, if an id column enumerates them."""
        for column in self.find_columns_by_role("id"):
            ids = list(map(parse_number, self.get_cells(column)))
            for first_id in (0, 1):
                if set(ids) == set(range(first_id, first_id + len(ids))):
                    return [int(row_id or 0) - first_id for row_id in ids]
        return None

    def filter_rows(self, mask: list[bool]) -> "Table":
        """Return the rows where `mask` is true, each with the empty rows that preceded it."""
        new_indices = [0, *accumulate(mask)]
        return replace(
            self,
            rows=list(compress(self.rows, mask)),
            lines=list(compress(self.lines, mask)),
            origins=list(compress(self.origins, mask)),
            empty_rows=[new_indices[row] for row in self.empty_rows if any(mask[row : row + 1])],
        )

    def restore_empty_rows(self, limit: int | None = None) -> "Table":
        """Reinsert the skipped empty rows, for row-aligned output, and keep `limit` rows."""
        rows, lines = self.rows, self.lines
        if self.empty_rows:
            rows, lines = list[list[Any]](), list[int]()
            for start, end in pairwise([0, *self.empty_rows, len(self.rows)]):
                rows += [*self.rows[start:end], [""] * len(self.columns)]
                lines += [*self.lines[start:end], 0]
            rows, lines = rows[:-1], lines[:-1]
        notes = [note for note in self.notes if "empty row" not in note]
        return replace(
            self, rows=rows[:limit], lines=lines[:limit], notes=notes, empty_rows=[], origins=[]
        )

    def get_column_index(self, column: str | int) -> int:
        """Return the index of `column`: a case-insensitive name, or a 1-based number."""
        for normalize in (str, normalize_name):
            indices = [
                i for i, name in enumerate(self.columns) if normalize(name) == normalize(column)
            ]
            if len(indices) == 1:
                return indices[0]
        if indices:
            raise InputError(f"{self.name} has several columns {column!r}. Give its number.")
        if str(column).isdecimal() and 1 <= int(column) <= len(self.columns):
            return int(column) - 1
        raise InputError(f"{self.name} has no column {column!r}. {self.format_columns()}")

    def find_columns_by_role(self, role: str) -> list[int]:
        """Return the indices of the columns whose names have `role`, a key of `columns.ROLES`."""
        return [i for i, name in enumerate(self.columns) if get_column_role(name) == role]

    def find_column_by_alias(self, aliases: str) -> int | None:
        """Return the index of the first match among the words of `aliases`. `_` matches a space."""
        column_names = [normalize_name(name).replace(" ", "_") for name in self.columns]
        return next(
            (column_names.index(name) for name in aliases.split() if name in column_names), None
        )

    def is_low_cardinality(self, column: int) -> bool:
        """Return whether the column's values repeat, as class labels do."""
        sample = self.sample(column)
        return len(set(sample)) <= len(sample) / 3

    def format_columns(self) -> str:
        """Return a sentence that lists the columns, to end an error message."""
        names = ", ".join(self.columns[:30]) + (", …" if len(self.columns) > 30 else "")
        return f"Its columns are: {names}."

    def sample(self, column: int) -> list[str]:
        """Return the non-empty cells of evenly spaced rows, as stripped strings."""
        step = max(1, len(self.rows) // _SAMPLE_ROWS)
        cells = replace(self, rows=self.rows[::step]).get_cells(column)
        return [text for cell in cells if (text := format_cell(cell).strip())]


def concatenate_tables(name: str, tables: Sequence[Table]) -> Table:
    """Concatenate the rows of tables that have the same columns, in any order or case."""
    first, rows, empty_rows = tables[0], list[list[Any]](), []
    for table in tables:
        empty_rows += [len(rows) + index for index in table.empty_rows]
        if get_column_set(table) != get_column_set(first):
            raise InputError(
                f"{table.name} has different columns from {first.name}. {table.format_columns()}"
            )
        if table.columns == first.columns:
            rows += table.rows
        else:
            order = [table.get_column_index(column) for column in first.columns]
            rows += [[row[i] for i in order] for row in table.rows]
    line_numbers = [line for table in tables for line in table.lines]
    notes = [note for table in tables for note in table.notes]
    origins = [
        origin for table in tables for origin in table.origins or [table.name] * len(table.rows)
    ]
    skipped_lines = [line for table in tables for line in table.skipped_lines]
    return replace(
        first, name=name, rows=rows, lines=line_numbers, notes=notes, empty_rows=empty_rows,
        origins=origins, skipped_lines=skipped_lines,
    )  # fmt: skip


def get_column_set(table: Table) -> tuple[str, ...]:
    """Return the sorted, normalized column names of `table`."""
    return tuple(sorted(map(normalize_name, table.columns)))


def find_text_candidates(table: Table, excluded: Collection[int] = ()) -> list[int]:
    """Return the possible text columns outside `excluded`: by name, or else by letter count."""
    available = [column for column in range(len(table.columns)) if column not in excluded]
    if named := [column for column in table.find_columns_by_role("text") if column in available]:
        return [column for column in named if not table.is_low_cardinality(column)] or named
    if len(available) == 1:
        return available
    unreserved = [
        column
        for column in available
        if get_column_role(table.columns[column]) not in ("id", "label")
    ]
    mean_letters = {}
    for column in unreserved:
        if sample := table.sample(column):
            mean_letters[column] = sum(sum(map(str.isalpha, text[:500])) for text in sample) / len(
                sample
            )
    max_letters = max(mean_letters.values(), default=0)
    candidates = [column for column, count in mean_letters.items() if count > max_letters / 2.5]
    # A label can be as long as a short text, but it repeats.
    return [column for column in candidates if not table.is_low_cardinality(column)] or candidates


def find_text_columns(table: Table) -> list[int]:
    """Return all columns except ids, numbers, metadata and a ManyThings file's attribution."""
    return [
        column
        for column, name in enumerate(table.columns)
        if get_column_role(name) != "id"
        and not normalize_name(name).endswith(("_id", " id"))
        and not any(isinstance(row[column], dict) for row in table.rows[:1])
        and _is_textual(table.sample(column))
    ]


def _is_textual(sample: list[str]) -> bool:
    """Return whether over a quarter is non-numeric, so that a few "n/a" scores do not count."""
    return (
        sum(parse_number(text) is None and not text.startswith("CC-BY") for text in sample)
        > len(sample) / 4
    )


def select_text_column(
    table: Table,
    column: str | int | None,
    default: int | None = None,
    excluded_columns: Collection[int] = (),
) -> tuple[int, list[str]]:
    """Return the text column's index, and the table's notes plus one on an inferred column.

    `column` is the user's choice. `default` is the index to use if no column is named as text, and
    `excluded_columns` lists the indices to exclude.
    """
    if column is not None:
        return table.get_column_index(column), list(table.notes)
    candidates = (
        find_text_candidates(table, excluded_columns)
        if default is None or table.find_columns_by_role("text")
        else [default]
    )
    if len(candidates) != 1:
        raise InputError(
            f"Cannot tell which column of {table.name} is the text; name it with --text. "
            + table.format_columns()
        )
    notes = [f"Text column: {table.columns[candidates[0]]}."] if len(table.columns) > 1 else []
    return candidates[0], table.notes + notes
