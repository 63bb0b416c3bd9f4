"""Read input for commands that copy every row and column to their output."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit.data.formats.tables import ReadOptions, apply_read_options, convert_to_table, iter_tables
from hfkit.data.table import Table
from hfkit.data.texts import to_strings
from hfkit.errors import InputError


def read_rows(texts: Any, file: Any, read_options: ReadOptions) -> Table:
    """Read exactly one of `texts` and `file` as a table. Plain strings get the column `text`."""
    return next(iter_input_tables(texts, file, read_options))


def iter_input_tables(texts: Any, file: Any, read_options: ReadOptions) -> Iterator[Table]:
    """Like `read_rows`, but yield a file in chunks of `read_options.chunk_size`."""
    if (texts is None) == (file is None):
        raise InputError("Give the texts in one way: as arguments or with --file.")
    if file is not None or isinstance(texts, os.PathLike):
        tables = iter_tables(Path(file or texts), replace(read_options, text_unit="auto"))
    else:
        table = convert_to_table(texts) or _convert_texts_to_table(texts)
        tables = iter([apply_read_options(table, read_options)])
    for index, table in enumerate(tables):
        if not index and not table.rows:
            raise InputError(f"There are no rows in {table.name}.")
        yield table


def _convert_texts_to_table(texts: Any) -> Table:
    items = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    numbers = range(1, len(items) + 1)
    if items and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in items):
        rows = [to_strings(pair, "text") for pair in items]
        return Table("the given pairs", ["text", "text_pair"], rows, numbers)
    return Table(
        "the given texts", ["text"], [[text] for text in to_strings(items, "text")], numbers
    )
