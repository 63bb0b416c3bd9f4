"""Stream a file of any size as a sequence of tables, with one in memory at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from hfkit.data.formats.tables import JSON_LINES, ReadOptions
from hfkit.data.formats.text import CHUNK_BYTES, get_suffix
from hfkit.data.rows import iter_input_tables
from hfkit.data.table import Table
from hfkit.errors import InputError
from hfkit.progress import warn_once

_CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class TableChunks:
    first: Table  # has the notes; column selection uses only this chunk
    tables: Iterator[Table]  # every row once, in chunks small enough to process whole
    total: int | None  # the row count, if it is known before reading


def read_chunks(
    texts: Any, file: Any, read_options: ReadOptions, limit: int | None = None
) -> TableChunks:
    """Like `read_rows`, but stream the first `limit` rows, including empty ones."""
    read_options = replace(read_options, chunk_size=CHUNK_BYTES)

    def iter_restored() -> Iterator[Table]:
        row_count = 0
        for table in iter_input_tables(texts, file, read_options):
            yield (restored := table.restore_empty_rows(limit and limit - row_count))
            if (row_count := row_count + len(restored.rows)) == limit:
                return

    tables = iter_restored()
    first = next(tables)
    if first.is_partial and get_suffix(Path(first.name)) in JSON_LINES:
        # Any line can add a key, so the file is read twice.
        names = (name for table in chain([first], tables) for name in table.columns)
        columns = list(dict.fromkeys(names))
        tables = (_reorder_columns(table, columns) for table in iter_restored())
        first = next(tables)
    total = None if first.is_partial else len(first.rows)
    return TableChunks(first, _iter_slices(first, tables), total)


def _iter_slices(first: Table, rest: Iterable[Table]) -> Iterator[Table]:
    for table in chain([first], rest):
        if table.columns != first.columns:
            raise InputError(f"The columns of {table.name} change after its first rows.")
        for note in table.notes if table is not first else ():
            warn_once(note)
        for start in range(0, len(table.rows), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield replace(table, rows=table.rows[rows], lines=table.lines[rows])


def _reorder_columns(table: Table, columns: list[str]) -> Table:
    """Return `table` with exactly `columns`. The values of a new column are None."""
    records = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
    return replace(
        table, columns=columns, rows=[list(map(record.get, columns)) for record in records]
    )
