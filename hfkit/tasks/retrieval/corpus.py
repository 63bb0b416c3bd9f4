"""Reading the corpus and the queries of a search."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hfkit.data.columns import QUESTION
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.formats.text import get_suffix, read_text
from hfkit.data.rows import read_rows
from hfkit.data.table import Table, check_text, select_text_column
from hfkit.data.texts import to_strings
from hfkit.errors import InputError
from hfkit.progress import pluralize
from hfkit.tasks.retrieval.data import find_id_column, format_ids, read_titled_texts

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".tex", ".org", ".adoc")


@dataclass(frozen=True, repr=False)
class TextRows:
    """A table, and its non-blank texts."""

    table: Table
    rows: list[int]  # the table row of each text
    texts: list[str]
    text_column: int | None  # None if the rows are the files of a directory
    notes: list[str]

    def find_id_column(self, aliases: str) -> int | None:
        """Return the index of the column that identifies a row, whose name is in `aliases`."""
        if self.text_column is None:
            return 0
        column = find_id_column(self.table, aliases)
        return None if column == self.text_column else column


def read_text_rows(
    source: Any, file: Any, column: str | int | None, read_options: ReadOptions, limit: int | None
) -> TextRows:
    """Read the first `limit` rows of `source` or `file`: texts, a table, or a directory of files.

    `column` selects the text column of a table.
    """
    path = file if source is None else source
    if isinstance(path, str | os.PathLike) and Path(path).is_dir():
        if column is not None:
            raise InputError(f"--text names a column, but {path} is a directory of text files.")
        table, cells = _read_directory(Path(path), read_options.encoding, limit)
        text_column, notes = None, table.notes
    else:
        table = read_rows(source, file, read_options).restore_empty_rows(limit)
        # In an FAQ, queries resemble the questions more than the answers.
        text_column, notes = select_text_column(table, column, table.find_column_by_alias(QUESTION))
        cells = to_strings(table.get_texts(text_column), "text")
        if column is None and {"_id", "title"} <= set(table.columns):  # a BEIR corpus
            cells = read_titled_texts(table, text_column)
    if not (rows := [row for row, cell in enumerate(cells) if cell.strip()]):
        raise InputError(f"There is no text in {table.name}.")
    return TextRows(table, rows, [cells[row] for row in rows], text_column, notes)


def _read_directory(
    directory: Path, encoding: str | None, limit: int | None
) -> tuple[Table, list[str]]:
    """Return a table of the text files at any depth, except hidden ones, and their contents."""
    names, skipped_names = list[str](), list[str]()
    for parent, subdirectories, file_names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        for path in (Path(parent, name) for name in file_names if not name.startswith(".")):
            is_text = get_suffix(path) in _TEXT_SUFFIXES and path.is_file()
            (names if is_text else skipped_names).append(path.relative_to(directory).as_posix())
    suffixes = ", ".join(_TEXT_SUFFIXES)
    if not names:
        raise InputError(
            f"{directory} has no text files ({suffixes}). To search a table, name its file."
        )
    names = sorted(names)[:limit]
    files = [read_text(directory / name, encoding) for name in names]
    for file in files:
        check_text(file.text, file.name)
    notes = [note for file in files for note in file.notes]
    if skipped_names:
        notes.append(
            f"Skipped {pluralize(len(skipped_names), 'file')} of {directory} without a text suffix "
            f"({suffixes}): {format_ids(sorted(skipped_names))}."
        )
    rows = [[name] for name in names]
    table = Table(str(directory), ["file"], rows, range(1, len(rows) + 1), notes)
    return table, [file.text.strip() for file in files]
