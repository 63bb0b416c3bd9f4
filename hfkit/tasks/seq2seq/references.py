"""Reading the references of `translate`: a list of texts, or files and columns in any mixture."""

import os
from pathlib import Path
from typing import Any

from hfkit.data.aligned import AlignedColumn, align_columns, read_aligned_column
from hfkit.data.columns import normalize_name
from hfkit.data.formats.tables import ReadOptions, to_list
from hfkit.data.table import Table
from hfkit.data.texts import to_strings
from hfkit.errors import InputError


def list_reference_columns(ref: Any) -> list[Any]:
    """Return the names in `ref` that may be columns. A list holds texts, so it names none."""
    names = to_list(ref) if isinstance(ref, str | int | tuple) else []
    return [name for name in names if not isinstance(name, os.PathLike)]


def resolve_reference_files(ref: Any, table: Table) -> Any:
    """Replace each name in `ref` that is a file, and not a column of `table`, by its Path."""
    if not list_reference_columns(ref):
        return ref
    resolved = []
    for name in to_list(ref):
        is_column = (
            normalize_name(name) in map(normalize_name, table.columns) or str(name).isdecimal()
        )
        if isinstance(name, os.PathLike) or is_column:
            resolved.append(name)
        elif Path(str(name)).is_file():
            resolved.append(Path(name))
        else:
            raise InputError(
                f"--ref {name!r} is neither a file nor a column of {table.name}. "
                f"{table.format_columns()}"
            )
    return tuple(resolved)


def read_references(ref: Any, table: Table, read_options: ReadOptions) -> list[list[str]]:
    """Return the references of each row of `table`. Raise InputError if the row counts differ."""
    names = to_list(ref)
    are_paths = bool(names) and all(isinstance(name, os.PathLike) for name in names)
    if are_paths or list_reference_columns(ref):
        columns = [
            read_aligned_column(Path(name), read_options)
            if isinstance(name, os.PathLike)
            else AlignedColumn(str(name), table.get_text_lists(table.get_column_index(name)))
            for name in names
        ]
    else:
        columns = [AlignedColumn("the references", list(ref))]
    rows = ["".join(map(str, row)) for row in table.rows]
    _, *columns = align_columns([AlignedColumn(table.name, rows, is_file=True), *columns])
    references = [
        [text for cell in cells for text in to_strings(cell, "reference")]
        for cells in zip(*(column.rows for column in columns), strict=True)
    ]
    return references + [[""]] * (len(rows) - len(references))
