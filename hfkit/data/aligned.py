"""Texts that are paired by index: line-aligned files, lists, or the columns of one table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hfkit.data.formats.tables import TABLES, ReadOptions, read_table
from hfkit.data.formats.text import get_suffix
from hfkit.data.table import Table, find_text_candidates
from hfkit.errors import InputError
from hfkit.progress import pluralize


@dataclass(frozen=True)
class AlignedColumn:
    name: str
    rows: list[Any]
    notes: list[str] = field(default_factory=list)
    is_file: bool = False
    table: Table | None = None  # the source of `rows`, if they were read from a table


def read_aligned_column(path: Path, read_options: ReadOptions) -> AlignedColumn:
    """Read the lines of a text file, or the text column of a table, including blank ones."""
    if get_suffix(path) not in TABLES:
        read_options = replace(read_options, columns=(), text_unit="lines")
    if (table := read_table(path, read_options)).is_plain_text:
        return AlignedColumn(table.name, table.get_cells(0), table.notes, True)
    if len(candidates := find_text_candidates(table)) != 1:
        raise InputError(
            f"{path} has several columns: give it as --file, and name a column here. "
            + table.format_columns()
        )
    table = table.restore_empty_rows()
    rows = table.get_text_lists(candidates[0], parse_strings=False)
    return AlignedColumn(table.name, rows, table.notes, True, table)


def align_columns(columns: Sequence[AlignedColumn]) -> list[AlignedColumn]:
    """Return columns of equal length. Only trailing blank lines of a file may be dropped."""
    shortest = min(columns, key=lambda column: len(column.rows))
    row_count, aligned = len(shortest.rows), []
    for column in columns:
        extra_rows = column.rows[row_count:]
        if extra_rows and (not column.is_file or any(str(row).strip() for row in extra_rows)):
            first, second = sorted((column, shortest), key=columns.index)
            unit = "line" if column.is_file and shortest.is_file else "item"
            raise InputError(
                f"Found {pluralize(len(first.rows), unit)} in {first.name} but "
                f"{len(second.rows):,} in {second.name}. They must pair up one to one."
            )
        note = f"Ignored {pluralize(len(extra_rows), 'blank line')} at the end of {column.name}."
        notes = [*column.notes, note] if extra_rows else list(column.notes)
        aligned.append(replace(column, rows=column.rows[:row_count], notes=notes))
    return aligned


def read_aligned_table(
    files: Sequence[Path], column_names: list[str], read_options: ReadOptions
) -> Table:
    """Read line-aligned `files` as the columns of one table."""
    columns = align_columns([read_aligned_column(file, read_options) for file in files])
    rows = [list(row) for row in zip(*(column.rows for column in columns), strict=True)]
    name = " and ".join(column.name for column in columns)
    notes = [note for column in columns for note in column.notes]
    return Table(name, column_names, rows, list(range(1, len(rows) + 1)), notes)
