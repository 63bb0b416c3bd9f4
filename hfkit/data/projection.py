"""Read some columns of a large file without holding the others in memory."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from hfkit.data.formats.tables import CHUNK_BYTES, ReadOptions, iter_tables, read_table
from hfkit.data.formats.text import check_size
from hfkit.data.table import Table, concatenate_tables
from hfkit.errors import InputError


def read_columns(
    path: Path, read_options: ReadOptions, select_columns: Callable[[Table], Iterable[int]]
) -> Table:
    """Like `read_table`, but the cells of a large file are None outside the selected columns.

    `select_columns` returns their indices, given the first chunk of rows.
    """
    if read_options.limit or not path.is_file():  # a pipe cannot be read twice
        return read_table(path, read_options)
    check_size(path)
    tables = iter_tables(path, replace(read_options, chunk_size=CHUNK_BYTES, is_accumulated=True))
    if not (first := next(tables)).is_partial:
        return first
    # A later JSON record can add a column, and then only the whole table decides the selection.
    try:
        indices = set(select_columns(first))
    except InputError:
        return read_table(path, read_options)
    projected = []
    for table in chain([first], tables):
        if table.columns != first.columns:
            return read_table(path, read_options)
        columns = (
            table.get_cells(index) if index in indices else [None] * len(table.rows)
            for index in range(len(table.columns))
        )
        projected.append(replace(table, rows=list(map(list, zip(*columns, strict=True)))))
    return replace(concatenate_tables(first.name, projected), origins=[], is_partial=False)
