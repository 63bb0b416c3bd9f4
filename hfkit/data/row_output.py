"""The output file of a command that copies every input row and appends its own columns."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hfkit.data.chunks import TableChunks
from hfkit.data.table import Table
from hfkit.data.writers import FORMATS, Rows, check_output_suffix, write_rows
from hfkit.errors import InputError
from hfkit.files import check_output_path, is_same_file

# Rewriting any other format would lose its sheets, formulas, metadata or source lines.
_IN_PLACE_FORMATS = (".csv", ".tsv", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class RowOutput:
    """A validated `--out`, and the file that its rows come from, if any."""

    path: Path
    input_path: Path | None

    def check_table(self, table: Table) -> Table:
        """Return `table`, or raise InputError if the output replaces input that `table` omits."""
        if not is_same_file(self.path, self.input_path):
            return table
        if table.skipped_lines:
            line = table.skipped_lines[0]
            raise _build_in_place_error(self.path, f"line {line}, which is not a row of data")
        if table.is_converted:
            raise _build_in_place_error(self.path, "its annotations")
        return table

    def protect_input(self, chunks: TableChunks) -> TableChunks:
        """Return `chunks` with `check_table` applied to the first now, and to the rest lazily."""
        self.check_table(chunks.first)
        return replace(chunks, tables=map(self.check_table, chunks.tables))

    def write(self, table: Table, columns: Sequence[str], rows: Rows, **column_types: Any) -> None:
        """Write `rows` in the dialect of the input `table`, or with the input's Parquet types.

        `column_types` has the Arrow types of appended columns.
        """
        suffixes = {path.suffix.lower() for path in (self.path, self.input_path) if path}
        if self.input_path and self.input_path.is_file() and suffixes == {".parquet"}:
            import pyarrow.parquet

            schema = pyarrow.parquet.read_schema(self.input_path)
            column_types = dict(zip(schema.names, schema.types, strict=True)) | column_types
        write_rows(self.path, columns, rows, table.uses_semicolons, column_types)


def prepare_row_output(
    out: str | os.PathLike[str] | None,
    texts: Any,
    file: Any,
    limit: int | None,
    overwrite: bool,
    suffixes: Collection[str] = FORMATS,
) -> RowOutput | None:
    """Return the output for a command's arguments, or None without `out`.

    Raises InputError if its suffix is not in `suffixes`, if it may not be written, or if writing
    it would lose part of the input, which is `file` or else `texts`.
    """
    if out is None:
        return None
    path, source = Path(out), texts if file is None else Path(file)
    input_path = Path(source) if isinstance(source, os.PathLike) else None
    check_output_suffix(path, suffixes)
    if is_same_file(path, input_path):
        if limit is not None:
            raise _build_in_place_error(path, "the rows after --limit")
        if path.suffix.lower() not in _IN_PLACE_FORMATS:
            raise _build_in_place_error(
                path, "what the output lacks, such as sheets or source lines"
            )
    check_output_path(path, overwrite)
    return RowOutput(path, input_path)


def _build_in_place_error(path: Path, lost_content: str) -> InputError:
    return InputError(
        f"--out {path} is the input file, and replacing it would lose {lost_content}. "
        "Choose another name."
    )
